// The growth curves of a season's page: one quantity of each plot, from flight to flight.

const MOST_CURVES = 400;

function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** Draw the column at `place` for all plots, and with its interval for the one `chosen`, or else the first. Return which. */
function drawCurves(chart, scenes, place, chosen, format) {
  const [width, height] = [chart.clientWidth, chart.clientHeight];
  const areDatesDistinct = scenes.every(({ day }, at) => day && day !== scenes[at - 1]?.day);
  const days = areDatesDistinct ? scenes.map(({ day }) => day) : scenes.map((_, at) => at);
  const series = new Map();
  scenes.forEach((scene, flight) => {
    for (const { index, cells, flagged, label } of scene.features) {
      if (cells[place] === null) continue;
      const [value, low = value, high = value] = [cells[place]].flat();
      if (!series.has(index)) series.set(index, []);
      series.get(index).push({ day: days[flight], value, low, high, flagged, label });
    }
  });
  const drawn = chosen ?? series.keys().next().value;
  const own = series.get(drawn);
  if (!own) return chart.replaceChildren();
  const all = [...series.values()];
  const [least, most] = extent([0, ...all.flat().flatMap(({ low, high }) => [low, high])]);
  const x = (day) => 60 + (width - 105) * ((day - days[0]) / (days.at(-1) - days[0] || 1));
  const y = (value) => height - 30 - (height - 58) * ((value - least) / (most - least || 1));
  const points = (line, key) => line.map((point) => `${x(point.day)},${y(point[key])}`).join(" ");

  const parts = [];
  const step = roundStep((most - least || 1) / 3);
  for (let tick = Math.ceil(least / step); tick * step <= most; tick++) {
    const at = y(tick * step);
    parts.push(svg("line", { x1: 55, x2: width - 40, y1: at, y2: at, stroke: "#e6ebee" }));
    parts.push(svg("text", { x: 50, y: at + 4, "text-anchor": "end" }, format(tick * step)));
  }
  let free = 0;
  scenes.forEach(({ title }, flight) => {
    if (x(days[flight]) < free) return;
    free = x(days[flight]) + 7 * title.length + 8;
    parts.push(svg("text", { x: x(days[flight]), y: height - 10, "text-anchor": "middle" }, title));
  });
  for (const line of all.filter((_, at) => at % Math.ceil(all.length / MOST_CURVES) === 0)) {
    parts.push(svg("polyline", { points: points(line, "value"), fill: "none", stroke: "#77808a55" }));
  }
  const band = `${points(own, "low")} ${points([...own].reverse(), "high")}`;
  parts.push(svg("polygon", { points: band, fill: "#1b7a5a33" }));
  parts.push(svg("polyline", { points: points(own, "value"), fill: "none", stroke: "#1b7a5a", "stroke-width": 2.5 }));
  for (const { day, value, low, high, flagged } of own) {
    parts.push(svg("line", { x1: x(day), x2: x(day), y1: y(low), y2: y(high), stroke: "#1b7a5a" }));
    parts.push(svg("circle", { cx: x(day), cy: y(value), r: 4, fill: flagged ? ORANGE : "#1b7a5a" }));
  }
  const title = `${columns[place].title}, plot ${own[0].label}`;
  chart.replaceChildren(...parts, svg("text", { x: 60, y: 14, "font-weight": "bold" }, title));
  return drawn;
}
