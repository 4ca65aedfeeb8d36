// A field page's controls, its table and the figures of the chosen outline. Users' text only ever
// becomes a text node.

const { columns, scenes, traits } = JSON.parse($("scenes").textContent);
const VIRIDIS = ["#440154", "#3b528b", "#21918c", "#5ec962", "#fde725"];
const LONGEST_UNWRAPPED = 40;
const MOST_ROWS = 2000;
const order = { place: null, sign: 1 };
const map = new MapView($("map"), choose);
const collator = new Intl.Collator(undefined, { numeric: true });

const scene = () => scenes[$("flight").selectedIndex];
const valueOf = (cell) => (Array.isArray(cell) ? cell[0] : cell);
const extent = (values) => values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function format(value, { isShare, isMapped, title }) {
  if (typeof value !== "number") return value ?? "–";
  if (isShare) return `${(100 * value).toFixed(value && value < 0.01 ? 2 : 1)}%`;
  const isRounded = (isMapped || title === "m²") && !Number.isInteger(value);
  return String(isRounded ? +value.toPrecision(Math.abs(value) < 100 ? 3 : 5) : value);
}

/** Return the nodes that show a cell: its value and, below it, its interval. */
function cellNodes(cell, column) {
  const [value, ...ends] = [cell].flat().map((each) => format(each, column));
  return ends.length ? [value, element("small", {}, ends.join(" to "))] : [value];
}

function viridis(share) {
  const at = Math.min(Math.floor(share * (VIRIDIS.length - 1)), VIRIDIS.length - 2);
  const weight = share * (VIRIDIS.length - 1) - at;
  const channel = (colour, start) => parseInt(colour.slice(start, start + 2), 16);
  const mixed = [1, 3, 5].map((start) => (1 - weight) * channel(VIRIDIS[at], start) + weight * channel(VIRIDIS[at + 1], start));
  return `rgb(${mixed.map(Math.round)})`;
}

/** Colour the outlines from this flight's least value to its greatest, so that they differ. */
function colourOutlines() {
  const place = $("colour").value;
  const value = ({ cells }) => valueOf(cells[place]) ?? null;
  const [least, most] = extent(scene().features.map(value).filter((each) => each !== null));
  for (const feature of scene().features) {
    feature.colour = value(feature) !== null && viridis(most > least ? (value(feature) - least) / (most - least) : 0.5);
  }
  $("ramp").hidden = least > most;
  if (least <= most) [$("least").textContent, $("most").textContent] = [least, most].map((end) => format(end, columns[place]));
  map.redraw();
  showCurves();
}

/** Return the entry of a list of figures that shows a cell, or none for an empty text. */
function entry(cell, column) {
  return cell === "" ? [] : element("div", {}, element("dt", {}, column.title), element("dd", {}, ...cellNodes(cell, column)));
}

/** Show the chosen plot's curve, pictures and traits. Until one is chosen, it is the first with a curve. */
function showCurves() {
  const place = $("colour").value || columns.findIndex(({ isMapped }) => isMapped);
  const drawn = $("curves") && drawCurves($("curves"), scenes, place, map.chosen, (value) => format(value, columns[place]));
  const index = map.chosen ?? drawn ?? 0;
  $("traits")?.replaceChildren(...traits.flatMap((trait) => entry(trait.cells[index] ?? (index < trait.cells.length ? null : ""), trait)));
  const picture = ({ pictures, title }) => {
    const absent = element("p", {}, index < pictures.length ? "No data" : "Only in the folder");
    const shown = pictures[index] ? element("img", { src: pictures[index], alt: `The plot ${title}` }) : absent;
    return element("figure", {}, shown, element("figcaption", {}, title));
  };
  $("pictures")?.replaceChildren(...scenes.map(picture));
}

function choose(feature) {
  map.chosen = feature?.index;
  $("details").replaceChildren(...(feature?.cells ?? []).flatMap((cell, place) => entry(cell, columns[place])));
  for (const row of $("table").tBodies[0].rows) row.classList.toggle("chosen", row.feature === feature);
  map.redraw();
  showCurves();
}

function compare(one, other) {
  const [a, b] = [one, other].map(({ cells }) => valueOf(cells[order.place]));
  if (a === null || b === null) return (a === null) - (b === null);
  return order.sign * (typeof a === "number" && typeof b === "number" ? a - b : collator.compare(a, b));
}

function showTable() {
  const wanted = $("filter").value.trim().toLowerCase();
  const matches = (cell, place) => !columns[place].isMapped && String(cell ?? "").toLowerCase().includes(wanted);
  const features = scene().features.filter(({ cells }) => cells.some(matches));
  if (order.place !== null) features.sort(compare);
  const row = (feature) => {
    const kind = (cell) => (typeof cell === "string" && cell.length > LONGEST_UNWRAPPED ? "sentence" : "");
    const cells = feature.cells.map((cell, place) => element("td", { className: kind(cell) }, ...cellNodes(cell, columns[place])));
    const className = `${feature.flagged ? "flagged" : ""} ${feature.index === map.chosen ? "chosen" : ""}`;
    return element("tr", { feature, className, onclick: () => goTo(feature) }, ...cells);
  };
  $("table").tBodies[0].replaceChildren(...features.slice(0, MOST_ROWS).map(row));
  const [shown, held, total] = [Math.min(features.length, MOST_ROWS), scene().features.length, scene().total];
  const missing = held < total ? ` Only ${held} fit into this page, and the map lacks the others too.` : "";
  const marks = scene().lacksMarks ? " The plants are too many to draw here, so see them in QGIS." : "";
  $("shown").textContent = `${shown} of ${total} rows${scene().title && `, ${scene().title}`}.${missing}${marks}`;
}

function goTo(feature) {
  choose(feature);
  if (feature.rings.length) map.goTo(feature);
  $("viewer").scrollIntoView({ block: "center" });
}

function heading({ title }, place) {
  const cell = element("th", {}, element("button", {}, title));
  cell.onclick = () => {
    Object.assign(order, { place, sign: order.place === place ? -order.sign : 1 });
    for (const other of cell.parentNode.children) other.removeAttribute("aria-sort");
    cell.setAttribute("aria-sort", order.sign > 0 ? "ascending" : "descending");
    showTable();
  };
  return cell;
}

function showFlight() {
  map.show(scene());
  colourOutlines();
  showTable();
  choose(scene().features.find(({ index }) => index === map.chosen));
}

$("flight").append(...scenes.map(({ title }) => new Option(title)));
$("flight").selectedIndex = scenes.length - 1;
$("flight-choice").hidden = scenes.length < 2;
const mapped = columns.flatMap(({ title, isMapped }, place) => (isMapped ? new Option(title, place) : []));
$("colour").append(...mapped, new Option("nothing", ""));
$("colour-choice").hidden = !mapped.length;
$("ramp").children[1].style.background = `linear-gradient(to right, ${VIRIDIS})`;
$("table").tHead.append(element("tr", {}, ...columns.map(heading)));
$("flight").onchange = showFlight;
$("colour").onchange = colourOutlines;
$("filter").oninput = showTable;
$("fit").onclick = () => map.fitWhole();
for (const box of document.querySelectorAll(".overlay")) box.onchange = () => map.redraw();
addEventListener("resize", showCurves);
showFlight();
