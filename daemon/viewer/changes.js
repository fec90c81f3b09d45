// The page of tool changes: what each server added, removed or reworded.

import * as api from "./api.js";
import { badge, byId, card, element, fill, notify } from "./dom.js";
import * as format from "./format.js";

/** @typedef {{timestamp: string, server: string, added: string[], removed: string[], changed: {name: string, diff: string}[]}} Change */

const SHOWN = 100;

const page = byId("page-changes");

/** @param {AbortSignal} left */
export async function open(left) {
  const load = async () => {
    /** @type {Change[]} */
    const changes = await api.get("changes", {}, left);
    const empty = changes.length === 0 && element("p.empty", {}, "No server has changed its tools since Weir first saw them.");
    fill(page, empty, changes.slice(-SHOWN).reverse().map(draw));
  };
  try {
    for await (const events of api.events("events", {}, left)) {
      // The stream opens with no event, once nothing more can be missed.
      if (events.length === 0 || events.some(({ event }) => event === "tools_changed")) await load();
    }
  } catch (error) {
    notify(error);
  }
}

/** @param {Change} change */
function draw({ timestamp, server, added, removed, changed }) {
  const line = (/** @type {string} */ text) => element(`span.${{ "+": "good", "-": "bad" }[text[0]] ?? "plain"}`, {}, text);
  return card(
    `${server}, ${format.time(timestamp)}`,
    added.length > 0 && element("p.note", {}, badge("added", "good"), added.join(", ")),
    removed.length > 0 && element("p.note", {}, badge("removed", "bad"), removed.join(", ")),
    changed.flatMap(({ name, diff }) => [element("p.note", {}, badge("changed", "warn"), name), element("pre.diff", {}, diff.trimEnd().split("\n").map(line))]),
  );
}
