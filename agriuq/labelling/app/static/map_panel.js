// What lies on the map and around it: a model's map, the labels, the toolbar and the status line.

const { counter } = await import(`./count.js${location.search}`);
const { $, counted, onClicks, showOptions, showText, whenChanged } = await import(`./dom.js${location.search}`);
const { reverse, reversible, unsavedStrokes } = await import(`./history.js${location.search}`);
const { isPlacingCorners, layoutHint } = await import(`./layout_panel.js${location.search}`);
const { LOWEST_MODEL_ZOOM, map } = await import(`./map.js${location.search}`);
const { showImage } = await import(`./places.js${location.search}`);
const { showsFigures } = await import(`./plots_panel.js${location.search}`);
const stored = await import(`./store.js${location.search}`);
const { attempt, discardChange, waitingChanges } = await import(`./sync.js${location.search}`);

const { choose, isCounting, isLabelling, openWindow, shownSource, store, update } = stored;
const SOURCES = { live: "Live model", run: "Your run", finished: "Finished maps" };
/** Below this zoom, a photo without overviews is coarse at first. */
const LOWEST_SHARP_ZOOM = -1.5;
const KIND_HINTS = {
  total: "The brighter, the less sure the model is.",
  novelty: "Purple ground is unlike what the model knows, so do not trust its map there.",
};
const TOOL_HINTS = {
  brush: "Paint a short stroke wherever the map is wrong.",
  plant: "Click a plant to give all of it the chosen class.",
  eraser: "Wipe over a stroke or a clicked plant to remove it.",
  move: "Drag to move the map.",
};
/** The lists that are drawn. Comparing them as text would cost more than a poll. */
let drawnStrokes = null;
let drawnShapes = null;
let wasCoarse = false;

const showsModel = () => !(openWindow() || isCounting() || showsFigures() || store.view.step === "layout");
const hasModelMap = () => showsModel() && shownSource() in store.server.sources;
const isTooFar = () => shownSource() !== "finished" && map.zoom < LOWEST_MODEL_ZOOM;

export function drawMap() {
  const { server, view } = store;
  const source = shownSource();
  const colours = server.classes.map((entry) => entry.colour);
  const path = hasModelMap() && `/map/${source}/${view.kind}/${view.image}`;
  map.showOverlay(path, [server.sources[source], colours, store.returns], source !== "finished");
  map.scaleBar.options.metresPerPixel = store.project.metresPerPixel;
  drawLabels(colours);
  if (wasCoarse && server.sharpened === 1) map.photo.redraw();
  wasCoarse = server.sharpened < 1;
  if (store.shapes !== drawnShapes) map.showShapes(store.shapes);
  drawnShapes = store.shapes;
  const ring = stored.hasMessage() ? store.reversed : null;
  whenChanged("ring", [ring, map.zoom], () => map.showRing(ring));
  const isBare = store.held.includes("v");
  map.setFade(isBare ? 0 : view.fade / 100, !isBare);
  const moves = stored.activeTool() === "move";
  $("map").classList.toggle("drawing", !moves || isPlacingCorners());
  map.leaflet.dragging[moves ? "enable" : "disable"]();
  drawToolbar();
  drawStatusLine();
}

/** Draw the strokes and the windows, which belong to the steps that label. */
function drawLabels(colours) {
  const { server, view } = store;
  const strokes = isLabelling() && store.strokes;
  if (strokes !== drawnStrokes) map.showStrokes(strokes || [], server.classes);
  drawnStrokes = strokes;

  const sketches = [...unsavedStrokes(), ...(store.stroke ? [store.stroke] : [])];
  const coloured = sketches.map((use) => ({ ...use, colour: use.tool === "eraser" ? "#fff" : colours[use.label] }));
  whenChanged("sketches", [coloured, map.zoom], () => map.showSketches(coloured));

  const open = openWindow();
  map.showWindowLabels(open, open && `/windows/${open.number}/labels?revision=${server.revision}.${store.returns}`);
  const closed = [...server.windows, ...server.counts.windows.filter((window) => window !== counter.window)];
  const frames = [...closed, ...(server.season?.heldOut ?? [])].filter((window) => isLabelling() && window.image === view.image);
  whenChanged("frames", [view.flight, view.image, frames, open], () => map.showFrames(frames, open));
}

function drawToolbar() {
  const { server, project, view } = store;
  const titles = { ...SOURCES, ...(server.jobs.map?.outdated && { finished: "Finished maps (outdated)" }) };
  const sources = Object.keys(stored.models().sources);
  showOptions("source", sources.map((name) => [name, titles[name]]), shownSource());
  $("source").hidden = sources.length < 2 || !(showsModel() || isCounting());
  showOptions("photo", project.images.map(({ name }, index) => [index, name]), view.image);
  $("photo").hidden = project.images.length < 2;
  $("kinds").hidden = !showsModel();
  for (const button of $("kinds").children) button.ariaPressed = button.dataset.kind === view.kind;
  $("fading").hidden = isCounting() || view.step === "layout";
  $("fade").value = view.fade;
  $("dot-legend").hidden = !isCounting();
  $("history").hidden = !isLabelling() && view.step !== "layout";
  for (const [action, verb] of Object.entries({ undo: "Undo", redo: "Redo" })) {
    const title = reversible()[action];
    Object.assign($(action), { disabled: !title && !store.unsaved.length, title: title ? `${verb} ${title}` : "" });
  }
}

function drawStatusLine() {
  const { server, outage, message, obstacle } = store;
  const isSaying = !outage && stored.hasMessage();
  const text = outage ?? (isSaying ? message.text : server.error);
  showText("message", text);
  $("message").className = isSaying && message.isNews ? "news" : "";
  showText("hint", !text && hint());
  $("loading").hidden = !store.isLoadingTiles;
  const waiting = waitingChanges();
  $("waiting").hidden = Boolean(outage) || !obstacle;
  showText("waiting-text", `${counted(waiting, "change")} ${waiting === 1 ? "is" : "are"} kept, and not saved yet. ${obstacle}`);
  const [done, { status }] = store.view.counts ? [counted(server.counts.clicks, "click"), server.counts] : [counted(server.strokes, "stroke"), server];
  showText("status", `${done} · ${outage ? "Not connected" : status}`);
}

/** Return a sentence on what the map shows, or on what to do there. */
function hint() {
  const { view, server } = store;
  if (server.sharpened < 1 && map.zoom < LOWEST_SHARP_ZOOM) {
    return `From this far away, the photo is coarse until it has been read once (${Math.round(100 * server.sharpened)}%). Close up, it is sharp.`;
  }
  if (view.step === "layout") return layoutHint();
  if (showsFigures()) return "Click a plot for its figures. An orange dot marks a plot with a warning.";
  if (store.shapes.length) return view.step === "spray" ? "The blue ground is sprayed." : "The blue line leads through the stops.";
  if (isCounting() && counter.isTooFar) return "Click the field to zoom in, or press Next place, to see the dots.";
  if (isCounting()) return counter.openBox ? "Click a missed plant to add its dot, and a wrong dot to remove it." : "Press Next place, or click a plant. A square then opens, in which you give every plant one dot.";
  if (openWindow()) return "Hold V, or pull the slider down, to see the photo alone.";
  if (isTooFar()) return isLabelling() ? "Click the field to zoom in, or press Next place, to see the map." : "";
  const outdated = shownSource() === "finished" && server.jobs.map?.outdated;
  return outdated || KIND_HINTS[view.kind] || TOOL_HINTS[stored.activeTool()];
}

onClicks({ undo: () => reverse("undo"), redo: () => reverse("redo"), discard: discardChange });
for (const button of $("kinds").children) button.onclick = () => choose({ kind: button.dataset.kind });
$("fade").oninput = () => choose({ fade: $("fade").valueAsNumber });
$("source").onchange = () => choose({ source: $("source").value });
$("photo").onchange = () => {
  showImage(Number($("photo").value));
  attempt();
};
map.leaflet.on("tiles", async () => {
  await null; // Drawing asks for tiles, so it must end first.
  if (map.isLoading !== store.isLoadingTiles) update({ isLoadingTiles: map.isLoading });
});
