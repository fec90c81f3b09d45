// Making a logged tool call again: from a shell, or from here.

import * as api from "./api.js";
import { badge, button, confirmed, element, fill, notify } from "./dom.js";
import * as format from "./format.js";
import { KEEPS_DIGITS, parseExactly } from "./json.js";
import { tree } from "./tree.js";

const MASK = "[masked]";

/**
 * @param {api.Item} request The call as the server got it, with its message.
 * @param {HTMLElement} outcome Where the result of a replay is shown.
 */
export function replayActions({ entry }, outcome) {
  const tool = entry.message?.params?.name;
  if (entry.method !== "tools/call" || typeof tool !== "string") return undefined;
  const given = entry.message.params.arguments ?? {};
  const body = JSON.stringify(given);
  const refusal =
    ((body + tool).includes(MASK) && "The log holds these arguments masked, so the call cannot be replayed.") ||
    (entry.weir === "answered" && "Weir answered this call itself.") ||
    (!KEEPS_DIGITS && /\d{16}/.test(body) && "This browser rounds long numbers, so the call cannot be replayed.");

  const copy = async () => {
    const isFlagLike = [entry.server, tool].some((word) => word.startsWith("-"));
    await navigator.clipboard.writeText(format.shell(["weir", "call", ...(isFlagLike ? ["--"] : []), entry.server, tool, body]));
    notify(body.includes(MASK) ? `Copied. Put the real values in place of ${MASK}.` : "Copied.");
  };
  const replay = async () => {
    const warning = element("p", {}, "The tool runs again, with whatever effects it has, on these arguments:");
    if (!(await confirmed(`Call ${tool} on ${entry.server} again?`, "Call it", warning, element("div.message", {}, tree(given))))) return;
    fill(outcome, badge("replaying"));
    try {
      const result = await call(entry, tool, body);
      const verdict = result.isError ? badge("error", "bad") : badge("ok", "good");
      fill(outcome, element("section", {}, element("h3", {}, "The replay returned", verdict), element("div.message", {}, tree(result))));
    } catch (error) {
      fill(outcome, element("p.bad", { role: "alert" }, `The replay failed: ${/** @type {Error} */ (error).message}`));
    }
  };
  return element(
    "div.toolbar",
    {},
    button("Copy as weir call", copy, { disabled: entry.weir === "answered" }),
    button("Replay", replay, { disabled: Boolean(refusal) }),
    refusal && element("span.hint", {}, refusal),
  );
}

/**
 * @param {api.Entry} entry
 * @param {string} tool
 * @param {string} body
 */
async function call({ server, connection }, tool, body) {
  // One name may stand for a server in each of several projects.
  const { connections } = await api.get("status");
  const directory = connections.find((/** @type {{id: string}} */ { id }) => id === connection)?.directory;
  const path = `servers/${api.segment(server)}/tools/${api.segment(tool)}`;
  return parseExactly(await (await api.send(path, { directory }, { method: "POST", body })).text());
}
