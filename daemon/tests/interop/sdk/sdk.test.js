// Each official client gets from each real server, through Weir, what it gets from it directly.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { after, describe, it } from "node:test";

import { CLIENTS, connect, endPython } from "./clients.js";
import { GREETING, Sandbox, hasEnded, until } from "./sandbox.js";
import { EVERYTHING, FILESYSTEM, SERVERS, TIME, TRIPS, take, takeAll } from "./servers.js";

const STATELESS = "2026-07-28";
const LONG_CALL = { name: "trigger-long-running-operation", arguments: { duration: 30, steps: 300 } };

const intoStub = ({ name, arguments: args }) => ({ name, arguments: { args } });
const intoHelper = (call) => ({ name: "call_tool", arguments: call });
const textOf = (result) => result.content[0].text;
const listTools = async (session) => (await session.send("tools/list")).tools;
const callTool = (session, name, args) => session.send("tools/call", { name, arguments: args });

/** Takes out what differs between any two runs: the test's folder and today's date. */
const comparable = (sandbox, value) =>
  JSON.parse(
    JSON.stringify(value)
      .replaceAll(sandbox.home, "~")
      .replace(/\d{4}-\d\d-\d\dT|\b[A-Z][a-z]+day\b/g, ""),
  );

async function experience(sandbox, session, server) {
  const tools = await listTools(session);
  return comparable(sandbox, { opening: session.opening, tools, outcomes: await takeAll(session, server.steps) });
}

const baselines = new Map();

/** What a client gets without Weir. */
function directly(t, client, server) {
  const key = `${client.name} ${server.name}`;
  const measure = async () => {
    const sandbox = new Sandbox(t);
    const session = await connect(client, sandbox, server.command);
    assert.equal(session.opening.version === STATELESS, client.probes && server.eras.includes("stateless"));
    return experience(sandbox, session, server);
  };
  if (!baselines.has(key)) baselines.set(key, measure());
  return baselines.get(key);
}

/** A server that Weir starts and restarts may come back with other lists, so Weir promises to tell of that. */
function announcingChanges(direct) {
  const expected = structuredClone(direct);
  const { tools, prompts, resources } = expected.opening.capabilities;
  for (const capability of [tools, prompts, resources].filter(Boolean)) capability.listChanged = true;
  return expected;
}

/** A tool is called as its listing says: through a stub's `args`, directly, or through the helper. */
function asListed(tools) {
  return (call) => {
    const listed = tools.find((tool) => tool.name === call.name);
    if (!listed) return intoHelper(call);
    return listed.inputSchema.properties?.args ? intoStub(call) : call;
  };
}

async function killDaemon(sandbox) {
  const [{ pid }, servers] = [await sandbox.status(), await sandbox.serverPids()];
  assert.notDeepEqual(servers, []);
  process.kill(pid, "SIGKILL");
  for (const ended of [pid, ...servers]) await until(`process ${ended} has ended`, () => hasEnded(ended));
}

function oneServer(client, server) {
  const start = (sandbox, ...flags) => connect(client, sandbox, sandbox.shim(...flags, ...server.command));

  it("a bare shim changes nothing, also after the daemon is killed", async (t) => {
    const [sandbox, expected] = [new Sandbox(t), await directly(t, client, server)];
    const session = await start(sandbox);
    assert.deepEqual(await experience(sandbox, session, server), expected);
    await killDaemon(sandbox);
    assert.deepEqual(await experience(sandbox, session, server), expected);
  });

  for (const mode of ["lazy", "stub-only", "search"]) {
    it(`${mode} reaches every tool and gives the same results`, async (t) => {
      const [sandbox, expected] = [new Sandbox(t), await directly(t, client, server)];
      const session = await start(sandbox, "--mode", mode);
      const tools = await listTools(session);
      for (const { name, inputSchema, annotations } of expected.tools) {
        const listed = tools.find((tool) => tool.name === name);
        if (mode !== "search") assert.deepEqual(listed.annotations, annotations);
        if (mode === "stub-only" || (listed && !listed.inputSchema.properties?.args)) continue;
        const described = await (mode === "lazy"
          ? callTool(session, "describe_tool", { name })
          : callTool(session, "find_tools", { query: name }));
        assert.deepEqual(JSON.parse(textOf(described)).inputSchema.properties, inputSchema.properties);
      }
      assert.deepEqual(comparable(sandbox, await takeAll(session, server.steps, asListed(tools))), expected.outcomes);
    });
  }

  it("--on-demand opens and lists from the cache of an earlier daemon, with no process", async (t) => {
    const [sandbox, expected] = [new Sandbox(t), announcingChanges(await directly(t, client, server))];
    const first = await start(sandbox, "--on-demand");
    assert.deepEqual(await experience(sandbox, first, server), expected);
    await first.close();
    await sandbox.weir("stop");

    const second = await start(sandbox, "--on-demand");
    assert.deepEqual(comparable(sandbox, await listTools(second)), expected.tools);
    assert.deepEqual((await sandbox.status()).servers.map(({ state, pid }) => [state, pid]), [["idle", null]]);
    assert.deepEqual(await experience(sandbox, second, server), expected);
  });

  it("--share serves two clients from one process, which outlives the first", async (t) => {
    const [sandbox, expected] = [new Sandbox(t), announcingChanges(await directly(t, client, server))];
    const [first, second] = [await start(sandbox, "--share"), await start(sandbox, "--share")];
    await Promise.all([first, second].map((session) => take(session, server.steps[0])));
    const pids = await sandbox.serverPids();
    assert.equal(pids.length, 1);
    assert.deepEqual(await experience(sandbox, first, server), expected);
    await first.close();
    assert.deepEqual(await experience(sandbox, second, server), expected);
    assert.deepEqual(await sandbox.serverPids(), pids);
  });
}

function configOf(sandbox, servers) {
  const entries = servers.map(({ name, command: [command, ...args] }) => [name, { command, args }]);
  const file = path.join(sandbox.home, "servers.json");
  fs.writeFileSync(file, JSON.stringify({ mcpServers: Object.fromEntries(entries) }));
  return ["--config", file];
}

/** The first list does not wait long for a slow server, whose tools come later. */
const completeList = (session, servers) =>
  until("every server's tools are offered", async () => {
    const tools = await listTools(session);
    const names = tools.some(({ name }) => name === "find_tools")
      ? (await callTool(session, "find_tools", { query: "" }))._meta["weir/matches"]
      : tools.map(({ name }) => name);
    return servers.every((server) => names.includes(server.steps[0].params.name)) && tools;
  });

function severalServers(client) {
  async function useAll(t, sandbox, session) {
    const rephrase = asListed(await completeList(session, SERVERS));
    const contentOf = (outcome) => [outcome.content, outcome.structuredContent, Boolean(outcome.isError), outcome.messages];
    for (const server of SERVERS) {
      const outcomes = comparable(sandbox, await takeAll(session, server.steps, rephrase));
      if (!canUse(client, server)) continue;
      const expected = (await directly(t, client, server)).outcomes;
      // A server's JSON-RPC error has no content, and is compared by its step's own pattern.
      assert.deepEqual(outcomes.map(contentOf), expected.map(contentOf));
    }
  }

  for (const mode of ["eager", "lazy", "search"]) {
    it(`${mode}: all answer in the client's era, questions included, also after the daemon is killed`, async (t) => {
      const sandbox = new Sandbox(t);
      const session = await connect(client, sandbox, sandbox.shim("--mode", mode, ...configOf(sandbox, SERVERS)));
      assert.equal(session.opening.version === STATELESS, client.probes);
      await useAll(t, sandbox, session);
      await killDaemon(sandbox);
      await useAll(t, sandbox, session);
    });
  }

  async function startTwice(t, servers) {
    const sandbox = new Sandbox(t);
    const command = sandbox.shim(...configOf(sandbox, servers));
    const first = await connect(client, sandbox, command);
    const tools = await completeList(first, servers);
    await first.close();
    await sandbox.weir("stop");

    const second = await connect(client, sandbox, command);
    assert.deepEqual(await listTools(second), tools);
    assert.match(second.opening.instructions, /Plan a trip before you pack/);
    const running = async () => (await sandbox.status()).servers.filter(({ pid }) => pid).map(({ name }) => name);
    assert.deepEqual(await running(), []);
    await take(second, TRIPS.steps[0], asListed(tools));
    assert.deepEqual(await running(), ["trips"]);
  }

  it("a second start lists all from the cache, and a call starts only its own server", (t) => startTwice(t, SERVERS));

  if (client.probes) {
    const slow = (server) => ({ ...server, command: ["sh", "-c", 'sleep 2.5; exec "$@"', "sh", ...server.command] });
    it("so it does for slow servers, whose answer to the probe comes late", (t) => startTwice(t, [TIME, TRIPS].map(slow)));
  }
}

/** server-filesystem with no folder among its arguments asks for the client's roots as it starts. */
function lateStarts(client) {
  const server = { ...FILESYSTEM, command: FILESYSTEM.command.slice(0, -1) };
  const wraps = {
    "a bare shim after `weir stop`": () => server.command,
    "--on-demand": () => ["--on-demand", ...server.command],
    "--config": (sandbox) => ["--mode", "eager", ...configOf(sandbox, [server])],
  };
  for (const [name, words] of Object.entries(wraps)) {
    it(`${name}: a call that starts the server finds the roots in place`, async (t) => {
      const sandbox = new Sandbox(t);
      const session = await connect(client, sandbox, sandbox.shim(...words(sandbox)));
      await listTools(session);
      await sandbox.weir("stop");
      const read = await callTool(session, "read_text_file", { path: path.join(sandbox.project, "greeting.txt") });
      assert.equal(textOf(read), GREETING);
    });
  }
}

function hardCases(client) {
  it("a call that the daemon's death cuts off gets one error, and the next call works", async (t) => {
    const sandbox = new Sandbox(t);
    const session = await connect(client, sandbox, sandbox.shim(...EVERYTHING.command));
    let isRunning = false;
    const call = session.send("tools/call", LONG_CALL, () => (isRunning = true));
    await until("the call runs", () => isRunning);
    await killDaemon(sandbox);
    assert.match((await call).error.message, /unknown/);
    await take(session, EVERYTHING.steps[0]);
  });

  it("a shared server's question goes to the client whose call caused it", async (t) => {
    const sandbox = new Sandbox(t);
    const command = sandbox.shim("--share", ...EVERYTHING.command);
    const sessions = {};
    for (const user of ["Ada", "Grace"]) sessions[user] = await connect(client, sandbox, command, user);
    for (const user of ["Grace", "Ada", "Grace"]) {
      assert.match(JSON.stringify(await callTool(sessions[user], "trigger-elicitation-request", {})), RegExp(`Name: ${user}`));
    }
    assert.equal((await sandbox.serverPids()).length, 1);
  });

  it("the pages of a shortened file join to the original", async (t) => {
    const sandbox = new Sandbox(t);
    const original = Array.from({ length: 4000 }, (_, line) => `line ${line} of the flood 🌊\n`).join("");
    fs.writeFileSync(path.join(sandbox.project, "large.txt"), original);
    const session = await connect(client, sandbox, sandbox.shim("--mode", "lazy", ...FILESYSTEM.command));
    await listTools(session);
    const shortened = await callTool(session, "read_text_file", { args: { path: "large.txt" } });
    assert.ok(JSON.stringify(shortened).length < original.length / 5);
    let joined = "";
    for (let offset = 0; offset !== undefined; ) {
      const page = await callTool(session, "read_result", { handle: shortened._meta["weir/result"].handle, offset });
      joined += textOf(page);
      offset = page._meta["weir/result"].nextOffset;
    }
    assert.equal(joined, original);
  });

  it("three questions at once, behind an endpoint, each get their answer", async (t) => {
    const sandbox = new Sandbox(t);
    const session = await connect(client, sandbox, sandbox.shim("--mode", "eager", ...configOf(sandbox, [EVERYTHING, TRIPS])));
    await completeList(session, [EVERYTHING, TRIPS]);
    const asking = EVERYTHING.steps.filter(({ params }) => /sampling|elicitation/.test(params?.name));
    await Promise.all([...asking, TRIPS.steps[0]].map((step) => take(session, step)));
  });

  if (client.name.startsWith("TypeScript")) {
    it("a subscription to a resource outlives the daemon", async (t) => {
      const sandbox = new Sandbox(t);
      const session = await connect(client, sandbox, sandbox.shim("--mode", "eager", ...configOf(sandbox, [EVERYTHING])));
      const [uri, updates] = ["demo://resource/static/document/architecture.md", []];
      session.sdk.fallbackNotificationHandler = async ({ params }) => updates.push(params?.uri);
      await (client.probes ? session.sdk.listen({ resourceSubscriptions: [uri] }) : session.sdk.subscribeResource({ uri }));
      await take(session, EVERYTHING.steps[0]);
      await killDaemon(sandbox);
      await take(session, EVERYTHING.steps[0]);
      await callTool(session, "toggle-subscriber-updates", {});
      await until("an update arrives", () => updates.includes(uri));
    });
  }

  if (!client.probes) {
    it("a bare shim passes on a stateless server's refusal of the handshake", async (t) => {
      const sandbox = new Sandbox(t);
      for (const command of [TRIPS.command, sandbox.shim(...TRIPS.command)]) {
        await assert.rejects(connect(client, sandbox, command), /Unsupported protocol version/);
      }
    });
  }
}

function canUse(client, server) {
  return client.probes || server.eras.includes("legacy");
}

describe("official clients", { concurrency: 3 }, () => {
  after(endPython);
  for (const client of CLIENTS) {
    describe(client.name, { concurrency: 1 }, () => {
      for (const server of SERVERS.filter((server) => canUse(client, server))) {
        describe(`with ${server.name}`, () => oneServer(client, server));
      }
      describe("with servers of both eras behind one endpoint", () => severalServers(client));
      lateStarts(client);
      hardCases(client);
    });
  }
});
