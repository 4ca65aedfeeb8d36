// The jobs that the server runs: mapping the field, the plot table, the spray map and the walk.

const { post, Refusal } = await import(`./server.js${location.search}`);
const { choose, say, store, update } = await import(`./store.js${location.search}`);
const { attempt, waitingChanges } = await import(`./sync.js${location.search}`);

/** Return a job's options: what the user has entered, or else had last time, or else the defaults. */
export function jobOptions(name) {
  const { choices, jobs, layout } = store.server;
  const options = { ...choices.defaults[name], ...jobs[name]?.options, ...store.view.options[name] };
  // Classes may have gone since they were chosen, and a layout may have come.
  for (const [key, offered] of Object.entries({ count: choices.count, classes: choices.spray })) {
    if (options[key]?.some((each) => !offered.includes(each))) options[key] = choices.defaults[name]?.[key];
  }
  if (name === "plots") options.grid = layout.plots ? null : (options.grid ?? choices.defaults.plots?.grid);
  return options;
}

export function enterOption(name, key, value) {
  const { options } = store.view;
  choose({ options: { ...options, [name]: { ...options[name], [key]: value } } });
}

let lastPlanned = 0;

/** Fetch the commands that a job would run now, or else the reason why it would be refused. */
export async function planJob(name) {
  const asked = ++lastPlanned;
  update({ plan: null });
  if (!name) return;
  const explain = (error) => ({ commands: [], notes: [], refusal: error instanceof Refusal && error.message });
  const plan = await post(`/jobs/${name}/plan`, jobOptions(name)).catch(explain);
  if (asked === lastPlanned) update({ plan });
}

export async function startJob(name) {
  update({ isStartingJob: true });
  await attempt(async () => {
    if (waitingChanges()) throw new Refusal("Some changes are not saved yet, and would be left out.");
    await post(`/jobs/${name}`, jobOptions(name));
  });
  update({ isStartingJob: false });
}

export const stopJob = () => attempt(() => post("/jobs/stop"));

/** Tell the user of a job that has ended since the server's state was `before`, wherever they are. */
export function announceEnds(before) {
  for (const { name, title } of store.server.steps) {
    const job = store.server.jobs[name];
    if (before.jobs[name]?.state !== "running" || !job || job.state === "running") continue;
    const isDone = job.state === "done";
    say(`${title}: ${isDone ? "done" : job.state}${isDone && job.warnings.length ? ", with warnings" : ""}.`, { isNews: isDone });
  }
}
