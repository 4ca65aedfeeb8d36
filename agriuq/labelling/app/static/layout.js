// Editing a trial's layout: its four corners, its numbers, and the plots that are nudged.

const { post, Refusal, upload } = await import(`./server.js${location.search}`);
const { choose, say, store, update } = await import(`./store.js${location.search}`);
const { attempt, GONE } = await import(`./sync.js${location.search}`);

const FIRST_LAYOUT = { corners: [], rows: 4, ranges: 3, alley: [0, 0], border: 0, serpentine: false, nudges: [] };
const NO_EDITS = { list: [], done: 0 };

/** Return the layout with the user's edits. */
export function editedLayout() {
  const { list, done } = store.view.layoutEdits;
  if (done) return list[done - 1].layout;
  const saved = Object.keys(FIRST_LAYOUT).map((key) => [key, store.layout?.[key] ?? FIRST_LAYOUT[key]]);
  return Object.fromEntries(saved);
}

export const isLayoutEdited = () => store.view.layoutEdits.done > 0;

/** Return the plots that the layout step shows: those of the edited layout, or else the saved ones. */
export function layoutPlots() {
  if (isLayoutEdited()) return editedLayout().corners.length < 4 ? [] : (store.preview?.plots ?? []);
  return store.plots.plots;
}

/** Return the titles of the edits that undo and redo would reverse. */
export function layoutHistory() {
  const { list, done } = store.view.layoutEdits;
  return { undo: list[done - 1]?.title, redo: list[done]?.title };
}

/** Change the layout. Edits of one number that follow each other are undone together. */
export function editLayout(title, changes, { isTyped = false } = {}) {
  const { list, done } = store.view.layoutEdits;
  const kept = list.slice(0, isTyped && list[done - 1]?.title === title ? done - 1 : done);
  const edit = { title, layout: { ...editedLayout(), ...changes } };
  choose({ layoutEdits: { list: [...kept, edit], done: kept.length + 1 } });
}

/** Undo the last edit or, with `redo`, make the next one again. */
export function reverseLayoutEdit(action) {
  const title = layoutHistory()[action];
  if (!title) return say(`There is nothing to ${action} in the layout.`);
  const { list, done } = store.view.layoutEdits;
  choose({ layoutEdits: { list, done: done + (action === "undo" ? -1 : 1) } });
  say(`${action === "undo" ? "Undone" : "Redone"}: ${title}.`, { isNews: true });
}

export const discardLayoutEdits = () => choose({ layoutEdits: NO_EDITS, plot: null });

/** Put a corner, counted from 0, at a pixel. */
export function placeCorner(place, pixel) {
  const corners = [...editedLayout().corners];
  corners[place] = pixel;
  editLayout(`corner ${place + 1}`, { corners });
}

export const nudgeOf = (plot) => editedLayout().nudges.find(({ row, range }) => row === plot.row && range === plot.range);

/** Move one plot by those columns and rows or, with null, put it back into the grid. */
export function nudgePlot(plot, by) {
  const earlier = nudgeOf(plot);
  const nudges = editedLayout().nudges.filter((nudge) => nudge !== earlier);
  if (by) nudges.push({ row: plot.row, range: plot.range, shift: by.map((step, axis) => step + (earlier?.shift[axis] ?? 0)) });
  editLayout(`the move of plot ${plot.label}`, { nudges });
}

/** Fetch the plots of the edited layout. An answer that another edit has overtaken is dropped. */
export async function previewLayout() {
  const layout = editedLayout();
  if (layout.corners.length < 4) return update({ preview: null });
  const explain = (error) => ({ error: error instanceof Refusal ? error.message : GONE });
  const preview = await post("/layout", layout).catch(explain);
  if (JSON.stringify(layout) === JSON.stringify(editedLayout())) update({ preview });
}

/** Save the edited layout in the project, and tell whether that has worked. */
export async function saveLayout() {
  const warning = "The project's plots were drawn or moved elsewhere, as in QGIS. Replace their outlines with these?";
  if (store.layout?.isEditedElsewhere && !confirm(warning)) return false;
  const { layoutEdits } = store.view;
  const isSaved = await attempt(() => post("/layout/save", editedLayout()));
  if (isSaved && layoutEdits === store.view.layoutEdits) discardLayoutEdits();
  return isSaved;
}

/** Join a field book that the user has picked. */
export function joinFieldbook(file) {
  return attempt(async () => {
    try {
      await upload(`/fieldbook?name=${encodeURIComponent(file.name)}`, file);
      update({ fieldbookRefusal: null });
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      update({ fieldbookRefusal: error.message });
    }
  });
}
