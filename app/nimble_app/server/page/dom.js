// Building the page. Text only ever goes in as text nodes, never as markup.

export const $ = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const short = (model) => model.split("/").at(-1);
export const badge = (word) => make("span", { className: `badge ${word}` }, word);
export const note = (text) => make("p", { className: "note" }, text);

/** Replace a select's [value, label] options, keeping its choice if that is still among them. */
export function fill(select, options) {
  const chosen = select.value;
  select.replaceChildren(...options.map(([value, label]) => make("option", { value }, label)));
  if (options.some(([value]) => value === chosen)) select.value = chosen;
}

/** Return a handler that runs `action` with `control` disabled, and shows any failure in `output`. */
export function reporting(output, action, control = {}) {
  return async (event) => {
    event?.preventDefault();
    if (control.disabled) return;
    output.textContent = "";
    control.disabled = true;
    try {
      await action(event);
    } catch (error) {
      output.textContent = error.message;
      if (event) output.scrollIntoView({ block: "center" });
    } finally {
      control.disabled = false;
    }
  };
}
