// A season's date switch, and the lattice by which a place is found again in another flight.

const $ = (id) => document.getElementById(id);
const UNMOVED = [1, 0, 0, 0, 1, 0];
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** Return a flight's pixel for a place on the lattice. Without a lattice, the two are the same. */
export function fromLattice(lattice, [x, y]) {
  const [a, b, c, d, e, f] = lattice ?? UNMOVED;
  return [a * x + b * y + c, d * x + e * y + f];
}

/** Return the place on the lattice of a flight's pixel. */
export function toLattice(lattice, [column, row]) {
  const [a, b, c, d, e, f] = lattice ?? UNMOVED;
  const [x, y, determinant] = [column - c, row - f, a * e - b * d];
  return [(e * x - b * y) / determinant, (a * y - d * x) / determinant];
}

/** Return the side of the lattice's squares in a flight's pixels. */
export const latticeSide = ([a, b, , d, e]) => Math.sqrt(Math.abs(a * e - b * d));

/** Give an element those children, unless it has them. An open list would close otherwise. */
function fill(parent, children) {
  const texts = (nodes) => JSON.stringify([...nodes].map((node) => node.textContent));
  if (texts(parent.children) !== texts(children)) parent.replaceChildren(...children);
}

/** Show the flights with the `wanted` one chosen, and what the season still needs. */
export function renderSeason({ flights, leastUnderstood, notes }, shown, wanted) {
  fill($("flight"), flights.map(({ name, title, isNew }) => new Option(isNew ? `${title}, new` : title, name)));
  if ($("flight").value !== wanted && document.activeElement !== $("flight")) $("flight").value = wanted;
  $("flights").dataset.shown = shown;
  $("previous-flight").disabled = wanted === flights[0].name;
  $("following-flight").disabled = wanted === flights.at(-1).name;
  const least = flights.find((flight) => flight.name === leastUnderstood);
  $("season-advice").hidden = !least;
  if ($("least-understood").textContent !== least?.title) $("least-understood").textContent = least?.title ?? "";
  const taught = flights.filter((flight) => flight.isTaught).length;
  const checked = flights.filter((flight) => flight.isChecked).length;
  const added = flights.filter((flight) => flight.isNew).map((flight) => flight.title);
  $("season-progress").textContent =
    `${counted(flights.length, "flight")}: ${taught} with strokes or clicks, and ${checked} with checked windows.` +
    (added.length ? ` New: ${added.join(", ")}.` : "");
  fill($("season-notes"), notes.map((textContent) => Object.assign(document.createElement("li"), { textContent })));
}
