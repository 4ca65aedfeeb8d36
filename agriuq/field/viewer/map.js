// The map of a field page: a canvas that is dragged, zoomed and clicked. Its unit is the
// orthomosaic's pixel. The page's scripts are joined into one, so they share their names.

const $ = (id) => document.getElementById(id);
const ORANGE = "#d55e00";
const CLICK_REACH = 12;
/** The room on screen that each plant needs before its dot is drawn. */
const AREA_FOR_A_DOT = 900;
/** The widths on screen between which a plot's colour fades, so that its plants show. */
const FADES_FROM = 120, FADES_TO = 220;

/** Give a feature the path, the box and the middle of its rings. */
function measure(feature) {
  feature.path = new Path2D();
  const box = { left: Infinity, top: Infinity, right: -Infinity, bottom: -Infinity };
  for (const ring of feature.rings) {
    for (let at = 0; at < ring.length; at += 2) {
      const [x, y] = [ring[at], ring[at + 1]];
      feature.path[at ? "lineTo" : "moveTo"](x, y);
      [box.left, box.right] = [Math.min(box.left, x), Math.max(box.right, x)];
      [box.top, box.bottom] = [Math.min(box.top, y), Math.max(box.bottom, y)];
    }
    feature.path.closePath();
  }
  Object.assign(feature, { box, x: (box.left + box.right) / 2, y: (box.top + box.bottom) / 2 });
}

class MapView {
  /** `onChoose` is called with the feature that is clicked, or with nothing. */
  constructor(canvas, onChoose) {
    Object.assign(this, { canvas, onChoose, context: canvas.getContext("2d") });
    this.listen();
    new ResizeObserver(() => this.scene && this.redraw()).observe(canvas);
  }

  /** Show a scene. Where its size is the last one's, the view stays. */
  show(scene, pictures) {
    const isAlike = String(this.scene?.shape) === String(scene.shape);
    const [height, width] = scene.pixelSize ?? [1, 1];
    Object.assign(this, { scene, pictures, stretch: height / width });
    for (const picture of pictures) picture.onload = () => this.redraw();
    for (const feature of scene.features) if (!feature.path) measure(feature);
    if (!isAlike) this.fit();
  }

  /** Show a box, or else the whole orthomosaic. */
  fit(box, margin = 1.03) {
    const [bottom, right] = this.scene.shape;
    const to = box ?? { left: 0, top: 0, right, bottom };
    const across = this.canvas.clientWidth / (to.right - to.left);
    const down = this.canvas.clientHeight / (to.bottom - to.top) / this.stretch;
    this.zoom = Math.min(across, down) / margin;
    if (!box) this.leastZoom = this.zoom / 2;
    [this.x, this.y] = [(to.left + to.right) / 2, (to.top + to.bottom) / 2];
    this.redraw();
  }

  toScreen(x, y) {
    const { clientWidth, clientHeight } = this.canvas;
    return [clientWidth / 2 + (x - this.x) * this.zoom, clientHeight / 2 + (y - this.y) * this.zoom * this.stretch];
  }

  toImage(x, y) {
    const { clientWidth, clientHeight } = this.canvas;
    return [this.x + (x - clientWidth / 2) / this.zoom, this.y + (y - clientHeight / 2) / this.zoom / this.stretch];
  }

  pan(right, down) {
    this.x -= right / this.zoom;
    this.y -= down / this.zoom / this.stretch;
    this.redraw();
  }

  /** Zoom around a point of the screen. */
  zoomBy(factor, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2) {
    const fixed = this.toImage(x, y);
    this.zoom = Math.min(Math.max(this.zoom * factor, this.leastZoom), Math.max(16, 8 * this.leastZoom));
    const [movedX, movedY] = this.toScreen(...fixed);
    this.pan(x - movedX, y - movedY);
  }

  /** Return the feature under a point of the screen, or else a small one near it. */
  featureAt(x, y) {
    const point = this.toImage(x, y);
    const isNear = (feature) => Math.hypot(feature.x - point[0], feature.y - point[1]) * this.zoom < CLICK_REACH;
    this.context.resetTransform();
    const { features } = this.scene;
    return features.findLast(({ path }) => this.context.isPointInPath(path, ...point, "evenodd")) ?? features.find(isNear);
  }

  listen() {
    const { canvas } = this;
    const pointers = new Map();
    let travelled = 0;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      travelled = pointers.size ? Infinity : 0;
      pointers.set(event.pointerId, [event.offsetX, event.offsetY]);
    };
    canvas.onpointermove = ({ pointerId, offsetX: x, offsetY: y }) => {
      if (!pointers.has(pointerId)) return;
      const [fromX, fromY] = pointers.get(pointerId);
      const other = [...pointers].find(([id]) => id !== pointerId)?.[1];
      pointers.set(pointerId, [x, y]);
      travelled += Math.hypot(x - fromX, y - fromY);
      if (!other) return this.pan(x - fromX, y - fromY);
      const apart = (atX, atY) => Math.max(Math.hypot(atX - other[0], atY - other[1]), 1);
      this.zoomBy(apart(x, y) / apart(fromX, fromY), ...other);
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => {
      const isClick = pointers.delete(event.pointerId) && event.type === "pointerup" && travelled < 6;
      if (isClick) this.onChoose(this.featureAt(event.offsetX, event.offsetY));
    };
    const wheel = (event) => {
      event.preventDefault();
      this.zoomBy(2 ** (-event.deltaY / (event.deltaMode ? 8 : 300)), event.offsetX, event.offsetY);
    };
    canvas.addEventListener("wheel", wheel, { passive: false });
    canvas.onkeydown = (event) => {
      const step = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] }[event.key];
      if (step) (event.preventDefault(), this.pan(...step));
    };
    $("zoom-in").onclick = () => this.zoomBy(2);
    $("zoom-out").onclick = () => this.zoomBy(0.5);
    $("fit").onclick = () => this.fit();
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => ((this.frame = null), this.draw()));
  }

  draw() {
    const { canvas, context, zoom } = this;
    const { clientWidth: width, clientHeight: height } = canvas;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const [[left, top], [right, bottom]] = [this.toImage(0, 0), this.toImage(width, height)];
    const isInView = ({ box }) => box.right > left && box.left < right && box.bottom > top && box.top < bottom;
    const features = this.scene.features.filter(isInView);
    context.scale(devicePixelRatio, devicePixelRatio);
    context.save();
    context.transform(zoom, 0, 0, zoom * this.stretch, ...this.toScreen(0, 0));
    this.drawPictures();
    for (const feature of features) this.drawOutline(feature);
    context.restore();
    this.drawDots();
    if (this.scene.isRoute) this.drawRoute();
    for (const feature of features) this.drawLabel(feature);
    this.drawScaleBar();
  }

  drawPictures() {
    const { context, scene } = this;
    const switches = document.querySelectorAll(".overlay");
    this.pictures.forEach((picture, place) => {
      if (!picture.naturalWidth || (place && !switches[place - 1].checked)) return;
      const [height, width] = place ? scene.extents[place - 1] : scene.shape;
      context.globalAlpha = place ? 0.5 : 1;
      context.imageSmoothingEnabled = !place || this.zoom * width < picture.naturalWidth;
      context.drawImage(picture, 0, 0, width, height);
    });
  }

  drawOutline(feature) {
    const { context, zoom } = this;
    const { box, path } = feature;
    const size = Math.sqrt((box.right - box.left) * (box.bottom - box.top)) * zoom;
    if (feature.colour) {
      const shown = zoom < 2.5 * this.leastZoom ? 1 : (FADES_TO - size) / (FADES_TO - FADES_FROM);
      context.globalAlpha = 0.6 * Math.min(Math.max(shown, 0), 1);
      context.fillStyle = feature.colour;
      context.fill(path, "evenodd");
    }
    const isChosen = feature.index === this.chosen;
    context.globalAlpha = 1;
    context.strokeStyle = isChosen ? "#00e5ff" : feature.flagged ? ORANGE : "#fff";
    context.lineWidth = (isChosen ? 4 : Math.min(size / 20, feature.flagged ? 2.5 : 1.5)) / zoom;
    context.stroke(path);
  }

  drawDots() {
    const { context, canvas, scene } = this;
    const screenArea = scene.shape[0] * scene.shape[1] * this.zoom ** 2;
    for (const { colour, points } of scene.dots) {
      if (screenArea < (AREA_FOR_A_DOT * points.length) / 2) continue;
      Object.assign(context, { fillStyle: colour, strokeStyle: "#fff", lineWidth: 1.2 });
      for (let at = 0; at < points.length; at += 2) {
        const [x, y] = this.toScreen(points[at], points[at + 1]);
        if (x < 0 || y < 0 || x > canvas.clientWidth || y > canvas.clientHeight) continue;
        context.beginPath();
        context.arc(x, y, 2.8, 0, 2 * Math.PI);
        context.fill();
        context.stroke();
      }
    }
  }

  drawRoute() {
    const { context } = this;
    context.beginPath();
    for (const { x, y } of this.scene.features) context.lineTo(...this.toScreen(x, y));
    Object.assign(context, { strokeStyle: "#fff", lineWidth: 2 });
    context.stroke();
  }

  drawLabel({ label, box, x, y }) {
    const { context } = this;
    const room = Math.min((box.right - box.left) * this.zoom, 3 * (box.bottom - box.top) * this.zoom);
    if (!this.scene.isRoute && room < 7.5 * label.length + 6) return;
    Object.assign(context, { font: "600 12px system-ui", textAlign: "center", textBaseline: "middle" });
    Object.assign(context, { strokeStyle: "#000c", lineWidth: 3.5, lineJoin: "round", fillStyle: "#fff" });
    context.strokeText(label, ...this.toScreen(x, y));
    context.fillText(label, ...this.toScreen(x, y));
  }

  drawScaleBar() {
    const { pixelSize } = this.scene;
    const unit = (pixelSize?.[1] ?? 1) / this.zoom;
    const length = roundStep(130 * unit);
    $("scale").style.width = `${length / unit}px`;
    $("scale").textContent = `${+length.toPrecision(1)} ${pixelSize ? "m" : "px"}`;
  }
}

/** Return the largest of 1, 2 and 5 times a power of ten that is at most `most`. */
function roundStep(most) {
  const decade = 10 ** Math.floor(Math.log10(most));
  return decade * ([5, 2].find((factor) => factor * decade <= most) ?? 1);
}
