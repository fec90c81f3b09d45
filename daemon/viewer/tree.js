// A JSON value as a tree. Only what is open is built, so a huge message costs little until it is explored.

import { button, element } from "./dom.js";
import * as format from "./format.js";
import { isContainer, parseExactly } from "./json.js";

const MEMBERS_AT_FIRST = 20;
const MEMBERS_AT_ONCE = 100;
const CHARACTERS_AT_FIRST = 1200;
/** A tree opens by itself until it has this many rows. */
const ROWS_AT_FIRST = 60;

/** @param {unknown} value */
export const tree = (value) => element("div.tree", {}, node(undefined, value, { rows: ROWS_AT_FIRST }));

/**
 * @param {string | undefined} key
 * @param {unknown} value
 * @param {{rows: number}} budget
 * @returns {HTMLElement}
 */
function node(key, value, budget) {
  const label = key !== undefined && element("span.key", {}, `${key}: `);
  const inner = typeof value === "string" ? embedded(value) : value;
  if (!isContainer(inner)) return element("div.leaf", {}, label, leaf(value));

  const members = Object.entries(inner);
  const [open, close] = Array.isArray(inner) ? "[]" : "{}";
  if (members.length === 0) return element("div.leaf", {}, label, open + close);
  const hint = `${open}${members.length}${close}${inner === value ? "" : " JSON in a string"}`;
  const details = element("details", {}, element("summary", {}, label, element("span.hint", {}, hint)));
  const list = element("div.members");
  /** @type {(from: number, count: number, rows: {rows: number}) => void} */
  const show = (from, count, rows) => {
    const to = from + count;
    list.append(...members.slice(from, to).map(([name, member]) => node(name, member, rows)));
    if (to >= members.length) return;
    const more = button(`Show more (${format.count(members.length - to)} left)`, () => {
      more.remove();
      show(to, MEMBERS_AT_ONCE, { rows: 0 });
    });
    list.append(more);
  };
  details.append(list);
  if (budget.rows > 0 && key !== "_meta") {
    const count = members.length > ROWS_AT_FIRST / 2 ? MEMBERS_AT_FIRST : members.length;
    budget.rows -= count;
    details.setAttribute("open", "");
    show(0, count, budget);
  } else {
    details.addEventListener("toggle", () => show(0, MEMBERS_AT_ONCE, { rows: ROWS_AT_FIRST / 3 }), { once: true });
  }
  return key === undefined && inner === value ? list : details;
}

/**
 * The object or array that a string spells, or else the string.
 * @param {string} text
 * @returns {unknown}
 */
function embedded(text) {
  try {
    return /^\s*[[{]/.test(text) ? parseExactly(text) : text;
  } catch {
    return text;
  }
}

/** @param {unknown} value */
function leaf(value) {
  if (typeof value !== "string") return element("span.literal", {}, JSON.stringify(value));
  const text = element("span.string", {}, format.start(value, CHARACTERS_AT_FIRST));
  if (value.length <= CHARACTERS_AT_FIRST) return text;
  let shown = CHARACTERS_AT_FIRST;
  const more = button(`Show more of ${format.count(value.length)} characters`, () => {
    shown *= 10;
    text.textContent = format.start(value, shown);
    more.hidden = shown >= value.length;
  });
  return element("span", {}, text, more);
}
