import assert from "node:assert/strict";
import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";

import { parse } from "yaml";

const suite = "node_modules/@modelcontextprotocol/conformance";
const weir = join(process.env.WEIR_BIN_DIR, "weir");
const home = mkdtempSync(join(tmpdir(), "weir-conformance-"));
process.env.WEIR_HOME = home;

after(() => {
  execFileSync(weir, ["stop"]);
  rmSync(home, { recursive: true });
});

/** Runs one side of the suite. Returns the checks of each scenario. */
async function run(side, revision, ...args) {
  const folder = mkdtempSync(join(home, "results-"));
  const command = [`${suite}/dist/index.js`, side, "--requirements", revision, "--output-dir", folder, ...args];
  // Its status also counts extensions, so the verdict is read from the checks.
  const output = await new Promise((resolve) =>
    execFile(process.execPath, command, { maxBuffer: 1 << 28 }, (_, stdout) => resolve(stdout)),
  );
  const results = new Map();
  for (const file of readdirSync(folder, { recursive: true }).filter((file) => file.endsWith("checks.json"))) {
    const scenario = dirname(file).replace(/-\d{4}-\d\d-\d\dT.*$/, "").replace(new RegExp(`^${side}-`), "");
    results.set(scenario, JSON.parse(readFileSync(join(folder, file), "utf8")));
  }
  return { results, output };
}

const faults = (checks) =>
  checks
    ?.filter(({ status }) => status === "FAILURE" || status === "WARNING")
    .map(({ id, errorMessage, description }) => `${id}: ${errorMessage ?? description}`) ?? ["it did not run"];

function assertRequiredPass(t, side, revision, { results, output }) {
  const required = parse(readFileSync(`${suite}/requirements/${revision}.yaml`, "utf8"))[side];
  const failed = required.flatMap((scenario) => faults(results.get(scenario)).map((fault) => `${scenario}: ${fault}`));
  const idle = required.filter((scenario) => !results.get(scenario)?.some(({ status }) => status === "SUCCESS"));
  assert.deepEqual({ failed, idle }, { failed: [], idle: [] }, `${[...failed, ...idle].join("\n")}\n${output.slice(-4000)}`);
  t.diagnostic(`${required.length} of ${required.length} required ${side} scenarios of ${revision} pass`);
}

/** Starts a program, and returns the first match of `pattern` in its output. */
async function start(t, command, args, pattern) {
  const child = spawn(command, args, { stdio: ["ignore", "pipe", "ignore"] });
  const exited = once(child, "exit");
  t.after(() => child.kill() && exited);
  for await (const line of createInterface({ input: child.stdout })) {
    child.stdout.resume();
    if (pattern.test(line)) return pattern.exec(line)[0];
  }
  throw new Error(`${command} did not start`);
}

function serve(t, server) {
  const config = join(mkdtempSync(join(home, "config-")), "servers.json");
  writeFileSync(config, JSON.stringify({ mode: "eager", mcpServers: { server } }));
  return start(t, weir, ["serve", "--config", config, "--listen", "127.0.0.1:0", "--no-auth"], /http:\S+/);
}

const everything = "node_modules/@modelcontextprotocol/server-everything/dist/index.js";

// Each revision, with a real HTTP server that speaks it.
for (const [revision, realServer] of [
  ["2025-11-25", ["--import=../remote/loopback.js", everything, "streamableHttp"]],
  ["2026-07-28", ["sdk-server.js"]],
]) {
  test(`a stdio client plus Weir passes the client scenarios of ${revision}`, async (t) => {
    assertRequiredPass(t, "client", revision, await run("client", revision, "--command", `${process.execPath} client.js`));
  });

  test(`a stdio server behind weir serve passes the server scenarios of ${revision}`, async (t) => {
    const url = await serve(t, { command: process.execPath, args: ["server.js"] });
    assertRequiredPass(t, "server", revision, await run("server", revision, "--url", url));
  });

  // COMPARED_URL names another running server to hold Weir against.
  test(`what a real server passes of ${revision} directly, it passes through weir serve`, async (t) => {
    const url = process.env.COMPARED_URL ?? `http://127.0.0.1:${await start(t, process.execPath, realServer, /^\d+$/)}/mcp`;
    const direct = await run("server", revision, "--url", url);
    const hosted = await run("server", revision, "--url", await serve(t, { url }));
    const passed = [...direct.results].filter(([, checks]) => faults(checks).length === 0).map(([scenario]) => scenario);
    const lost = passed.flatMap((scenario) => faults(hosted.results.get(scenario)).map((fault) => `${scenario}: ${fault}`));
    assert.notEqual(passed.length, 0);
    assert.deepEqual(lost, []);
    t.diagnostic(`${passed.length} scenarios pass directly, and all of them through Weir`);
  });
}
