// The plots on the map: their outlines and, once there is a table, their figures.

const { $, element, showList, showOptions, showText, whenChanged } = await import(`./dom.js${location.search}`);
const { layoutPlots } = await import(`./layout.js${location.search}`);
const { map } = await import(`./map.js${location.search}`);
const { choose, isLabelling, store } = await import(`./store.js${location.search}`);

/** Viridis, from the lowest figure to the highest. */
const RAMP = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
/** A plot that is narrower than this on the screen gets no number, and no figure below the second. */
const [NUMBER_PIXELS, FIGURE_PIXELS] = [18, 44];
const MOST_LABELS = 400;

const renderer = L.canvas();
const [outlines, labels] = [L.layerGroup().addTo(map.leaflet), L.layerGroup().addTo(map.leaflet)];
/** The plots that are drawn, with the bounds of each, and how often those have been replaced. */
let drawn = { plots: [], bounds: [], version: 0 };

/** Tell whether the plots are coloured by a figure, which hides the model's map. */
export const showsFigures = () => store.view.step === "plots" && store.plots.quantities.length > 0;

export function drawPlots() {
  const plots = store.view.step === "layout" ? layoutPlots() : store.plots.plots;
  if (plots !== drawn.plots && plots.length + drawn.plots.length) {
    drawn = { plots, bounds: plots.map(({ area }) => L.geoJSON(area).getBounds()), version: drawn.version + 1 };
  }
  const { quantities } = store.plots;
  const quantity = showsFigures() ? Math.min(store.view.quantity, quantities.length - 1) : null;
  const { plot, fade } = store.view;
  whenChanged("plots", [drawn.version, quantity, plot, isLabelling(), fade], () => drawOutlines(quantity));
  whenChanged("plot labels", [drawn.version, quantity, isLabelling(), store.shapes.length, map.leaflet.getBounds()], () => drawLabels(quantity));
  $("figure-tools").hidden = quantity === null;
  showOptions("quantity", quantities.map(({ title }, place) => [place, title]), quantity);
  drawFigures(showsFigures() && plots[plot]);
}

function numberText(value, { isShare }) {
  if (isShare) return `${(100 * value).toFixed(1)}%`;
  return Number.isInteger(value) || Math.abs(value) >= 100 ? Math.round(value).toLocaleString("en") : value.toPrecision(3);
}

function rampColour(share) {
  const place = Math.min(Math.floor(share * (RAMP.length - 1)), RAMP.length - 2);
  const part = share * (RAMP.length - 1) - place;
  return `rgb(${RAMP[place].map((low, band) => Math.round(low + part * (RAMP[place + 1][band] - low))).join(",")})`;
}

function drawOutlines(quantity) {
  const { plots } = drawn;
  const values = plots.map((plot) => plot.figures?.[quantity]?.value);
  const known = values.filter(Number.isFinite);
  const [least, most] = [Math.min(...known), Math.max(...known)];
  for (const [id, end] of Object.entries({ "ramp-low": least, "ramp-high": most })) {
    showText(id, known.length && numberText(end, store.plots.quantities[quantity]));
  }
  outlines.clearLayers();
  const add = (place, style) => L.geoJSON(plots[place].area, { style, renderer, interactive: false }).addTo(outlines);
  values.forEach((value, place) => {
    const fill = Number.isFinite(value);
    const fillColor = fill && rampColour((value - least) / (most - least || 1));
    const color = quantity === null ? "#ffe14d" : "#fff";
    add(place, { color, weight: 1.5, opacity: isLabelling() ? 0.5 : 1, fill, fillColor, fillOpacity: store.view.fade / 100 });
  });
  if (plots[store.view.plot]) add(store.view.plot, { color: "#4de1ff", weight: 4, fill: false });
}

/** Number the plots in view that have room for it, or else the first and the last of them. */
function drawLabels(quantity) {
  labels.clearLayers();
  if (isLabelling() || store.shapes.length) return;
  const view = map.leaflet.getBounds();
  const room = (place) => {
    const box = drawn.bounds[place];
    return Math.min(box.getEast() - box.getWest(), box.getNorth() - box.getSouth()) * map.magnification;
  };
  const seen = [...drawn.plots.keys()].filter((place) => view.contains(drawn.bounds[place].getCenter()));
  const isCrowded = seen.length > MOST_LABELS || seen.some((place) => room(place) < NUMBER_PIXELS);
  for (const place of isCrowded ? new Set([seen[0], seen.at(-1)]) : seen) {
    const { label, figures } = drawn.plots[place];
    const value = room(place) >= FIGURE_PIXELS ? figures?.[quantity]?.value : null;
    const figure = Number.isFinite(value) ? `\n${numberText(value, store.plots.quantities[quantity])}` : "";
    plotLabel(drawn.bounds[place].getCenter(), label + figure).addTo(labels);
  }
  for (const place of quantity === null ? [] : seen.filter((each) => drawn.plots[each].flags.length)) {
    const box = drawn.bounds[place];
    const above = isCrowded ? 0 : Math.min(28 / map.magnification, (box.getNorth() - box.getSouth()) / 3);
    const style = { radius: isCrowded ? 2.5 : 5, color: "#fff", weight: 1, fillColor: "#e8590c", fillOpacity: 1 };
    L.circleMarker([box.getCenter().lat - above, box.getCenter().lng], { ...style, renderer, interactive: false }).addTo(labels);
  }
}

/** Show a plot's columns, figures and flags in the bar below the map. */
function drawFigures(plot) {
  $("plot-bar").hidden = !plot;
  if (!plot) return;
  const attributes = Object.entries(plot.attributes)
    .filter(([name, text]) => name !== "plot" || text !== plot.label)
    .map(([name, text]) => `${name} ${text}`);
  showText("plot-title", `Plot ${plot.label}`);
  showText("plot-attributes", attributes.join(" · "));
  const figures = store.plots.quantities.map((quantity, place) => ({ quantity, ...plot.figures[place] }));
  showList("plot-figures", figures, ({ quantity, value, low, high }) => {
    const text = (number) => numberText(number, quantity);
    const interval = low != null && element("span", { className: "quiet" }, ` (${text(low)} to ${text(high)})`);
    return element("li", {}, `${quantity.title} `, element("strong", {}, value == null ? "none" : text(value)), interval);
  });
  showList("plot-flags", plot.flags);
}

/** Tell whether a GeoJSON polygon holds a pixel. */
function holds({ type, coordinates }, x, y) {
  let isInside = false;
  for (const ring of type === "Polygon" ? coordinates : coordinates.flat()) {
    ring.slice(1).forEach(([x1, y1], place) => {
      const [x0, y0] = ring[place];
      if (y0 > y !== y1 > y && x < x0 + ((x1 - x0) * (y - y0)) / (y1 - y0)) isInside = !isInside;
    });
  }
  return isInside;
}

map.leaflet.on("click", ({ latlng }) => {
  if (store.view.step !== "layout" && !showsFigures()) return;
  const place = drawn.plots.findIndex(({ area }) => holds(area, latlng.lng, latlng.lat));
  choose({ plot: place < 0 ? null : place });
});
$("quantity").onchange = () => choose({ quantity: Number($("quantity").value) });
$("close-plot").onclick = () => choose({ plot: null });
