// One exchange as a row of the traffic list.

import { badge, element } from "./dom.js";
import * as format from "./format.js";

/** @typedef {import("./exchanges.js").Exchange & {isUnsure?: boolean}} Exchange */

/** A request that has waited this long is marked. */
const HANGING_MS = 5000;

/** @param {Exchange} exchange */
export function name({ first: { entry }, reply }) {
  /** @type {Record<string, string>} */
  const senders = { request: "from the client", response: "from the server" };
  return entry.tool ?? entry.method ?? (reply ? "reply" : (senders[entry.type] ?? entry.type));
}

/**
 * What has become of a request that has no reply.
 * @param {Exchange} exchange
 */
export function waiting({ first: { entry }, cancelled, isUnsure }) {
  if (isUnsure) return undefined;
  if (cancelled) return badge("cancelled", "warn");
  if (entry.method === "subscriptions/listen") return badge("open");
  const waited = Math.max(0, Date.now() - Date.parse(entry.timestamp));
  return waited < HANGING_MS ? badge("waiting") : badge(`no reply for ${format.duration(waited)}`, "warn");
}

/** @param {Exchange} exchange */
export function row(exchange) {
  const { first, request, reply } = exchange;
  const { entry } = first;
  const isFailure = reply?.entry.failed || entry.type === "error" || entry.failed;
  const isServersOwn = entry.method !== undefined && entry.type === (first === reply ? "request" : "response");
  const handling = entry.side ? "server side" : reply?.entry.weir;
  const took = reply?.entry.durationMs;
  const time = format.time(entry.timestamp);
  const texts =
    request || reply
      ? [
          element("span.gist", {}, request?.gist),
          element("span.gist.reply", {}, handling && badge(handling), isFailure && badge("error", "bad"), reply ? reply.gist : waiting(exchange)),
          element("span.number", {}, took !== undefined && format.duration(took)),
        ]
      : [element("span.gist.wide", {}, first.gist)];
  return element(
    `div.row.${entry.type}${entry.tool ? ".call" : ""}${isFailure ? ".failed" : ""}`,
    { role: "option", id: `row-${first.cursor}` },
    element(time.includes(" ") ? "time.dated" : "time", { title: entry.timestamp }, time),
    element("span.server", {}, entry.server),
    element("span.name", {}, isServersOwn && "← ", name(exchange)),
    texts,
  );
}
