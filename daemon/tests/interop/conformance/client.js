// The client that the conformance suite runs. It speaks only stdio: HTTP, headers and OAuth are Weir's.
// Where an error names `weir login`, it runs that and plays the browser, as a user would.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";

/** @typedef {Record<string, any>} Json */

const MAX_LOGINS = 3;
const url = process.argv[2];
const scenario = process.env.MCP_CONFORMANCE_SCENARIO ?? "";
const version = process.env.MCP_CONFORMANCE_PROTOCOL_VERSION ?? "2025-11-25";
const context = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const isStateless = version >= "2026-07-28";
const clientInfo = { name: "thin-stdio-client", version: "1.0.0" };
const capabilities = { elicitation: {}, roots: {}, sampling: {} };

/** @param {string} name */
const binary = (name) => join(process.env.WEIR_BIN_DIR ?? "", name);

// Scenarios run side by side, so each has an account of its own and takes any free port.
const options = ["--account", `run-${process.pid}`, "--oauth-redirect", "http://127.0.0.1:0/callback"];
options.push("--oauth-client-metadata", "https://conformance-test.local/client-metadata.json");
if (context.client_id) options.push("--oauth-client-id", context.client_id);
if (context.client_secret) options.push("--oauth-client-secret-env", "CLIENT_SECRET");
const shim = spawn(binary("weir-shim"), [...options, "--http", url], {
  env: { ...process.env, CLIENT_SECRET: context.client_secret },
  stdio: ["pipe", "pipe", "inherit"],
});

/** @type {Map<number, (reply: Json) => void>} */
const waiting = new Map();
let lastId = 0;
let logins = 0;

/** @param {Json} message */
function send(message) {
  shim.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
}

/**
 * Accepts a form with its default values.
 * @param {Json} params
 */
function elicit(params) {
  const fields = Object.entries(params.requestedSchema?.properties ?? {});
  return { action: "accept", content: Object.fromEntries(fields.map(([name, field]) => [name, field.default ?? true])) };
}

createInterface({ input: shim.stdout }).on("line", (line) => {
  const message = JSON.parse(line);
  if (!message.method) waiting.get(message.id)?.(message);
  else if (message.method === "elicitation/create") send({ id: message.id, result: elicit(message.params) });
});

/** @param {string[]} args */
async function login(args) {
  const command = spawn(binary("weir"), [...args, "--no-browser", "--json"], { stdio: ["ignore", "pipe", "inherit"] });
  const exited = once(command, "exit");
  for await (const line of createInterface({ input: command.stdout })) {
    const { authorizationUrl } = JSON.parse(line);
    if (authorizationUrl) await fetch(authorizationUrl);
  }
  const [status] = await exited;
  if (status !== 0) throw new Error("weir login failed");
}

/**
 * @param {string} method
 * @param {Json} params
 * @returns {Promise<Json>}
 */
async function request(method, params = {}, mayRenegotiate = true) {
  const _meta = {
    "io.modelcontextprotocol/protocolVersion": version,
    "io.modelcontextprotocol/clientInfo": clientInfo,
    "io.modelcontextprotocol/clientCapabilities": capabilities,
  };
  const id = ++lastId;
  send({ id, method, params: isStateless ? { ...params, _meta } : params });
  const { result, error } = await new Promise((resolve) => waiting.set(id, resolve));
  if (!error) return result;
  if (mayRenegotiate && error.data?.supported?.includes(version)) return request(method, params, false);
  const command = /`weir (login [^`]+)`/.exec(error.message);
  if (!command || ++logins > MAX_LOGINS) throw new Error(`${method}: ${error.message}`);
  await login(command[1].split(" "));
  return request(method, params);
}

/**
 * Calls a tool, and answers what a stateless server asks back.
 * @param {Json} call
 * @param {Json} answers
 * @returns {Promise<void>}
 */
async function callTool(call, answers = {}) {
  const { resultType, inputRequests = {}, requestState } = await request("tools/call", { ...call, ...answers });
  if (resultType !== "input_required") return;
  const responses = Object.entries(inputRequests).map(([key, { params }]) => [key, elicit(params)]);
  await callTool(call, { inputResponses: Object.fromEntries(responses), requestState });
}

/** @param {Json} tool */
function sampleCall({ name, inputSchema }) {
  const samples = { number: 2, integer: 2, string: "text", boolean: true };
  const values = Object.entries(inputSchema?.properties ?? {}).map(([key, { type }]) => [key, samples[type]]);
  return { name, arguments: Object.fromEntries(values) };
}

try {
  const server = isStateless
    ? await request("server/discover")
    : await request("initialize", { protocolVersion: version, clientInfo, capabilities });
  if (!isStateless) send({ method: "notifications/initialized" });
  const { tools = [] } = await request("tools/list");
  if (scenario === "json-schema-2020-12-preservation") {
    const schema = tools.find(({ name }) => name === "json_schema_2020_12_tool").inputSchema;
    await callTool({ name: "json_schema_echo", arguments: { schema } });
  } else if (scenario !== "json-schema-ref-no-deref") {
    await Promise.all((context.toolCalls ?? tools.map(sampleCall)).map((call) => callTool(call)));
  }
  if (server.capabilities?.resources) {
    for (const { uri } of (await request("resources/list")).resources ?? []) await request("resources/read", { uri });
  }
  if (server.capabilities?.prompts) {
    for (const { name } of (await request("prompts/list")).prompts ?? []) await request("prompts/get", { name });
  }
} finally {
  shim.stdin.end();
  await once(shim, "exit");
}
