// The traffic page: filters, and a list of which only the rows in sight exist.

import { Detail } from "./detail.js";
import { byId, element, fill, notify } from "./dom.js";
import { Feed } from "./feed.js";
import { row } from "./row.js";

/** @typedef {import("./exchanges.js").Exchange} Exchange */

/** As `--row` in the style sheet. */
const ROW_PX = 30;
const SPARE_ROWS = 6;
const TYPING_MS = 200;
const DRAW_MS = 100;

const form = /** @type {HTMLFormElement} */ (byId("filters"));
const list = byId("rows");
const canvas = list.appendChild(element("div.canvas", { role: "presentation" }));
const detail = new Detail(byId("detail"), () => select(undefined));

/** @type {Feed} */
let feed;
/** @type {Exchange[]} As last drawn. */
let drawn = [];
/** @type {string | undefined} The cursor of the selected exchange. */
let selected;
let isDrawDue = false;
let typing = 0;

async function reload() {
  const { both, ...filters } = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()]));
  feed?.close();
  notify("");
  const changed = () => {
    if (!isDrawDue) setTimeout(draw, drawn.length > 0 ? DRAW_MS : 0);
    isDrawDue = true;
  };
  const mayDropOldest = () => list.scrollTop < list.scrollHeight / 2;
  const fresh = (feed = new Feed({ ...filters, side: both ? undefined : "client" }, { changed, failed: notify, mayDropOldest }));
  drawn = [];
  list.scrollTop = 0;
  draw();
  await fresh.loadOlder();
  fresh.follow();
}

/** @param {string | undefined} cursor */
const indexOf = (cursor) => drawn.findIndex(({ first }) => first.cursor === cursor);

function draw() {
  isDrawDue = false;
  // Rows come and go at both ends, and the one at the top of the view stays where it is.
  const scrolled = list.scrollTop;
  const top = Math.floor(scrolled / ROW_PX);
  const anchor = scrolled > 0 || !feed.isLive ? drawn[top]?.first.cursor : undefined;
  drawn = feed.exchanges;
  canvas.style.height = `${drawn.length * ROW_PX}px`;
  const moved = indexOf(anchor);
  if (moved >= 0 && moved !== top) list.scrollTop = scrolled + (moved - top) * ROW_PX;

  const from = Math.max(0, Math.floor(list.scrollTop / ROW_PX) - SPARE_ROWS);
  const to = from + Math.ceil(list.clientHeight / ROW_PX) + 2 * SPARE_ROWS;
  canvas.style.paddingTop = `${from * ROW_PX}px`;
  list.removeAttribute("aria-activedescendant");
  fill(canvas, drawn.slice(from, to).map(drawRow));

  byId("live").setAttribute("aria-pressed", String(feed.isLive));
  byId("no-rows").hidden = drawn.length > 0;
  byId("no-rows").textContent = feed.isLoaded ? "No entries match. New ones appear here as they are logged." : "Reading the log…";
  if (feed.isLoaded && to >= drawn.length - 4 * SPARE_ROWS) feed.loadOlder();
  if (from === 0) feed.loadNewer();
}

/** @param {Exchange} exchange */
function drawRow(exchange) {
  const whole = feed.complete(exchange);
  const node = row(whole);
  const isSelected = exchange.first.cursor === selected;
  node.setAttribute("aria-selected", String(isSelected));
  // The row may be drawn anew before the button is released, so there would be no click.
  node.addEventListener("mousedown", (event) => {
    event.preventDefault();
    list.focus();
    select(exchange);
  });
  if (isSelected) {
    list.setAttribute("aria-activedescendant", node.id);
    detail.show(whole);
  }
  return node;
}

/** @param {Exchange | undefined} exchange */
function select(exchange) {
  selected = exchange?.first.cursor;
  if (!exchange) {
    detail.hide();
    list.focus();
  }
  draw();
}

/** @param {KeyboardEvent} event */
function move(event) {
  const page = Math.floor(list.clientHeight / ROW_PX) - 1;
  /** @type {Record<string, number>} */
  const steps = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: page, PageUp: -page, Home: -Infinity, End: Infinity };
  if (event.key === "Enter") byId("detail").focus();
  if (!(event.key in steps) || event.ctrlKey || event.metaKey || drawn.length === 0) return;
  event.preventDefault();
  const index = Math.max(0, Math.min(drawn.length - 1, indexOf(selected) + steps[event.key]));
  list.scrollTop = Math.min(index * ROW_PX, Math.max(list.scrollTop, (index + 1) * ROW_PX - list.clientHeight));
  select(drawn[index]);
}

/** @param {FocusEvent} event */
function suggest({ target }) {
  if (!(target instanceof HTMLInputElement) || !target.list) return;
  const field = /** @type {"server" | "tool" | "method"} */ (target.name);
  const names = new Set(drawn.map(({ first }) => first.entry[field]).filter(Boolean));
  fill(target.list, [...names].sort().map((value) => element("option", { value })));
}

form.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(reload, TYPING_MS);
});
form.addEventListener("focusin", suggest);
list.addEventListener("scroll", draw);
list.addEventListener("keydown", move);
byId("live").addEventListener("click", () => {
  if (!feed.isLive) return reload();
  feed.pause();
  draw();
});
byId("page-traffic").addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !(event.target instanceof HTMLInputElement)) select(undefined);
});

/**
 * @param {AbortSignal} left Fires when another page is opened.
 * @param {URLSearchParams} link Filters to set, or the `cursor` of an entry to show.
 */
export function open(left, link) {
  if (link.size > 0) {
    form.reset();
    selected = undefined;
    detail.hide();
  }
  for (const [name, value] of link) {
    const input = form.elements.namedItem(name);
    if (input instanceof HTMLInputElement) Object.assign(input, input.type === "checkbox" ? { checked: true } : { value });
  }
  reload();
  const cursor = link.get("cursor");
  if (cursor) detail.showAt((selected = cursor));
  // The waiting times count up, and the height of the view may have changed.
  const ticking = setInterval(draw, 1000);
  left.addEventListener("abort", () => {
    clearInterval(ticking);
    feed.close();
  });
}
