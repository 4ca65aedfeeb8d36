// What the page shows of the layout: its form, the corners, the nudged plot and the field book.

const { $, counted, onClicks, showList, showText, whenChanged } = await import(`./dom.js${location.search}`);
const layouts = await import(`./layout.js${location.search}`);
const { map } = await import(`./map.js${location.search}`);
const { goToStep } = await import(`./places.js${location.search}`);
const { post } = await import(`./server.js${location.search}`);
const { store } = await import(`./store.js${location.search}`);
const { attempt } = await import(`./sync.js${location.search}`);

const CORNER_HINTS = [
  "Click the trial's outer corner at plot 1.",
  "Click the next corner, at the other end of the first range. Plots 1, 2, 3 … run towards it.",
  "Click the corner that lies opposite the first.",
  "Click the last corner.",
];
/** For each field of the form, the title of its edit and its value in a layout. */
const FIELDS = {
  rows: ["the rows", (layout) => layout.rows],
  ranges: ["the ranges", (layout) => layout.ranges],
  "row-alley": ["the alley between rows", (layout) => layout.alley[0]],
  "range-alley": ["the alley between ranges", (layout) => layout.alley[1]],
  border: ["the border", (layout) => layout.border],
};
const handles = L.layerGroup().addTo(map.leaflet);

/** Tell whether a click on the map places a corner. Plots from elsewhere are first to be cleared. */
export function isPlacingCorners() {
  const isBlank = layouts.isLayoutEdited() || !store.server.layout.plots;
  return store.view.step === "layout" && isBlank && layouts.editedLayout().corners.length < 4;
}

/** Return what to do next on the map. */
export function layoutHint() {
  const { corners } = layouts.editedLayout();
  if (isPlacingCorners()) return CORNER_HINTS[corners.length];
  if (corners.length < 4) return "These plots come from the project's file. Start again to lay out others.";
  return "Drag a corner to move it. To nudge one plot, click it, and drag its handle or use the arrow keys.";
}

/** Return the plot that can be nudged now, if one is chosen. */
export function plotToNudge() {
  const isLaid = store.view.step === "layout" && layouts.editedLayout().corners.length === 4;
  return isLaid ? store.preview?.plots?.[store.view.plot] : undefined;
}

export function drawLayout() {
  const isOpen = store.view.step === "layout";
  const layout = layouts.editedLayout();
  const plot = plotToNudge();
  whenChanged("handles", [isOpen && layout.corners, plot], () => drawHandles(isOpen ? layout.corners : [], plot));
  whenChanged("preview", isOpen && [layout, store.returns, store.server.layout.version], () => isOpen && layouts.previewLayout());
  if (!isOpen) return;
  whenChanged("layout form", layout, () => fillForm(layout));

  const { preview } = store;
  const isEdited = layouts.isLayoutEdited();
  const plots = layouts.layoutPlots();
  const size = preview?.size ? ` of ${preview.size.map((side) => +side.toPrecision(3)).join(" by ")} m` : "";
  const state = isEdited ? "not saved yet" : "saved in the project";
  showText("layout-text", plots.length ? `${counted(plots.length, "plot")}${size}, ${state}.` : !preview?.error && layoutHint());
  showList("layout-warnings", preview?.error ? [preview.error] : (preview?.warnings ?? []));
  showText("layout-command", preview?.command);
  $("layout-terminal").hidden = !preview?.command;
  $("save-layout").disabled = !(isEdited && plots.length);
  $("discard-layout").hidden = !(isEdited && store.server.layout.plots);
  $("clear-corners").disabled = !plots.length && !layout.corners.length;
  $("put-back").hidden = !(plot && layouts.nudgeOf(plot));
  showText("put-back", `Put plot ${plot?.label} back`);
  drawFieldbook(store.server.layout);
}

function fillForm(layout) {
  for (const [id, [, value]] of Object.entries(FIELDS)) {
    if ($(id).valueAsNumber !== value(layout)) $(id).value = value(layout);
  }
  $("serpentine").checked = layout.serpentine;
}

function drawFieldbook({ plots, fieldbook }) {
  const canJoin = plots && !layouts.isLayoutEdited();
  const advice = canJoin ? "A CSV file with a row for each plot. Its columns go into your table." : "Save the plots first.";
  $("fieldbook").disabled = !canJoin;
  showText("fieldbook-text", fieldbook ? `${fieldbook.name} is joined, with ${fieldbook.columns.join(", ")}.` : advice);
  showList("fieldbook-warnings", store.fieldbookRefusal ? [store.fieldbookRefusal] : (fieldbook?.warnings ?? []));
  $("remove-fieldbook").hidden = !fieldbook;
}

function drawHandles(corners, plot) {
  handles.clearLayers();
  const add = (place, html, onDrop) => {
    const icon = L.divIcon({ className: "corner", html, iconSize: [26, 26] });
    const handle = L.marker(place, { icon, draggable: true, keyboard: false }).addTo(handles);
    handle.on("dragend", () => onDrop(handle.getLatLng()));
  };
  corners.forEach(([column, row], place) => {
    add([row, column], String(place + 1), ({ lng, lat }) => layouts.placeCorner(place, [lng, lat]));
  });
  if (!plot) return;
  // A handle lies on a whole pixel of the screen, and its move is measured from there.
  const middle = map.leaflet.layerPointToLatLng(map.leaflet.latLngToLayerPoint(L.geoJSON(plot.area).getBounds().getCenter()));
  add(middle, "+", ({ lng, lat }) => layouts.nudgePlot(plot, [lng - middle.lng, lat - middle.lat]));
}

$("layout-form").oninput = (event) => {
  if (!$("layout-form").checkValidity()) return;
  const [rows, ranges, rowAlley, rangeAlley, border] = Object.keys(FIELDS).map((id) => $(id).valueAsNumber);
  const before = layouts.editedLayout();
  // A nudge belongs to one plot of one grid.
  const nudges = rows === before.rows && ranges === before.ranges ? before.nudges : [];
  const changes = { rows, ranges, alley: [rowAlley, rangeAlley], border, serpentine: $("serpentine").checked, nudges };
  layouts.editLayout(FIELDS[event.target.id]?.[0] ?? "the numbering", changes, { isTyped: true });
};
$("layout-form").onsubmit = (event) => {
  event.preventDefault();
  layouts.saveLayout();
};
$("fieldbook").onchange = () => {
  const [file] = $("fieldbook").files;
  // Emptied at once, or choosing the corrected file again would be no change.
  $("fieldbook").value = "";
  layouts.joinFieldbook(file);
};
onClicks({
  "clear-corners": () => layouts.editLayout("the new start", { corners: [], nudges: [] }),
  "discard-layout": layouts.discardLayoutEdits,
  "put-back": () => layouts.nudgePlot(plotToNudge(), null),
  "remove-fieldbook": () => attempt(() => post("/fieldbook/remove")),
  "finish-layout": () => goToStep("layout"),
});
map.leaflet.on("click", ({ latlng }) => {
  if (isPlacingCorners()) layouts.placeCorner(layouts.editedLayout().corners.length, [latlng.lng, latlng.lat]);
});
