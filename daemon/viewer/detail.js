// The selected exchange in full: each message as the client and as the server saw it.

import * as api from "./api.js";
import { badge, button, element, fill, notify } from "./dom.js";
import { begin, completed, otherHalf } from "./exchanges.js";
import * as format from "./format.js";
import { parseExactly } from "./json.js";
import { replayActions } from "./replay.js";
import { name, waiting } from "./row.js";
import { tree } from "./tree.js";

/** @typedef {import("./api.js").Item} Item */
/** @typedef {import("./exchanges.js").Exchange} Exchange */

/** A larger message is fetched only when asked for. */
const EAGER_BYTES = 4_000_000;

export class Detail {
  /** What is shown, so that it is not drawn again. */
  #shown = "";
  #loading = new AbortController();

  /**
   * @param {HTMLElement} pane
   * @param {() => void} close
   */
  constructor(pane, close) {
    this.pane = pane;
    this.close = close;
  }

  hide() {
    this.#loading.abort();
    this.#shown = "";
    this.pane.hidden = true;
  }

  /** @param {string} cursor */
  async showAt(cursor) {
    try {
      const [item] = (await api.get("logs", { after: cursor, limit: 1, maxBytes: 0 })).items;
      if (item?.cursor !== cursor) throw new Error("That entry has been rotated out of the log.");
      const exchange = begin(item);
      const query = otherHalf(exchange);
      this.show(completed(exchange, query && (await api.get("logs", { ...query, maxBytes: 0 })).items[0]));
    } catch (error) {
      notify(error);
    }
  }

  /** @param {Exchange} exchange */
  show(exchange) {
    const shown = `${(exchange.request ?? exchange.first).cursor} ${exchange.reply?.cursor}`;
    if (shown === this.#shown) return;
    this.hide();
    this.#shown = shown;
    this.pane.hidden = false;
    this.#draw(exchange, (this.#loading = new AbortController()).signal).catch(notify);
  }

  /**
   * @param {Exchange} exchange
   * @param {AbortSignal} signal
   */
  async #draw(exchange, signal) {
    const { first, request, reply } = exchange;
    const load = (/** @type {Item | undefined} */ item) => item && (item.bytes > EAGER_BYTES ? item : whole(item, signal));
    const between = request && !first.entry.side ? await during(request, reply, signal) : { serverSide: [], notes: [] };
    const [toServer, fromServer] = ["request", "response"].map((type) => between.serverSide.find(({ entry }) => entry.type === type));
    const [asked, passedOn, returned, answered] = await Promise.all([request ?? (reply ? undefined : first), toServer, fromServer, reply].map(load));
    const took = reply?.entry.durationMs;
    const facts = [first.entry.server, format.time(first.entry.timestamp), took !== undefined && format.duration(took), first.id && `id ${first.id}`];
    const outcome = reply ? (reply.entry.failed ? badge("error", "bad") : badge("ok", "good")) : request && waiting(exchange);
    const extra = element("div");
    fill(
      this.pane,
      element("div.title", {}, element("h2", {}, name(exchange)), outcome, button("✕", this.close, { "aria-label": "Close" })),
      element("p.facts", {}, facts.filter(Boolean).join(" · ")),
      asked && replayActions(passedOn ?? asked, extra),
      extra,
      element("div.sides", {}, message(request ? (passedOn ? "The client sent" : "Request") : "Message", asked), message("The server got", passedOn)),
      element("div.sides", {}, message("The server sent", returned), message(replyHeading(reply, returned), answered)),
      between.notes.length > 0 && element("section", {}, element("h3", {}, "Meanwhile"), between.notes.map(note)),
    );
    this.pane.scrollTop = 0;
  }
}

/**
 * @param {Item | undefined} reply
 * @param {Item | undefined} returned
 */
const replyHeading = (reply, returned) => (returned ? "The model got" : reply?.entry.weir === "answered" ? "Weir answered" : "Reply");

/**
 * What the connection logged while a request ran.
 * @param {Item} request
 * @param {Item | undefined} reply
 * @param {AbortSignal} signal
 */
async function during(request, reply, signal) {
  const span = { connection: request.entry.connection, after: request.end, before: reply?.cursor, maxBytes: 0 };
  /** @type {api.Page[]} */
  const [serverSide, others] = await Promise.all([
    api.get("logs", { ...span, side: "server", id: request.id, method: request.entry.method, limit: 2 }, signal),
    api.get("logs", { ...span, side: "client", limit: 40 }, signal),
  ]);
  return { serverSide: serverSide.items, notes: others.items.filter(({ id }) => id === undefined) };
}

/**
 * @param {Item} item
 * @param {AbortSignal} [signal]
 * @returns {Promise<Item>}
 */
async function whole(item, signal) {
  const response = await api.send("logs", { after: item.cursor, before: item.end, limit: 1 }, { signal });
  const [found] = parseExactly(await response.text()).items;
  if (!found) throw new Error("That entry has been rotated out of the log.");
  return { ...item, entry: { ...item.entry, message: found.entry.message } };
}

/**
 * @param {string} heading
 * @param {Item | undefined} item
 */
function message(heading, item) {
  if (!item) return undefined;
  const body = element("div.message");
  const draw = (/** @type {Item} */ { entry: { message } }) => fill(body, tree(message?.params ?? message?.result ?? message?.error ?? message));
  if (item.entry.message === undefined) fill(body, button("Load it", async () => draw(await whole(item))));
  else draw(item);
  const copy = button("Copy", async () => {
    await navigator.clipboard.writeText(JSON.stringify((await whole(item)).entry.message, null, 2));
    notify("Copied the whole message.");
  }, { "aria-label": `Copy: ${heading}` });
  return element("section", {}, element("h3", {}, heading, element("span.hint", {}, format.bytes(item.bytes)), copy), body);
}

/** @param {Item} item */
const note = ({ entry, gist }) => element("p.note", {}, badge(entry.method ?? entry.type), gist);
