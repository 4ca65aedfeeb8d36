// The Leaflet map: the photo, a model's map over it, the strokes and the check windows.
// It builds on field/viewer/pixel_map.js, which the page loads with Leaflet.

const { $, pause } = await import(`./dom.js${location.search}`);
const { address } = await import(`./server.js${location.search}`);

const TILE = 256;
const LOWEST_ZOOM = -16;
const HIGHEST_ZOOM = 4;
/** A model predicts on demand only from this zoom on, where the view holds few enough pixels. */
export const LOWEST_MODEL_ZOOM = -1;
/** A browser opens six connections. Slow predictions must leave some for the photo and strokes. */
const TILES_AT_ONCE = 2;
const RETRY_MS = 1500;
/** The screen pixels that stay free around a box, beside and above it, for the map's own buttons. */
const ROOM = [110, 60];
/** The steps in which a box is fitted to the screen. Whole zooms could show it at half size. */
const ZOOM_STEP = 0.125;

const bounds = (box) => L.latLngBounds([box.top, box.left], [box.bottom, box.right]);

/** Tiles that load from the view's centre outwards. One that has no picture yet is hatched. */
const OverlayLayer = L.GridLayer.extend({
  initialize(options) {
    L.setOptions(this, options);
    this.canvases = new Set();
    this.loading = 0;
    this.on("tileunload", (event) => this.canvases.delete(event.tile));
  },

  createTile(coords) {
    const canvas = Object.assign(document.createElement("canvas"), { width: TILE, height: TILE });
    Object.assign(canvas, { coords, className: "loading" });
    this.canvases.add(canvas);
    queueMicrotask(() => this.loadMore());
    return canvas;
  },

  /** Show the tiles below `path`. A new version of the same map replaces them without a flicker. */
  show(path, version) {
    for (const canvas of path === this.path ? [] : this.canvases) {
      canvas.getContext("2d").clearRect(0, 0, TILE, TILE);
      canvas.classList.add("loading");
      canvas.shown = null;
    }
    this.path = path;
    this.wanted = `${path} ${version}`;
    this.loadMore();
  },

  async loadMore() {
    if (!this._map || this.loading >= TILES_AT_ONCE) return;
    const view = this._map.getBounds();
    const area = (canvas) => this._tileCoordsToBounds(canvas.coords);
    const distance = (canvas) => this._map.distance(area(canvas).getCenter(), view.getCenter());
    const [canvas] = [...this.canvases]
      .filter((each) => !each.busy && each.shown !== this.wanted && area(each).overlaps(view))
      .sort((one, other) => distance(one) - distance(other));
    this.options.report(canvas || this.loading ? "" : this.wanted);
    if (!canvas) return;
    const { x, y, z } = canvas.coords;
    const { path, wanted } = this;
    canvas.busy = true;
    this.loading += 1;
    this.loadMore();
    try {
      const response = await fetch(address(`${path}/${z}/${x}/${y}`));
      if (!response.ok) throw new Error(response.statusText);
      const picture = response.status === 200 && (await createImageBitmap(await response.blob()));
      if (path === this.path) {
        const context = canvas.getContext("2d");
        context.clearRect(0, 0, TILE, TILE);
        if (picture) context.drawImage(picture, 0, 0);
        canvas.classList.remove("loading");
        canvas.shown = wanted;
      }
    } catch {
      await pause(RETRY_MS); // The tile stays hatched, and is asked for again.
    }
    canvas.busy = false;
    this.loading -= 1;
    this.loadMore();
  },
});

/** The map, in an image's pixels. It fires `tiles` when `isLoading` may have changed. */
class FieldMap {
  constructor(element) {
    this.leaflet = pixelMap(element, {
      minZoom: LOWEST_ZOOM,
      maxZoom: HIGHEST_ZOOM,
      fadeAnimation: false,
      // As SVG, a stroke that is removed cannot leave pixels behind.
      preferCanvas: false,
      doubleClickZoom: false,
      boxZoom: false,
      keyboard: false,
      trackResize: false,
    });
    this.scaleBar = new ScaleBar().addTo(this.leaflet);
    this.faded = this.leaflet.createPane("faded");
    this.faded.style.zIndex = 300;
    this.strokes = L.layerGroup().addTo(this.leaflet);
    this.frames = L.layerGroup().addTo(this.leaflet);
    this.shapes = L.layerGroup().addTo(this.leaflet);
    this.sketches = L.layerGroup().addTo(this.leaflet);
    this.leaflet.on("moveend", () => this.overlay?.loadMore());
    new ResizeObserver(() => this.measure()).observe(element);
  }

  /** Take up a new size. If only a bar has come or gone, no ground slips under the pointer. */
  measure() {
    const isNewWidth = this.leaflet.getContainer().clientWidth !== this.leaflet.getSize().x;
    this.leaflet.invalidateSize({ pan: isNewWidth });
  }

  /** A text that changes whenever the ground under a place on the screen does. */
  get frame() {
    const { left, top } = this.leaflet.getContainer().getBoundingClientRect();
    return `${this.zoom} ${this.leaflet.containerPointToLatLng([-left, -top])}`;
  }

  /** Tell whether the middle of a box of pixels is in view. */
  shows(box) {
    return this.leaflet.getBounds().contains(bounds(box).getCenter());
  }

  /** Whether any tile in view, of the photo or of a model's map, is yet to come. */
  get isLoading() {
    const showsOverlay = this.overlay && this.zoom >= this.overlay.options.minZoom;
    return this.photo.isLoading() || Boolean(showsOverlay && !this.leaflet.getContainer().dataset.shown);
  }

  get zoom() {
    return this.leaflet.getZoom();
  }

  /** Screen pixels for each pixel of the image. */
  get magnification() {
    return 2 ** this.zoom;
  }

  /** Return the column and the row of the image under a pointer event. */
  pixelAt(event) {
    const { lat, lng } = this.leaflet.mouseEventToLatLng(event);
    return [lng, lat];
  }

  /** Show an image whole, or at the `centre` and `zoom` of a view. */
  showImage(index, [height, width], view) {
    this.wholeBox = { top: 0, left: 0, bottom: height, right: width };
    this.whole = bounds(this.wholeBox);
    this.photo?.remove();
    this.showOverlay(null);
    this.measure();
    this.leaflet.setMinZoom(LOWEST_ZOOM);
    const lowest = Math.min(this.leaflet.getBoundsZoom(this.whole) - 1, 0);
    if (view) this.setView(view.centre, Math.max(view.zoom, lowest));
    else this.showWhole();
    this.leaflet.setMinZoom(lowest);
    this.photo = L.tileLayer(address(`/photo/${index}/{z}/{x}/{y}`), this.tileOptions());
    this.photo.on("loading load", () => this.leaflet.fire("tiles"));
    this.photo.addTo(this.leaflet);
  }

  showWhole() {
    this.goTo(this.wholeBox, -Infinity, HIGHEST_ZOOM);
  }

  tileOptions() {
    return { bounds: this.whole, minZoom: LOWEST_ZOOM, maxZoom: HIGHEST_ZOOM, maxNativeZoom: 0 };
  }

  /** Centre the view on a box of pixels, as large as fits but within the two zooms. */
  goTo(box, lowest, highest) {
    this.measure();
    const room = this.leaflet.getSize().subtract(ROOM);
    const fitting = Math.log2(Math.max(Math.min(room.x / (box.right - box.left), room.y / (box.bottom - box.top)), 1e-3));
    const zoom = Math.floor(fitting / ZOOM_STEP) * ZOOM_STEP;
    this.setView(bounds(box).getCenter(), Math.min(Math.max(zoom, lowest), highest));
  }

  /** Show a place at once, at a zoom that need not be whole. */
  setView(centre, zoom) {
    this.measure();
    this.leaflet.options.zoomSnap = 0;
    this.leaflet.setView(centre, zoom, { animate: false, reset: true });
    this.leaflet.options.zoomSnap = 1;
  }

  /** Lay the tiles below `path` over the photo, or none. Another version loads them again. */
  showOverlay(path, version, onDemand) {
    if (!path || this.overlay?.onDemand !== onDemand) {
      this.overlay?.remove();
      this.overlay = null;
    }
    if (!path) return;
    if (!this.overlay) {
      const limits = onDemand ? { minZoom: LOWEST_MODEL_ZOOM, minNativeZoom: 0 } : {};
      const report = (shown) => {
        this.leaflet.getContainer().dataset.shown = shown;
        this.leaflet.fire("tiles");
      };
      this.overlay = new OverlayLayer({ ...this.tileOptions(), ...limits, pane: "faded", report });
      this.overlay.onDemand = onDemand;
      this.overlay.show(path, version);
      this.overlay.addTo(this.leaflet);
    }
    this.overlay.show(path, version);
  }

  /** Show the labels of the open check window from that address, or none. */
  showWindowLabels(window, path) {
    const earlier = this.windowLabels;
    if (earlier?.path === path) return;
    this.windowLabels = window && L.imageOverlay(address(path), bounds(window), { pane: "faded" });
    if (!window) return earlier?.remove();
    this.windowLabels.path = path;
    this.windowLabels.once("load error remove", () => earlier?.remove()).addTo(this.leaflet);
  }

  showStrokes(strokes, classes) {
    this.strokes.clearLayers();
    for (const stroke of strokes) {
      const fillColor = classes[stroke.class]?.colour ?? "#e1e1e1";
      const style = { color: "#fff", weight: 1, fillColor, fillOpacity: 0.75 };
      L.geoJSON(stroke.area, { style, interactive: false }).addTo(this.strokes);
    }
  }

  /** Frame the check windows. With one of them open, all around it is dimmed. */
  showFrames(windows, open) {
    this.frames.clearLayers();
    const add = (shape) => shape.addTo(this.frames);
    if (open) {
      const ring = (box) => L.rectangle(box).getLatLngs()[0];
      const style = { color: "#fff", weight: 2, fillColor: "#000", fillOpacity: 0.45 };
      add(L.polygon([ring(this.whole.pad(1)), ring(bounds(open))], { ...style, interactive: false }));
      return;
    }
    for (const window of windows) {
      const style = { color: "#fff", weight: 1.5, dashArray: window.checked ? null : "5 5" };
      add(L.rectangle(bounds(window), { ...style, fillColor: "#000", fillOpacity: 0.25, interactive: false }));
    }
  }

  /** Draw the strokes that are not saved yet, each `{ points, colour, width }`. */
  showSketches(sketches) {
    this.sketches.clearLayers();
    for (const { points, colour, width } of sketches) {
      const [[column, row]] = points;
      const line = [[row, column + 0.01], ...points.map(([x, y]) => [y, x])];
      const style = { color: colour, weight: width * this.magnification, opacity: 0.8 };
      L.polyline(line, { ...style, interactive: false }).addTo(this.sketches);
    }
  }

  /** Draw a result's areas, each `{ label, area }`. Those with labels are the stops of a walk. */
  showShapes(shapes) {
    this.shapes.clearLayers();
    const route = [];
    for (const { label, area } of shapes) {
      const style = { color: "#4de1ff", weight: 1.5, fillOpacity: 0.35 };
      const shape = L.geoJSON(area, { style, interactive: false }).addTo(this.shapes);
      if (label === null) continue;
      route.push(shape.getBounds().getCenter());
      plotLabel(route.at(-1), label).addTo(this.shapes);
    }
    if (route.length) L.polyline(route, { color: "#4de1ff", weight: 2, dashArray: "4 6", interactive: false }).addTo(this.shapes);
  }

  /** Point to a box of pixels with a ring, or with null to none. */
  showRing(box) {
    this.ring?.remove();
    if (!box) return;
    const size = Math.max(box.right - box.left, box.bottom - box.top) * this.magnification + 36;
    const icon = L.divIcon({ className: "ring", iconSize: [size, size] });
    this.ring = L.marker(bounds(box).getCenter(), { icon, interactive: false, keyboard: false });
    this.ring.addTo(this.leaflet);
  }

  setFade(opacity, withStrokes) {
    this.faded.style.opacity = opacity;
    this.leaflet.getPane("overlayPane").style.opacity = withStrokes ? 1 : 0;
  }
}

export const map = new FieldMap($("map"));
