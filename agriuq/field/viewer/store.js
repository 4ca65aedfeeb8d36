// The one store of a field page: its data, what the reader has chosen, and what follows from both.

const collator = new Intl.Collator(undefined, { numeric: true });

/** The page's state. Controls change it by `set`, and panels draw it when `watch` calls them. */
class Store {
  /** `report` is the page's data, and `noun` and `nouns` are its words for an outline. */
  constructor(report, { noun, nouns }) {
    Object.assign(this, report, { noun, nouns, watchers: [] });
    for (const scene of this.scenes) {
      scene.byIndex = new Map(scene.features.map((feature) => [feature.index, feature]));
    }
    const firstMapped = this.columns.findIndex(({ isMapped }) => isMapped);
    this.state = {
      flight: this.scenes.length - 1,
      /** The place of the column that colours the outlines, or null. */
      colour: firstMapped < 0 ? null : firstMapped,
      /** Whether each overlay is shown. */
      overlays: every(".overlay").map((box) => box.defaultChecked),
      /** The index of the chosen outline, or null. */
      chosen: null,
      /** A new `{ index }` whenever the map is to move to an outline. */
      destination: null,
      query: "",
      onlyFlagged: false,
      /** The place of a column or "flags", and the sign of its order, or null. */
      order: null,
      tablePage: 0,
      isPrinting: false,
      width: innerWidth,
    };
    /** The features that pass the filters, in the table's order. */
    this.rows = this.findRows();
  }

  /** Call `draw` now, and whenever one of those keys of the state changes. */
  watch(keys, draw) {
    this.watchers.push({ keys, draw });
    draw();
  }

  /** Change the state, and have it drawn. */
  set(changes) {
    const changed = Object.keys(changes).filter((key) => changes[key] !== this.state[key]);
    const touches = (keys) => keys.some((key) => changed.includes(key));
    Object.assign(this.state, changes);
    if (touches(Store.ROW_KEYS)) {
      this.rows = this.findRows();
      if (touches(["query", "onlyFlagged", "order"])) this.state.tablePage = 0;
    }
    for (const { keys, draw } of this.watchers) if (touches(keys)) draw();
  }

  /** Choose an outline, and move the map to it. */
  visit({ index }) {
    this.set({ chosen: index, destination: { index } });
  }

  get scene() {
    return this.scenes[this.state.flight];
  }

  /** The chosen outline in the flight that is shown, if there is one. */
  get feature() {
    return this.scene.byIndex.get(this.state.chosen);
  }

  /** Return an outline's id. */
  idOf({ cells }) {
    return format(cells[0], this.columns[0]);
  }

  /** Return a name such as "Plot 12". */
  nameOf(feature) {
    return `${this.noun[0].toUpperCase()}${this.noun.slice(1)} ${this.idOf(feature)}`;
  }

  /** Return the titles of an outline's flags. */
  flagsOf({ flags }) {
    return flags.map((name) => this.flags[name].title).join(", ");
  }

  findRows() {
    const { onlyFlagged, order } = this.state;
    const rows = this.search().filter(({ flags }) => flags.length || !onlyFlagged);
    if (!order) return rows;
    const key = (feature) => (order.place === "flags" ? this.flagsOf(feature) || null : valueOf(feature.cells[order.place]));
    return rows.sort((one, other) => compare(key(one), key(other), order.sign));
  }

  /** Return the outline whose id is the query, or else those whose attributes or flags hold it. */
  search() {
    const { features } = this.scene;
    const query = this.state.query.trim().toLowerCase();
    if (!query) return features;
    const ids = [query, query.replace(new RegExp(`^${this.noun}\\s*`), "")];
    const named = features.filter((feature) => ids.includes(this.idOf(feature).toLowerCase()));
    if (named.length) return named;
    const holds = (cell) => (typeof cell === "string" ? cell.toLowerCase().includes(query) : cell === Number(query));
    const matches = (cell, place) => this.columns[place].isAttribute && holds(cell);
    return features.filter((feature) => feature.cells.some(matches) || feature.flags.includes(query) || holds(this.flagsOf(feature)));
  }
}

/** The keys of the state on which `rows` depends. */
Store.ROW_KEYS = ["flight", "query", "onlyFlagged", "order"];

/** Compare two values for sorting. Empty ones come last in both directions. */
function compare(one, other, sign) {
  if (one === null || other === null) return (one === null) - (other === null);
  const areNumbers = typeof one === "number" && typeof other === "number";
  return sign * (areNumbers ? one - other : collator.compare(one, other));
}
