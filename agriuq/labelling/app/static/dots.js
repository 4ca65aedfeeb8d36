// The Count tool's dots and squares, on one canvas over the map. Only what is in view is drawn.
// A dot is { x, y, label, saved, drafted }. One that is not saved is the model's proposal, and so is
// a drafted one, which is saved in a count window that nobody has confirmed yet.

/** The model leaves its dots alone within this many screen pixels of the pointer. */
const HELD_REACH = 30;
/** A hand that is already on its way does not react to a change within this time. */
const REACTION_MS = 500;
/** For this long, a dot that the model has added to the square or taken from it is marked. */
const MARKED_MS = 2500;
/** A proposal that moves by less than this share of the plants' spacing stays where it was. */
const STILL = 0.12;
/** Places that are this many of the image's pixels apart are the same. */
const SAME_PLACE = 0.5;
const COLOURS = { model: "#ffe14d", saved: "#fff", confirmed: "#4de1ff", changed: "#ff5ce1", edge: "#000c" };

const distance = (one, other) => Math.hypot(one.x - other.x, one.y - other.y);
export const isAt = (one, other) => one.label === other.label && distance(one, other) <= SAME_PLACE;
export const isInside = (box, { x, y }) => box.left <= x && x < box.right && box.top <= y && y < box.bottom;

/** Return a function that takes the dot of the same class near a place out of `dots`, if any. */
function taker(dots, reach) {
  const key = (x, y) => `${Math.floor(x / reach)} ${Math.floor(y / reach)}`;
  const cells = new Map();
  for (const dot of dots) cells.set(key(dot.x, dot.y), [...(cells.get(key(dot.x, dot.y)) ?? []), dot]);
  return (place) => {
    for (const across of [0, -reach, reach]) {
      for (const down of [0, -reach, reach]) {
        const cell = cells.get(key(place.x + across, place.y + down)) ?? [];
        const index = cell.findIndex((dot) => dot.label === place.label && distance(dot, place) <= reach);
        if (index >= 0) return cell.splice(index, 1)[0];
      }
    }
  };
}

export class DotLayer {
  constructor(map, canvas) {
    Object.assign(this, { map, canvas, scene: null, pointer: null });
    this.clear();
    map.leaflet.getContainer().append(canvas);
    map.leaflet.on("move resize", () => this.draw());
    map.leaflet.on("movestart", () => this.pointAt(null));
    map.leaflet.on("zoomanim", () => canvas.classList.add("zooming"));
    map.leaflet.on("zoomend", () => canvas.classList.remove("zooming"));
  }

  /** The dots on the screen. They lie on the canvas, where a script can read them too. */
  get shown() {
    return this.canvas.dots;
  }

  set shown(dots) {
    this.canvas.dots = dots;
  }

  /** A dot's radius on the screen. */
  get radius() {
    return Math.min(Math.max(0.15 * this.scene.spacing * this.map.magnification, 2), 8);
  }

  clear() {
    Object.assign(this, { shown: [], wanted: [], gone: [], isHolding: false });
  }

  /** Show `{ spacing, areas, open, colours }`: the confirmed outlines, and the box to work in. */
  setScene(scene) {
    const text = JSON.stringify(scene);
    if (text === this.sceneText && !this.hasMarks) return;
    Object.assign(this, { scene, sceneText: text });
    this.draw();
  }

  /** Show those dots, but leave the model's as they are around the pointer until it moves on. */
  show(wanted) {
    const now = performance.now();
    const reach = HELD_REACH / this.map.magnification;
    const isHeld = (dot) => this.pointer && this.wanted.length && distance(dot, this.pointer) < reach;
    const proposed = this.shown.filter((dot) => !dot.saved);
    const takeStill = taker(proposed, STILL * this.scene.spacing);
    const takeSaved = taker(wanted.filter((dot) => dot.saved), SAME_PLACE);
    const next = new Set();
    this.isHolding = false;
    for (const dot of wanted) {
      const same = dot.saved ? dot : takeStill(dot);
      if (!same && isHeld(dot)) this.isHolding = true;
      else next.add(same ?? { ...dot, came: now });
    }
    this.gone = this.gone.filter((dot) => now - dot.went < MARKED_MS);
    for (const dot of proposed.filter((each) => !next.has(each) && !takeSaved(each))) {
      if (isHeld(dot)) next.add(dot), (this.isHolding = true);
      else this.gone.push({ ...dot, went: now });
    }
    Object.assign(this, { wanted, shown: [...next] });
    this.draw();
  }

  /** Apply the user's own change at once. It is a function from dots to dots. */
  edit(change) {
    Object.assign(this, { wanted: change(this.wanted), shown: change(this.shown) });
    this.draw();
  }

  /** Follow the pointer to a place in the image, or with null, hold no dots until it moves again. */
  pointAt(place) {
    this.pointer = place;
    if (this.isHolding && this.scene) this.show(this.wanted);
  }

  /** Return the dot that a click was aimed at, among those that were there a moment before. */
  aimedAt(place) {
    const before = performance.now() - REACTION_MS;
    const recent = [...this.shown, ...this.gone.filter((dot) => dot.went > before)];
    return this.under(place, recent).find((dot) => !(dot.came > before));
  }

  /** Return the dots that cover a place on the screen, the nearest first. */
  under(place, dots = this.shown) {
    const near = dots.filter((dot) => distance(dot, place) <= (this.radius + 2) / this.map.magnification);
    return near.sort((one, other) => distance(one, place) - distance(other, place));
  }

  /** Tell whether the model has changed a dot in that box too recently for anyone to have seen it. */
  hasJustChanged(box) {
    const before = performance.now() - REACTION_MS;
    return [...this.shown, ...this.gone].some((dot) => (dot.went ?? dot.came) > before && isInside(box, dot));
  }

  draw() {
    const { canvas, scene } = this;
    canvas.hidden = !scene;
    if (!scene) return;
    const { x: width, y: height } = this.map.leaflet.getSize();
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const { lng: left, lat: top } = this.map.leaflet.containerPointToLatLng([0, 0]);
    const scale = this.map.magnification;
    const onScreen = (x, y) => [(x - left) * scale, (y - top) * scale];
    const stroke = (path, strokeStyle, lineWidth) => Object.assign(context, { strokeStyle, lineWidth }).stroke(path);
    const fill = (path, fillStyle) => Object.assign(context, { fillStyle }).fill(path, "evenodd");

    const confirmed = new Path2D();
    for (const ring of scene.areas.flatMap((area) => area.rings)) {
      ring.forEach((corner, place) => confirmed[place ? "lineTo" : "moveTo"](...onScreen(...corner)));
    }
    fill(confirmed, `${COLOURS.confirmed}0d`);
    stroke(confirmed, COLOURS.confirmed, 2);
    const { open } = scene;
    if (open) {
      const frame = new Path2D();
      frame.rect(...onScreen(open.left, open.top), (open.right - open.left) * scale, (open.bottom - open.top) * scale);
      const around = new Path2D(frame);
      around.rect(0, 0, width, height);
      fill(around, "#0005");
      stroke(frame, "#fff", 2);
    }

    const view = { left, top, right: left + width / scale, bottom: top + height / scale };
    const rings = (dots, radius, colour, lineWidth) => {
      // Thousands of small paths are drawn much faster than one long one.
      Object.assign(context, { strokeStyle: colour, lineWidth });
      for (const dot of dots) {
        context.beginPath();
        context.arc(...onScreen(dot.x, dot.y), radius, 0, 2 * Math.PI);
        context.stroke();
      }
    };
    const discs = (dots, radius, colour) => rings(dots, radius / 2, colour, radius);
    const visible = this.shown.filter((dot) => isInside(view, dot));
    const proposed = visible.filter((dot) => !dot.saved || dot.drafted);
    const saved = visible.filter((dot) => dot.saved && !dot.drafted);
    const { radius } = this;
    rings(proposed, radius, COLOURS.edge, 3.5);
    rings(proposed, radius, COLOURS.model, 1.75);
    discs(saved, radius + 1, COLOURS.edge);
    discs(saved, radius, COLOURS.saved);
    if (new Set(visible.map((dot) => dot.label)).size > 1) {
      scene.colours.forEach((colour, label) => discs(visible.filter((dot) => dot.label === label), 0.7 * radius, colour));
    }
    const since = performance.now() - MARKED_MS;
    const isMarked = (dot) => open?.isTouched && (dot.went ?? dot.came) > since && isInside(open, dot);
    const marked = [...visible, ...this.gone].filter(isMarked);
    rings(marked, radius + 4, COLOURS.changed, 2);
    this.hasMarks = marked.length > 0;
  }
}
