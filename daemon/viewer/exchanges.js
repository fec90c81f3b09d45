// Joins the log's entries into exchanges: a request with its reply, or an entry that stands alone.

/** @typedef {import("./api.js").Item} Item */

/**
 * @typedef {object} Exchange
 * @property {Item} first The entry that it was made from.
 * @property {Item} [request]
 * @property {Item} [reply]
 * @property {boolean} [cancelled]
 */

/** @param {Item} item */
const isRequest = ({ id, entry }) => id !== undefined && entry.method !== undefined && entry.durationMs === undefined;

/**
 * Both sides send requests, and their ids are their own, as are those of each server behind one connection.
 * @param {Item} item
 * @param {boolean} isAsker Whether the item's sender also sent the request.
 * @param {string | undefined} id
 */
const key = ({ entry }, isAsker, id) => `${entry.connection} ${entry.side && entry.server} ${(entry.type === "request") === isAsker} ${id}`;

/**
 * @param {Item} item
 * @returns {Exchange}
 */
export function begin(item) {
  if (item.id === undefined) return { first: item };
  return isRequest(item) ? { first: item, request: item } : { first: item, reply: item };
}

/**
 * @param {Item[]} items Oldest first.
 * @returns {Exchange[]} Newest first.
 */
export function join(items) {
  /** @type {Map<string, Exchange>} */
  const waiting = new Map();
  const exchanges = [];
  for (const item of items) {
    const exchange = begin(item);
    const asked = exchange.reply && waiting.get(key(item, false, item.id));
    if (asked) {
      asked.reply = item;
      waiting.delete(key(item, false, item.id));
      continue;
    }
    if (exchange.request) waiting.set(key(item, true, item.id), exchange);
    if (item.entry.method === "notifications/cancelled") {
      const cancelled = waiting.get(key(item, true, JSON.stringify(item.entry.message?.params?.requestId)));
      if (cancelled) cancelled.cancelled = true;
    }
    exchanges.push(exchange);
  }
  return exchanges.reverse();
}

/**
 * The query that finds the missing half of an exchange, if it lacks one.
 * @param {Exchange} exchange
 * @returns {import("./api.js").Parameters | undefined}
 */
export function otherHalf({ first: { id, entry, cursor, end }, request, reply }) {
  if (Boolean(request) === Boolean(reply)) return undefined;
  const type = entry.type === "request" ? "response" : "request";
  const place = request ? { after: end } : { before: cursor };
  return { connection: entry.connection, server: entry.side && entry.server, id, type, side: entry.side ?? "client", limit: 1, ...place };
}

/**
 * @param {Exchange} exchange
 * @param {Item | undefined} half What [otherHalf] found.
 * @returns {Exchange}
 */
export function completed(exchange, half) {
  return half ? { ...begin(half), ...exchange } : exchange;
}
