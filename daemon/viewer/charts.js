// Small charts in SVG.

import { card, element } from "./dom.js";

/** @typedef {{name: string, tone: string, values: (number | undefined)[]}} Series */

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [520, 150, 52, 8, 22];
const MAX_BAR = 28;

/**
 * @param {string} heading
 * @param {"bars" | "lines"} kind
 * @param {string[]} labels One for each value.
 * @param {Series[]} series
 * @param {(value: number) => string} write
 */
export function chart(heading, kind, labels, series, write) {
  if (labels.length === 0) return card(heading, element("p.empty", {}, "Nothing in this period."));
  const values = series.flatMap(({ values }) => values).filter((value) => value !== undefined);
  const [low, high] = [-roundUp(-Math.min(0, ...values)), roundUp(Math.max(0, ...values))];
  const step = (WIDTH - LEFT) / labels.length;
  const x = (/** @type {number} */ index) => LEFT + (index + 0.5) * step;
  const y = (/** @type {number} */ value) => TOP + ((high - value) / (high - low || 1) || Number(high === low)) * (HEIGHT - TOP - BOTTOM);

  const grid = [...new Set([low, 0, high, low === 0 ? high / 2 : 0])].flatMap((value) => [
    element("line.grid", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    element("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, write(value)),
  ]);
  const every = Math.ceil(labels.length / 5);
  const axis = labels.map((label, index) => index % every === 0 && element("text", { x: x(index), y: HEIGHT - 5, "text-anchor": "middle" }, label));
  const marks = series.map(({ tone, values }) => {
    const points = values.flatMap((value, index) => (value === undefined ? [] : [{ value, at: x(index) }]));
    const width = Math.min(MAX_BAR, step * 0.72);
    const bars = () =>
      points.map(({ value, at }) =>
        element(value < 0 ? "rect.bad" : "rect", { x: at - width / 2, width, y: y(Math.max(value, 0)), height: Math.abs(y(value) - y(0)), rx: 1.5 }),
      );
    const line = () => [
      element("path", { d: points.map(({ value, at }, index) => `${index === 0 ? "M" : "L"}${at} ${y(value)}`).join("") }),
      ...points.map(({ value, at }) => element("circle", { cx: at, cy: y(value), r: 2 })),
    ];
    return element(`g.${tone}`, {}, kind === "bars" ? bars() : line());
  });
  const tips = labels.map((label, index) => {
    const figures = series.map(({ name, values }) => `${name} ${values[index] === undefined ? "–" : write(values[index])}`);
    return element("rect.tip", { x: x(index) - step / 2, width: step, y: 0, height: HEIGHT - BOTTOM }, element("title", {}, `${label}: ${figures.join(", ")}`));
  });
  const summary = `${heading}, ${labels[0]} to ${labels.at(-1)}, at most ${write(Math.max(0, ...values))}`;
  const legend = series.length > 1 && element("p.legend", {}, series.map(({ name, tone }) => element(`span.${tone}`, {}, name)));
  return card(heading, legend, element("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": summary }, grid, axis, marks, tips));
}

/**
 * The next round number whose half is round too.
 * @param {number} value
 */
function roundUp(value) {
  if (value <= 0) return 0;
  const unit = 10 ** Math.floor(Math.log10(value));
  return Math.ceil(value / unit / 2) * 2 * unit;
}
