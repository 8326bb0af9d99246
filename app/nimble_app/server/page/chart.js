// A line chart over training steps.

import { make } from "./dom.js";

const HEIGHT = 160;
const [LEFT, RIGHT, TOP, BOTTOM] = [46, 14, 10, 24];

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** `series` maps each line's name to its [step, value] points. */
export function chart(title, series, { steps, width, top, format }) {
  const lines = Object.entries(series);
  const highest = top ?? Math.ceil(2 * Math.max(0.1, ...lines.flatMap(([, points]) => points.map(([, value]) => value)))) / 2;
  const x = (step) => LEFT + ((width - LEFT - RIGHT) * step) / steps;
  const y = (value) => HEIGHT - BOTTOM - ((HEIGHT - TOP - BOTTOM) * value) / highest;
  const grid = [0, highest / 2, highest].flatMap((value) => [
    shape("line", { x1: x(0), x2: x(steps), y1: y(value), y2: y(value) }),
    shape("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const ends = [[0, "start"], [steps, "end"]].map(([step, anchor]) =>
    shape("text", { x: x(step), y: HEIGHT - 6, "text-anchor": anchor }, `step ${step}`),
  );
  const drawn = lines.map(([, points], number) => {
    const dot = ([step, value]) => shape("circle", { cx: x(step), cy: y(value), r: 3 }, shape("title", {}, format(value)));
    const line = shape("polyline", { points: points.map(([step, value]) => `${x(step)},${y(value)}`).join(" ") });
    return shape("g", { class: `series-${number}` }, line, ...(points.length > 20 ? [] : points.map(dot)));
  });
  const keys = lines.map(([name, points], number) =>
    make("span", { className: `series-${number}` }, `${name} ${points.length ? format(points.at(-1)[1]) : ""}`),
  );
  const picture = shape("svg", { width, height: HEIGHT, role: "img", "aria-label": title }, ...grid, ...ends, ...drawn);
  return make("figure", {}, make("figcaption", {}, make("h3", {}, title), keys), picture);
}
