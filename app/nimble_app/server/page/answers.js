// Draws one model's answers, or two side by side, and judges them again as the slider moves.

import { $, badge, make, note, percent } from "./dom.js";

const MOST_BARS = 8;
let shown = null; // the last schema, and for each model its name with a result or an error
let ownThreshold = false; // whether the slider overrides calibrated verdicts

function verdict(field) {
  const calibrated = "accepted" in field;
  if (calibrated && (!ownThreshold || field.reason)) {
    return [field.accepted, field.reason ?? `The calibrated threshold is ${percent(field.threshold)}.`];
  }
  const accepted = field.probability >= $("threshold").value / 100;
  return [accepted, field.reason ?? (accepted && "Above your threshold, with no guarantee.")];
}

function bar(label, share, top) {
  const fill = make("div", { className: "fill" });
  fill.style.width = percent(share);
  const track = make("div", { className: "track" }, fill);
  return make("div", { className: top ? "bar top" : "bar" }, make("span", {}, label), track, make("span", {}, percent(share)));
}

function answer(name, question, field, differs) {
  const all = (question.levels ?? question.choices ?? [true, false]).map((choice, place) => {
    const key = String(question.levels ? place : choice);
    return { label: String(choice), share: field.scores[key], top: key === String(field.value) };
  });
  const listed = all.length > MOST_BARS ? all.toSorted((a, b) => b.share - a.share).slice(0, MOST_BARS - 1) : all;
  const rest = all.filter((choice) => !listed.includes(choice));
  const [accepted, why] = verdict(field);
  const badges = [badge(accepted ? "accepted" : "escalate"), differs && badge("differs")];
  return make(
    "div",
    { className: "answer" },
    make("div", { className: "row" }, make("h3", {}, name), badges),
    listed.map(({ label, share, top }) => bar(label, share, top)),
    rest.length && bar(`${rest.length} others`, rest.reduce((sum, { share }) => sum + share, 0)),
    why && note(why),
  );
}

function heading({ name, result, error }) {
  if (error) return make("div", {}, make("h3", {}, name), make("p", { className: "error" }, error));
  const { total_seconds: seconds, prompt_tokens: whole, computed_tokens: computed } = result.metrics;
  const saved = whole ? `, ${whole - computed} of ${whole} tokens saved` : "";
  return make("div", {}, make("h3", {}, name), note(`${Math.round(1000 * seconds)} ms${saved}`));
}

function draw() {
  const fields = shown?.sides.flatMap(({ result }) => Object.values(result?.fields ?? {})) ?? [];
  const calibrated = fields.filter((field) => "accepted" in field).length;
  const unused = calibrated > 0 && calibrated === fields.length && !ownThreshold;
  const own = `${$("threshold").value}%, with no guarantee${calibrated && !ownThreshold ? ", where not calibrated" : ""}`;
  $("threshold-value").textContent = unused ? "the calibrated thresholds, or slide to try your own" : own;
  $("reset-threshold").hidden = !(calibrated && ownThreshold);
  if (!shown) return;
  const { schema, sides } = shown;
  const rows = Object.entries(fields.length ? schema : {}).map(([name, question]) => {
    const answered = sides.map(({ result }) => result?.fields[name]);
    const differs = new Set(answered.filter(Boolean).map((field) => field.value)).size > 1;
    const cells = answered.map((field) => (field ? answer(name, question, field, differs) : make("div")));
    return make("div", { className: "sides field" }, cells);
  });
  $("answers").replaceChildren(make("div", { className: "sides" }, sides.map(heading)), ...rows);
}

export function showAnswers(schema, sides) {
  shown = { schema, sides };
  draw();
}

export function startAnswers() {
  for (const [id, event, own] of [["threshold", "input", true], ["reset-threshold", "click", false]]) {
    $(id).addEventListener(event, () => {
      ownThreshold = own;
      draw();
    });
  }
  draw();
}
