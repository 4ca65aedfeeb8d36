// Starting a field page: its controls change the store, and its panels draw that.

/** Bring the map and the chosen outline's figures onto the screen. */
function revealViewer() {
  const fits = $("viewer").offsetHeight < innerHeight;
  $("viewer").scrollIntoView({ block: fits ? "nearest" : "start" });
}

/** Show the state in the controls, of which some stand above both the map and the table. */
function drawControls({ state, rows, scene, nouns }) {
  for (const list of every(".flight")) list.selectedIndex = state.flight;
  for (const box of every(".only-flagged")) box.checked = state.onlyFlagged;
  for (const field of every(".find").filter(({ value }) => value !== state.query)) field.value = state.query;
  const held = scene.features.length;
  const missing = held < scene.total ? ` Only ${held} fit into this page.` : "";
  const marks = scene.lacksMarks ? " The plants are too many to draw here, so see them in QGIS." : "";
  const text = `${rows.length} of ${scene.total} ${nouns}${scene.title && `, ${scene.title}`}.${missing}${marks}`;
  for (const status of every(".shown")) status.textContent = text;
}

/** Let the controls change the store. */
function connectControls(store) {
  for (const list of every(".flight")) list.onchange = () => store.set({ flight: list.selectedIndex });
  for (const box of every(".only-flagged")) box.onchange = () => store.set({ onlyFlagged: box.checked });
  for (const box of every(".overlay")) box.onchange = () => store.set({ overlays: every(".overlay").map(({ checked }) => checked) });
  $("colour")?.addEventListener("change", ({ target }) => store.set({ colour: target.value ? Number(target.value) : null }));
  for (const field of every(".find")) {
    field.oninput = () => store.set({ query: field.value });
    field.onkeydown = ({ key }) => {
      if (key !== "Enter" || !store.rows.length) return;
      store.visit(store.rows[0]);
      revealViewer();
    };
  }
  const step = (by) => {
    const { rows } = store;
    const at = rows.indexOf(store.feature);
    store.visit(at < 0 ? rows.at(Math.min(by, 0)) : rows.at((at + by) % rows.length));
    revealViewer();
  };
  $("previous").onclick = () => step(-1);
  $("next").onclick = () => step(1);
  $("viewer").addEventListener("keydown", ({ key }) => {
    if (key === "Escape") store.set({ chosen: null });
  });
  addEventListener("resize", () => store.set({ width: innerWidth }));
  addEventListener("beforeprint", () => store.set({ isPrinting: true }));
  addEventListener("afterprint", () => store.set({ isPrinting: false }));
}

/** Make the store from the page's data, and have every panel draw it. */
function startPage() {
  const store = new Store(JSON.parse($("scenes").textContent), $("viewer").dataset);
  store.watch(["isPrinting"], () => document.body.classList.toggle("printing", store.state.isPrinting));
  store.watch(Store.ROW_KEYS, () => drawControls(store));
  store.watch([...Store.ROW_KEYS, "chosen"], () => drawFigures(store));
  store.watch(["chosen"], () => drawPicturesAndTraits(store));
  if ($("curves")) {
    store.watch(["flight", "chosen"], () => drawDates(store));
    store.watch(["colour", "chosen", "width", "isPrinting"], () => drawCurves(store));
  }
  new TablePanel(store, (feature) => {
    store.visit(feature);
    $("details").focus({ preventScroll: true });
    revealViewer();
  });
  new MapPanel(store, (feature) => {
    store.set({ chosen: feature?.index ?? null });
    if (feature) revealViewer();
  });
  connectControls(store);
}

document.documentElement.classList.add("scripted");
addEventListener("DOMContentLoaded", startPage);
