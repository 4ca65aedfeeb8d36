// The Count tool: a click adds or removes a plant, and Enter confirms a square or a count window.

const { $ } = await import(`./dom.js${location.search}`);
const { DotLayer, isAt, isInside } = await import(`./dots.js${location.search}`);
const { map } = await import(`./map.js${location.search}`);
const { goToStep, leaf, NOTHING_OPEN, showImage } = await import(`./places.js${location.search}`);
const { get, post, Refusal } = await import(`./server.js${location.search}`);
const { choose, chosenLabel, isCounting, say, shownSource, store, update } = await import(`./store.js${location.search}`);
const { attempt, change, waitingChanges } = await import(`./sync.js${location.search}`);

export const SIDES = ["top", "left", "bottom", "right"];
/** A click this far outside the open square, as a share of its side, begins another square. */
const NEAR_SQUARE = 0.25;
/** Where plants stand fewer screen pixels apart than the first, a click zooms in to the second. */
const [CLOSEST_TO_CLICK, EASY_TO_CLICK] = [8, 40];

const pixels = (box) => (box.bottom - box.top) * (box.right - box.left);
const sidesOf = (box) => Object.fromEntries(SIDES.map((side) => [side, box[side]]));
const covers = (outer, inner) =>
  outer.top <= inner.top && outer.left <= inner.left && outer.bottom >= inner.bottom && outer.right >= inner.right;

/** Return a change of dots that removes those at the given places, and then adds `added`. */
const replacing = (removed, added) => (dots) => [...dots.filter((dot) => !removed.some((at) => isAt(at, dot))), ...added];

/** What the user does to the dots, and which of them the server is asked for. */
class CountTool {
  constructor() {
    this.layer = new DotLayer(map, $("dots"));
    /** The user's changes, which are applied to the server's dots until those have them. */
    this.pending = [];
    /** What the dots on the screen are of: `{ subject, version, box }`. */
    this.loaded = null;
    this.isLoading = this.isConfirming = false;
    $("map").addEventListener("pointermove", (event) => this.layer.pointAt(this.placeOf(event)));
    $("map").addEventListener("pointerleave", () => this.layer.pointAt(null));
  }

  get counts() {
    return store.server.counts;
  }

  /** The model whose dots are proposed, and the class of a click. The background is not counted. */
  get proposer() {
    return { source: shownSource(), label: Math.max(chosenLabel(), 1) };
  }

  /** The open count window. */
  get window() {
    return this.counts.windows.find((window) => window.number === store.view.countWindow);
  }

  /** The open count window, or else the square in which the user works. */
  get openBox() {
    return this.window ?? store.view.square;
  }

  get firstUnchecked() {
    return this.counts.windows.find((window) => !window.checked);
  }

  get areas() {
    return this.counts.areas.filter((area) => area.image === store.view.image);
  }

  get isSquareConfirmed() {
    const { square } = store.view;
    return Boolean(square) && this.areas.some((area) => covers(area, square) && covers(square, area));
  }

  /** The part of the image that is in view. */
  get box() {
    const seen = map.leaflet.getBounds();
    const [height, width] = store.project.images[store.view.image].size;
    const within = (value, most) => Math.min(Math.max(value, 0), most);
    return {
      top: within(Math.floor(seen.getSouth()), height),
      left: within(Math.floor(seen.getWest()), width),
      bottom: within(Math.ceil(seen.getNorth()), height),
      right: within(Math.ceil(seen.getEast()), width),
    };
  }

  get isTooFar() {
    return !this.window && pixels(this.box) > this.counts.mostPixels[shownSource()];
  }

  /** Tell whether all dots of a box are on the screen. */
  hasDotsOf(box) {
    return Boolean(this.loaded) && covers(this.loaded.box, box);
  }

  placeOf(event) {
    const [x, y] = map.pixelAt(event);
    return { x, y };
  }

  /** Where the dots in view belong: to a count window, or to an image. */
  get ground() {
    const { flight, image } = store.view;
    return `${flight} ${image} ${this.window?.number}`;
  }

  /** Whose dots are wanted. */
  get subject() {
    const { flight, image } = store.view;
    return `${this.window ? `window ${this.window.number}` : `${shownSource()} ${image}`}${flight ? ` ${flight}` : ""}`;
  }

  /** Fetch the dots in view, unless they are up to date. One request is under way at a time. */
  async load() {
    const { proposer, window, layer, subject } = this;
    if (this.loaded && (this.loaded.subject !== subject || this.isTooFar)) {
      layer.clear();
      layer.draw();
      this.loaded = null;
    }
    const box = sidesOf(window ?? this.box);
    const version = `${this.counts.sources[proposer.source]} ${store.server.revision} ${proposer.label} ${store.returns}`;
    const saved = waitingChanges() ? 0 : this.pending.length;
    const isCurrent = this.loaded?.version === version && this.hasDotsOf(box) && !saved;
    $("dots").dataset.shown = isCurrent && !this.pending.length ? `${subject} ${version}` : "";
    if (isCurrent || this.isLoading || this.isTooFar || !pixels(box)) return;
    this.isLoading = true;
    const query = new URLSearchParams({ image: store.view.image, ...proposer, ...box });
    const dots = await get(window ? `/count/windows/${window.number}` : `/count/dots?${query}`).catch((error) => {
      if (error instanceof Refusal) say(error.message);
    });
    this.isLoading = false;
    if (!dots || !isCounting()) return;
    if (subject === this.subject) {
      this.pending.splice(0, saved);
      const own = this.pending.filter(({ ground }) => ground === this.ground);
      layer.show(own.reduce((changed, { apply }) => apply(changed), dots));
      this.loaded = { subject, version, box };
    }
    update();
  }

  /** Show a change of the dots at once, and send it to the server. */
  edit(apply, path, body) {
    this.pending.push({ apply, ground: this.ground });
    this.layer.edit(apply);
    return change(path, { image: store.view.image, ...body });
  }

  async click(event) {
    const place = this.placeOf(event);
    const { spacing } = this.counts;
    if (this.isTooFar || (!this.window && spacing * map.magnification < CLOSEST_TO_CLICK)) {
      return map.setView([place.y, place.x], Math.max(Math.round(Math.log2(EASY_TO_CLICK / spacing)), map.zoom + 1));
    }
    const { image, square } = store.view;
    const window = this.window?.number ?? null;
    const aimed = this.layer.aimedAt(place);
    const dot = aimed ?? { ...place, label: this.proposer.label, saved: true };
    const [bottom, right] = store.project.images[image].size;
    if (!isInside(this.window ?? { top: 0, left: 0, bottom, right }, dot)) {
      return say(window ? "That lies outside the count window. Click within its frame." : "That lies beside the photo.");
    }
    const { x, y, label } = dot;
    const margin = square && !this.isSquareConfirmed ? NEAR_SQUARE * Math.sqrt(pixels(square)) : 0;
    const isNear = square && Math.max(square.left - x, x - square.right, square.top - y, y - square.bottom) < margin;
    if (isNear) choose({ square: { ...square, isTouched: true } });
    const apply = aimed ? replacing([dot], []) : replacing([dot, ...this.layer.under(place)], [dot]);
    await this.edit(apply, aimed ? "/count/remove" : "/count/add", { x, y, label, window });
    if (window || isNear) return;
    // A click that the server has refused has been explained already.
    const around = await post("/count/square", { image, x, y }).catch(() => null);
    const isUnmoved = isCounting() && store.view.square === square && store.view.image === image && !this.window;
    if (around && isUnmoved) choose({ square: { ...around, isTouched: true } });
  }

  async confirm() {
    const { window, layer, openBox: box } = this;
    if (!box || this.isConfirming || this.isSquareConfirmed) return;
    if (this.isTooFar || !covers(this.box, box)) {
      this.goTo(box);
      return say("This is all of it. Confirm again if every plant has its dot.");
    }
    if (!this.hasDotsOf(box) || layer.hasJustChanged(box)) {
      return say("The dots have just changed. Look at them, and confirm again.");
    }
    const dots = layer.shown.filter((dot) => isInside(box, dot)).map(({ x, y, label, saved }) => ({ x, y, label, saved }));
    const apply = replacing(dots, dots.map((dot) => ({ ...dot, saved: true })));
    this.isConfirming = true;
    await this.edit(apply, "/count/confirm", { ...sidesOf(box), window: window?.number, dots });
    if (window && this.window?.checked) await this.goToWindow(this.firstUnchecked);
    this.isConfirming = false;
  }

  unconfirm() {
    return change("/count/unconfirm", { image: store.view.image, ...sidesOf(store.view.square) });
  }

  goTo(box) {
    map.goTo(box, -Infinity, 3);
  }

  /** Show a box, with those choices that open it. */
  open(box, choices) {
    if (!isCounting()) return; // The user has turned elsewhere meanwhile.
    showImage(box.image);
    choose({ ...NOTHING_OPEN, ...choices });
    this.goTo(box);
  }

  goToNextPlace() {
    return attempt(async () => {
      const square = await post("/count/next", { label: this.proposer.label });
      this.open(square, { square, step: "teach" });
    });
  }

  /** Open a count window, which gets its draft now if it has none. Without one, leave the open one. */
  goToWindow(window) {
    if (!window) return choose(NOTHING_OPEN);
    return attempt(async () => {
      await post(`/count/windows/${window.number}/open`, this.proposer);
      this.open(window, { countWindow: window.number, step: "check" });
    });
  }

  checkWindows() {
    if (!this.counts.windows.length) return goToStep("check");
    return this.goToWindow(this.window ? null : (this.firstUnchecked ?? this.counts.windows[0]));
  }

  placeWindows() {
    return change("/count/windows/more", this.proposer);
  }

  /** Go to the count window, or else the flight or the photo, that lies `step` places on. */
  leaf(step) {
    const { windows } = this.counts;
    if (!this.window) return leaf(step);
    return this.goToWindow(windows[windows.indexOf(this.window) + step] ?? this.window);
  }
}

export const counter = new CountTool();
