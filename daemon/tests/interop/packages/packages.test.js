// What a release publishes, installed as a user would, does the main job.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { after, before, describe, it } from "node:test";

import { CLIENTS, connect } from "../sdk/clients.js";
import { BIN_DIR, REPOSITORY, Sandbox, execute, hasEnded, until } from "../sdk/sandbox.js";
import { FILESYSTEM, take } from "../sdk/servers.js";
import { manifestOf, serveRegistry } from "./registry.js";

const ADDRESS = "https://example.com/owner/weir";
const HOST = `${os.machine()}-unknown-linux-gnu`;
const UNIX = ["apple-darwin", "unknown-linux-gnu"].flatMap((system) => [`aarch64-${system}`, `x86_64-${system}`]);
const WINDOWS = "x86_64-pc-windows-msvc";
const PLATFORM_PACKAGE = `mcp-weir-linux-${process.arch}`;

const work = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "weir-packages-")));
const [binaries, out] = [path.join(work, "binaries"), path.join(work, "out")];
const version = fs.readFileSync(path.join(REPOSITORY, "Cargo.toml"), "utf8").match(/^version = "(.*)"/m)[1];
const build = (...words) => execute(path.join(REPOSITORY, "daemon/packaging/build.js"), words);
const tarballs = () =>
  fs
    .readdirSync(out, { recursive: true })
    .filter((name) => name.endsWith(".tgz"))
    .map((name) => path.join(out, name));

/** Only this machine's binaries run, so a line of text stands in for each of the others. */
function layOutBinaries() {
  for (const triple of [...UNIX, WINDOWS]) {
    fs.mkdirSync(path.join(binaries, triple), { recursive: true });
    for (const program of ["weir", "weir-shim"]) {
      const file = path.join(binaries, triple, triple === WINDOWS ? `${program}.exe` : program);
      if (triple === HOST) fs.symlinkSync(path.join(BIN_DIR, program), file);
      else fs.writeFileSync(file, `${program} for ${triple}`);
    }
  }
}

/** Reads a file through a stub, from a daemon that runs from the folder `native`. */
async function doMainJob(sandbox, native) {
  const session = await connect(CLIENTS[0], sandbox, sandbox.shim("--mode", "lazy", ...FILESYSTEM.command));
  assert.ok((await session.send("tools/list")).tools.some(({ name }) => name === "describe_tool"));
  await take(session, FILESYSTEM.steps[0], ({ name, arguments: args }) => ({ name, arguments: { args } }));
  assert.equal(fs.readlinkSync(`/proc/${(await sandbox.status()).pid}/exe`), path.join(native, "weir"));
  await until("the call is in the log", async () => (await sandbox.weir("logs")).includes("read_text_file"));
  assert.match(await sandbox.weir("demo"), /tokens/);
}

describe("a release", () => {
  let registry;
  before(async () => {
    layOutBinaries();
    await build(binaries, out, "--repository", ADDRESS);
    registry = await serveRegistry(tarballs());
  });
  after(() => {
    registry?.close();
    fs.rmSync(work, { recursive: true });
  });

  const npm = (command, ...words) =>
    execute(command, [`--registry=${registry.url}`, "--no-audit", "--no-update-notifier", ...words], {
      env: { PATH: process.env.PATH, HOME: work },
      cwd: work,
    });

  it("has a Linux archive that does the main job, with man pages and completions", async (t) => {
    const folder = path.join(work, `weir-${version}-${HOST}`);
    await execute("tar", ["-xzf", path.join(out, `${path.basename(folder)}.tar.gz`)], { cwd: work });
    const read = (name) => fs.readFileSync(path.join(folder, name), "utf8");
    assert.match(read("LICENSE"), /MIT/);
    assert.match(read("README.md"), /weir-shim/);
    for (const page of ["weir.1", "weir-shim.1"]) assert.match(read(`man/${page}`), /^\.TH /m);
    for (const name of ["weir.bash", "_weir", "weir.fish", "_weir.ps1"]) assert.match(read(`completions/${name}`), /restart/);
    await doMainJob(new Sandbox(t, folder), folder);
  });

  it("has each other target's own binaries in its archive", async () => {
    for (const triple of UNIX.filter((triple) => triple !== HOST)) {
      const stem = `weir-${version}-${triple}`;
      const { stdout } = await execute("tar", ["-xzOf", path.join(out, `${stem}.tar.gz`), `${stem}/weir-shim`]);
      assert.equal(stdout, `weir-shim for ${triple}`);
    }
    const stem = `weir-${version}-${WINDOWS}`;
    await execute("python3", ["-m", "zipfile", "--extract", path.join(out, `${stem}.zip`), work]);
    assert.equal(fs.readFileSync(path.join(work, stem, "weir-shim.exe"), "utf8"), `weir-shim for ${WINDOWS}`);
  });

  it("has the archives' real checksums in SHA256SUMS and in the formula", async () => {
    const checked = await execute("sha256sum", ["--check", "--strict", "SHA256SUMS"], { cwd: out });
    assert.equal(checked.stdout.match(/: OK$/gm).length, 5);
    const formula = fs.readFileSync(path.join(out, "weir.rb"), "utf8");
    for (const triple of UNIX) {
      const name = `weir-${version}-${triple}.tar.gz`;
      const [sum] = (await execute("sha256sum", [name], { cwd: out })).stdout.split(" ");
      const system = formula.match(RegExp(`^  on_${triple.includes("apple") ? "macos" : "linux"} do$[^]*?^  end`, "m"))[0];
      const processor = triple.startsWith("aarch64") ? "arm" : "intel";
      const download = `on_${processor} do url "${ADDRESS}/releases/download/v${version}/${name}" sha256 "${sum}" end`;
      assert.ok(system.replace(/\s+/g, " ").includes(download), `${download} is not in:\n${system}`);
    }
  });

  it("is refused for a misnamed target, a bad address or a folder in use", async () => {
    await assert.rejects(build(work, path.join(work, "unused")), /is not named for a target/);
    await assert.rejects(build(binaries, path.join(work, "unused"), "--repository", 'https://x/"#{y}"/z'), /not a repository/);
    await assert.rejects(build(binaries, out), /is not empty/);
  });

  describe("on npm", () => {
    const prefix = path.join(work, "global");
    const dependencies = path.join(prefix, "lib/node_modules/mcp-weir/node_modules");
    const [launchers, native] = [path.join(prefix, "bin"), path.join(dependencies, PLATFORM_PACKAGE, "bin")];
    before(() => npm("npm", "install", "--global", "--prefix", prefix, "mcp-weir"));

    it("installs only this machine's binaries, and runs no script", async () => {
      assert.deepEqual(fs.readdirSync(dependencies).filter((name) => !name.startsWith(".")), [PLATFORM_PACKAGE]);
      assert.equal(tarballs().length, 6);
      for (const tarball of tarballs()) assert.equal((await manifestOf(tarball)).scripts, undefined);
    });

    it("does the main job through the launchers", (t) => doMainJob(new Sandbox(t, launchers), native));

    it("passes on the server's arguments and exit status", async (t) => {
      const sandbox = new Sandbox(t, launchers);
      const [shim, ...words] = sandbox.shim("sh", "-c", 'echo "$1"; exit 7', "sh", "two words");
      await assert.rejects(execute(shim, words, { env: sandbox.env }), { code: 7, stdout: "two words\n" });
    });

    it("ends the shim and the server when the launcher is told to end", async (t) => {
      const sandbox = new Sandbox(t, launchers);
      const [shim, ...words] = sandbox.shim("sh", "-c", "echo $$; exec sleep 60");
      // Its stdin stays open, so only the signal can end the shim.
      const feeder = spawn("sleep", ["60"]);
      sandbox.atEnd(() => feeder.kill());
      const launcher = spawn(shim, words, { env: sandbox.env, stdio: [feeder.stdout, "pipe", "inherit"] });
      const server = Number(await once(launcher.stdout, "data"));
      launcher.kill("SIGTERM");
      assert.deepEqual(await once(launcher, "exit"), [null, "SIGTERM"]);
      await until("the server has ended", () => hasEnded(server));
    });

    it("runs as `npx mcp-weir`", async () => {
      assert.equal((await npm("npx", "--yes", "mcp-weir", "--version")).stdout, `weir ${version}\n`);
    });

    it("names the missing package where optional ones were left out", async () => {
      const project = path.join(work, "without");
      await npm("npm", "install", "--prefix", project, "--omit=optional", "mcp-weir");
      const weir = path.join(project, "node_modules/.bin/weir");
      await assert.rejects(execute(weir, ["--version"]), { code: 1, stderr: RegExp(`${PLATFORM_PACKAGE}.*--omit=optional`) });
    });
  });
});
