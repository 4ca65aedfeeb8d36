// The growth curves of a season's page: one quantity of each plot, from flight to flight.

const MOST_CURVES = 400;
/** How far apart on screen two flights of one day are drawn. */
const SAME_DAY_GAP = 12;
const CHART = { left: 62, right: 40, top: 34, bottom: 30 };

/** Return where each flight lies across a width: by its date, or in turn if any lacks one. */
function flightPositions(scenes, width) {
  const isTimed = scenes.every(({ day }) => day) && scenes[0].day !== scenes.at(-1).day;
  const days = scenes.map(({ day }, at) => (isTimed ? day : at));
  const [first, last] = extent(days);
  const repeats = days.filter((day, at) => day === days[at - 1]).length;
  const gap = Math.min(SAME_DAY_GAP, width / 4 / Math.max(repeats, 1));
  let passed = 0;
  return days.map((day, at) => {
    if (day === days[at - 1]) passed++;
    return gap * passed + (width - gap * repeats) * (last > first ? (day - first) / (last - first) : 0.5);
  });
}

/** Return the runs of two or more neighbours that pass a test, so that no line crosses the others. */
function unbroken(points, passes) {
  const runs = [[]];
  for (const point of points) {
    if (passes(point)) runs.at(-1).push(point);
    else runs.push([]);
  }
  return runs.filter((run) => run.length > 1);
}

/** Draw the quantity that colours the map for all plots, and with its interval for the chosen one. */
function drawCurves(store) {
  const { scenes, columns, state } = store;
  const place = state.colour ?? columns.findIndex(({ isMapped }) => isMapped);
  const { width, height } = $("curves").getBoundingClientRect();
  const xs = flightPositions(scenes, width - CHART.left - CHART.right).map((x) => CHART.left + x);
  const curveOf = (index) =>
    scenes.map(({ byIndex }, flight) => {
      const feature = byIndex.get(index);
      const [value, low, high] = [feature?.cells[place] ?? null].flat();
      return { x: xs[flight], value, low, high, isFlagged: feature?.flags.length > 0 };
    });
  const hasValue = ({ value }) => value !== null;
  const hasInterval = ({ low }) => low !== undefined;
  const step = Math.ceil(store.scene.features.length / MOST_CURVES);
  const others = store.scene.features.filter((_, at) => at % step === 0).map(({ index }) => curveOf(index));
  const own = state.chosen === null ? [] : curveOf(state.chosen);
  const ends = own.filter(hasInterval).flatMap(({ low, high }) => [low, high]);
  const [least, most] = extent([0, ...[...others.flat(), ...own].map(({ value }) => value ?? 0), ...ends]);
  const floor = height - CHART.bottom;
  const y = (value) => floor - (floor - CHART.top) * ((value - least) / (most - least || 1));
  const points = (run, key) => run.map((point) => `${point.x},${y(point[key])}`).join(" ");

  const parts = [];
  const tickStep = roundStep((most - least || 1) / 3);
  for (let tick = Math.ceil(least / tickStep); tick * tickStep <= most; tick++) {
    const value = +(tick * tickStep).toPrecision(6);
    parts.push(svg("line", { x1: CHART.left - 8, x2: width - CHART.right, y1: y(value), y2: y(value), stroke: "#e6ebee" }));
    parts.push(svg("text", { x: CHART.left - 12, y: y(value) + 4, "text-anchor": "end" }, format(value, columns[place])));
  }
  parts.push(...flightTicks(scenes, xs, floor));
  for (const run of others.flatMap((curve) => unbroken(curve, hasValue))) {
    parts.push(svg("polyline", { points: points(run, "value"), fill: "none", stroke: "#77808a44", class: "other" }));
  }
  for (const run of unbroken(own, hasInterval)) {
    parts.push(svg("polygon", { points: `${points(run, "low")} ${points([...run].reverse(), "high")}`, fill: `${GREEN}33` }));
  }
  for (const run of unbroken(own, hasValue)) {
    parts.push(svg("polyline", { points: points(run, "value"), fill: "none", stroke: GREEN, "stroke-width": 2.5, class: "own" }));
  }
  for (const { x, low, high } of own.filter(hasInterval)) {
    parts.push(svg("line", { x1: x, x2: x, y1: y(low), y2: y(high), stroke: GREEN, "stroke-width": 1.5 }));
  }
  for (const { x, value, isFlagged } of own.filter(hasValue)) {
    parts.push(svg("circle", { cx: x, cy: y(value), r: 5, fill: isFlagged ? ORANGE : GREEN, stroke: "#fff" }));
  }
  for (const { x } of own.filter((point) => !hasValue(point))) {
    parts.push(svg("text", { x, y: CHART.top - 4, "text-anchor": "middle", fill: "#a84300" }, "no figure"));
  }
  const quantity = columns[place].title;
  let title = `${quantity}: choose a plot for its own curve`;
  if (store.feature) title = `${store.nameOf(store.feature)}: ${own.some(hasValue) ? quantity : `no ${quantity} in any flight`}`;
  $("curves").replaceChildren(...parts, svg("text", { x: 0, y: 14, "font-weight": "bold", "font-size": 14 }, title));
}

/** Return a tick for each flight, with its date or name where there is room. */
function flightTicks(scenes, xs, floor) {
  const parts = [];
  let free = -Infinity;
  scenes.forEach(({ title, day }, flight) => {
    const [x, text] = [xs[flight], day ? title.split(" ")[0] : title];
    parts.push(svg("line", { x1: x, x2: x, y1: floor, y2: floor + 6, stroke: "#77808a" }));
    if (x - 3.7 * text.length < free) return;
    free = x + 3.7 * text.length + 6;
    parts.push(svg("text", { x, y: floor + 20, "text-anchor": "middle" }, text));
  });
  return parts;
}
