// Keeping the store up to date with the server, and sending it the user's changes.

const { get, Outbox, Refusal } = await import(`./server.js${location.search}`);
const { choose, hush, say, store, update } = await import(`./store.js${location.search}`);

export const POLL_MS = 400;
export const GONE =
  "agriuq label has stopped. No stroke is lost. Start it again with the same command, and this page goes on.";
const STEPS_WITH_SHAPES = ["spray", "scout"];
const NO_PLOTS = { quantities: [], plots: [] };

let outbox = null;
/** The numbers of the last request for the state, and of the one that the store shows. */
let lastAsked = 0;
let lastShown = 0;
/** What the store's strokes and plots are of. */
let loaded = {};

/** Take up the changes that an earlier page of this project could not send. */
export function openOutbox() {
  outbox = new Outbox(store.project.folder, say);
  store.unsaved = outbox.waiting;
}

/** Return the number of changes, from any tab, that the server has not saved yet. */
export const waitingChanges = () => outbox.waiting.length;

/** Send a change. The browser keeps it until the server has saved or refused it. */
export function change(path, body = {}) {
  update({ unsaved: [...store.unsaved, outbox.add(path, body)] });
  if (store.message.isNews) hush();
  return attempt();
}

/** Give up the first change that waits. */
export async function discardChange() {
  await outbox.discard();
  await attempt();
}

/** Do something that needs the server, show the state that it leaves, and tell whether it worked. */
export async function attempt(action = () => {}) {
  try {
    await outbox.send();
    await action();
    await refresh();
    return true;
  } catch (error) {
    if (error instanceof Refusal) say(error.message);
    else update({ outage: GONE });
    return false;
  }
}

/** Fetch the state, and all that has changed with it. An answer that was overtaken is dropped. */
async function refresh() {
  const asked = ++lastAsked;
  const waiting = outbox.waiting.map(({ path }) => path);
  const sent = store.unsaved.filter(({ path }) => !waiting.includes(path));
  const server = await get("/state");
  if (!server.open) return update({ outage: server.error ?? `${server.status}…` });

  const { flight, image, step } = store.view;
  const returns = store.returns + (store.outage ? 1 : 0);
  const wanted = {
    strokes: `${returns} ${flight} ${image} ${server.revision}`,
    plots: `${returns} ${flight} ${server.layout.version}`,
    shapes: STEPS_WITH_SHAPES.includes(step) && `${returns} ${flight} ${step} ${server.jobs[step]?.ended}`,
  };
  const fetched = {};
  if (wanted.strokes !== loaded.strokes) fetched.strokes = await get(`/strokes/${image}`);
  if (wanted.plots !== loaded.plots) Object.assign(fetched, await fetchPlots());
  if (wanted.shapes !== loaded.shapes) fetched.shapes = wanted.shapes ? await get(`/shapes/${step}`) : [];
  if (asked < lastShown || flight !== store.view.flight || image !== store.view.image) return;
  lastShown = asked;
  loaded = wanted;
  const unsaved = store.unsaved.filter((each) => !sent.includes(each));
  const chosen = store.server.classes[store.view.label]?.name;
  update({ ...fetched, server, returns, unsaved, outage: null, obstacle: outbox.obstacle });
  // When a class is removed or brought back, the others' places change.
  const label = server.classes.findIndex(({ name }) => name === chosen);
  if (label >= 0 && label !== store.view.label) choose({ label });
}

/** Return the plots and their layout, or none if the server cannot give them. */
async function fetchPlots() {
  try {
    return { plots: await get("/plots"), layout: await get("/layout") };
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (store.view.step === "layout") say(error.message);
    return { plots: NO_PLOTS, layout: null };
  }
}

/** Drop what the store holds of the image that was shown. */
export function forgetImage() {
  loaded = {};
  Object.assign(store, { strokes: [], shapes: [], plots: NO_PLOTS, layout: null, preview: null, reversed: null });
}
