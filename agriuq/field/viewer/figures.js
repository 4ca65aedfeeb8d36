// The panels of the chosen outline: its figures beside the map, and its dates, pictures and traits.

/** The longest value that shares its line in a list of figures. */
const LONGEST_SHORT = 16;

/** Return the entry of a list of figures that shows a cell, or none for an empty text. */
function entry(cell, column) {
  if (cell === "") return [];
  const className = typeof cell === "string" && cell.length > LONGEST_SHORT ? "wide" : "";
  return element("div", { className }, element("dt", {}, column.title), element("dd", {}, ...cellNodes(cell, column)));
}

/** Show the chosen outline's figures in this flight, with each flag in words. */
function drawFigures(store) {
  const { feature, columns, scene } = store;
  $("details").classList.toggle("empty", !feature);
  $("previous").disabled = $("next").disabled = !store.rows.length;
  if (!feature) {
    $("chosen").textContent = `Choose a ${store.noun}`;
    const hint = "Click one on the map or in the table, or step through them with the arrows.";
    $("figures").replaceChildren(element("p", { className: "quiet" }, hint));
    return;
  }
  $("chosen").replaceChildren(store.nameOf(feature), " ", element("small", { className: "quiet" }, scene.title));
  const list = (className, belongs) => {
    const entries = feature.cells.flatMap((cell, place) => (place && belongs(columns[place], place) ? entry(cell, columns[place]) : []));
    return entries.length ? [element("dl", { className }, ...entries)] : [];
  };
  const flags = feature.flags.map((name) => {
    const { title, meaning } = store.flags[name];
    return element("p", { className: "flag" }, element("strong", {}, title), `: a ${store.noun} ${meaning}.`);
  });
  const picture = every(".stops img")[feature.index];
  $("figures").replaceChildren(
    ...(picture ? [picture.cloneNode()] : []),
    ...list("figures main", (_, place) => place <= store.flagsAfter),
    ...flags,
    ...list("figures", (_, place) => place > store.flagsAfter),
  );
}

/** Show the chosen plot's figures and flags in every flight. */
function drawDates(store) {
  const { chosen, flight } = store.state;
  if (chosen === null) return $("dates").replaceChildren();
  const measured = ({ isMapped, isShare }) => isMapped || isShare;
  const columns = [...store.columns.entries()].filter(([, column]) => measured(column));
  const rows = store.scenes.map(({ title, byIndex }, at) => {
    const feature = byIndex.get(chosen);
    const cells = columns.map(([place, column]) => tableCell(feature?.cells[place] ?? null, column));
    const flags = element("td", { className: "flags" }, feature ? store.flagsOf(feature) : "Only in the CSV file");
    return element("tr", { className: at === flight ? "chosen" : "" }, element("th", {}, title), ...cells, flags);
  });
  const titles = ["flight", ...columns.map(([, { title }]) => title)].map((title) => element("th", {}, title));
  const header = element("tr", {}, ...titles, element("th", { className: "flags" }, "flags"));
  $("dates").replaceChildren(element("thead", {}, header), element("tbody", {}, ...rows));
}

/** Show the chosen plot's picture from each flight, and its traits. */
function drawPicturesAndTraits(store) {
  const { chosen } = store.state;
  for (const part of every(".with-choice, #pictures")) part.hidden = chosen === null;
  if (chosen === null) return;
  const picture = ({ pictures, title }) => {
    const absent = element("p", {}, chosen < pictures.length ? "No data" : "Only in the folder");
    const shown = pictures[chosen] ? element("img", { src: pictures[chosen], alt: `The plot ${title}` }) : absent;
    return element("figure", {}, shown, element("figcaption", {}, title));
  };
  $("pictures")?.replaceChildren(...store.scenes.map(picture));
  const held = store.traits.filter(({ cells }) => chosen < cells.length);
  $("traits")?.replaceChildren(...held.flatMap((trait) => entry(trait.cells[chosen], trait)));
}
