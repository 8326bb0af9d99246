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
  const several = Array.isArray(field.value);
  const chosen = [field.value].flat().map((value) => String(question?.choices?.[question.values?.indexOf(value)] ?? value));
  const asked = question?.choices ?? (question?.type === "boolean" ? [true, false] : []);
  const keys = [...new Set([...asked.map(String), ...Object.keys(field.scores)])]; // an object would put numbers first
  const all = keys.map((key) => ({
    label: question?.levels?.[key] ?? key,
    share: field.scores[key],
    top: field.value === null ? key === (field.none_label ?? keys.at(-1)) : chosen.includes(key),
  }));
  const likeliest = all.toSorted((a, b) => b.share - a.share).filter(({ top }, place) => top || place < MOST_BARS - 1);
  const listed = all.length > MOST_BARS ? likeliest : all;
  const rest = all.filter((choice) => !listed.includes(choice));
  const [accepted, why] = verdict(field);
  const badges = [badge(accepted ? "accepted" : "escalate"), field.unsure && badge("unsure"), differs && badge("differs")];
  return make(
    "div",
    { className: "answer" },
    make("div", { className: "row" }, make("h3", {}, name), badges),
    listed.map(({ label, share, top }) => bar(label, share, top)),
    rest.length && !several && bar(`${rest.length} others`, rest.reduce((sum, { share }) => sum + share, 0)),
    several && note(chosen.length ? `Chosen: ${chosen.join(", ")}.` : "None applies."),
    (field.evidence ?? []).map(({ choice, text, drop }) =>
      make("blockquote", {}, text, note(`Without this, ${choice ?? "none"} is ${(100 * drop).toFixed(1)} points less likely.`)),
    ),
    field.answered_by && note(`Answered by ${field.answered_by}.`),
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
  const rows = Object.keys(sides.find(({ result }) => result)?.result.fields ?? {}).map((name) => {
    const answered = sides.map(({ result }) => result?.fields[name]);
    const differs = new Set(answered.filter(Boolean).map((field) => JSON.stringify(field.value))).size > 1;
    const cells = answered.map((field) => (field ? answer(name, schema[name], field, differs) : make("div")));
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
