// The list of steps, which says what is done and what is next, and opens each step's panel.

const { $, element, showList, showText, whenChanged } = await import(`./dom.js${location.search}`);
const { editedLayout, isLayoutEdited, saveLayout } = await import(`./layout.js${location.search}`);
const { goToStep } = await import(`./places.js${location.search}`);
const { stepNamed, store } = await import(`./store.js${location.search}`);

const MARKS = { done: "✓", failed: "!", outdated: "↻", running: "…" };
const SAID_BY_BADGE = ["failed", "outdated", "running"];

export function drawSteps() {
  const { steps, jobs } = store.server;
  const open = store.view.step;
  document.body.classList.toggle("counting", store.view.counts);
  const rows = steps.map((step) => {
    const row = { ...step, isOpen: step.name === open, warns: Boolean(jobs[step.name]?.warnings.length) };
    return step.name === "layout" && isLayoutEdited() ? { ...row, text: "Not saved yet", warns: true } : row;
  });
  const focused = document.activeElement.closest("#steps button")?.id;
  showList("steps", rows, stepRow);
  if (focused) $(focused)?.focus();
  whenChanged("open step", open, () => $(`step-${open}`)?.scrollIntoView({ block: "nearest", inline: "center" }));
  for (const part of document.querySelectorAll("[data-steps]")) {
    part.classList.toggle("elsewhere", !part.dataset.steps.split(" ").includes(open));
  }
  const following = steps[steps.indexOf(stepNamed(open)) + 1];
  $("go-on").hidden = !following;
  showText("go-on", `Go on: ${following?.title}`);
  $("go-on").onclick = () => openStep(following.name);
}

/** Open a step. Leaving the layout saves it. */
async function openStep(name) {
  const isLeavingEdits = store.view.step === "layout" && name !== "layout" && isLayoutEdited();
  if (isLeavingEdits && editedLayout().corners.length === 4 && !(await saveLayout())) return;
  goToStep(name);
  $("panel").scrollTo(0, 0);
}

function stepRow({ name, title, state, text, needs, isOpen, warns }, place) {
  const button = element(
    "button",
    { id: `step-${name}`, ariaCurrent: isOpen ? "step" : null, onclick: () => openStep(name) },
    element("span", { className: "mark", ariaLabel: state }, MARKS[state] ?? String(place + 1)),
    element("span", { className: "title" }, title),
    [...SAID_BY_BADGE, "next"].includes(state) && element("span", { className: "badge" }, state),
    !SAID_BY_BADGE.includes(state) && element("span", { className: warns ? "quiet warning" : "quiet" }, text),
    !isOpen && needs.length && element("span", { className: "need quiet" }, needs.at(-1)),
  );
  return element("li", { className: state }, button);
}
