// The Runs page: start training, watch it, stop it, and serve what it made.

import { call, upload } from "./api.js";
import { chart } from "./chart.js";
import { $, badge, make, note, percent, reporting } from "./dom.js";

const POLL_MS = 1000;
let chosen = null;
let onServed = null;
const drawn = new Map();

/** Draw again only on a change, so that a button is not replaced under a click. */
function update(id, state, children) {
  const text = JSON.stringify(state);
  if (drawn.get(id) !== text) $(id).replaceChildren(...children().filter(Boolean));
  drawn.set(id, text);
}

function action(label, work) {
  const button = make("button", { className: "main" }, label);
  button.onclick = reporting($("run-error"), () => work().then(refresh), button);
  return button;
}

function details(run, width) {
  const step = run.loss.at(-1)?.[0] ?? 0;
  const measured = (key) => run.validation.map((entry) => [entry.step, entry[key]]);
  const scale = { steps: run.steps, width, format: (value) => value.toFixed(2) };
  const serve = async () => {
    if (!run.served) await call(`v1/runs/${run.name}/serve`, {});
    await onServed(run.name);
  };
  const control = {
    training: () => action("Stop", () => call(`v1/runs/${run.name}/stop`, {})),
    finished: () => action(run.served ? "Open in the playground" : "Serve this model", serve),
  }[run.state];
  const { before, after, validation_rows: rows } = run.result ?? {};
  const phase = !run.steps ? "Reading the data and the model" : step < run.steps ? `Step ${step} of ${run.steps}` : "Calibrating";
  const charts = () => [
    chart("Loss", { training: run.loss }, scale),
    chart("Accuracy", { validation: measured("accuracy") }, { ...scale, top: 1, format: (value) => `${Math.round(100 * value)}%` }),
    chart("Calibration", { "validation log loss": measured("log_loss"), "at its best temperature": measured("scaled_log_loss") }, scale),
    note("The closer those two lines are, the better the model's own probabilities are calibrated."),
  ];
  return [
    make("div", { className: "row spread" }, make("h2", {}, `${run.name} `, badge(run.state)), control?.()),
    run.error && make("p", { className: "error" }, run.error),
    run.state === "training" && make("div", {}, note(phase), make("progress", run.steps ? { value: step, max: run.steps } : {})),
    run.state === "unfinished" && note("This server is not training it. If it was stopped, nimble train --resume can go on with it."),
    after && make("p", {}, `Accuracy on ${rows} held-out rows went from ${percent(before.accuracy)} to ${percent(after.accuracy)}.`),
    ...(run.steps ? charts() : []),
  ];
}

async function refresh() {
  if ($("runs-view").hidden) return;
  const { runs } = await call("v1/runs");
  if (!runs.some(({ name }) => name === chosen)) chosen = runs[0]?.name;
  const entry = ({ name, state }) => {
    const choose = reporting($("run-error"), () => {
      chosen = name;
      return refresh();
    });
    return make("button", { onclick: choose, ariaCurrent: name === chosen ? "true" : null }, name, badge(state));
  };
  update("run-list", [runs, chosen], () => (runs.length ? runs.map(entry) : [note("None yet.")]));
  const run = chosen && (await call(`v1/runs/${chosen}`));
  const width = Math.max($("run").clientWidth - 32, 100);
  update("run", [run, width], () => (run ? details(run, width) : [note("A run's curves appear here.")]));
}

export const showRuns = reporting($("page-error"), refresh);

export function startRuns(served) {
  onServed = served;
  const start = async () => {
    const name = $("run-name").value;
    const file = await upload($("run-file").files[0], $("run-text-column").value, $("run-encoding").value);
    await call("v1/runs", { name, model: $("run-model").value, file, max_error: $("run-max-error").value / 100 || null });
    chosen = name;
    await refresh();
  };
  $("new-run").onsubmit = reporting($("run-error"), start, $("new-run").querySelector("button"));
  const poll = () => showRuns().then(() => setTimeout(poll, POLL_MS));
  poll();
}
