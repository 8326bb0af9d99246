// The questions' editor: a form, or the same schema as JSON.

import { $, make, note, reporting } from "./dom.js";

const TYPES = { enum: "One of several", boolean: "Yes or no", score: "A scale", multi: "Any of several" };
const CHOICES = "Choices, one a line. After a | comes an optional description.";
const LISTS = { enum: CHOICES, multi: CHOICES, score: "Levels, one a line, from low to high" };
const readers = new WeakMap();

function card(name, given) {
  const notes = new Map(Object.entries(given.choice_descriptions ?? {}));
  const listed = given.levels ?? (given.type === "boolean" ? [] : given.choices);
  const lines = listed.map((choice) => (notes.get(choice) ? `${choice} | ${notes.get(choice)}` : choice)).join("\n");
  const nameInput = make("input", { value: name });
  const type = make("select", {}, Object.entries(TYPES).map(([value, label]) => make("option", { value }, label)));
  const description = make("textarea", { value: given.description ?? "", rows: 1 });
  const list = make("textarea", { value: lines, rows: Math.min(Math.max(listed.length, 3), 8) });
  const listLabel = make("label", {}, make("span"), list);
  const none = make("input", { type: "checkbox", checked: Boolean(given.allow_none) });
  const noneLabel = make("label", { className: "check" }, none, "May be none of these");
  const parent = make("input", { value: given.depends_on ?? "", placeholder: "another question's name" });
  const allowedNote = given.allowed && note("Its allowed combinations are in the JSON.");
  const extras = make("div", { className: "row" }, make("label", {}, "Depends on", parent), noneLabel, allowedNote);
  const remove = make("button", { onclick: () => node.remove() }, "Remove");
  const head = make("div", { className: "row" }, make("label", {}, "Name", nameInput), make("label", {}, "Type", type), remove);
  const node = make("div", { className: "question" }, head, make("label", {}, "Question", description), listLabel, extras);
  type.value = given.type;
  type.onchange = () => {
    listLabel.hidden = type.value === "boolean";
    noneLabel.hidden = type.value !== "enum";
    extras.hidden = type.value === "multi";
    listLabel.firstChild.textContent = LISTS[type.value] ?? "";
  };
  type.onchange();

  readers.set(node, () => {
    const dependsOn = (!extras.hidden && parent.value.trim() && parent.value) || undefined;
    const wording = {
      description: description.value.trim() ? description.value : undefined,
      allow_none: !noneLabel.hidden && none.checked ? given.allow_none || true : undefined,
      depends_on: dependsOn,
      allowed: dependsOn && given.allowed,
    };
    // What was not edited is kept as it came, since the form cannot spell every schema.
    if (type.value === given.type && list.value === lines) return [nameInput.value, { ...given, ...wording }];
    const question = { type: type.value, ...wording };
    const rows = list.value.split("\n").map((line) => line.trim()).filter(Boolean);
    if (type.value === "score") question.levels = rows;
    if (LISTS[type.value] === CHOICES) {
      const pairs = rows.map((row) => row.match(/^(.*?)\s*(?:\|\s*(.*))?$/s).slice(1));
      const described = pairs.filter(([, text]) => text);
      question.choices = pairs.map(([choice]) => choice);
      if (described.length) question.choice_descriptions = Object.fromEntries(described);
    }
    return [nameInput.value, question];
  });
  return node;
}

export function getSchema() {
  if (!$("json-editor").hidden) {
    try {
      return JSON.parse($("json-editor").value);
    } catch (error) {
      throw new Error(`The questions are not valid JSON: ${error.message}`);
    }
  }
  const entries = [...$("questions").children].map((node) => readers.get(node)());
  const repeated = entries.find(([name], place) => entries.findIndex(([other]) => other === name) < place);
  if (repeated) throw new Error(`Two questions are named "${repeated[0]}". Rename one.`);
  return Object.fromEntries(entries);
}

export function setSchema(schema) {
  const cards = Object.entries(schema ?? {}).map(([name, question]) => {
    const list = { enum: question?.choices, multi: question?.choices, score: question?.levels, boolean: [] }[question?.type];
    if (!Array.isArray(list)) throw new Error(`"${name}" needs a type: boolean, enum or multi with choices, or score with levels.`);
    return card(name, question);
  });
  $("questions").replaceChildren(...cards);
  $("json-editor").value = JSON.stringify(schema, null, 2);
}

export function startQuestions() {
  $("add-question").onclick = () => {
    const node = card(`question_${$("questions").children.length + 1}`, { type: "boolean" });
    $("questions").append(node);
    node.querySelector("input").select();
  };
  $("switch-editor").onclick = reporting($("error"), () => {
    setSchema(getSchema());
    const toJson = $("json-editor").hidden;
    $("json-editor").hidden = !toJson;
    $("form-editor").hidden = toJson;
    $("switch-editor").textContent = toJson ? "Edit in a form" : "Edit as JSON";
  });
}
