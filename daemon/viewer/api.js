// Weir's public API, which `weir ui` serves to whoever has the token.

/**
 * @typedef {object} Entry A line of the log.
 * @property {string} timestamp
 * @property {"request" | "response" | "stderr" | "info" | "error"} type
 * @property {string} server
 * @property {string} connection
 * @property {string} [method]
 * @property {string} [tool]
 * @property {number} [durationMs]
 * @property {boolean} [failed]
 * @property {"changed" | "answered"} [weir]
 * @property {"server"} [side]
 * @property {any} [message] Left out where it is above `maxBytes`.
 */

/**
 * @typedef {object} Item
 * @property {string} cursor The position before the entry.
 * @property {string} end The position after it.
 * @property {string} [id] The JSON text of its id.
 * @property {number} bytes
 * @property {string} gist
 * @property {Entry} entry
 */

/** @typedef {{items: Item[], end: string, more: boolean}} Page */
/** @typedef {Record<string, string | number | undefined>} Parameters */
/** @typedef {{signal?: AbortSignal, method?: string, body?: string}} Options */

const TOKEN = new URLSearchParams(location.search).get("token");

/**
 * @param {string} path
 * @param {Parameters} parameters Empty ones are left out.
 * @param {Options} options
 */
export async function send(path, parameters = {}, options = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined && value !== "");
  const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  const headers = { authorization: `Bearer ${TOKEN}`, "content-type": "application/json" };
  const response = await fetch(`/v1/${path}?${query}`, { ...options, headers }).catch((error) => {
    throw options.signal?.aborted ? error : new Error("weir ui has stopped. Run it again and open its new address.");
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.error ?? `The request failed with status ${response.status}.`);
}

/**
 * @param {string} path
 * @param {Parameters} parameters
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export const get = async (path, parameters = {}, signal = undefined) => (await send(path, parameters, { signal })).json();

/**
 * Yields the server-sent events that have arrived, as often as some do.
 * @param {string} path
 * @param {Parameters} parameters
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<any[]>}
 */
export async function* events(path, parameters, signal) {
  const body = /** @type {ReadableStream} */ ((await send(path, parameters, { signal })).body);
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop() ?? "";
    yield lines.filter((line) => line.startsWith("data:")).map((line) => JSON.parse(line.slice(5)));
  }
}

/**
 * A name as one segment of a path. A browser would resolve `..`, however it is spelt, to another route.
 * @param {string} name
 */
export function segment(name) {
  if (/^\.{0,2}$/.test(name)) throw new Error(`"${name}" cannot be part of an address.`);
  return encodeURIComponent(name);
}
