// Laying out a trial's plots: the user clicks its four corners, and sees the grid on the photo.

const { get, post, Refusal } = await import(`./server.js${location.search}`);
const { fromLattice, toLattice } = await import(`./season.js${location.search}`);

const STEPS = [
  "Click the outer corner of the first plot.",
  "Click the outer corner at the end of the first range.",
  "Click the opposite corner of the trial.",
  "Click the outer corner at the start of the last range.",
];
const FIELDS = ["rows", "ranges", "row-alley", "range-alley", "border", "fieldbook"];
const STYLE = { color: "#ffe14d", weight: 1.5, fill: false };
const MOST_LABELS = 300;
const $ = (id) => document.getElementById(id);

export class LayoutEditor {
  /** `onChange` is called when the editor opens or closes. The browser keeps what was entered. */
  constructor(leaflet, project, onChange) {
    Object.assign(this, { leaflet, project, onChange, isOpen: false, asked: 0, saved: [], shapes: [] });
    this.key = `agriuq layout ${project.folder}`;
    [this.grid, this.labels, this.handles] = [0, 1, 2].map(() => L.layerGroup().addTo(leaflet));
    const kept = JSON.parse(localStorage.getItem(this.key) ?? "{}");
    this.readCorners();
    for (const id of FIELDS) $(id).value = kept[id] ?? $(id).value;
    $("serpentine").checked = Boolean(kept.serpentine);
    $("layout-form").oninput = () => this.update();
    $("layout-form").onsubmit = (event) => (event.preventDefault(), this.save());
    $("clear-corners").onclick = () => ((this.corners = []), this.update());
    $("close-layout").onclick = () => this.close();
    $("lay-out").onclick = () => this.open();
    leaflet.on("click", ({ latlng }) => this.addCorner(latlng));
    leaflet.on("moveend", () => this.showLabels());
  }

  /** The browser keeps a season's corners on its lattice, so that they lie right on any flight. */
  readCorners() {
    const kept = JSON.parse(localStorage.getItem(this.key) ?? "{}");
    this.corners = (kept.corners ?? []).map((corner) => fromLattice(this.project.lattice, corner));
  }

  /** Show the plots as they lie on the flight now shown, or none until that is aligned. */
  async load(isAligned) {
    this.readCorners();
    this.show([]);
    if (this.isOpen) this.update();
    if (!isAligned) return;
    this.saved = await get("/plots").catch((error) => (this.tell(error.message), []));
    if (!this.isOpen) this.show(this.saved);
  }

  open() {
    this.isOpen = true;
    this.onChange();
    this.update();
  }

  close() {
    this.isOpen = false;
    this.asked += 1;
    this.handles.clearLayers();
    this.show(this.saved);
    this.onChange();
  }

  addCorner({ lng, lat }) {
    if (!this.isOpen || this.corners.length === STEPS.length) return;
    this.corners.push([lng, lat]);
    this.update();
  }

  get layout() {
    const [rows, ranges, rowAlley, rangeAlley, border] = FIELDS.map((id) => Number($(id).value));
    const [serpentine, fieldbook] = [$("serpentine").checked, $("fieldbook").value.trim()];
    return { corners: this.corners, rows, ranges, alley: [rowAlley, rangeAlley], border, serpentine, fieldbook };
  }

  tell(text, warnings = [], command = "") {
    $("layout-text").textContent = text;
    $("layout-warnings").textContent = warnings.join(" ");
    $("layout-command").textContent = command;
  }

  /** Show the corners, and the grid once there are four. */
  async update() {
    const asked = ++this.asked;
    const typed = Object.fromEntries(FIELDS.map((id) => [id, $(id).value]));
    const corners = this.corners.map((corner) => toLattice(this.project.lattice, corner));
    localStorage.setItem(this.key, JSON.stringify({ ...this.layout, ...typed, corners }));
    this.showHandles();
    $("save-layout").disabled = true;
    const step = STEPS[this.corners.length] ?? (!$("layout-form").checkValidity() && "Fill in the numbers.");
    if (step) return this.show([]), this.tell(step);
    const answer = await this.ask("/layout");
    if (asked !== this.asked) return;
    this.show(answer.plots ?? []);
    $("save-layout").disabled = !answer.plots;
    const size = answer.size ? `Plots of ${answer.size.map((side) => +side.toPrecision(3)).join(" by ")} m. ` : "";
    this.tell(answer.error ?? `${size}Drag a corner to move it.`, answer.warnings);
  }

  async save() {
    if (this.saved.length && !confirm("Replace the plots that the project has?")) return;
    const answer = await this.ask("/layout/save");
    if ("error" in answer) return this.tell(answer.error);
    this.saved = answer.plots;
    this.tell("Saved as plots.gpkg in the project. This command does the same:", answer.warnings, answer.command);
  }

  ask(path) {
    const explain = (error) => ({ error: error instanceof Refusal ? error.message : "agriuq label has stopped." });
    return post(path, this.layout).catch(explain);
  }

  showHandles() {
    this.handles.clearLayers();
    this.corners.forEach(([column, row], place) => {
      const icon = L.divIcon({ className: "corner", html: String(place + 1), iconSize: [22, 22] });
      const handle = L.marker([row, column], { icon, draggable: true }).addTo(this.handles);
      handle.on("dragend", () => {
        this.corners[place] = [handle.getLatLng().lng, handle.getLatLng().lat];
        this.update();
      });
    });
  }

  show(plots) {
    this.grid.clearLayers();
    this.shapes = plots.map(({ label, area }) => {
      const shape = L.geoJSON(area, { style: STYLE, interactive: false }).addTo(this.grid);
      return { label, bounds: shape.getBounds() };
    });
    this.showLabels();
  }

  /** Number the plots in view or, if they are many, the first and the last of them. */
  showLabels() {
    this.labels.clearLayers();
    const seen = this.shapes.filter(({ bounds }) => this.leaflet.getBounds().contains(bounds.getCenter()));
    for (const { label, bounds } of seen.length > MOST_LABELS ? [seen[0], seen.at(-1)] : seen) {
      plotLabel(bounds.getCenter(), label).addTo(this.labels);
    }
  }
}
