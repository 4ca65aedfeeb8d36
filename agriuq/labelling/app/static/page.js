// The page of `agriuq label`: its controls and keys, and what it shows of the server's state.

const { get, post, ofFlight, showFlight, Outbox, Refusal } = await import(`./server.js${location.search}`);
const { FieldMap, LOWEST_MODEL_ZOOM } = await import(`./map.js${location.search}`);
const { LayoutEditor } = await import(`./layout.js${location.search}`);
const { CountTool } = await import(`./count.js${location.search}`);
const { fromLattice, latticeSide, renderSeason, toLattice } = await import(`./season.js${location.search}`);

const POLL_MS = 400;
const MESSAGE_MS = 6000;
const PAN_STEP = 160;
const BRUSH_WIDTHS = [1, 2, 3, 4, 5, 7, 10, 14, 20, 28, 40, 56, 80, 112, 160];
const SOURCES = { live: "Live model", run: "Your run", finished: "Finished maps" };
const HINTS = {
  total: "The brighter, the less sure the model is.",
  novelty: "Purple ground is unlike what the model knows.",
};
const GONE =
  "agriuq label has stopped. Start it again, and open the address that it prints. No stroke is lost.";

const $ = (id) => document.getElementById(id);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Opening

const firstFlight = await chooseFirstFlight();
showFlight(firstFlight);
let state = await waitUntilOpen();
const project = await get("/project");
const map = new FieldMap($("map"), project.metresPerPixel);
const outbox = new Outbox(project.folder, say);
const layout = new LayoutEditor(map.leaflet, project, () => (counter.leave(), choose({ window: null })));
const viewKey = `agriuq view ${project.folder}`;
/** What this tab has chosen. All else is the server's. */
const view = { flight: firstFlight, image: 0, tool: "brush", label: 1, kind: "classes", source: null, window: null };
/** Whether the page is for counting, which it stays while the user only moves the map. */
view.counts = false;
const actions = { attempt, change, leaf, render, say, showImage };
const counter = new CountTool(map, { view, project, outbox, state: () => state, ...actions });
const drawn = {};
const held = new Set();
/** The lines that stand for strokes until those are saved. */
const unsaved = [];
let message = { text: "", until: 0 };
let isGone = false;
let plan = null;
/** The flight that the user has chosen, which is shown as soon as it is open. */
let wantedFlight = firstFlight;
let isDragging = false;

/** Return the season's flight that the address names, or else the one to begin with. */
async function chooseFirstFlight() {
  const season = await get("/flights").catch(() => null);
  const named = (flight) => encodeURIComponent(flight.name) === location.hash.split("/")[4];
  return season && (season.flights.find(named)?.name ?? season.first);
}

async function waitUntilOpen() {
  for (;;) {
    const now = await get("/state").catch(() => ({ error: GONE }));
    if (now.open) return now;
    $("opening-text").textContent = now.error ?? now.status;
    $("opening-bar").hidden = Boolean(now.error);
    showShare($("opening-bar"), now.share);
    await pause(POLL_MS);
  }
}

function showShare(bar, share) {
  if (share == null) bar.removeAttribute("value");
  else bar.value = share;
}

// Talking to the server

function say(text) {
  message = { text, until: Date.now() + MESSAGE_MS };
  render();
}

/** Do something that needs the server, and then show the state that it leaves. */
async function attempt(action = () => {}) {
  try {
    await outbox.send();
    await action();
    const before = state;
    state = await get("/state");
    isGone = false;
    if (state.sources.finished && !before.sources.finished) view.source = "finished";
    await loadStrokes();
    if (!outbox.waiting.length) for (const line of unsaved.splice(0)) line.remove();
  } catch (error) {
    if (error instanceof Refusal) say(error.message);
    else isGone = true;
  }
  render();
}

async function loadStrokes() {
  const { image } = view;
  const wanted = `${image} ${state.revision}`;
  if (drawn.strokes === wanted) return;
  const strokes = await get(`/strokes/${image}`);
  if (image !== view.image) return;
  drawn.strokes = wanted;
  map.showStrokes(strokes, state.classes);
}

function change(path, body = {}) {
  outbox.add(path, body);
  return attempt();
}

// Showing the state

/** Run `draw` only if `value` has changed since it last ran under that name. */
function whenChanged(name, value, draw) {
  const text = JSON.stringify(value);
  if (drawn[name] === text) return;
  drawn[name] = text;
  draw();
}

const openWindow = () => state.windows.find((window) => window.number === view.window);
const brushWidth = () => BRUSH_WIDTHS[$("size").value];
const activeTool = () => (held.has(" ") || layout.isOpen ? "move" : view.tool);

function source() {
  if (view.counts) return counter.source;
  if (view.source in state.sources) return view.source;
  return state.current;
}

function render() {
  view.label = Math.min(view.label, state.classes.length - 1);
  const text = isGone ? GONE : Date.now() < message.until ? message.text : state.error;
  $("message").hidden = !text;
  $("message").textContent = text ?? "";
  const waiting = outbox.waiting.length;
  $("waiting").hidden = isGone || !outbox.obstacle;
  $("waiting-text").textContent =
    `${waiting === 1 ? "1 change is" : `${waiting} changes are`} kept, and not saved yet. ${outbox.obstacle}`;
  const { clicks } = state.counts;
  const done = view.counts ? `${clicks} ${clicks === 1 ? "click" : "clicks"}` : `${state.strokes} strokes`;
  $("status").textContent = `${done} · ${isGone ? "Not connected" : (view.counts ? state.counts : state).status}`;
  if (state.season) renderSeason(state.season, view.flight, wantedFlight);
  const isAligned = !state.season || Boolean(state.plotsPlace);
  whenChanged("layout", [view.flight, state.plotsPlace], () => layout.load(isAligned));
  renderTools();
  renderMap();
  renderCheck();
  renderFinishing();
}

function renderTools() {
  whenChanged("classes", [state.classes, view.label], () =>
    $("classes").replaceChildren(...state.classes.map(classRow)),
  );
  for (const name of ["tool", "kind"]) {
    for (const button of document.querySelectorAll(`[data-${name}]`)) {
      button.ariaPressed = button.dataset[name] === view[name];
    }
  }
  $("size-text").textContent = lengthText(brushWidth(), project.metresPerPixel);
  $("undo").disabled = !state.canUndo;
  const moves = activeTool() === "move";
  $("map").classList.toggle("drawing", !moves);
  map.leaflet.dragging[moves ? "enable" : "disable"]();
}

function classRow({ name, colour }, index) {
  const swatch = element("button", { className: "swatch", ariaLabel: name }, String(index + 1));
  swatch.style.background = colour;
  const rename = element("button", { className: "rename" }, "Rename");
  rename.onclick = () => {
    const typed = prompt("The name of this class", name);
    if (typed) change("/classes", { index, name: typed });
  };
  const className = index === view.label ? "chosen" : "";
  const onclick = () => choose({ label: index });
  return element("li", { className, onclick }, swatch, element("span", { className: "name" }, name), rename);
}

function renderMap() {
  const shown = source();
  const open = openWindow();
  const onDemand = shown !== "finished";
  const names = Object.keys((view.counts ? state.counts : state).sources);
  counter.render(!held.has("v"));
  whenChanged("sources", names, () =>
    $("source").replaceChildren(...names.map((name) => new Option(SOURCES[name], name))),
  );
  $("source").hidden = names.length < 2;
  $("source").value = shown;
  $("photo").value = view.image;
  const path = !open && !view.counts && shown in state.sources && `/map/${shown}/${view.kind}/${view.image}`;
  map.showOverlay(path, [state.sources[shown], state.classes.length], onDemand);
  map.showWindowLabels(open, open && `/windows/${open.number}/labels?revision=${state.revision}`);
  const closed = [...state.windows, ...state.counts.windows.filter((window) => window !== counter.window)];
  const frames = [...closed, ...(state.season?.heldOut ?? [])].filter((window) => window.image === view.image);
  whenChanged("frames", [view.image, frames, open], () => map.showFrames(frames, open));
  map.setFade(held.has("v") ? 0 : $("fade").value / 100, !held.has("v"));

  const tooFar = onDemand && map.zoom < LOWEST_MODEL_ZOOM;
  const mapHint = tooFar ? "Zoom in, or press Next place, to see the map." : HINTS[view.kind];
  const hint = view.counts ? counter.hint : mapHint;
  $("layout-form").hidden = !layout.isOpen;
  $("hint").hidden = Boolean(open) || layout.isOpen || !hint;
  $("hint").textContent = hint ?? "";
}

function renderCheck() {
  const checked = state.windows.filter((window) => window.checked).length;
  $("checked").textContent = `${checked} of ${state.windows.length} windows`;
  for (const list of ["needs", "warnings"]) {
    const row = (text) => element("li", {}, text);
    whenChanged(list, state[list], () => $(list).replaceChildren(...state[list].map(row)));
  }
  $("more-windows").hidden = checked < state.windows.length;
  whenChanged("scores", state.scores, () => $("scores").replaceChildren(...state.scores.map(scoreRow)));
  const open = openWindow();
  $("window-bar").hidden = !open;
  if (open) {
    const labels = open.checked ? "checked" : "model-labelled";
    $("window-title").textContent = `Window ${open.number}, ${labels}.`;
  }
}

function scoreRow({ title, value, interval }) {
  const range = interval ? `95%: ${interval.map((end) => end.toFixed(3)).join(" to ")}` : "no interval yet";
  const figure = element("strong", {}, value.toFixed(3));
  return element("li", {}, `${title} `, figure, element("span", { className: "quiet" }, ` ${range}`));
}

function isFinishing() {
  return Boolean(state.finishing?.running);
}

function renderFinishing() {
  const job = plan ? null : state.finishing;
  const commands = (plan ?? job)?.commands ?? [];
  $("finish").textContent = isFinishing() ? "Finishing: show progress" : state.season ? "Map all flights" : "Map the whole field";
  whenChanged("commands", [commands, job?.step], () => {
    const row = (line, place) => element("li", { className: place < job?.step ? "done" : "" }, line);
    $("commands").replaceChildren(...commands.map(row));
  });
  $("finish-text").textContent = finishText(job, commands);
  $("finish-notes").textContent = plan?.notes.join(" ") ?? "";
  $("finish-next").hidden = !job?.plots || job.running || job.failed;
  whenChanged("plots", job?.plots, () => ($("plots-command").textContent = job?.plots ?? ""));
  $("run-finish").hidden = Boolean(job);
  $("stop-finish").hidden = $("finish-bar").hidden = !isFinishing();
  $("finish-status").textContent = isFinishing() ? state.finishing.status : "";
  showShare($("finish-bar"), job?.share);
  $("finish-details").hidden = !job?.log.length;
  whenChanged("log", job?.log ?? [], () => ($("finish-log").textContent = job?.log.join("\n")));
  whenChanged("failed", Boolean(job?.failed), () => ($("finish-details").open = Boolean(job?.failed)));
}

function finishText(job, commands) {
  if (job?.failed) return "It has stopped. Your labels are saved, and finishing again goes on from here.";
  if (job && !isFinishing()) {
    return `Done. Drag the maps in ${job.maps} into QGIS. The run for plots and spray is ${job.run}.`;
  }
  const calibrates = commands.some((line) => line.startsWith("agriuq calibrate"));
  const warning = "No window is checked, so nothing is calibrated for this field. ";
  return `${calibrates ? "" : warning}These commands do the same in a terminal:`;
}

// What the user does

function choose(choices) {
  if (layout.isOpen && ("tool" in choices || "label" in choices)) layout.close();
  Object.assign(view, choices);
  if ("label" in choices && view.tool !== "plant") view.tool = view.counts ? "count" : "brush";
  if (view.tool !== "move") view.counts = view.tool === "count";
  if (view.counts) view.window = null;
  render();
}

function showImage(index) {
  if (index === drawn.image) return;
  drawn.image = view.image = index;
  drawn.strokes = null;
  map.showImage(index, project.images[index].size);
}

/** Show another flight of the season on the same ground, once it is open. */
async function switchFlight(name) {
  wantedFlight = name;
  render();
  while (wantedFlight === name && view.flight !== name) {
    const asked = (path) => get(ofFlight(path, name));
    const [now, described] = await asked("/state")
      .then(async (now) => [now, now.open && (await asked("/project"))])
      .catch(() => [{ error: GONE }]);
    if (wantedFlight !== name) return;
    // A stroke that is under way belongs to the flight on which it was begun.
    if (described && !isDragging) return enterFlight(name, now, described);
    if (!described && now.error) wantedFlight = view.flight;
    if (!described) say(now.error ?? `${now.status}…`);
    await pause(POLL_MS / 4);
  }
}

function enterFlight(name, now, described) {
  const { lat, lng } = map.leaflet.getCenter();
  const [column, row] = fromLattice(described.lattice, toLattice(project.lattice, [lng, lat]));
  const zoom = map.zoom + Math.log2(latticeSide(project.lattice) / latticeSide(described.lattice));
  showFlight(name);
  state = now;
  Object.assign(project, described);
  Object.assign(view, { flight: name, window: null });
  message.until = 0;
  map.scaleBar.options.metresPerPixel = project.metresPerPixel;
  counter.forgetFlight();
  for (const line of unsaved.splice(0)) line.remove();
  drawn.strokes = drawn.frames = null;
  map.showImage(0, project.images[0].size, { centre: [row, column], zoom });
  render();
  return attempt();
}

/** Go to the flight that lies `step` dates on. */
function leafFlights(step) {
  const names = state.season.flights.map((flight) => flight.name);
  return switchFlight(names[names.indexOf(wantedFlight) + step] ?? wantedFlight);
}

function goToNextPlace() {
  return attempt(async () => {
    const place = await post("/next");
    view.window = null;
    showImage(place.image);
    map.goTo(place, 0, 1);
  });
}

function goToWindow(window) {
  if (!window) return choose({ window: null });
  if (layout.isOpen) layout.close();
  return attempt(async () => {
    await post(`/windows/${window.number}/open`);
    if (layout.isOpen) return; // The user has turned to that while the window was drafted.
    view.window = window.number;
    showImage(window.image);
    map.goTo(window, -1, 3);
  });
}

function checkWindows() {
  if (view.window) return choose({ window: null });
  return goToWindow(state.windows.find((window) => !window.checked) ?? state.windows[0]);
}

async function confirmWindow() {
  const open = openWindow();
  if (!open) return;
  await change(`/windows/${open.number}/confirm`);
  if (openWindow()?.checked) await goToWindow(state.windows.find((window) => !window.checked));
}

/** Go to the check window or else the photo or flight that lies `step` places on. */
function leaf(step) {
  const open = openWindow();
  if (open) return goToWindow(state.windows[state.windows.indexOf(open) + step] ?? open);
  if (state.season) return leafFlights(step);
  if (project.images[view.image + step]) showImage(view.image + step);
  return attempt();
}

function resizeBrush(step) {
  $("size").value = Number($("size").value) + step;
  render();
}

function requireSaved() {
  if (outbox.waiting.length) throw new Refusal("Some changes are not saved yet, and would be left out.");
}

function finish() {
  return attempt(async () => {
    if (!isFinishing()) requireSaved();
    if (state.sources.finished) say("Checking whether the run has learnt these labels…");
    plan = isFinishing() ? null : await post("/finish/plan");
    $("finishing").showModal();
  });
}

/** Call `move` for each move of a pointer that is down, and `end` when it is lifted. */
function drag(event, move, end = () => {}) {
  const listening = new AbortController();
  const options = { signal: listening.signal };
  isDragging = true;
  $("map").setPointerCapture(event.pointerId);
  $("map").addEventListener("pointermove", move, options);
  for (const type of ["pointerup", "pointercancel"]) {
    $("map").addEventListener(type, () => (listening.abort(), (isDragging = false), end()), options);
  }
}

function useTool(event) {
  const tool = activeTool();
  if (event.target.closest(".leaflet-control") || !event.isPrimary) return;
  if (event.button !== 0) {
    const pan = (to) => map.leaflet.panBy([-to.movementX, -to.movementY], { animate: false });
    if (tool !== "move" || event.button === 2) drag(event, pan);
    return;
  }
  if (tool === "move") return;
  if (tool === "count") return counter.click(event);
  if (!view.window && map.zoom < LOWEST_MODEL_ZOOM) {
    const [column, row] = map.pixelAt(event);
    return map.goTo({ top: row, left: column, bottom: row, right: column }, 0, 0);
  }
  const points = [map.pixelAt(event)];
  const { image, label, window } = view;
  const use = { tool, image, label, window, points, width: brushWidth(), source: source() };
  const colour = tool === "eraser" ? "#fff" : state.classes[label].colour;
  const line = map.sketch(points[0], colour, use.width);
  const extend = (to) => {
    if (tool === "plant") return;
    points.push(map.pixelAt(to));
    line.addLatLng(points.at(-1).toReversed());
  };
  drag(event, extend, () => {
    if (!window) view.source = null;
    unsaved.push(line);
    change("/tool", use);
  });
}

function followPointer(event) {
  const diameter = `${brushWidth() * map.magnification}px`;
  const corner = $("map").getBoundingClientRect();
  const [left, top] = [event.clientX - corner.left, event.clientY - corner.top];
  $("brush").hidden = !["brush", "eraser"].includes(activeTool());
  Object.assign($("brush").style, { left: `${left}px`, top: `${top}px`, width: diameter, height: diameter });
}

const KEYS = {
  b: () => choose({ tool: "brush" }),
  p: () => choose({ tool: "plant" }),
  d: () => choose({ tool: "count" }),
  e: () => choose({ tool: "eraser" }),
  m: () => choose({ tool: "move" }),
  c: () => choose({ kind: "classes" }),
  u: () => choose({ kind: "total" }),
  o: () => choose({ kind: "novelty" }),
  z: (event) => change(event.shiftKey ? "/redo" : "/undo"),
  n: goToNextPlace,
  w: checkWindows,
  enter: confirmWindow,
  escape: () => layout.close(),
  "[": () => resizeBrush(-1),
  "]": () => resizeBrush(1),
  ",": () => leaf(-1),
  ".": () => leaf(1),
  "+": () => map.leaflet.zoomIn(),
  "-": () => map.leaflet.zoomOut(),
  "?": () => $("welcome").showModal(),
  arrowleft: () => map.leaflet.panBy([-PAN_STEP, 0]),
  arrowright: () => map.leaflet.panBy([PAN_STEP, 0]),
  arrowup: () => map.leaflet.panBy([0, -PAN_STEP]),
  arrowdown: () => map.leaflet.panBy([0, PAN_STEP]),
};

/** Return what a key does now. */
const keyAction = (key) => (view.counts && !layout.isOpen && counter.keys[key]) || KEYS[key];

function pressKey(event) {
  const key = event.key.toLowerCase();
  const isBrowsers = (event.ctrlKey || event.metaKey) && !event.altKey && key !== "z";
  const isControls = event.target.matches("input, select, button:focus-visible") && !/^[\w[\],.?]$/.test(key);
  if (isBrowsers || isControls || event.target.matches("#new-class, [type=number]")) return;
  if (document.querySelector("dialog[open]")) return;
  if (key === " " || key === "v") {
    held.add(key);
    render();
  } else if (/^[1-9]$/.test(key) && key <= state.classes.length) {
    choose({ label: key - 1 });
  } else if (Object.hasOwn(KEYS, key)) {
    // A key that is held down must not confirm windows that nobody has looked at.
    if (!(event.repeat && key === "enter")) keyAction(key)(event);
  } else {
    return;
  }
  event.preventDefault();
}

function connectControls() {
  const buttons = {
    help: KEYS["?"],
    undo: () => change("/undo"),
    discard: () => outbox.discard().then(() => attempt()),
    next: () => keyAction("n")(),
    check: checkWindows,
    confirm: confirmWindow,
    leave: KEYS.escape,
    finish,
    "previous-flight": () => leafFlights(-1),
    "following-flight": () => leafFlights(1),
    "least-understood": () => switchFlight(state.season.leastUnderstood),
    "previous-window": () => leaf(-1),
    "following-window": () => leaf(1),
    "more-windows": () => change("/windows/more"),
    "run-finish": () => attempt(() => post("/finish").then(() => (plan = null))),
    "stop-finish": () => attempt(() => post("/finish/stop")),
  };
  for (const [id, action] of Object.entries(buttons)) $(id).onclick = action;
  for (const button of document.querySelectorAll("[data-tool], [data-kind]")) {
    button.onclick = () => choose({ ...button.dataset });
  }
  // After a click, the keys are the map's again.
  document.addEventListener("click", (event) => event.detail && event.target.closest("button, [type=range]")?.blur());
  $("size").oninput = $("fade").oninput = render;
  $("source").onchange = () => (choose({ source: $("source").value }), $("source").blur());
  $("flight").onchange = () => (switchFlight($("flight").value), $("flight").blur());
  $("photo").onchange = () => {
    view.window = null;
    showImage(Number($("photo").value));
    $("photo").blur();
    attempt();
  };
  $("add-class").onsubmit = async (event) => {
    event.preventDefault();
    const index = state.classes.length;
    const wereChecked = [...state.windows, ...state.counts.windows].some((window) => window.checked);
    await change("/classes", { index, name: $("new-class").value });
    if (state.classes.length === index && !outbox.obstacle) return;
    $("new-class").value = "";
    document.activeElement.blur();
    choose({ label: index });
    const notes = [
      wereChecked && "The windows were checked without this class, so check them again.",
      state.counts.areas.length && "If you count this class too, click its plants in the squares that you have confirmed.",
    ];
    say(notes.filter(Boolean).join(" "));
  };
  $("map").addEventListener("pointerdown", useTool);
  $("map").addEventListener("pointermove", followPointer);
  $("map").addEventListener("pointerleave", () => ($("brush").hidden = true));
  $("map").addEventListener("contextmenu", (event) => event.preventDefault());
  document.addEventListener("keydown", pressKey);
  document.addEventListener("keyup", (event) => held.delete(event.key.toLowerCase()) && render());
  addEventListener("blur", () => held.clear());
  map.leaflet.on("moveend", () => {
    const { lat: row, lng: column } = map.leaflet.getCenter();
    const flight = view.flight ? [encodeURIComponent(view.flight)] : [];
    history.replaceState(null, "", `#${[view.image, map.zoom, column, row, ...flight].join("/")}`);
    renderMap();
  });
}

/** Go to the place in the address, which is image/zoom/column/row/flight, or else to the whole image. */
function goToAddress(hash = location.hash) {
  const [image, zoom, column, row] = hash.slice(1).split("/").map(Number);
  const isPlace = project.images[image] && [zoom, column, row].every(Number.isFinite);
  showImage(isPlace ? image : 0);
  if (isPlace) map.leaflet.setView([row, column], zoom, { animate: false });
}

function welcome() {
  const draft = project.hasDraft
    ? "The first map is soil and plant, from a vegetation index."
    : "There is no map until you have painted on each class.";
  $("first-map").textContent = project.hasRun ? "The first map is your run's. A stroke starts a new model." : draft;
  $("welcome").addEventListener("close", () => localStorage.setItem(viewKey, "welcomed"));
  if (!localStorage.getItem(viewKey) && !state.strokes && !hasCounted) $("welcome").showModal();
}

$("photo").append(...project.images.map(({ name }, index) => new Option(name, index)));
$("lay-out").hidden = !project.isMosaic;
$("flights").hidden = $("season").hidden = !state.season;
$("photos").hidden = project.images.length < 2;
$("panel").inert = $("view").hidden = false;
$("opening").hidden = true;
if (state.sources.finished && !project.hasRun) view.source = "finished";
const hasCounted = state.counts.clicks || state.counts.areas.length;
if (counter.unfinished || (hasCounted && !state.strokes)) Object.assign(view, { tool: "count", counts: true });
goToAddress();
addEventListener("hashchange", (event) => goToAddress(new URL(event.newURL).hash));
connectControls();
if (counter.unfinished) counter.resume();
welcome();
for (;;) {
  await attempt();
  await pause(POLL_MS);
}
