// The page of `agriuq label`. It opens the project, connects the panels to the store, and polls.
// Each module is imported with the address's token, without which the server gives nothing.

const { drawCheck } = await import(`./check_panel.js${location.search}`);
const { drawClasses } = await import(`./classes_panel.js${location.search}`);
const { counter } = await import(`./count.js${location.search}`);
const { drawCounting } = await import(`./count_panel.js${location.search}`);
const { $, pause, showText } = await import(`./dom.js${location.search}`);
const { announceEnds } = await import(`./jobs.js${location.search}`);
const { drawJob } = await import(`./jobs_panel.js${location.search}`);
const { connectKeys } = await import(`./keys.js${location.search}`);
const { drawLayout } = await import(`./layout_panel.js${location.search}`);
const { map } = await import(`./map.js${location.search}`);
const { drawMap } = await import(`./map_panel.js${location.search}`);
const { goToHash, NOTHING_OPEN, placeHash } = await import(`./places.js${location.search}`);
const { drawPlots } = await import(`./plots_panel.js${location.search}`);
const { connectPointer } = await import(`./pointer.js${location.search}`);
const { drawSeason } = await import(`./season_panel.js${location.search}`);
const { address, get, post, showFlight } = await import(`./server.js${location.search}`);
const { drawSteps } = await import(`./steps_panel.js${location.search}`);
const { addPanel, keptView, openWindow, store, update } = await import(`./store.js${location.search}`);
const { attempt, GONE, openOutbox, POLL_MS } = await import(`./sync.js${location.search}`);
const { welcome } = await import(`./welcome.js${location.search}`);

/** Return the season's flight that the address names, or else the one to begin with. */
async function chooseFirstFlight() {
  const season = await get("/flights").catch(() => null);
  const named = (flight) => encodeURIComponent(flight.name) === location.hash.split("/")[4];
  return season && (season.flights.find(named)?.name ?? season.first);
}

async function waitUntilOpen() {
  for (;;) {
    const state = await get("/state").catch(() => ({ error: GONE }));
    if (state.open) return state;
    showText("opening-text", state.error ?? state.status);
    $("opening-bar").hidden = Boolean(state.error);
    if (state.hasCoarse && !$("coarse").src) Object.assign($("coarse"), { src: address("/photo/coarse"), hidden: false });
    await pause(POLL_MS);
  }
}

/** Return the view to begin with: the kept one as far as it still fits, or else the next step's. */
function firstView(flight) {
  const { counts, strokes } = store.server;
  const kept = keptView();
  if (kept && store.project.images[kept.image]) {
    const otherFlight = kept.flight === flight ? {} : { ...NOTHING_OPEN, layoutEdits: store.view.layoutEdits };
    return { ...store.view, ...kept, ...otherFlight, flight };
  }
  const onlyCounts = Boolean(counts.clicks || counts.areas.length) && !strokes;
  const isMapped = store.server.jobs.map && !store.project.hasRun;
  const step = isMapped ? { step: "map", source: "finished" } : {};
  return { ...store.view, ...step, flight, ...(onlyCounts && { tool: "count", counts: true }) };
}

const flight = await chooseFirstFlight();
showFlight(flight);
store.wantedFlight = flight;
store.server = await waitUntilOpen();
store.project = await get("/project");
store.view = firstView(flight);
openOutbox();

$("panel").inert = $("view").hidden = false;
$("opening").hidden = $("coarse").hidden = true;
map.scaleBar.options.metresPerPixel = store.project.metresPerPixel;
map.showImage(store.view.image, store.project.images[store.view.image].size);
for (const panel of [drawSteps, drawSeason, drawClasses, drawCheck, drawCounting, drawLayout, drawJob, drawPlots, drawMap]) {
  addPanel(panel);
}
update();
const openBox = openWindow() ?? counter.openBox;
if (!goToHash(location.hash) && openBox) map.goTo(openBox, -Infinity, 3);
map.leaflet.on("moveend", () => {
  history.replaceState(null, "", placeHash());
  update();
});
history.replaceState(null, "", placeHash());
addEventListener("hashchange", (event) => goToHash(new URL(event.newURL).hash));
connectPointer();
connectKeys();
welcome();
// A kept window has no draft yet if the project was made anew in the same folder.
if (openWindow()) await attempt(() => post(`/windows/${store.view.window}/open`));
else if (counter.window) await attempt(() => post(`/count/windows/${counter.window.number}/open`, counter.proposer));

let before = store.server;
for (;;) {
  await attempt();
  announceEnds(before);
  before = store.server;
  await pause(POLL_MS);
}
