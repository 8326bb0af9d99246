// Asks for the key if there is one, and switches between the pages.

import { call, setKey } from "./api.js";
import { $, fill, reporting } from "./dom.js";
import { chooseModel, setModels, showPlayground, startPlayground } from "./playground.js";
import { showRuns, startRuns } from "./runs.js";

async function listModels() {
  const models = (await call("v1/models")).models.filter((model) => !model.x_alias_of);
  fill($("run-model"), models.map(({ name }) => [name, name]));
  return models;
}

function route() {
  const pages = ["#compare", ...($("runs-link").hidden ? [] : ["#runs"])];
  const page = pages.includes(location.hash) ? location.hash : "#playground";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === page ? "page" : null;
  $("runs-view").hidden = page !== "#runs";
  $("playground-view").hidden = page === "#runs";
  showPlayground(page === "#compare");
  showRuns();
}

async function start(event) {
  if (event) setKey($("key").value.trim());
  const features = await call("v1/features").catch((error) => {
    if (error.status !== 401) throw error;
    if (event) throw new Error("That is not this server's key.");
  });
  $("sign-in").hidden = Boolean(features);
  if (!features) return;
  startPlayground(features, await listModels());
  $("runs-link").hidden = !features.runs;
  if (features.runs) {
    startRuns(async (name) => {
      setModels(await listModels());
      chooseModel(name);
      location.hash = "#playground";
    });
  }
  window.onhashchange = route;
  route();
}

$("sign-in").onsubmit = reporting($("page-error"), start);
$("sign-in").onsubmit();
