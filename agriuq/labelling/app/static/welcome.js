// The first visit, which asks for the crop and for what the user wants to know.

const { $, showText } = await import(`./dom.js${location.search}`);
const { takeTool } = await import(`./places.js${location.search}`);
const { choose, store } = await import(`./store.js${location.search}`);
const { change } = await import(`./sync.js${location.search}`);

/** Greet the user of a project that has no labels yet. */
export function welcome() {
  const { server, project, view } = store;
  if (view.isWelcomed || server.strokes || server.counts.clicks || server.counts.areas.length) return;
  const draft = project.hasDraft
    ? "The first map parts soil from plants by their colour."
    : "There is no map until you have painted on each class.";
  showText("first-map", project.hasRun ? "The first map is your run's. A stroke starts a new model." : draft);
  $("first-classes").hidden = project.hasRun || server.classes.length > 2;
  $("welcome").addEventListener("close", () => choose({ isWelcomed: true }));
  $("welcome-form").onsubmit = start;
  $("welcome").showModal();
}

async function start() {
  const crop = store.server.classes.findIndex((entry) => entry.isCrop);
  const name = $("crop-name").value.trim();
  choose({ label: crop });
  takeTool($("goal-count").checked ? "count" : "brush");
  if (name) await change("/classes", { index: crop, name });
  if ($("has-weeds").checked) await change("/classes", { index: store.server.classes.length, name: "weed" });
}
