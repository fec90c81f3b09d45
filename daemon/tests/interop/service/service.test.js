// The service files are valid, and the daemon behaves as they assume.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import path from "node:path";
import { test } from "node:test";

import { CLIENTS, connect } from "../sdk/clients.js";
import { BIN_DIR, REPOSITORY, Sandbox, execute, hasEnded, until } from "../sdk/sandbox.js";
import { EVERYTHING, FILESYSTEM, take } from "../sdk/servers.js";

const UNITS = ["weir.service", "weir.socket"].map((name) => path.join(REPOSITORY, "systemd", name));
const PLIST = path.join(REPOSITORY, "launchd/dev.weir.daemon.plist");

/** A home in which `cargo install` has run, with no WEIR_HOME to tell the shim where the socket is. */
function userHome(t) {
  const sandbox = new Sandbox(t);
  delete sandbox.env.WEIR_HOME;
  fs.mkdirSync(path.join(sandbox.home, ".cargo"));
  fs.symlinkSync(BIN_DIR, path.join(sandbox.home, ".cargo/bin"));
  return sandbox;
}

function setting(sandbox, key) {
  const units = UNITS.map((file) => fs.readFileSync(file, "utf8")).join("");
  return units.match(RegExp(`^${key}=(.*)$`, "m"))[1].replace("%h", sandbox.home);
}

/**
 * Does what systemd does with the units: it holds the socket, and starts the daemon at a connection whenever
 * none runs. The inner `systemd-socket-activate` inherits the socket. `exits` gets each daemon's exit status.
 */
async function manage(sandbox) {
  const loop = `echo listening; while :; do sh -c 'LISTEN_PID=$$ exec systemd-socket-activate "$@"' sh "$@"; echo $?; done`;
  const socket = setting(sandbox, "ListenStream");
  const manager = spawn(
    "systemd-socket-activate",
    ["--listen", socket, "--setenv=HOME", "sh", "-c", loop, "sh", "--setenv=HOME", ...setting(sandbox, "ExecStart").split(" ")],
    { env: sandbox.env, detached: true, stdio: ["ignore", "pipe", "pipe"] },
  );
  const said = { stdout: "", stderr: "" };
  for (const stream of ["stdout", "stderr"]) manager[stream].on("data", (text) => (said[stream] += text));
  sandbox.atEnd(async () => {
    process.kill(-manager.pid, "SIGTERM");
    await once(manager, "close");
  });
  await until("the socket listens", () => said.stderr.includes("Listening on"));
  return {
    socket,
    exits: () => said.stdout.split("\n").slice(1, -1).map(Number),
    /** The daemon that answers must be the manager's own. */
    async daemon() {
      const { pid } = await sandbox.status();
      const parent = await execute("ps", ["-o", "ppid=", "-p", pid]);
      assert.equal(Number(parent.stdout), manager.pid, said.stderr);
      return pid;
    },
  };
}

async function openFilesystem(sandbox) {
  const session = await connect(CLIENTS[0], sandbox, sandbox.shim(...FILESYSTEM.command));
  const readFile = () => take(session, FILESYSTEM.steps[0]);
  await readFile();
  return readFile;
}

async function verify(sandbox, units) {
  const env = { ...sandbox.env, XDG_RUNTIME_DIR: sandbox.project };
  const { stdout, stderr } = await execute("systemd-analyze", ["--user", "verify", "--recursive-errors=yes", ...units], { env });
  assert.equal(stdout + stderr, "");
}

test("systemd-analyze finds nothing to say about the units", async (t) => {
  const sandbox = userHome(t);
  await verify(sandbox, UNITS);
  fs.unlinkSync(path.join(sandbox.home, ".cargo/bin"));
  await assert.rejects(verify(sandbox, UNITS), /weir is not executable/);
  assert.deepEqual([setting(sandbox, "SocketMode"), setting(sandbox, "DirectoryMode")], ["0600", "0700"]);
});

test("`weir service install` writes units that verify, for paths with a space and a percent sign", async (t) => {
  const sandbox = new Sandbox(t);
  sandbox.binDir = path.join(sandbox.home, "my 100%d tools");
  fs.mkdirSync(sandbox.binDir);
  fs.copyFileSync(path.join(BIN_DIR, "weir"), path.join(sandbox.binDir, "weir"));
  // The real systemctl would act on the session of whoever runs the tests.
  const standIn = '#!/bin/sh\necho "$*" >> "$HOME/commands"\n[ "$2" != is-active ]\n';
  fs.writeFileSync(path.join(sandbox.binDir, "systemctl"), standIn, { mode: 0o755 });
  Object.assign(sandbox.env, { PATH: `${sandbox.binDir}:${sandbox.env.PATH}`, WEIR_HOME: path.join(sandbox.home, "my 5%h") });

  await sandbox.weir("service", "install");
  const units = UNITS.map((unit) => path.join(sandbox.home, ".config/systemd/user", path.basename(unit)));
  await verify(sandbox, units);
  assert.ok(fs.readFileSync(units[1], "utf8").includes(`\nListenStream=${sandbox.home}/my 5%%h/daemon.sock\n`));
  assert.match(fs.readFileSync(path.join(sandbox.home, "commands"), "utf8"), /daemon-reload\n--user enable .*weir\.socket/);
  await sandbox.weir("service", "uninstall");
  assert.deepEqual(units.filter(fs.existsSync), []);
});

test("the launch agent parses, and names the same command and socket as the units", async (t) => {
  const sandbox = userHome(t);
  const toJson = "import json, plistlib, sys; print(json.dumps(plistlib.load(open(sys.argv[1], 'rb'))))";
  const { stdout } = await execute("python3", ["-c", toJson, PLIST]);
  const agent = JSON.parse(stdout.replaceAll("/Users/USERNAME", sandbox.home));
  assert.equal(agent.Label, path.basename(PLIST, ".plist"));
  assert.deepEqual(agent.ProgramArguments, setting(sandbox, "ExecStart").split(" "));
  assert.deepEqual(agent.Sockets, { Listener: { SockPathName: setting(sandbox, "ListenStream"), SockPathMode: 0o600 } });
});

test("the first shim activates the daemon, and its server inherits nothing of that", async (t) => {
  const sandbox = userHome(t);
  const manager = await manage(sandbox);
  await openFilesystem(sandbox);
  await manager.daemon();
  const [server] = await sandbox.serverPids();
  assert.doesNotMatch(fs.readFileSync(`/proc/${server}/environ`, "utf8"), /LISTEN_/);
  const [shim, ...words] = sandbox.shim("ls", "-l", "/proc/self/fd/");
  const descriptors = (await execute(shim, words, { env: sandbox.env })).stdout;
  assert.match(descriptors, / 2 -> /);
  assert.doesNotMatch(descriptors, / ([3-9]|\d\d+) -> socket/);
});

test("the activated daemon takes over from one that a shim started, with its clients", async (t) => {
  const sandbox = userHome(t);
  const readFile = await openFilesystem(sandbox);
  const { pid: first } = await sandbox.status();
  const manager = await manage(sandbox);
  await openFilesystem(sandbox);
  await until("the first daemon has ended", () => hasEnded(first));
  await readFile();
  await manager.daemon();
  assert.equal((await sandbox.status()).connections.length, 2);
});

test("`weir stop` is a clean exit that leaves the socket, and the next request starts the daemon", async (t) => {
  const sandbox = userHome(t);
  const manager = await manage(sandbox);
  const readFile = await openFilesystem(sandbox);
  const [first, socket] = [await manager.daemon(), fs.statSync(manager.socket).ino];
  await sandbox.weir("stop");
  await until("the manager sees the exit", () => manager.exits().length > 0);
  assert.equal(fs.statSync(manager.socket).ino, socket);
  await readFile();
  assert.notEqual(await manager.daemon(), first);
  assert.deepEqual(manager.exits(), [0]);
});

const RESTARTS = {
  "`weir restart`": (sandbox) => sandbox.weir("restart"),
  "the unit's restart signal": (sandbox, pid) => process.kill(pid, setting(sandbox, "RestartKillSignal")),
};
for (const [name, restart] of Object.entries(RESTARTS)) {
  test(`${name} lets a running call finish, and the next daemon is the manager's too`, async (t) => {
    const sandbox = userHome(t);
    const manager = await manage(sandbox);
    const session = await connect(CLIENTS[0], sandbox, sandbox.shim(...EVERYTHING.command));
    const first = await manager.daemon();
    let isRunning = false;
    const slow = { name: "trigger-long-running-operation", arguments: { duration: 2, steps: 20 } };
    const call = session.send("tools/call", slow, () => (isRunning = true));
    await until("the call runs", () => isRunning);
    await restart(sandbox, first);
    assert.match(JSON.stringify(await call), /operation completed/);
    await take(session, EVERYTHING.steps[0]);
    assert.notEqual(await manager.daemon(), first);
    assert.deepEqual(manager.exits(), [0]);
  });
}

test("after a crash, the client's next request reaches the manager's next daemon", async (t) => {
  const sandbox = userHome(t);
  const manager = await manage(sandbox);
  const readFile = await openFilesystem(sandbox);
  process.kill(await manager.daemon(), "SIGKILL");
  await until("the manager sees the exit", () => manager.exits().length > 0);
  await readFile();
  await manager.daemon();
});

test("a daemon whose activated socket has lost its file listens on a new one", async (t) => {
  const sandbox = userHome(t);
  const manager = await manage(sandbox);
  // As after a `weir daemon` in a terminal. The new name lets the test activate the daemon, as `systemctl start` does.
  fs.renameSync(manager.socket, `${manager.socket}.old`);
  await once(net.connect(`${manager.socket}.old`).end().resume().on("error", () => {}), "connect");
  await until("the daemon listens", () => fs.existsSync(manager.socket));
  await openFilesystem(sandbox);
  await manager.daemon();
});
