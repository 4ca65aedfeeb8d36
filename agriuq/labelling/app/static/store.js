// The one store of the page. Actions change it, and the panels only draw it.

const MESSAGE_MS = 7000;
const BRUSH_WIDTHS = [1, 2, 3, 4, 5, 7, 10, 14, 20, 28, 40, 56, 80, 112, 160];
export const LABELLING_STEPS = ["teach", "check"];

export const store = {
  /** The server's answers to /project, /state, /strokes, /plots and /layout. */
  project: null,
  server: null,
  strokes: [],
  plots: { quantities: [], plots: [] },
  layout: null,
  /** The spray map's patches or the walk's stops, in those steps. */
  shapes: [],
  /** Why the server cannot be used just now, and how often it has come back since the page opened. */
  outage: null,
  returns: 0,
  /** This tab's changes that the answers above do not show yet, and why the first is not saved. */
  unsaved: [],
  obstacle: null,
  /** The stroke that is under way. */
  stroke: null,
  /** The plots of a layout that is being edited, and the commands that a job would run. */
  preview: null,
  plan: null,
  isStartingJob: false,
  /** Why the last field book was not joined. */
  fieldbookRefusal: null,
  /** The flight that the user has chosen, which is shown as soon as it is open. */
  wantedFlight: null,
  isLoadingTiles: false,
  /** The keys that are held down. */
  held: [],
  message: { text: "", until: 0 },
  /** The box of pixels that was last undone or redone, while the message says so. */
  reversed: null,
  /** What the user has chosen in this tab. A reload keeps it. */
  view: {
    isWelcomed: false,
    flight: null,
    image: 0,
    step: "teach",
    tool: "brush",
    /** Whether the user teaches by clicks, which stays so while they only move the map. */
    counts: false,
    label: 1,
    size: 4,
    kind: "classes",
    source: null,
    fade: 55,
    /** The number of the open check window or count window, and the square that is being counted. */
    window: null,
    countWindow: null,
    square: null,
    /** The edits of the layout since it was saved, of which the first `done` are in force. */
    layoutEdits: { list: [], done: 0 },
    /** The places of the chosen plot and of the figure that colours the plots, in their lists. */
    plot: null,
    quantity: 0,
    /** What was entered for each job. */
    options: {},
  },
};

const panels = [];
let isDrawing = false;
let isStale = false;

/** Let `draw` show the store after each change. */
export function addPanel(draw) {
  panels.push(draw);
}

/** Change the store, and draw it. A change that drawing causes is drawn straight afterwards. */
export function update(changes = {}) {
  Object.assign(store, changes);
  isStale = true;
  if (isDrawing) return;
  isDrawing = true;
  try {
    while (isStale) {
      isStale = false;
      for (const draw of panels) draw();
    }
  } finally {
    isDrawing = false;
  }
}

/** Change what the user has chosen. */
export function choose(choices) {
  const view = { ...store.view, ...choices };
  sessionStorage.setItem(viewKey(), JSON.stringify(view));
  localStorage.setItem(viewKey(), JSON.stringify({ ...view, layoutEdits: undefined }));
  update({ view });
}

const viewKey = () => `agriuq choices ${store.project.folder}`;

/** Return what was chosen before in this tab, or else in the last one, or null. */
export function keptView() {
  return JSON.parse(sessionStorage.getItem(viewKey()) ?? localStorage.getItem(viewKey()));
}

/** Tell the user something, for a few seconds. */
export function say(text, { isNews = false, reversed = null } = {}) {
  if (text) update({ message: { text, isNews, until: Date.now() + MESSAGE_MS }, reversed });
}

/** Drop the message, which was about what the user did before. */
export const hush = () => update({ message: { until: 0 } });

// What follows from the store

export const hasMessage = () => Date.now() < store.message.until;
export const brushWidth = () => BRUSH_WIDTHS[store.view.size];
export const isLabelling = () => LABELLING_STEPS.includes(store.view.step);
export const isCounting = () => isLabelling() && store.view.counts;
export const stepNamed = (name) => store.server.steps.find((step) => step.name === name);
export const openWindow = () => store.server.windows.find((window) => window.number === store.view.window);
export const activeTool = () => (store.held.includes(" ") || !isLabelling() ? "move" : store.view.tool);
export const chosenLabel = () => Math.min(store.view.label, store.server.classes.length - 1);

/** Return the models that have dots or else maps, as `{ sources, current }`. */
export const models = () => (isCounting() ? store.server.counts : store.server);

/** Return whose map or dots are shown: `live`, `run` or `finished`. */
export function shownSource() {
  const { sources, current } = models();
  return store.view.source in sources ? store.view.source : current;
}
