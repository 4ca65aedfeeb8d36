// The map of a field page: a scene's pictures on Leaflet, and its outlines, plants and gaps on one
// canvas. A layer for each of thousands of plots would stall it.

const VIRIDIS = ["#440154", "#3b528b", "#21918c", "#5ec962", "#fde725"];
const GAP_PINK = "#ff2d95";
const CHOSEN_CYAN = "#00e5ff";
const CLICK_REACH = 14;
/** The room on screen that each plant or gap needs before it is drawn. */
const AREA_FOR_A_DOT = 900;
/** The sizes on screen between which a plot's colour and hatching fade, so that its plants show. */
const FADES_FROM = 70;
const FADES_TO = 130;
/** The sizes on screen from which a flagged plot has room for stripes, and for an inner border. */
const HATCHED_FROM = 10;
const BORDERED_FROM = 40;
/** How far beyond the view the canvas reaches, as a share of it, so that a drag finds it drawn. */
const MARGIN = 0.25;

/** Leaflet's canvas, which follows the view, with the option `paint` in place of its layers. */
const PaintedCanvas = L.Canvas.extend({
  _draw() {
    this.options.paint(this._ctx);
  },

  repaint() {
    this._redraw();
  },
});

/** Return the colour of a share from 0 to 1. */
function viridis(share) {
  const at = Math.min(Math.floor(share * (VIRIDIS.length - 1)), VIRIDIS.length - 2);
  const weight = share * (VIRIDIS.length - 1) - at;
  const channel = (colour, start) => parseInt(colour.slice(start, start + 2), 16);
  const mixed = [1, 3, 5].map((start) => (1 - weight) * channel(VIRIDIS[at], start) + weight * channel(VIRIDIS[at + 1], start));
  return `rgb(${mixed.map(Math.round)})`;
}

/** Return a tile of orange stripes. They lie inside a plot, where no neighbour can hide them. */
function hatchTile() {
  const tile = element("canvas", { width: 10, height: 10 });
  const [pen, stripes] = [tile.getContext("2d"), new Path2D("M-5 5L5 -5M-5 15L15 -5M5 15L15 5")];
  // The dark edge lets them show on a yellow plot too.
  Object.assign(pen, { strokeStyle: "#0007", lineWidth: 3.6 }).stroke(stripes);
  Object.assign(pen, { strokeStyle: ORANGE, lineWidth: 2.2 }).stroke(stripes);
  return tile;
}

/** A scene's geometry in the map's coordinates, which are stretched where pixels are not square. */
class SceneGeometry {
  constructor(scene) {
    const [height, width] = scene.pixelSize ?? [1, 1];
    this.stretch = height / width;
    this.whole = this.spanning(scene.shape);
    this.outlines = new Map();
    for (const feature of scene.features.filter(({ rings }) => rings.length)) {
      const rings = feature.rings.map((ring) => this.points(ring));
      const box = L.bounds(rings.flat());
      this.outlines.set(feature.index, { feature, rings, box, middle: box.getCenter(), size: box.getSize() });
    }
    this.gapEnds = this.points(scene.gaps);
    this.dots = scene.dots.map(({ colour, points }) => ({ colour, points: this.points(points) }));
  }

  /** Return the points of `[x, y, x, y, …]`. */
  points(coordinates) {
    const point = (_, at) => L.point(coordinates[2 * at], coordinates[2 * at + 1] * this.stretch);
    return Array.from({ length: coordinates.length / 2 }, point);
  }

  spanning([height, width]) {
    return L.latLngBounds([0, 0], [height * this.stretch, width]);
  }

  /** Return those of the outlines that pass a test, the one nearest to a point first. */
  nearest(point, passes) {
    const distance = ({ middle }) => middle.distanceTo(point);
    return [...this.outlines.values()].filter(passes).sort((one, other) => distance(one) - distance(other))[0];
  }
}

/** Tell whether a point lies inside some rings, by how many of their edges a ray from it crosses. */
function encloses(rings, { x, y }) {
  const crosses = (a, b) => a.y > y !== b.y > y && x < a.x + ((b.x - a.x) * (y - a.y)) / (b.y - a.y);
  return rings.flatMap((ring) => ring.filter((point, at) => crosses(point, ring.at(at - 1)))).length % 2 === 1;
}

const asPlace = ({ x, y }) => L.latLng(y, x);
const asPoint = ({ lat, lng }) => L.point(lng, lat);

/** The panel that draws the store on a map. Only its view is its own. */
class MapPanel {
  /** `onChoose` is called with the feature that is clicked, or with nothing. */
  constructor(store, onChoose) {
    this.store = store;
    this.geometries = new Map();
    this.hatch = hatchTile();
    // One finger and a plain wheel scroll the page. Two fingers, or Ctrl and the wheel, move the map.
    const isTouch = matchMedia("(pointer: coarse)").matches;
    $("gesture").textContent = isTouch ? "Two fingers move the map" : "Drag to move, Ctrl and scroll to zoom";
    $("viewer").addEventListener("wheel", (event) => event.ctrlKey || event.metaKey || event.stopPropagation(), true);
    this.leaflet = pixelMap($("map"), { center: [0, 0], zoom: 0, zoomSnap: 0, zoomControl: false, dragging: !isTouch });
    this.pictures = L.layerGroup().addTo(this.leaflet);
    this.canvas = new PaintedCanvas({ padding: MARGIN, paint: (pen) => this.colours && this.paint(pen) }).addTo(this.leaflet);
    this.scaleBar = new ScaleBar({ maxWidth: 120 });
    this.leaflet.on("click", ({ latlng }) => onChoose(this.featureAt(latlng)));
    this.leaflet.on("keydown", ({ originalEvent }) => originalEvent.key === "Enter" && onChoose(this.featureAt(this.leaflet.getCenter())));
    this.leaflet.on("zoomend", () => this.drawOverlays());
    this.leaflet.on("resize", () => this.limitZoom());
    $("zoom-in").onclick = () => this.leaflet.zoomIn();
    $("zoom-out").onclick = () => this.leaflet.zoomOut();
    $("fit").onclick = () => this.fitWhole();

    store.watch(["flight"], () => this.drawScene());
    store.watch(["flight", "overlays"], () => this.drawOverlays());
    store.watch(["flight", "colour"], () => this.drawColours());
    store.watch(["destination"], () => this.goTo(store.state.destination));
    store.watch(["isPrinting"], () => this.refit());
    store.watch(["flight", "colour", "chosen", "query", "onlyFlagged"], () => this.canvas.repaint());
  }

  /** Screen pixels for each pixel of the orthomosaic. */
  get magnification() {
    return 2 ** this.leaflet.getZoom();
  }

  /** Show the flight's pictures, with the same ground in view as before. */
  drawScene() {
    const { scene } = this.store;
    if (!this.geometries.has(scene)) this.geometries.set(scene, new SceneGeometry(scene));
    const view = this.geometry && this.viewIn(scene);
    Object.assign(this, { scene, geometry: this.geometries.get(scene), colours: null });
    this.pictures.clearLayers();
    const show = (uri, bounds, options) => L.imageOverlay(uri, bounds, { pane: "tilePane", ...options }).addTo(this.pictures);
    show(scene.photo ?? $("photo").src, this.geometry.whole);
    this.overlays = scene.overlays.map(({ uri, extent }) =>
      show(uri, this.geometry.spanning(extent), { opacity: 0 }).on("load", () => this.drawOverlays()),
    );
    this.limitZoom(view?.zoom);
    if (view) this.leaflet.setView(view.centre, view.zoom, { reset: true });
    else this.fitWhole();
    L.setOptions(this.scaleBar, { metresPerPixel: scene.pixelSize?.[1] });
    $("map-bar").append(this.scaleBar.addTo(this.leaflet).getContainer());
  }

  /** Return the present view in another flight's pixels, by the plot nearest to its middle. */
  viewIn(scene) {
    const { outlines } = this.geometries.get(scene);
    const centre = asPoint(this.leaflet.getCenter());
    const here = this.geometry.nearest(centre, ({ feature }) => outlines.has(feature.index));
    if (!here) return null;
    const there = outlines.get(here.feature.index);
    const ratio = scene.pixelSize && this.scene.pixelSize ? this.scene.pixelSize[1] / scene.pixelSize[1] : 1;
    const moved = there.middle.add(centre.subtract(here.middle).multiplyBy(ratio));
    return { centre: asPlace(moved), zoom: this.leaflet.getZoom() - Math.log2(ratio) };
  }

  /** Let the limits of the zoom follow from the view of the whole orthomosaic, and allow `zoom`. */
  limitZoom(zoom) {
    const [screen, whole] = [this.leaflet.getSize(), asPoint(this.geometry.whole.getNorthEast())];
    this.wholeZoom = Math.log2(Math.min(screen.x / whole.x, screen.y / whole.y) / 1.03);
    const [minZoom, maxZoom] = extent([this.wholeZoom - 1, this.wholeZoom + 2, 4, zoom ?? 4]);
    L.setOptions(this.leaflet, { minZoom, maxZoom });
  }

  fitWhole() {
    this.leaflet.setView(this.geometry.whole.getCenter(), this.wholeZoom, { reset: true });
  }

  /** Keep the same ground in view when the map takes its size on paper, or on screen again. */
  refit() {
    const [centre, closer] = [this.leaflet.getCenter(), this.leaflet.getZoom() - this.wholeZoom];
    this.leaflet.invalidateSize({ animate: false });
    this.leaflet.setView(centre, this.wholeZoom + closer, { reset: true });
  }

  goTo(destination) {
    const outline = this.geometry.outlines.get(destination?.index);
    if (!outline) return;
    const bounds = L.latLngBounds(asPlace(outline.box.min), asPlace(outline.box.max)).pad(1);
    this.leaflet.setView(bounds.getCenter(), Math.max(this.leaflet.getBoundsZoom(bounds), this.wholeZoom), { reset: true });
  }

  /** Return the feature at a place, or else one that is too small to hit and lies near it. */
  featureAt(place) {
    const point = asPoint(place);
    const isHit = ({ box, rings }) => box.contains(point) && encloses(rings, point);
    const isNear = ({ middle }) => middle.distanceTo(point) * this.magnification < CLICK_REACH;
    return (this.geometry.nearest(point, isHit) ?? this.geometry.nearest(point, isNear))?.feature;
  }

  drawOverlays() {
    this.overlays.forEach((overlay, place) => {
      const picture = overlay.setOpacity(this.store.state.overlays[place] ? 0.5 : 0).getElement();
      picture.style.imageRendering = picture.width < picture.naturalWidth ? "auto" : "pixelated";
    });
  }

  /** Colour the outlines from this flight's least value to its greatest, so that they differ. */
  drawColours() {
    const place = this.store.state.colour;
    const value = ({ cells }) => valueOf(cells[place]);
    const known = this.scene.features.filter((feature) => value(feature) !== null);
    const [least, most] = extent(known.map(value));
    const share = (feature) => (most > least ? (value(feature) - least) / (most - least) : 0.5);
    this.colours = new Map(known.map((feature) => [feature, viridis(share(feature))]));
    if (!$("ramp")) return;
    $("ramp").hidden = !known.length;
    if (!known.length) return;
    $("ramp").querySelector("i").style.background = `linear-gradient(to right, ${VIRIDIS})`;
    $("least").textContent = format(least, this.store.columns[place]);
    $("most").textContent = format(most, this.store.columns[place]);
  }

  /** Draw all that lies on the photo. */
  paint(pen) {
    const [scale, origin] = [this.magnification, this.leaflet.getPixelOrigin()];
    const bounds = this.leaflet.getBounds().pad(MARGIN);
    const drawn = L.bounds(asPoint(bounds.getSouthWest()), asPoint(bounds.getNorthEast()));
    const onCanvas = ({ x, y }) => [x * scale - origin.x, y * scale - origin.y];
    const trace = (lines, isClosed) => {
      pen.beginPath();
      for (const line of lines) {
        pen.moveTo(...onCanvas(line[0]));
        for (const point of line.slice(1)) pen.lineTo(...onCanvas(point));
        if (isClosed) pen.closePath();
      }
    };
    const stroke = (strokeStyle, lineWidth) => Object.assign(pen, { strokeStyle, lineWidth }).stroke();
    const fill = (fillStyle, globalAlpha) => {
      Object.assign(pen, { fillStyle, globalAlpha }).fill("evenodd");
      pen.globalAlpha = 1;
    };
    const sketch = { pen, drawn, onCanvas, trace, stroke, fill };
    const outlines = [...this.geometry.outlines.values()].filter(({ box }) => drawn.intersects(box));
    this.paintOutlines(sketch, outlines);
    this.paintMarks(sketch);
    const chosen = this.geometry.outlines.get(this.store.state.chosen);
    if (chosen) {
      trace(chosen.rings, true);
      stroke("#000", 6);
      stroke(CHOSEN_CYAN, 3.5);
    }
    if (this.scene.hasLabels) this.paintLabels(sketch, outlines);
    // Chromium prints a canvas's strokes on white, which hides the photo, unless they become pixels.
    if (this.store.state.isPrinting) pen.putImageData(pen.getImageData(0, 0, pen.canvas.width, pen.canvas.height), 0, 0);
  }

  /** Draw the outlines with their colours and flags. Those that the filters leave out are dark. */
  paintOutlines({ pen, trace, stroke, fill }, outlines) {
    const passing = new Set(this.store.rows);
    const hatching = pen.createPattern(this.hatch, "repeat");
    const isFar = this.leaflet.getZoom() < this.wholeZoom + 0.3;
    const scale = this.magnification;
    for (const { feature, rings, size } of outlines) {
      const across = Math.sqrt(size.x * size.y) * scale;
      const shown = isFar ? 1 : Math.min(Math.max((FADES_TO - across) / (FADES_TO - FADES_FROM), 0), 1);
      trace(rings, true);
      if (!passing.has(feature)) {
        fill("#000", 0.55);
      } else {
        if (this.colours.has(feature)) fill(this.colours.get(feature), 0.6 * shown);
        if (feature.flags.length) fill(across < HATCHED_FROM ? ORANGE : hatching, shown);
        if (feature.flags.length && across >= BORDERED_FROM) {
          pen.save();
          pen.clip("evenodd");
          stroke(ORANGE, Math.min(across / 8, 10));
          pen.restore();
        }
      }
      stroke("#fff", this.scene.isRoute ? 2 : Math.min(across / 25, 1.5));
    }
  }

  /** Draw a route's legs, and the gaps and plants if there is room for them. */
  paintMarks({ pen, drawn, onCanvas, trace, stroke, fill }) {
    const { outlines, gapEnds, dots } = this.geometry;
    if (this.scene.isRoute) {
      trace([[...outlines.values()].map(({ middle }) => middle)]);
      stroke("#000a", 4);
      stroke("#fff", 2);
    }
    const room = (this.scene.shape[0] * this.scene.shape[1] * this.magnification ** 2) / AREA_FOR_A_DOT;
    if (gapEnds.length / 2 <= room) {
      const gaps = Array.from({ length: gapEnds.length / 2 }, (_, at) => gapEnds.slice(2 * at, 2 * at + 2));
      trace(gaps.filter((ends) => drawn.intersects(L.bounds(ends))));
      stroke(GAP_PINK, 3);
    }
    for (const { colour, points } of dots.filter(({ points }) => points.length <= room)) {
      for (const point of points.filter((each) => drawn.contains(each))) {
        pen.beginPath();
        pen.arc(...onCanvas(point), 2.8, 0, 2 * Math.PI);
        fill(colour, 1);
        stroke("#fff", 1.2);
      }
    }
  }

  /** Write each id that fits into its outline, and the number of every stop. */
  paintLabels({ pen, onCanvas }, outlines) {
    // Paper cannot be zoomed, so smaller ids are better there than none.
    const letter = this.store.state.isPrinting ? 8 : 12;
    Object.assign(pen, { font: `600 ${this.scene.isRoute ? 16 : letter}px system-ui, sans-serif`, textAlign: "center", textBaseline: "middle" });
    Object.assign(pen, { fillStyle: "#fff", strokeStyle: "#000c", lineWidth: 3.5, lineJoin: "round" });
    const scale = this.magnification;
    for (const { feature, middle, size } of outlines) {
      const id = this.store.idOf(feature);
      if (this.scene.isRoute || (size.x * scale >= letter * Math.max(0.62 * id.length + 1, 2.7) && size.y * scale >= 1.5 * letter)) {
        pen.strokeText(id, ...onCanvas(middle));
        pen.fillText(id, ...onCanvas(middle));
      }
    }
  }
}
