// The official clients behind one interface. Each answers a server's questions in the same way.

import { spawn } from "node:child_process";
import path from "node:path";
import readline from "node:readline";
import { pathToFileURL } from "node:url";

import { Client as Client2 } from "@modelcontextprotocol/client";
import { StdioClientTransport as Transport2 } from "@modelcontextprotocol/client/stdio";
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as Transport1 } from "@modelcontextprotocol/sdk/client/stdio.js";
import * as types from "@modelcontextprotocol/sdk/types.js";

const INFO = { name: "interop", version: "1.0.0" };
const CAPABILITIES = { roots: {}, sampling: {}, elicitation: { form: {} } };
const SCHEMAS = {
  "roots/list": types.ListRootsRequestSchema,
  "sampling/createMessage": types.CreateMessageRequestSchema,
  "elicitation/create": types.ElicitRequestSchema,
};
const PATIENCE_MS = 40_000;

/** `probes` says that the client opens with `server/discover`, and is stateless if the server is. */
export const CLIENTS = [
  { name: "TypeScript 1", probes: false, open: openTypeScript1 },
  { name: "TypeScript 2, legacy", probes: false, open: (launch) => openTypeScript2(launch, "legacy") },
  { name: "TypeScript 2, auto", probes: true, open: (launch) => openTypeScript2(launch, "auto") },
  { name: "Python, legacy", probes: false, open: (launch) => openPython(launch, "legacy") },
  { name: "Python, auto", probes: true, open: (launch) => openPython(launch, "auto") },
];

/**
 * A session has `opening`, `close()` and `send(method, params, onProgress)`, which gives the result, or
 * `{error}` for a JSON-RPC error. `user` is the name that the client gives in its answers.
 * A TypeScript session also has the SDK's own client, as `sdk`.
 */
export async function connect(client, sandbox, [command, ...args], user = "Ada") {
  const answers = {
    "roots/list": { roots: [{ uri: pathToFileURL(sandbox.project).href, name: "The project" }] },
    "sampling/createMessage": { role: "assistant", model: "scripted", content: { type: "text", text: `A poem by ${user}` } },
    "elicitation/create": { action: "accept", content: { name: user } },
  };
  const session = await client.open({ command, args, env: sandbox.env, cwd: sandbox.project, answers });
  sandbox.atEnd(session.close);
  return session;
}

async function openTypeScript1({ answers, ...launch }) {
  const client = new Client1(INFO, { capabilities: CAPABILITIES });
  for (const [method, answer] of Object.entries(answers)) client.setRequestHandler(SCHEMAS[method], () => answer);
  const transport = new Transport1({ ...launch, stderr: "pipe" });
  let version;
  transport.setProtocolVersion = (agreed) => (version = agreed);
  return session(client, transport, () => version, (params, options) => client.callTool(params, undefined, options));
}

async function openTypeScript2({ answers, ...launch }, mode) {
  const client = new Client2(INFO, { capabilities: CAPABILITIES, versionNegotiation: { mode } });
  for (const [method, answer] of Object.entries(answers)) client.setRequestHandler(method, () => answer);
  const transport = new Transport2({ ...launch, stderr: "pipe" });
  return session(client, transport, () => client.getNegotiatedProtocolVersion(), client.callTool.bind(client));
}

async function session(client, transport, version, callTool) {
  let stderr = "";
  transport.stderr.on("data", (text) => (stderr += text));
  const explained = (cause) => new Error(`${cause.message}\nstderr: ${stderr}`, { cause });
  await client.connect(transport).catch((error) => Promise.reject(explained(error)));
  // The SDKs drop a progress report that is read together with its result, with or without Weir.
  const deliver = transport.onmessage;
  transport.onmessage = (...message) => setImmediate(deliver, ...message);
  const methods = {
    "tools/call": callTool,
    "tools/list": client.listTools,
    "prompts/list": client.listPrompts,
    "prompts/get": client.getPrompt,
    "resources/list": client.listResources,
    "resources/templates/list": client.listResourceTemplates,
    "resources/read": client.readResource,
    "completion/complete": client.complete,
  };
  return {
    sdk: client,
    opening: {
      version: version(),
      server: client.getServerVersion(),
      capabilities: client.getServerCapabilities(),
      instructions: client.getInstructions(),
    },
    send: (method, params, onprogress) =>
      methods[method].call(client, params, { onprogress, timeout: PATIENCE_MS }).catch((error) => {
        if (typeof error.code !== "number" || error.code === types.ErrorCode.RequestTimeout) throw explained(error);
        return { error: { code: error.code, message: error.message } };
      }),
    close: () => client.close(),
  };
}

/** One interpreter holds all Python sessions, because importing the SDK takes a second. */
let python;

function startPython() {
  const here = (name) => path.join(import.meta.dirname, name);
  const child = spawn(here(".venv/bin/python"), [here("client.py")], { stdio: ["pipe", "pipe", "inherit"] });
  const waiting = [];
  readline.createInterface(child.stdout).on("line", (line) => {
    const { id, progress, failure, result } = JSON.parse(line);
    if (progress) waiting[id].onProgress(progress);
    else if (failure) waiting[id].reject(new Error(failure));
    else waiting[id].resolve(result);
  });
  child.on("exit", () => waiting.forEach(({ reject }) => reject(new Error("the Python client has ended"))));
  const order = (fields, onProgress) =>
    new Promise((resolve, reject) => {
      const id = waiting.push({ resolve, reject, onProgress }) - 1;
      child.stdin.write(`${JSON.stringify({ id, wantsProgress: Boolean(onProgress), ...fields })}\n`);
    });
  return { child, order, sessions: 0 };
}

async function openPython(launch, mode) {
  python ??= startPython();
  const session = python.sessions++;
  return {
    opening: await python.order({ session, method: "open", params: { ...launch, mode, timeout: PATIENCE_MS / 1000 } }),
    send: (method, params = {}, onProgress) => python.order({ session, method, params }, onProgress),
    close: () => python.order({ session, method: "close" }),
  };
}

export function endPython() {
  python?.child.stdin.end();
}
