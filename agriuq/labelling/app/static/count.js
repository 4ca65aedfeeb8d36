// The Count tool: a click adds or removes a plant, and Enter confirms a square or a count window.

const { get, post, Refusal } = await import(`./server.js${location.search}`);
const { DotLayer, isAt, isInside } = await import(`./dots.js${location.search}`);

const SIDES = ["top", "left", "bottom", "right"];
/** A click this far outside the open square, as a share of its side, begins another square. */
const NEAR_SQUARE = 0.25;
/** Where plants stand fewer screen pixels apart than the first, a click zooms in to the second. */
const [CLOSEST_TO_CLICK, EASY_TO_CLICK] = [8, 40];
/** The steps in which a square is fitted to the screen. Whole zooms could show it at half size. */
const ZOOM_STEP = 0.125;
/** The screen pixels that stay free above and below a square together, so that no bar hides a dot. */
const ROOM_FOR_BARS = 180;

const $ = (id) => document.getElementById(id);
const plants = (count) => `${count} ${count === 1 ? "plant" : "plants"}`;
const pixels = (box) => (box.bottom - box.top) * (box.right - box.left);
const sidesOf = (box) => Object.fromEntries(SIDES.map((side) => [side, box[side]]));
const covers = (outer, inner) =>
  outer.top <= inner.top && outer.left <= inner.left && outer.bottom >= inner.bottom && outer.right >= inner.right;

/** Return a change of dots that removes those at the given places, and then adds `added`. */
const replacing = (removed, added) => (dots) => [...dots.filter((dot) => !removed.some((at) => isAt(at, dot))), ...added];

export class CountTool {
  /** `page` has the page's `view`, `project` and `outbox`, its `state()`, and its actions. */
  constructor(map, page) {
    Object.assign(this, { map, page, view: page.view, layer: new DotLayer(map, $("dots")) });
    /** The square in which the user works, or the number of the open count window. */
    this.square = this.number = null;
    /** The user's changes, which are applied to the server's dots until those have them. */
    this.pending = [];
    /** What the dots on the screen are of: `{ subject, version, box }`. */
    this.loaded = null;
    this.isLoading = this.isConfirming = false;
    /** The square or the count window that was open when the page was last left. */
    this.unfinished = JSON.parse(localStorage.getItem(this.storageKey));
    this.keys = {
      n: () => this.goToNextPlace(),
      w: () => (this.number ? this.leave() : this.goToWindow(this.firstUnchecked ?? this.counts.windows[0])),
      z: (event) => (this.layer.pointAt(null), page.change(event.shiftKey ? "/redo" : "/undo")),
      enter: () => this.confirm(),
      escape: () => this.leave(),
      ",": () => this.leaf(-1),
      ".": () => this.leaf(1),
    };
    const actions = {
      "count-check": this.keys.w,
      "count-confirm": this.keys.enter,
      "count-leave": this.keys.escape,
      "count-previous": this.keys[","],
      "count-following": this.keys["."],
      "count-live": () => ((this.view.source = "live"), page.render()),
      "count-more": () => this.placeWindows(),
      "count-unconfirm": () => page.change("/count/unconfirm", { image: this.view.image, ...sidesOf(this.square) }),
    };
    for (const [id, action] of Object.entries(actions)) $(id).onclick = action;
    $("map").addEventListener("pointermove", (event) => this.layer.pointAt(this.placeOf(event)));
    $("map").addEventListener("pointerleave", () => this.layer.pointAt(null));
  }

  get storageKey() {
    return ["agriuq counting", this.page.project.folder, this.view.flight].filter(Boolean).join(" ");
  }

  /** Forget the dots and the work of the flight that was shown. Its changes are in the outbox. */
  forgetFlight() {
    this.square = this.number = this.loaded = this.remembered = null;
    this.pending = [];
    this.layer.clear();
    this.layer.draw();
  }

  get counts() {
    return this.page.state().counts;
  }

  /** The class that a click gives. The background is not counted. */
  get label() {
    return Math.max(this.view.label, 1);
  }

  /** Whose dots are proposed. */
  get source() {
    return this.view.source in this.counts.sources ? this.view.source : this.counts.current;
  }

  get window() {
    return this.counts.windows.find((window) => window.number === this.number);
  }

  get firstUnchecked() {
    return this.counts.windows.find((window) => !window.checked);
  }

  get areas() {
    return this.counts.areas.filter((area) => area.image === this.view.image);
  }

  get isSquareConfirmed() {
    return Boolean(this.square) && this.areas.some((area) => covers(area, this.square) && covers(this.square, area));
  }

  /** The part of the image that is in view. */
  get box() {
    const seen = this.map.leaflet.getBounds();
    const [height, width] = this.page.project.images[this.view.image].size;
    const within = (value, most) => Math.min(Math.max(value, 0), most);
    return {
      top: within(Math.floor(seen.getSouth()), height),
      left: within(Math.floor(seen.getWest()), width),
      bottom: within(Math.ceil(seen.getNorth()), height),
      right: within(Math.ceil(seen.getEast()), width),
    };
  }

  get isTooFar() {
    return !this.number && pixels(this.box) > this.counts.mostPixels[this.source];
  }

  get hint() {
    if (this.isTooFar) return "Zoom in, or press Next place, to see the dots.";
    return this.square || this.number ? null : "Click a plant to begin a square, or press Next place.";
  }

  placeOf(event) {
    const [x, y] = this.map.pixelAt(event);
    return { x, y };
  }

  // Showing

  render(showsDots) {
    const { view, counts } = this;
    document.body.classList.toggle("counting", view.counts);
    if (!view.counts || this.square?.image !== view.image) this.square = null;
    if (!view.counts || this.window?.image !== view.image) this.number = null;
    const open = this.window ?? (this.isSquareConfirmed ? null : this.square);
    this.remember(open && { square: this.square, number: this.number, label: view.label });
    const colours = this.page.state().classes.map((entry) => entry.colour);
    this.layer.setScene(view.counts ? { spacing: counts.spacing, areas: this.areas, open, colours } : null);
    $("dots").style.opacity = showsDots ? 1 : 0;
    $("count-bar").hidden = !(this.square || this.number);
    $("count-fixed").hidden = !open || Boolean(this.number) || this.source === "live";
    if (!view.counts) return;
    this.load();
    this.renderPanel();
    if (this.square || this.number) this.renderBar(this.window ?? this.square);
  }

  /** Keep the work in hand for the next page, since another click would begin another square. */
  remember(work) {
    const text = JSON.stringify(work);
    if (text !== this.remembered) localStorage.setItem(this.storageKey, (this.remembered = text));
  }

  renderPanel() {
    const { confirmed, advisable, windows, findings } = this.counts;
    const advice = confirmed < advisable ? `About ${advisable} are advisable.` : "That should do. Now check the count windows.";
    $("count-progress").textContent = `${plants(confirmed)} confirmed. ${advice}`;
    Object.assign($("count-share"), { max: advisable, value: confirmed });
    $("count-checked").textContent = `${windows.filter((window) => window.checked).length} of ${windows.length} count windows`;
    $("count-check").hidden = $("count-checked").hidden = !windows.length;
    $("count-more").hidden = Boolean(this.firstUnchecked) || !(this.counts.hasPlaces || this.source !== "live");
    $("count-more").textContent = windows.length ? "Place 10 more" : "Place count windows";
    for (const [name, texts] of Object.entries(findings)) {
      const list = $(`count-${name}`);
      if (list.textContent === texts.join("")) continue;
      list.replaceChildren(...texts.map((textContent) => Object.assign(document.createElement("li"), { textContent })));
    }
  }

  renderBar(box) {
    const isConfirmed = this.number ? box.checked : this.isSquareConfirmed;
    const count = plants(this.layer.shown.filter((dot) => isInside(box, dot)).length);
    const name = this.number ? `Count window ${this.number}` : "This square";
    const isWhole = this.loaded && covers(this.loaded.box, box);
    $("count-title").textContent = `${name}${isWhole ? `: ${count}` : ""}${isConfirmed ? ", confirmed" : ""}.`;
    $("count-bar").dataset.box = SIDES.map((side) => box[side]).join(" ");
    $("count-previous").hidden = $("count-following").hidden = !this.number;
    $("count-confirm").hidden = isConfirmed && !this.number;
    $("count-unconfirm").hidden = !$("count-confirm").hidden;
  }

  /** Fetch the dots in view, unless they are up to date. One request is under way at a time. */
  async load() {
    const { source, number, label, layer } = this;
    const { image } = this.view;
    const subject = number ? `window ${number}` : `${source} ${image}`;
    if (this.loaded && (this.loaded.subject !== subject || this.isTooFar)) {
      layer.clear();
      layer.draw();
      this.loaded = null;
    }
    const box = sidesOf(this.window ?? this.box);
    const version = `${this.counts.sources[source]} ${this.page.state().revision} ${label}`;
    const saved = this.page.outbox.waiting.length ? 0 : this.pending.length;
    const isCurrent = this.loaded?.version === version && covers(this.loaded.box, box) && !saved;
    $("dots").dataset.shown = isCurrent && !this.pending.length ? `${subject} ${version}` : "";
    if (isCurrent || this.isLoading || this.isTooFar || !pixels(box)) return;
    this.isLoading = true;
    const query = new URLSearchParams({ image, source, label, ...box });
    const dots = await get(number ? `/count/windows/${number}` : `/count/dots?${query}`).catch((error) => {
      if (error instanceof Refusal) this.page.say(error.message);
    });
    this.isLoading = false;
    if (!dots || !this.view.counts) return;
    if (number === this.number && source === this.source && image === this.view.image) {
      this.pending.splice(0, saved);
      const own = this.pending.filter((each) => each.image === image && each.number === number);
      layer.show(own.reduce((changed, { change }) => change(changed), dots));
      this.loaded = { subject, version, box };
    }
    this.page.render();
  }

  // What the user does

  /** Show a change of the dots at once, and send it to the server. */
  edit(change, path, body) {
    const { image } = this.view;
    this.pending.push({ change, image, number: this.number });
    this.layer.edit(change);
    const sent = this.page.change(path, { image, ...body });
    this.page.render();
    return sent;
  }

  async click(event) {
    const place = this.placeOf(event);
    const { spacing } = this.counts;
    if (this.isTooFar || (!this.number && spacing * this.map.magnification < CLOSEST_TO_CLICK)) {
      const zoom = Math.max(Math.round(Math.log2(EASY_TO_CLICK / spacing)), this.map.zoom + 1);
      return this.map.leaflet.setView([place.y, place.x], zoom, { animate: false });
    }
    const { image } = this.view;
    const { number: window, square } = this;
    const aimed = this.layer.aimedAt(place);
    const dot = aimed ?? { ...place, label: this.label, saved: true };
    const [bottom, right] = this.page.project.images[image].size;
    if (!isInside(this.window ?? { top: 0, left: 0, bottom, right }, dot)) {
      return this.page.say(window ? "That lies outside the count window. Click within its frame." : "That lies beside the photo.");
    }
    const { x, y, label } = dot;
    const margin = square && !this.isSquareConfirmed ? NEAR_SQUARE * Math.sqrt(pixels(square)) : 0;
    const isNear = square && Math.max(square.left - x, x - square.right, square.top - y, y - square.bottom) < margin;
    if (isNear) square.isTouched = true;
    const change = aimed ? replacing([dot], []) : replacing([dot, ...this.layer.under(place)], [dot]);
    await this.edit(change, aimed ? "/count/remove" : "/count/add", { x, y, label, window });
    if (window || isNear) return;
    // A click that the server has refused has been explained already.
    const around = await post("/count/square", { image, x, y }).catch(() => null);
    if (around && this.square === square && !this.number) this.square = { ...around, isTouched: true };
    this.page.render();
  }

  async confirm() {
    const { number, layer } = this;
    const box = this.window ?? this.square;
    if (!box || this.isConfirming || this.isSquareConfirmed) return;
    if (this.isTooFar || !covers(this.box, box)) {
      this.goTo(box);
      return this.page.say("This is all of it. Press Enter again if every plant has its dot.");
    }
    if (!(this.loaded && covers(this.loaded.box, box)) || layer.hasJustChanged(box)) {
      return this.page.say("The dots have just changed. Look at them, and press Enter again.");
    }
    const dots = layer.shown.filter((dot) => isInside(box, dot)).map(({ x, y, label, saved }) => ({ x, y, label, saved }));
    const change = replacing(dots, dots.map((dot) => ({ ...dot, saved: true })));
    this.isConfirming = true;
    await this.edit(change, "/count/confirm", { ...sidesOf(box), window: number, dots });
    if (number && this.window?.checked) await this.goToWindow(this.firstUnchecked);
    this.isConfirming = false;
  }

  goTo(box) {
    const { options } = this.map.leaflet;
    options.zoomSnap = ZOOM_STEP;
    this.map.goTo(box, -Infinity, 3, ROOM_FOR_BARS);
    options.zoomSnap = 1;
  }

  /** Open a square or else a count window, and show it. */
  open(square, window) {
    if (!this.view.counts) return; // The user has turned to another tool meanwhile.
    const box = square ?? window;
    this.page.showImage(box.image);
    Object.assign(this, { square, number: window?.number ?? null });
    this.goTo(box);
  }

  /** Open what is `unfinished`, unless the project has changed so that it is gone. */
  resume() {
    const { square, number, label } = this.unfinished;
    this.view.label = label;
    if (number) return this.goToWindow(this.counts.windows.find((window) => window.number === number));
    const [bottom, right] = this.page.project.images[square.image]?.size ?? [];
    if (covers({ top: 0, left: 0, bottom, right }, square)) this.open(square);
  }

  goToNextPlace() {
    return this.page.attempt(async () => this.open(await post("/count/next", { label: this.label })));
  }

  goToWindow(window) {
    if (!window) return this.leave();
    return this.page.attempt(async () => {
      await post(`/count/windows/${window.number}/open`, { label: this.label, source: this.source });
      this.open(null, window);
    });
  }

  placeWindows() {
    return this.page.change("/count/windows/more", { label: this.label, source: this.source });
  }

  leaf(step) {
    const { windows } = this.counts;
    if (!this.number) return this.page.leaf(step);
    return this.goToWindow(windows[windows.indexOf(this.window) + step] ?? this.window);
  }

  leave() {
    this.square = this.number = null;
    this.page.render();
  }
}
