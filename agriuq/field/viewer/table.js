// The table of a field page. It holds one page of rows, so that sorting thousands does not stall.

const ROWS_ON_A_PAGE = 100;

/** The panel that draws the store's rows. */
class TablePanel {
  /** `onChoose` is called with the feature whose row is clicked. */
  constructor(store, onChoose) {
    Object.assign(this, { store, onChoose });
    /** The columns' places in their order, with "flags" among them if any outline has one. */
    this.places = [...store.columns.keys()];
    if (Object.keys(store.flags).length) this.places.splice(store.flagsAfter + 1, 0, "flags");
    this.headings = this.places.map((place) => this.heading(place));
    $("table").tHead.append(element("tr", {}, ...this.headings));
    $("earlier-rows").onclick = () => store.set({ tablePage: this.page - 1 });
    $("later-rows").onclick = () => store.set({ tablePage: this.page + 1 });
    store.watch(["order"], () => this.drawOrder());
    store.watch([...Store.ROW_KEYS, "tablePage", "isPrinting"], () => this.drawRows());
    store.watch(["chosen"], () => this.drawChoice());
  }

  get lastPage() {
    return Math.max(Math.ceil(this.store.rows.length / ROWS_ON_A_PAGE) - 1, 0);
  }

  get page() {
    return Math.min(this.store.state.tablePage, this.lastPage);
  }

  heading(place) {
    const { store } = this;
    const onclick = () => {
      const { order } = store.state;
      store.set({ order: { place, sign: order?.place === place ? -order.sign : 1 } });
    };
    const title = place === "flags" ? "flags" : store.columns[place].title;
    return element("th", { scope: "col", className: place === "flags" ? "flags" : "", onclick }, element("button", {}, title));
  }

  row(feature) {
    const { store } = this;
    const cell = (place) => {
      if (place === 0) return element("th", { scope: "row" }, element("button", {}, store.idOf(feature)));
      if (place === "flags") return element("td", { className: "flags" }, store.flagsOf(feature));
      return tableCell(feature.cells[place], store.columns[place]);
    };
    const className = feature.flags.length ? "flagged" : "";
    return element("tr", { feature, className, onclick: () => this.onChoose(feature) }, ...this.places.map(cell));
  }

  drawOrder() {
    const { order } = this.store.state;
    this.headings.forEach((heading, at) => {
      if (this.places[at] === order?.place) heading.setAttribute("aria-sort", order.sign > 0 ? "ascending" : "descending");
      else heading.removeAttribute("aria-sort");
    });
  }

  /** Draw the page of rows or, for printing, all of them. */
  drawRows() {
    const { rows, state } = this.store;
    const first = this.page * ROWS_ON_A_PAGE;
    const shown = state.isPrinting ? rows : rows.slice(first, first + ROWS_ON_A_PAGE);
    $("table").tBodies[0].replaceChildren(...shown.map((feature) => this.row(feature)));
    $("table").parentNode.scrollTop = 0;
    $("pages").hidden = !this.lastPage;
    $("earlier-rows").disabled = !this.page;
    $("later-rows").disabled = this.page === this.lastPage;
    $("page-rows").textContent = `${first + 1} to ${first + shown.length} of ${rows.length}`;
    this.drawChoice();
  }

  drawChoice() {
    for (const row of $("table").tBodies[0].rows) row.classList.toggle("chosen", row.feature.index === this.store.state.chosen);
  }
}
