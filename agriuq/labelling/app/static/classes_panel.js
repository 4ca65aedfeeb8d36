// The tools, the list of classes, and the dialog in which one class is edited.

const { $, element, onClicks, showOptions, showText, whenChanged } = await import(`./dom.js${location.search}`);
const { takeClass, takeTool } = await import(`./places.js${location.search}`);
const { brushWidth, choose, chosenLabel, hasMessage, say, store } = await import(`./store.js${location.search}`);
const { change } = await import(`./sync.js${location.search}`);

/** The place of the class that the dialog shows. */
let edited = null;

export function drawClasses() {
  const { classes } = store.server;
  whenChanged("classes", [classes, chosenLabel()], () => $("classes").replaceChildren(...classes.map(classRow)));
  for (const button of document.querySelectorAll("[data-tool]")) button.ariaPressed = button.dataset.tool === store.view.tool;
  $("size").value = store.view.size;
  showText("size-text", lengthText(brushWidth(), store.project.metresPerPixel));
}

function classRow({ name, colour, isCrop }, index) {
  const swatch = element("span", { className: "swatch" }, String(index + 1));
  swatch.style.background = colour;
  const parts = [swatch, element("span", { className: "name" }, name), isCrop && element("span", { className: "badge" }, "the crop")];
  const isChosen = index === chosenLabel();
  return element(
    "li",
    { className: isChosen ? "chosen" : "" },
    element("button", { className: "take", ariaPressed: isChosen, onclick: () => takeClass(index) }, ...parts),
    element("button", { className: "edit", ariaLabel: `Edit ${name}`, onclick: () => editClass(index) }, "Edit"),
  );
}

function editClass(index) {
  const { classes } = store.server;
  const { name, colour, isCrop } = classes[index];
  edited = index;
  $("class-name").value = name;
  $("class-colour").value = colour;
  Object.assign($("class-is-crop"), { checked: isCrop, disabled: isCrop });
  $("class-role").hidden = index === 0;
  $("class-removal").hidden = index === 0 || classes.length < 3;
  const others = classes.map((other, place) => [place, other.name]).filter(([place]) => place !== index);
  showOptions("merge-into", others, others.at(-1)[0]);
  $("class-editor").showModal();
}

async function saveClass() {
  const index = edited;
  const { name, colour, isCrop } = store.server.classes[index];
  const typed = { name: $("class-name").value, colour: $("class-colour").value, isCrop: $("class-is-crop").checked };
  if (typed.name !== name) await change("/classes", { index, name: typed.name });
  if (typed.colour !== colour.toLowerCase()) await change("/classes/colour", { index, colour: typed.colour });
  if (typed.isCrop && !isCrop) await change("/classes/crop", { index });
}

/** Send a change that takes the edited class away. */
function dropClass(path, body) {
  $("class-editor").close();
  return change(path, { index: edited, ...body });
}

$("add-class").onsubmit = async (event) => {
  event.preventDefault();
  const index = store.server.classes.length;
  await change("/classes", { index, name: $("new-class").value });
  if (store.server.classes.length === index && !store.obstacle) return;
  $("new-class").value = "";
  document.activeElement.blur();
  takeClass(index);
  if (!store.server.counts.areas.length) return;
  const advice = "If you count this class too, click its plants in the squares that you have confirmed.";
  say(hasMessage() ? `${store.message.text} ${advice}` : advice);
};
$("class-form").onsubmit = saveClass;
$("size").oninput = () => choose({ size: $("size").valueAsNumber });
for (const button of document.querySelectorAll("[data-tool]")) button.onclick = () => takeTool(button.dataset.tool);
onClicks({
  "merge-class": () => dropClass("/classes/merge", { into: Number($("merge-into").value) }),
  "remove-class": () => dropClass("/classes/remove"),
  "close-class": () => $("class-editor").close(),
});
