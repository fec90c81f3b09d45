// The servers page: what runs, for whom, and at what cost in memory.

import * as api from "./api.js";
import { badge, button, byId, card, confirmed, element, fill, notify, table } from "./dom.js";
import * as format from "./format.js";

/**
 * @typedef {object} Server
 * @property {string} name
 * @property {string} command
 * @property {string} state
 * @property {string} mode
 * @property {number | null} pid
 * @property {number | null} memoryBytes
 * @property {boolean} shared
 * @property {string[]} connections
 * @property {string[]} notSharedBecause
 */

/** @typedef {{id: string, client: string | null, directory: string, since: string, servers: string[]}} Connection */
/** @typedef {{pid: number, version: string, memoryBytes: number, servers: Server[], connections: Connection[]}} Status */

const REFRESH_MS = 2000;

const page = byId("page-servers");

/** @param {AbortSignal} left */
export async function open(left) {
  while (!left.aborted) {
    await api.get("status", {}, left).then(draw, notify);
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

/** @param {Status} status */
function draw({ pid, version, memoryBytes, servers, connections }) {
  // The rows are made anew, and the keyboard stays where it was.
  const stops = () => [.../** @type {NodeListOf<HTMLElement>} */ (page.querySelectorAll("a, button"))];
  const focused = stops().findIndex((stop) => stop === document.activeElement);
  if (document.querySelector("dialog") || page.matches(":active")) return;
  const clients = connections.map(({ client, directory, since, servers }) => [client ?? "unnamed", directory, servers.join(", "), format.time(since)]);
  fill(
    page,
    element("p.hint", {}, `Weir ${version}, process ${pid}, ${format.bytes(memoryBytes)}`),
    servers.length === 0 && element("p.empty", {}, "No client is connected. A server appears here when a client starts it through weir-shim."),
    servers.length > 0 && card("Servers", table(["Server", "State", "Mode", "Command", ">Process", ">Memory", ">Clients", ">Action"], servers.map(row))),
    clients.length > 0 && card("Clients", table(["Client", "Folder", "Servers", ">Since"], clients)),
  );
  stops()[focused]?.focus();
}

/** @param {Server} server */
function row({ name, command, state, mode, pid, memoryBytes, shared, connections, notSharedBecause }) {
  const restart = async () => {
    const effect = element("p", {}, "Its running calls finish first, and its clients stay connected. Whatever it holds in memory is lost.");
    if (!(await confirmed(`Restart ${name}?`, "Restart", effect))) return;
    await api.send(`servers/${api.segment(name)}/restart`, {}, { method: "POST" });
    notify(`Restarted ${name}.`);
  };
  return [
    element("a", { href: `#traffic?${new URLSearchParams({ server: name })}` }, name),
    [badge(state.replaceAll("_", " "), state === "running" ? "good" : state === "idle" ? "plain" : "warn"), shared && badge("shared")],
    mode,
    [element("code", {}, command), notSharedBecause.length > 0 && element("p.hint", {}, `Not shared: ${notSharedBecause.join("; ")}`)],
    pid,
    memoryBytes !== null && format.bytes(memoryBytes),
    connections.length,
    button("Restart", restart, { "aria-label": `Restart ${name}` }),
  ];
}
