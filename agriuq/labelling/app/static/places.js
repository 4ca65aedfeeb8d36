// Going places: to a step, a tool, a photo, a flight, a check window, or where the model needs help.

const { pause } = await import(`./dom.js${location.search}`);
const { latticeSide, samePlace } = await import(`./lattice.js${location.search}`);
const { map } = await import(`./map.js${location.search}`);
const { get, ofFlight, post, showFlight } = await import(`./server.js${location.search}`);
const { choose, hush, isLabelling, LABELLING_STEPS, openWindow, say, store, update } = await import(`./store.js${location.search}`);
const { attempt, change, forgetImage, GONE, POLL_MS } = await import(`./sync.js${location.search}`);

export const NOTHING_OPEN = { window: null, countWindow: null, square: null };

/** Open a step of the job. Labelling shows the model that follows it, and the rest the finished maps. */
export function goToStep(step) {
  const wasLabelling = isLabelling();
  if (step !== store.view.step) hush();
  choose({ ...NOTHING_OPEN, step, source: LABELLING_STEPS.includes(step) ? null : "finished", plot: null });
  if (wasLabelling && !isLabelling()) map.showWhole();
}

/** Take a tool. One that labels leads back to the first step. */
export function takeTool(tool) {
  if (tool === "move") return choose({ tool });
  if (!isLabelling()) goToStep("teach");
  const counts = tool === "count";
  choose({ ...(counts === store.view.counts ? {} : NOTHING_OPEN), tool, counts });
}

/** Choose the class to label, with a tool that can give it. */
export function takeClass(label) {
  const { tool, counts } = store.view;
  choose({ label });
  if (counts) takeTool("count");
  else takeTool(tool === "plant" ? "plant" : "brush");
}

/** Show one of the project's images whole, unless it is shown already. */
export function showImage(image) {
  if (image === store.view.image) return;
  forgetImage();
  map.showImage(image, store.project.images[image].size);
  choose({ ...NOTHING_OPEN, image });
}

export function goToNextPlace() {
  return attempt(async () => {
    const place = await post("/next");
    showImage(place.image);
    goToStep("teach");
    map.goTo(place, 0, 1);
  });
}

/** Open a check window, which gets its draft now if it has none. Without one, leave the open one. */
export function goToWindow(window) {
  if (!window) return choose(NOTHING_OPEN);
  if (store.view.step !== "check") goToStep("check");
  return attempt(async () => {
    await post(`/windows/${window.number}/open`);
    if (store.view.step !== "check" || store.view.counts) return; // The user has turned elsewhere.
    showImage(window.image);
    choose({ window: window.number });
    map.goTo(window, -Infinity, 3);
  });
}

const firstUnchecked = () => store.server.windows.find((window) => !window.checked);

export function checkWindows() {
  return goToWindow(store.view.window ? null : (firstUnchecked() ?? store.server.windows[0]));
}

export async function confirmWindow() {
  const open = openWindow();
  if (!open) return;
  await change(`/windows/${open.number}/confirm`);
  if (openWindow()?.checked) await goToWindow(firstUnchecked());
}

/** Go to the check window, or else the flight or the photo, that lies `step` places on. */
export function leaf(step) {
  const { windows, season } = store.server;
  const open = openWindow();
  if (open) return goToWindow(windows[windows.indexOf(open) + step] ?? open);
  if (season) return leafFlights(step);
  if (store.project.images[store.view.image + step]) showImage(store.view.image + step);
  return attempt();
}

/** Go to the flight that lies `step` dates on. */
export function leafFlights(step) {
  const names = store.server.season.flights.map((flight) => flight.name);
  return switchFlight(names[names.indexOf(store.wantedFlight) + step] ?? store.wantedFlight);
}

/** Show another flight of the season on the same ground, once it is open. */
export async function switchFlight(name) {
  update({ wantedFlight: name });
  while (store.wantedFlight === name && store.view.flight !== name) {
    const server = await get(ofFlight("/state", name)).catch(() => ({ error: GONE }));
    const project = server.open && (await get(ofFlight("/project", name)).catch(() => null));
    if (store.wantedFlight !== name) return;
    if (project) return enterFlight(name, server, project);
    if (server.error) update({ wantedFlight: store.view.flight });
    say(server.error ?? `${server.status}…`);
    await pause(POLL_MS / 4);
  }
}

function enterFlight(flight, server, project) {
  const [from, to] = [store.project.lattice, project.lattice];
  const moved = (place) => samePlace(place, from, to);
  const { lat, lng } = map.leaflet.getCenter();
  const [column, row] = moved([lng, lat]);
  const zoom = map.zoom + Math.log2(latticeSide(from) / latticeSide(to));
  const { list, done } = store.view.layoutEdits;
  const layoutEdits = { list: list.map((edit) => ({ ...edit, layout: movedLayout(edit.layout, moved) })), done };
  showFlight(flight);
  forgetImage();
  Object.assign(store, { server, project, message: { until: 0 } });
  choose({ ...NOTHING_OPEN, flight, layoutEdits });
  map.showImage(0, project.images[0].size, { centre: [row, column], zoom });
  return attempt();
}

/** Return a layout whose pixels have gone through `moved`. */
function movedLayout(layout, moved) {
  const origin = moved([0, 0]);
  const movedNudge = (nudge) => ({ ...nudge, shift: moved(nudge.shift).map((end, axis) => end - origin[axis]) });
  return { ...layout, corners: layout.corners.map(moved), nudges: layout.nudges.map(movedNudge) };
}

/** Return the place on the map as the end of an address: image/zoom/column/row/flight. */
export function placeHash() {
  const { lat: row, lng: column } = map.leaflet.getCenter();
  const { image, flight } = store.view;
  return `#${[image, map.zoom, column, row, ...(flight ? [encodeURIComponent(flight)] : [])].join("/")}`;
}

/** Go to the place that `placeHash` gave, and tell whether there is such a place. */
export function goToHash(hash) {
  const [image, zoom, column, row] = hash.slice(1).split("/").map(Number);
  if (!store.project.images[image] || ![zoom, column, row].every(Number.isFinite)) return false;
  showImage(image);
  map.setView([row, column], zoom);
  return true;
}
