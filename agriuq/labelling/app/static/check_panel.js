// The check windows, and what they say of the model whose map is shown.

const { $, element, onClicks, showList, showText } = await import(`./dom.js${location.search}`);
const { checkWindows, confirmWindow, leaf, NOTHING_OPEN } = await import(`./places.js${location.search}`);
const { choose, isCounting, openWindow, shownSource, store } = await import(`./store.js${location.search}`);
const { change } = await import(`./sync.js${location.search}`);

export function drawCheck() {
  const { windows, warnings, needs, scores, classes } = store.server;
  const open = openWindow();
  $("check").hidden = Boolean(open);
  $("more-windows").hidden = windows.some((window) => !window.checked);
  showList("warnings", warnings);
  showList("needs", needs);
  $("window-bar").hidden = !open;
  if (open) showText("window-title", `Window ${open.number} of ${windows.length}, ${open.checked ? "checked" : "as the model drafted it"}.`);

  const score = !isCounting() && scores.find(({ source }) => source === shownSource());
  $("score").hidden = !score;
  if (!score) return;
  showText("score-title", score.title);
  showList("scores", score.classes.map((row) => ({ ...row, ...classes[row.label] })), scoreRow);
}

function scoreRow({ name, colour, text, isPoor }) {
  const swatch = element("i", { className: "dot" });
  swatch.style.background = colour;
  return element("li", { className: isPoor ? "poor" : "" }, swatch, element("strong", {}, name), ` ${text}`);
}

onClicks({
  check: checkWindows,
  confirm: confirmWindow,
  leave: () => choose(NOTHING_OPEN),
  "previous-window": () => leaf(-1),
  "following-window": () => leaf(1),
  "more-windows": () => change("/windows/more"),
});
