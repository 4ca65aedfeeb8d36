// Undo and redo. The server keeps the list of the labels' changes, and the store that of the layout's.

const { counter } = await import(`./count.js${location.search}`);
const { layoutHistory, reverseLayoutEdit } = await import(`./layout.js${location.search}`);
const { LOWEST_MODEL_ZOOM, map } = await import(`./map.js${location.search}`);
const { goToStep, goToWindow, showImage, takeTool } = await import(`./places.js${location.search}`);
const { isCounting, isLabelling, say, store } = await import(`./store.js${location.search}`);
const { change } = await import(`./sync.js${location.search}`);

/** Return the titles of what undo and redo would reverse in the open step. */
export const reversible = () => (store.view.step === "layout" ? layoutHistory() : store.server.history);

/** Do `undo` or `redo`, and show what that has changed. */
export async function reverse(action) {
  if (store.view.step === "layout") return reverseLayoutEdit(action);
  const before = store.server.history.last?.serial;
  counter.layer.pointAt(null);
  await change(`/${action}`);
  const { last } = store.server.history;
  if (!last || last.serial === before) return;
  if (last.place) await showPlace(last);
  say(last.text, { isNews: true, reversed: last.place });
}

/** Bring a change's place into view, in the tool and the window that it was made in. */
async function showPlace({ place, window, isCount }) {
  if (!isLabelling() || isCount !== isCounting()) takeTool(isCount ? "count" : "brush");
  const { countWindow, window: coverWindow } = store.view;
  if (window && window !== (isCount ? countWindow : coverWindow)) {
    const numbered = (each) => each.number === window;
    if (isCount) return counter.goToWindow(store.server.counts.windows.find(numbered));
    return goToWindow(store.server.windows.find(numbered));
  }
  if (!window && (countWindow || coverWindow)) goToStep("teach");
  showImage(place.image);
  if (!map.shows(place) || map.zoom < LOWEST_MODEL_ZOOM) map.goTo(place, -Infinity, Math.max(map.zoom, 0));
}

/** Return the strokes that the server does not show yet, without those whose undoing waits too. */
export function unsavedStrokes() {
  const [made, undone] = [[], []];
  for (const each of store.unsaved) {
    if (each.path.startsWith("/undo")) undone.push(...made.splice(-1));
    else if (each.path.startsWith("/redo")) made.push(...undone.splice(-1));
    else made.push(each);
  }
  const isShown = ({ path, body }) =>
    path.startsWith("/tool") &&
    body.image === store.view.image &&
    new URLSearchParams(path.split("?")[1]).get("flight") === store.view.flight;
  return made.filter(isShown).map(({ body }) => body);
}
