// The map of a field page: a scene's pictures, outlines, plants and gaps on Leaflet. The page's
// scripts are joined into one, so they share their names.

const $ = (id) => document.getElementById(id);
const ORANGE = "#d55e00";
const GAP_PINK = "#ff2d95";
const CLICK_REACH = 12;
/** The room on screen that each plant or gap needs before it is drawn. */
const AREA_FOR_A_DOT = 900;
/** The widths on screen between which a plot's colour fades, so that its plants show. */
const FADES_FROM = 120, FADES_TO = 220;
/** How far beyond the view the outlines are drawn, as a share of it, so that a drag finds them. */
const MARGIN = 0.5;

class MapView {
  /** `onChoose` is called with the feature that is clicked, or with nothing. */
  constructor(element, onChoose) {
    this.onChoose = onChoose;
    this.leaflet = pixelMap(element, { center: [0, 0], zoom: 0, zoomSnap: 0, renderer: L.canvas({ padding: MARGIN }) });
    [this.layers, this.marks] = [0, 1].map(() => L.layerGroup().addTo(this.leaflet));
    this.scaleBar = new ScaleBar();
    this.leaflet.on("moveend", () => this.redraw());
    this.leaflet.on("click", ({ latlng }) => onChoose(this.featureNear(latlng)));
  }

  /** Show a scene. Where its size is the last one's, the view stays. */
  show(scene) {
    const earlier = this.whole;
    this.scene = scene;
    this.whole = this.spanning(scene.shape);
    this.layers.clearLayers();
    L.imageOverlay(scene.photo, this.whole).addTo(this.layers);
    this.overlays = scene.overlays.map(({ uri, extent }) =>
      L.imageOverlay(uri, this.spanning(extent), { opacity: 0 }).on("load", () => this.redraw()).addTo(this.layers),
    );
    this.outlined = scene.features.filter(({ rings }) => rings.length);
    for (const feature of this.outlined) {
      const rings = feature.rings.map((ring) => this.places(ring));
      feature.outline = L.polygon(rings, { smoothFactor: 0, bubblingMouseEvents: false });
      feature.outline.on("click", () => this.onChoose(feature)).addTo(this.layers);
      feature.box = L.latLngBounds(rings.flat());
    }
    const ends = this.places(scene.gaps);
    this.gaps = Array.from({ length: ends.length / 2 }, (_, at) => ends.slice(2 * at, 2 * at + 2));
    this.dots = scene.dots.map(({ colour, points }) => ({ colour, places: this.places(points) }));
    const stops = scene.isRoute ? this.outlined.map(({ box }) => box.getCenter()) : [];
    L.polyline(stops, { color: "#fff", weight: 2, interactive: false }).addTo(this.layers);
    if (!earlier?.equals(this.whole, 1)) this.fitWhole();
    L.setOptions(this.scaleBar, { metresPerPixel: scene.pixelSize?.[1] });
    this.scaleBar.addTo(this.leaflet);
  }

  /** Return the places of `[x, y, x, y, …]`, stretched where the pixels are not square. */
  places(coordinates) {
    const [height, width] = this.scene.pixelSize ?? [1, 1];
    const place = (_, at) => L.latLng((coordinates[2 * at + 1] * height) / width, coordinates[2 * at]);
    return Array.from({ length: coordinates.length / 2 }, place);
  }

  spanning([height, width]) {
    return L.latLngBounds(this.places([0, 0, width, height]));
  }

  /** Show the whole orthomosaic, and let the limits of the zoom follow from that view. */
  fitWhole() {
    const bounds = this.whole.pad(0.015);
    L.setOptions(this.leaflet, { minZoom: -Infinity, maxZoom: Infinity });
    this.wholeZoom = this.leaflet.getBoundsZoom(bounds);
    L.setOptions(this.leaflet, { minZoom: this.wholeZoom - 1, maxZoom: Math.max(4, this.wholeZoom + 2) });
    this.leaflet.fitBounds(bounds, { animate: false });
  }

  goTo({ box }) {
    this.leaflet.fitBounds(box.pad(0.75), { animate: false });
  }

  /** Return a feature that is too small to hit, and lies near a click. */
  featureNear(place) {
    return this.outlined.find(({ box }) => this.leaflet.distance(box.getCenter(), place) * this.magnification < CLICK_REACH);
  }

  /** Screen pixels for each pixel of the orthomosaic. */
  get magnification() {
    return 2 ** this.leaflet.getZoom();
  }

  /** Bring all that depends on the view, the colours and the chosen feature up to date. */
  redraw() {
    const view = this.leaflet.getBounds();
    const drawn = view.pad(MARGIN);
    const switches = document.querySelectorAll(".overlay");
    this.overlays.forEach((overlay, place) => {
      const picture = overlay.setOpacity(switches[place].checked ? 0.5 : 0).getElement();
      picture.style.imageRendering = picture.width < picture.naturalWidth ? "auto" : "pixelated";
    });
    this.marks.clearLayers();
    for (const feature of this.outlined.filter(({ box }) => drawn.intersects(box))) {
      const { box, label, outline } = feature;
      const [width, height] = [box.getEast() - box.getWest(), box.getNorth() - box.getSouth()].map((side) => side * this.magnification);
      outline.setStyle(this.styleOf(feature, Math.sqrt(width * height)));
      const hasRoom = this.scene.isRoute || Math.min(width, 3 * height) >= 7.5 * label.length + 6;
      if (label && hasRoom && view.intersects(box)) plotLabel(box.getCenter(), label).addTo(this.marks);
    }
    const screenArea = this.scene.shape[0] * this.scene.shape[1] * this.magnification ** 2;
    const hasRoomFor = (marks) => screenArea >= AREA_FOR_A_DOT * marks.length;
    if (hasRoomFor(this.gaps)) {
      const lines = this.gaps.filter((ends) => drawn.intersects(L.latLngBounds(ends)));
      L.polyline(lines, { color: GAP_PINK, weight: 3, lineCap: "butt", interactive: false }).addTo(this.marks);
    }
    for (const { colour, places } of this.dots.filter(({ places }) => hasRoomFor(places))) {
      const style = { radius: 2.8, fillColor: colour, fillOpacity: 1, color: "#fff", weight: 1.2, interactive: false };
      for (const place of places) if (drawn.contains(place)) L.circleMarker(place, style).addTo(this.marks);
    }
  }

  /** Return the style of an outline that is about `size` across on screen. */
  styleOf({ index, colour, flagged }, size) {
    const isFar = this.leaflet.getZoom() < this.wholeZoom + 0.3;
    const shown = isFar ? 1 : Math.min(Math.max((FADES_TO - size) / (FADES_TO - FADES_FROM), 0), 1);
    const fill = { fill: Boolean(colour), fillColor: colour, fillOpacity: 0.6 * shown };
    if (index === this.chosen) return { ...fill, color: "#00e5ff", weight: 4 };
    return { ...fill, color: flagged ? ORANGE : "#fff", weight: Math.min(size / 20, flagged ? 2.5 : 1.5) };
  }
}
