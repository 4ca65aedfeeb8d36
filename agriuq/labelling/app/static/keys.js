// The keyboard.

const { counter } = await import(`./count.js${location.search}`);
const { $ } = await import(`./dom.js${location.search}`);
const { reverse } = await import(`./history.js${location.search}`);
const { nudgePlot } = await import(`./layout.js${location.search}`);
const { plotToNudge } = await import(`./layout_panel.js${location.search}`);
const { map } = await import(`./map.js${location.search}`);
const places = await import(`./places.js${location.search}`);
const { endGesture } = await import(`./pointer.js${location.search}`);
const { choose, isCounting, store, update } = await import(`./store.js${location.search}`);

/** The screen pixels by which an arrow moves the map, and a chosen plot. */
const [PAN_STEP, NUDGE_STEP] = [160, 2];
const HELD_KEYS = [" ", "v"];

function resizeBrush(step) {
  choose({ size: Math.min(Math.max(store.view.size + step, 0), Number($("size").max)) });
}

function pressArrow(direction) {
  const plot = plotToNudge();
  if (plot) nudgePlot(plot, direction.map((sign) => (sign * NUDGE_STEP) / map.magnification));
  else map.leaflet.panBy(direction.map((sign) => sign * PAN_STEP));
}

/** Return an action of the Count tool while the user counts, and else its namesake for strokes. */
function countingOr(paintingAction, name) {
  return (...values) => (isCounting() ? counter[name](...values) : paintingAction(...values));
}

const goToNextPlace = countingOr(places.goToNextPlace, "goToNextPlace");
const leaf = countingOr(places.leaf, "leaf");
const KEYS = {
  b: () => places.takeTool("brush"),
  p: () => places.takeTool("plant"),
  d: () => places.takeTool("count"),
  e: () => places.takeTool("eraser"),
  m: () => places.takeTool("move"),
  c: () => choose({ kind: "classes" }),
  u: () => choose({ kind: "total" }),
  o: () => choose({ kind: "novelty" }),
  z: (event) => reverse(event.shiftKey ? "redo" : "undo"),
  n: () => {
    if (store.view.counts) places.takeTool("count");
    goToNextPlace();
  },
  w: () => {
    if (store.view.counts) places.takeTool("count");
    countingOr(places.checkWindows, "checkWindows")();
  },
  // A key that is held down must not confirm windows that nobody has looked at.
  enter: (event) => event.repeat || countingOr(places.confirmWindow, "confirm")(),
  escape: () => choose({ ...places.NOTHING_OPEN, plot: null }),
  "[": () => resizeBrush(-1),
  "]": () => resizeBrush(1),
  ",": () => leaf(-1),
  ".": () => leaf(1),
  "+": () => map.leaflet.zoomIn(),
  "-": () => map.leaflet.zoomOut(),
  "?": () => $("help-text").showModal(),
  arrowleft: () => pressArrow([-1, 0]),
  arrowright: () => pressArrow([1, 0]),
  arrowup: () => pressArrow([0, -1]),
  arrowdown: () => pressArrow([0, 1]),
};

/** Tell whether a key is for the browser, a dialog or the control that has the focus. */
function isForOthers(event, key) {
  const isBrowsers = (event.ctrlKey || event.metaKey) && !event.altKey && key !== "z";
  const isTyped = event.target.matches("[type=text], [type=number], [type=date]");
  const isControls = event.target.matches("input, select, a, summary, button") && !/^[\w[\],.?+-]$|^escape$/.test(key);
  return isBrowsers || isTyped || isControls || Boolean(document.querySelector("dialog[open]"));
}

function press(event) {
  const key = event.key.toLowerCase();
  if (isForOthers(event, key)) return;
  if (HELD_KEYS.includes(key)) {
    if (!store.held.includes(key)) update({ held: [...store.held, key] });
  } else if (/^[1-9]$/.test(key) && key <= store.server.classes.length) {
    places.takeClass(key - 1);
  } else if (Object.hasOwn(KEYS, key)) {
    endGesture();
    KEYS[key](event);
  } else {
    return;
  }
  event.preventDefault();
}

/** Let the page answer to keys. */
export function connectKeys() {
  $("next").onclick = KEYS.n;
  $("help").onclick = KEYS["?"];
  document.addEventListener("keydown", press);
  document.addEventListener("keyup", (event) => update({ held: store.held.filter((key) => key !== event.key.toLowerCase()) }));
  addEventListener("blur", () => update({ held: [] }));
  // After a click or a choice, the keys are the map's again.
  document.addEventListener("click", (event) => event.detail && event.target.closest("button, summary, [type=range]")?.blur());
  $("view").addEventListener("change", (event) => event.target.blur());
  $("map").addEventListener("pointerdown", () => document.activeElement.blur());
}
