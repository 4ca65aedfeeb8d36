// Painting and counting with a mouse, a pen or a finger.

const { counter } = await import(`./count.js${location.search}`);
const { $ } = await import(`./dom.js${location.search}`);
const { LOWEST_MODEL_ZOOM, map } = await import(`./map.js${location.search}`);
const { ofFlight } = await import(`./server.js${location.search}`);
const { activeTool, brushWidth, choose, chosenLabel, shownSource, store, update } = await import(`./store.js${location.search}`);
const { change } = await import(`./sync.js${location.search}`);

const PEN_ERASER = 5;
/** A finger that moves by fewer screen pixels than this has tapped. */
const TAP_REACH = 10;

/** What the pointer that is down does, as `{ pointerId, pointerType, move, lift, cancel }`. */
let gesture = null;
/** Once a pen has touched the map, fingers only move it, so that a resting hand paints nothing. */
let hasPen = false;

/** End what the pointer is doing, as if it had been lifted. */
export function endGesture() {
  const ended = gesture;
  gesture = null;
  ended?.lift?.();
}

function cancelGesture() {
  const cancelled = gesture;
  gesture = null;
  cancelled?.cancel?.();
}

function press(event) {
  const { pointerId, pointerType } = event;
  if (event.target.closest(".leaflet-control")) return;
  hasPen ||= pointerType === "pen";
  // A second finger pinches, so the first was no stroke. A pen comes before the hand that holds it.
  if (gesture?.pointerType === "touch") cancelGesture();
  if (gesture || !event.isPrimary) return;
  const begun = begin(event);
  if (!begun) return;
  gesture = { ...begun, pointerId, pointerType };
  $("map").setPointerCapture(pointerId);
}

/** Return the gesture that a press begins, if it begins one. */
function begin(event) {
  const tool = activeTool();
  const isFinger = event.pointerType === "touch";
  if (tool === "move") return event.button === 2 ? panning(event) : null;
  if (![0, PEN_ERASER].includes(event.button) || (isFinger && hasPen)) return panning(event);
  if (tool === "count") {
    if (isFinger) return tapping(event, () => counter.click(event));
    counter.click(event);
    return null;
  }
  if (!store.view.window && map.zoom < LOWEST_MODEL_ZOOM) {
    const [column, row] = map.pixelAt(event);
    return tapping(event, () => map.setView([row, column], 0));
  }
  return painting(event, event.button === PEN_ERASER ? "eraser" : tool);
}

function panning(from) {
  const move = (to) => {
    map.leaflet.panBy([from.clientX - to.clientX, from.clientY - to.clientY], { animate: false });
    from = to;
  };
  return { move };
}

/** Return a gesture that calls `tap` if the pointer is lifted in place, and otherwise moves the map. */
function tapping(from, tap) {
  const pan = panning(from);
  let hasMoved = false;
  return {
    move(to) {
      hasMoved ||= Math.hypot(to.clientX - from.clientX, to.clientY - from.clientY) > TAP_REACH;
      if (hasMoved) pan.move(to);
    },
    lift() {
      if (!hasMoved) tap();
    },
  };
}

/** Return the gesture of a stroke. It ends if the map moves, which would otherwise stretch it. */
function painting(event, tool) {
  const { image, window, flight } = store.view;
  const points = [map.pixelAt(event)];
  const stroke = { tool, image, label: chosenLabel(), window, points, width: brushWidth(), source: shownSource() };
  const ground = () => `${store.view.flight} ${store.view.image} ${map.frame}`;
  const firstGround = ground();
  update({ stroke });
  return {
    move(to) {
      if (ground() !== firstGround) return endGesture();
      if (tool !== "plant") points.push(map.pixelAt(to));
      update();
    },
    lift() {
      update({ stroke: null });
      if (!window) choose({ source: null });
      change(ofFlight("/tool", flight), stroke);
    },
    cancel: () => update({ stroke: null }),
  };
}

function showBrush(event) {
  const diameter = `${brushWidth() * map.magnification}px`;
  const corner = $("map").getBoundingClientRect();
  const [left, top] = [event.clientX - corner.left, event.clientY - corner.top];
  $("brush").hidden = !["brush", "eraser"].includes(activeTool());
  Object.assign($("brush").style, { left: `${left}px`, top: `${top}px`, width: diameter, height: diameter });
}

/** Let the map answer to pointers. */
export function connectPointer() {
  const isOwn = (event) => event.pointerId === gesture?.pointerId;
  const listeners = {
    pointerdown: press,
    pointermove(event) {
      showBrush(event);
      if (isOwn(event)) gesture.move(event);
    },
    pointerup: (event) => isOwn(event) && endGesture(),
    pointercancel: (event) => isOwn(event) && cancelGesture(),
    pointerleave: () => ($("brush").hidden = true),
    contextmenu: (event) => event.preventDefault(),
    // With text selected, the browser would drag that and cancel the stroke.
    dragstart: (event) => event.preventDefault(),
  };
  for (const [type, listener] of Object.entries(listeners)) $("map").addEventListener(type, listener);
}
