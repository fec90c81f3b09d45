// The server that `weir serve` hosts for the conformance suite. It speaks only stdio, in both eras: HTTP,
// sessions and the checks of headers are Weir's.

import { createInterface } from "node:readline";

import { Failure, parameters, prompts, resources, tools } from "./features.js";

/** @typedef {import("./features.js").Json} Json */
/** @typedef {import("./features.js").Call} Call */

const META = "io.modelcontextprotocol/";
const serverInfo = { name: "stdio-fixture", version: "1.0.0" };
const changing = { listChanged: true };
const capabilities = { tools: changing, prompts: changing, resources: { subscribe: true }, logging: {}, completions: {} };

/** @type {Map<number, (result: Json) => void>} */
const questions = new Map();
/** @type {Map<unknown, Json>} The filter of each open subscription. */
const subscriptions = new Map();
let sessionCapabilities = {};

/** @param {Json} message */
const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
/** @type {Call["notify"]} */
const notify = (method, params) => send({ method, params });
/** @param {unknown} id */
const onStream = (id) => ({ _meta: { [`${META}subscriptionId`]: id } });
/** @param {Json} all */
const listed = (all) => Object.keys(all).map((name) => ({ name, description: `The fixture's ${name}` }));

/**
 * @param {Record<string, (call: Call) => Json | Promise<Json>>} handlers
 * @param {Call} call
 */
function named(handlers, call) {
  if (!handlers[call.params.name]) throw new Failure(-32602, "unknown name");
  return handlers[call.params.name](call);
}

/** @type {Record<string, (call: Call) => Json | Promise<Json>>} */
const methods = {
  initialize: ({ params }) => {
    sessionCapabilities = params.capabilities;
    return { protocolVersion: params.protocolVersion, capabilities, serverInfo };
  },
  "server/discover": () => ({ supportedVersions: ["2026-07-28"], capabilities }),
  ping: () => ({}),
  "logging/setLevel": () => ({}),
  "resources/subscribe": () => ({}),
  "resources/unsubscribe": () => ({}),
  "completion/complete": () => ({ completion: { values: [] } }),
  "tools/list": () => ({
    tools: listed(tools).map((tool) => ({ ...tool, inputSchema: { type: "object", properties: parameters[tool.name] } })),
  }),
  "tools/call": (call) => named(tools, call),
  "prompts/list": () => ({ prompts: listed(prompts) }),
  "prompts/get": (call) => named(prompts, call),
  "resources/list": () => ({ resources: listed(resources).map((resource) => ({ ...resource, uri: resource.name })) }),
  "resources/templates/list": () => ({ resourceTemplates: [{ name: "data", uriTemplate: "test://template/{id}/data" }] }),
  "resources/read": ({ params: { uri } }) => {
    const content = uri.startsWith("test://template/") ? { text: `data of ${uri}` } : resources[uri];
    if (!content) throw new Failure(-32602, "resource not found", { uri });
    return { contents: [{ uri, ...content }] };
  },
};

/** @param {Json} request */
async function answer({ id, method, params = {} }) {
  const meta = params._meta ?? {};
  const isStateless = `${META}protocolVersion` in meta;
  try {
    if (!methods[method]) throw new Failure(-32601, "method not found");
    const result = await methods[method]({
      params,
      notify,
      capabilities: meta[`${META}clientCapabilities`] ?? sessionCapabilities,
      log: (data) => (!isStateless || meta[`${META}logLevel`]) && notify("notifications/message", { level: "info", data }),
      ask: (request) => new Promise((resolve) => send({ ...request, id: questions.set(questions.size, resolve).size - 1 })),
      changed: (kind) =>
        subscriptions.forEach((filter, stream) => {
          if (filter[`${kind}ListChanged`]) notify(`notifications/${kind}/list_changed`, onStream(stream));
        }),
    });
    const caching = /(list|read|discover)$/.test(method) && { ttlMs: 0, cacheScope: "private" };
    const stateless = { resultType: "complete", _meta: { [`${META}serverInfo`]: serverInfo }, ...caching };
    send({ id, result: { ...(isStateless && stateless), ...result } });
  } catch (failure) {
    send({ id, error: failure.error ?? { code: -32603, message: String(failure) } });
  }
}

createInterface({ input: process.stdin }).on("line", (line) => {
  const message = JSON.parse(line);
  if (message.method === "subscriptions/listen") {
    const { notifications } = message.params;
    subscriptions.set(message.id, notifications);
    notify("notifications/subscriptions/acknowledged", { notifications, ...onStream(message.id) });
  } else if (message.method === "notifications/cancelled") subscriptions.delete(message.params.requestId);
  else if (!message.method) questions.get(message.id)?.(message.result);
  else if ("id" in message) answer(message);
});
