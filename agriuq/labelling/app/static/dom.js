// Small helpers with which the panels draw.

export const $ = (id) => document.getElementById(id);
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Return a new element. A child that is a string stays text, and one that is false is left out. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

const drawn = new Map();

/** Run `draw` only if `value` has changed since it last ran under that name. */
export function whenChanged(name, value, draw) {
  const text = JSON.stringify(value);
  if (drawn.get(name) === text) return;
  drawn.set(name, text);
  draw();
}

/** Give an element a text. An equal one is left alone, so that the user's selection stays. */
export function showText(id, text) {
  if ($(id).textContent !== (text || "")) $(id).textContent = text || "";
}

/** Give an element a child for each item, unless it has them. */
export function showList(id, items, row = (text) => element("li", {}, text)) {
  whenChanged(id, items, () => $(id).replaceChildren(...items.map(row)));
}

/** Give a select those `[value, title]` options, and choose one. */
export function showOptions(id, options, chosen) {
  whenChanged(`${id} choice`, [options, chosen], () => {
    showList(id, options, ([value, title]) => new Option(title, value));
    $(id).value = chosen;
  });
}

/** Show a share in a progress bar, or with null that it is not known. */
export function showShare(id, share) {
  if (share == null) $(id).removeAttribute("value");
  else $(id).value = share;
}

/** Let each of those buttons, by its id, call its action. */
export function onClicks(actions) {
  for (const [id, action] of Object.entries(actions)) $(id).onclick = () => action();
}
