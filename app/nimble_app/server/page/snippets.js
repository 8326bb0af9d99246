// A request as code to paste. The key is read from the environment, and never written into it.

const address = () => new URL("v1/score", location.href).href;
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function asCurl(request, keyed) {
  return [
    `curl ${quoted(address())}`,
    "-H 'Content-Type: application/json'",
    ...(keyed ? ['-H "Authorization: Bearer $NIMBLE_API_KEY"'] : []),
    `--data-raw ${quoted(JSON.stringify(request))}`,
  ].join(" \\\n  ");
}

function literal(value, indent = "") {
  if (value === null || typeof value === "boolean") return { null: "None", true: "True", false: "False" }[value];
  if (Array.isArray(value)) return `[${value.map((item) => literal(item, indent)).join(", ")}]`;
  if (typeof value !== "object") return JSON.stringify(value);
  const inner = `${indent}    `;
  const entries = Object.entries(value).filter(([, item]) => item !== undefined);
  return `{\n${entries.map(([key, item]) => `${inner}${literal(key)}: ${literal(item, inner)},\n`).join("")}${indent}}`;
}

export function asPython(request, keyed) {
  const key = keyed ? ', "Authorization": "Bearer " + os.environ["NIMBLE_API_KEY"]' : "";
  return `import json${keyed ? "\nimport os" : ""}
from urllib.request import Request, urlopen

body = ${literal(request)}
headers = {"Content-Type": "application/json"${key}}
with urlopen(Request(${literal(address())}, json.dumps(body).encode(), headers)) as reply:
    print(json.load(reply)["output"])
`;
}
