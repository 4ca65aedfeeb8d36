// The panel of a job: what it needs, its options, its progress, and its outcome with the files.

const { $, element, onClicks, showList, showShare, showText, whenChanged } = await import(`./dom.js${location.search}`);
const { enterOption, jobOptions, planJob, startJob, stopJob } = await import(`./jobs.js${location.search}`);
const { isLayoutEdited } = await import(`./layout.js${location.search}`);
const { address } = await import(`./server.js${location.search}`);
const { stepNamed, store } = await import(`./store.js${location.search}`);

const BUTTONS = { map: "Map the whole field", plots: "Make the table", spray: "Make the spray map", scout: "Plan the walk" };
const OUTCOMES = { done: "Finished", failed: "Failed", stopped: "Stopped" };

export function drawJob() {
  const { server, view, plan } = store;
  const name = view.step;
  const step = name in BUTTONS && stepNamed(name);
  const isBusy = Object.values(server.jobs).some((job) => job?.state === "running");
  const canPlan = step && step.state !== "blocked" && !isBusy;
  const planned = canPlan && [name, view.flight, jobOptions(name), server.revision, server.layout.version, store.returns];
  whenChanged("plan", planned, () => planJob(canPlan && name));
  if (!step) return;

  const job = server.jobs[name];
  const isRunning = job?.state === "running";
  showText("job-title", step.title);
  showList("job-needs", [...new Set([...step.needs, ...(plan?.notes ?? []), plan?.refusal].filter(Boolean))]);
  $("unsaved-layout").hidden = !(name === "plots" && isLayoutEdited());
  $("job-form").hidden = isRunning;
  $("job-options").hidden = step.state === "blocked";
  drawOptions(name);
  const title = name === "map" && server.season ? "Map all flights" : BUTTONS[name];
  showText("run-job", store.isStartingJob ? "Starting…" : `${title}${job?.state === "done" ? " again" : ""}`);
  $("run-job").disabled = !canPlan || Boolean(plan?.refusal) || store.isStartingJob;
  $("run-job").className = step.state === "done" ? "" : "main";

  $("job-progress").hidden = !isRunning;
  showText("job-status", isRunning && `Part ${job.step + 1} of ${job.commands.length}. ${job.status}`);
  showShare("job-bar", job?.share);
  drawOutcome(job, name === "map" ? [] : (server.jobs.map?.warnings ?? []));
  const commands = plan?.commands ?? job?.commands ?? [];
  $("job-terminal").hidden = !commands.length;
  showList("commands", commands);
}

/** Show how a job has ended. The warnings of the maps that it rests on stand beside its own. */
function drawOutcome(job, mapWarnings) {
  const time = job?.ended && new Date(job.ended).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const outcome = OUTCOMES[job?.state];
  showText("job-outcome", outcome && `${outcome}${time ? ` on ${time}` : ""}.`);
  $("job-outcome").className = job?.state ?? "";
  showList("job-warnings", [...new Set([job?.error, job?.outdated, ...(job?.warnings ?? []), ...mapWarnings].filter(Boolean))]);
  showList("job-findings", job?.findings ?? []);
  const href = (file) => address(`/files/${store.view.step}/${encodeURIComponent(file.name)}`);
  showList("job-files", (job?.files ?? []).map((file) => ({ ...file, href: href(file) })), fileRow);
  showText("job-folder", job?.files.length && `The files are in ${job.folder}.`);
  $("job-details").hidden = !job?.log.length;
  showText("job-log", job?.log.join("\n"));
}

function fileRow({ name, title, bytes, isPage, href }) {
  const size = bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
  const link = element("a", isPage ? { href, target: "_blank" } : { href, download: name }, title);
  return element("li", {}, link, " ", element("span", { className: "quiet", title: name }, `${name.split(".").at(-1)}, ${size}`.replaceAll(" ", "\u00a0")));
}

/** Fill a job's fields. Each is named for its option, and one in percent has `data-percent`. */
function drawOptions(name) {
  const { choices, layout, season } = store.server;
  const options = jobOptions(name);
  for (const [id, key, offered] of [["count-classes", "count", choices.count], ["spray-classes", "classes", choices.spray]]) {
    showList(id, offered, (value) => element("label", {}, element("input", { type: "checkbox", name: key, value }), ` ${value}`));
  }
  $("grid-option").hidden = Boolean(layout.plots);
  $("sowing-option").hidden = !season;
  for (const input of $("job-form").querySelectorAll("input")) {
    const value = options[input.name];
    input.disabled = Boolean(input.closest(".elsewhere, [hidden]"));
    if (input.type === "checkbox") input.checked = Array.isArray(value) ? value.includes(input.value) : Boolean(value);
    else if (input !== document.activeElement) input.value = "percent" in input.dataset ? +(100 * value).toFixed(6) : (value ?? "");
  }
}

/** Return the option's value that a field stands for. */
function enteredValue(input) {
  if (input.type === "date") return input.value || null;
  if (input.type === "number") return input.valueAsNumber / ("percent" in input.dataset ? 100 : 1);
  if (!input.closest(".class-choice")) return input.checked;
  return [...input.closest(".class-choice").querySelectorAll(":checked")].map((box) => box.value);
}

$("job-form").oninput = ({ target }) => {
  if (target.checkValidity()) enterOption(store.view.step, target.name, enteredValue(target));
};
$("job-form").onsubmit = (event) => {
  event.preventDefault();
  startJob(store.view.step);
};
onClicks({ "stop-job": stopJob });
