// The real servers, and what a client does with each.

import assert from "node:assert/strict";
import path from "node:path";

import { GREETING } from "./sandbox.js";

const here = (name) => path.join(import.meta.dirname, name);
const npmServer = (name) => [process.execPath, here(`node_modules/@modelcontextprotocol/server-${name}/dist/index.js`)];

/** `shows` must match the step's outcome, so that two equal failures never count as the same result. */
const tool = (name, args, shows) => ({ method: "tools/call", params: { name, arguments: args }, shows });
const request = (method, params, shows) => ({ method, params, shows });

export const FILESYSTEM = {
  name: "filesystem",
  eras: ["legacy"],
  command: [...npmServer("filesystem"), "."],
  steps: [
    tool("read_text_file", { path: "greeting.txt" }, new RegExp(GREETING.trim())),
    tool("write_file", { path: "notes.txt", content: "one\r\ntwo \"2\"\n" }, /Successfully wrote/),
    tool("edit_file", { path: "notes.txt", edits: [{ oldText: "one", newText: "три" }], dryRun: true }, /\+три/),
    tool("read_text_file", { path: "notes.txt", head: 1 }, /"one/),
    tool("read_text_file", { path: "absent.txt" }, /ENOENT/),
  ],
};

export const EVERYTHING = {
  name: "everything",
  eras: ["legacy"],
  command: npmServer("everything"),
  steps: [
    tool("get-sum", { a: 2, b: 0.5 }, /is 2\.5/),
    tool("get-tiny-image", {}, /image\/png/),
    tool("get-structured-content", { location: "Chicago" }, /humidity/),
    tool("get-roots-list", {}, /The project/),
    { ...tool("trigger-long-running-operation", { duration: 0.3, steps: 3 }, /completed/), hasProgress: true },
    tool("trigger-sampling-request", { prompt: "Write a poem" }, /A poem by Ada/),
    tool("trigger-elicitation-request", {}, /Name: Ada/),
    request("prompts/list", undefined, /args-prompt/),
    request("prompts/get", { name: "args-prompt", arguments: { city: "Lisbon" } }, /Lisbon/),
    request("resources/list", undefined, /architecture\.md/),
    request("resources/templates/list", undefined, /dynamic\/text/),
    request("resources/read", { uri: "demo://resource/static/document/architecture.md" }, /Architecture/),
    request(
      "completion/complete",
      { ref: { type: "ref/prompt", name: "completable-prompt" }, argument: { name: "department", value: "E" } },
      /Engineering/,
    ),
  ],
};

export const TIME = {
  name: "time",
  eras: ["legacy", "stateless"],
  command: [here(".venv/bin/mcp-server-time"), "--local-timezone", "UTC"],
  steps: [
    tool("convert_time", { source_timezone: "UTC", time: "12:00", target_timezone: "Asia/Tokyo" }, /T21:00:00\+09:00/),
    tool("get_current_time", { timezone: "Nowhere/Land" }, /Invalid timezone/),
  ],
};

export const TRIPS = {
  name: "trips",
  eras: ["stateless"],
  command: [process.execPath, here("stateless-server.js")],
  steps: [
    tool("plan_trip", { city: "Kyoto" }, /Ada goes to Kyoto with \\"A poem by Ada\\" from The project/),
    request("prompts/get", { name: "welcome" }, /Welcome, Ada/),
  ],
};

export const SERVERS = [FILESYSTEM, EVERYTHING, TIME, TRIPS];

/** Takes one step. `rephrase` turns a tool call into the one that a model would make in some mode. */
export async function take(session, { method, params, shows, hasProgress }, rephrase = (call) => call) {
  const progress = [];
  const onProgress = hasProgress ? (report) => progress.push([report.progress, report.total]) : undefined;
  const outcome = await session.send(method, method === "tools/call" ? rephrase(params) : params, onProgress);
  assert.match(JSON.stringify(outcome), shows);
  if (hasProgress) assert.deepEqual(progress, [[1, 3], [2, 3], [3, 3]]);
  return outcome;
}

export async function takeAll(session, steps, rephrase) {
  const outcomes = [];
  for (const step of steps) outcomes.push(await take(session, step, rephrase));
  return outcomes;
}
