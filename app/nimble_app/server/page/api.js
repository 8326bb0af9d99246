// Calls to the server. The key is kept for this tab alone.

export const setKey = (key) => sessionStorage.setItem("key", key);

export async function send(path, body) {
  const key = sessionStorage.getItem("key");
  const headers = { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) };
  const options = body === undefined ? { headers } : { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: { message: `Status ${response.status}.` } }));
  const described = ({ loc, msg, type }) => (type === "value_error" ? msg : `${loc.slice(1).join(".")}: ${msg}`);
  const message = Array.isArray(detail) ? detail.map(described).join("\n") : detail.message;
  throw Object.assign(new Error(message), { status: response.status });
}

export const call = async (path, body) => (await send(path, body)).json();

/** Pack a file's bytes as they are: the server decides how to decode them. */
export async function upload(file, textColumn, encoding) {
  if (!/\.(csv|tsv|jsonl)$/i.test(file.name)) throw new Error("Choose a CSV, TSV or JSONL file.");
  const url = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
  const content = url.split(",")[1] ?? "";
  return { name: file.name, content, text_column: textColumn || null, encoding: encoding.trim() || null };
}
