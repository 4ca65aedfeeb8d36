// What the page shows of counting: the dots, the progress, the errors, and the open square's bar.

const { counter, SIDES } = await import(`./count.js${location.search}`);
const { $, counted, onClicks, showList, showText } = await import(`./dom.js${location.search}`);
const { isInside } = await import(`./dots.js${location.search}`);
const { NOTHING_OPEN } = await import(`./places.js${location.search}`);
const { choose, isCounting, shownSource, store } = await import(`./store.js${location.search}`);

export function drawCounting() {
  const { counts, classes } = store.server;
  const box = isCounting() && counter.openBox;
  const open = counter.isSquareConfirmed ? null : box;
  const colours = classes.map((entry) => entry.colour);
  counter.layer.setScene(isCounting() ? { spacing: counts.spacing, areas: counter.areas, open, colours } : null);
  $("dots").style.opacity = store.held.includes("v") ? 0 : 1;
  $("count-bar").hidden = !box;
  $("count-fixed").hidden = !open || Boolean(counter.window) || shownSource() === "live";
  drawProgress(counts);
  if (isCounting()) counter.load();
  if (box) drawBar(box);
}

function drawProgress({ confirmed, advisable, windows, findings, hasPlaces }) {
  const advice = confirmed < advisable ? `About ${advisable} are advisable.` : "That should do. Now check the count windows.";
  showText("count-progress", `${counted(confirmed, "plant")} confirmed. ${advice}`);
  Object.assign($("count-share"), { max: advisable, value: confirmed });
  $("count-check").hidden = !windows.length || Boolean(counter.window);
  $("count-more").hidden = Boolean(counter.firstUnchecked) || !(hasPlaces || shownSource() !== "live");
  showText("count-more", windows.length ? "Place 10 more" : "Place count windows");
  for (const [name, texts] of Object.entries(findings)) showList(`count-${name}`, texts);
}

function drawBar(box) {
  const { window } = counter;
  const isConfirmed = window ? window.checked : counter.isSquareConfirmed;
  const count = counted(counter.layer.shown.filter((dot) => isInside(box, dot)).length, "plant");
  const name = window ? `Count window ${window.number}` : "This square";
  showText("count-title", `${name}${counter.hasDotsOf(box) ? `: ${count}` : ""}${isConfirmed ? ", confirmed" : ""}.`);
  $("count-bar").dataset.box = SIDES.map((side) => box[side]).join(" ");
  $("count-previous").hidden = $("count-following").hidden = !window;
  $("count-confirm").hidden = isConfirmed && !window;
  $("count-unconfirm").hidden = $("count-next").hidden = !$("count-confirm").hidden;
}

onClicks({
  "count-check": () => counter.checkWindows(),
  "count-confirm": () => counter.confirm(),
  "count-unconfirm": () => counter.unconfirm(),
  "count-next": () => counter.goToNextPlace(),
  "count-leave": () => choose(NOTHING_OPEN),
  "count-previous": () => counter.leaf(-1),
  "count-following": () => counter.leaf(1),
  "count-live": () => choose({ source: "live" }),
  "count-more": () => counter.placeWindows(),
});
