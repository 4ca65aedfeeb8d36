// Making a field page's elements and texts. The page's scripts are joined into one, so they share
// their names. Users' text only ever becomes a text node.

const ORANGE = "#ff7a00";
const GREEN = "#1b7a5a";
const LONGEST_UNWRAPPED = 40;

const $ = (id) => document.getElementById(id);
const every = (selector) => [...document.querySelectorAll(selector)];

/** Return an HTML element with those properties and children. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Return an SVG element with those attributes and children. */
function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** Return a cell's value without its interval, or null. */
function valueOf(cell) {
  return Array.isArray(cell) ? cell[0] : (cell ?? null);
}

/** Return the least and the greatest of some numbers. */
function extent(values) {
  return values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
}

/** Return a value as its column shows it. `_text` in contents.py does the same. */
function format(value, { decimals, isShare }) {
  if (value === null) return "–";
  if (decimals === null) return String(value);
  return isShare ? `${(100 * value).toFixed(decimals)}%` : value.toFixed(decimals);
}

/** Return the nodes that show a cell: its value and, below it, its interval. */
function cellNodes(cell, column) {
  const [value, ...ends] = [cell].flat().map((each) => format(each, column));
  return ends.length ? [value, element("small", {}, ends.join(" to "))] : [value];
}

/** Return a table's cell. */
function tableCell(cell, column) {
  const isSentence = typeof cell === "string" && cell.length > LONGEST_UNWRAPPED;
  return element("td", isSentence ? { className: "sentence" } : {}, ...cellNodes(cell, column));
}
