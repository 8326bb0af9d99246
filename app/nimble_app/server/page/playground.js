// The Playground and Compare pages, which share one text and one set of questions.

import { showAnswers, startAnswers } from "./answers.js";
import { call, send, upload } from "./api.js";
import { $, fill, make, reporting, short } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { getSchema, setSchema, startQuestions } from "./questions.js";
import { asCurl, asPython } from "./snippets.js";

const ELSEWHERE = ""; // stands for the other endpoint among the models' names
let models = [];
let features = {};

const request = () => ({
  model: $("model").value,
  text: $("text").value,
  schema: getSchema(),
  policy: $("policy").value || undefined,
  orders: $("orders").valueAsNumber || undefined,
  evidence: $("evidence").checked || undefined,
});

async function score() {
  const { model, ...asked } = request();
  const sides = [];
  for (const name of $("other-label").hidden ? [model] : [model, $("other").value]) {
    // One after the other, so that neither's time includes a wait for the other.
    const remote = name === ELSEWHERE;
    const reply = remote ? call("v1/compare", asked) : call("v1/score", { model: name, ...asked });
    const outcome = await reply.then((result) => ({ result }), (error) => ({ error: error.message }));
    sides.push({ name: remote ? features.compare : short(name), ...outcome });
  }
  showAnswers(asked.schema, sides);
  $("answers").scrollIntoView({ block: "nearest" });
}

async function scoreTable(file) {
  const link = $("table-status").querySelector("a");
  if (link) URL.revokeObjectURL(link.href);
  $("table-status").textContent = `Scoring ${file.name}…`;
  try {
    const { text, ...asked } = request();
    const packed = await upload(file, $("text-column").value, $("encoding").value);
    const response = await send("v1/table", { ...asked, file: packed });
    const [rows, errors] = ["rows", "errors"].map((what) => response.headers.get(`x-nimble-${what}`));
    const href = URL.createObjectURL(await response.blob());
    const download = `${file.name.replace(/\.\w+$/, "")}-answers.csv`;
    $("table-status").replaceChildren(`Rows: ${rows}; errors: ${errors}. `, make("a", { href, download }, "Download the answers"));
  } catch (error) {
    $("table-status").textContent = "";
    throw error;
  } finally {
    $("table-file").value = "";
  }
}

async function copy(write) {
  $("snippet").textContent = write(request(), features.key);
  $("snippet").hidden = false;
  $("snippet").scrollIntoView({ block: "center" });
  getSelection().selectAllChildren($("snippet"));
  await navigator.clipboard?.writeText($("snippet").textContent); // which only a secure address has
}

function showExample() {
  const { text, schema } = EXAMPLES[$("example").value];
  $("text").value = text;
  setSchema(schema);
  $("fixed-note").hidden = true;
}

export function chooseModel(name) {
  $("model").value = name;
  const { x_schema: own, x_policy: policy } = models.find((model) => model.name === name);
  $("policy").placeholder = policy ?? "";
  if (own) setSchema(own);
  $("fixed-note").hidden = !own;
}

export function setModels(listed) {
  models = listed;
  const options = models.map(({ name }) => [name, short(name)]);
  fill($("model"), options);
  fill($("other"), [...options.slice(1), ...(features.compare ? [[ELSEWHERE, features.compare]] : []), options[0]]);
}

export function showPlayground(comparing) {
  $("other-label").hidden = !comparing;
  $("table-card").hidden = comparing;
}

export function startPlayground(serverFeatures, listed) {
  features = serverFeatures;
  startQuestions();
  startAnswers();
  setModels(listed);
  fill($("example"), Object.keys(EXAMPLES).map((name) => [name, name]));
  showExample();
  chooseModel(listed[0].name);
  $("example").onchange = showExample;
  $("model").onchange = () => chooseModel($("model").value);
  $("score").onclick = reporting($("error"), score, $("score"));
  $("playground-view").onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("score").click();
  };
  $("copy-curl").onclick = reporting($("error"), () => copy(asCurl));
  $("copy-python").onclick = reporting($("error"), () => copy(asPython));

  const take = (filesOf) => reporting($("table-error"), (event) => filesOf(event)[0] && scoreTable(filesOf(event)[0]), $("table-file"));
  $("table-file").onchange = take((event) => event.target.files);
  $("drop").ondrop = take((event) => event.dataTransfer.files);
  for (const kind of ["dragover", "dragleave", "drop"]) {
    $("drop").addEventListener(kind, (event) => {
      event.preventDefault();
      $("drop").classList.toggle("over", kind === "dragover");
    });
  }
}
