// A test's own home folder, project folder and daemon.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

export const execute = promisify(execFile);
export const REPOSITORY = path.resolve(import.meta.dirname, "../../../..");
export const BIN_DIR = path.resolve(process.env.WEIR_BIN_DIR ?? path.join(REPOSITORY, "target/debug"));
export const GREETING = "Grüße from the weir 🌊\n";

export class Sandbox {
  #endings = [];

  /** All that it started is ended with the test `t`. */
  constructor(t, binDir = BIN_DIR) {
    this.binDir = binDir;
    this.home = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "weir-")));
    this.env = { PATH: process.env.PATH, HOME: this.home, WEIR_HOME: path.join(this.home, ".weir") };
    this.project = path.join(this.home, "project");
    fs.mkdirSync(this.project);
    fs.writeFileSync(path.join(this.project, "greeting.txt"), GREETING);
    t.after(async () => {
      for (const ending of this.#endings.reverse()) await ending();
      await execute(path.join(BIN_DIR, "weir"), ["stop"], { env: this.env });
      fs.rmSync(this.home, { recursive: true });
    });
  }

  atEnd(ending) {
    this.#endings.push(ending);
  }

  shim(...words) {
    return [path.join(this.binDir, "weir-shim"), ...words];
  }

  async weir(...words) {
    return (await execute(path.join(this.binDir, "weir"), words, { env: this.env, cwd: this.project })).stdout;
  }

  async status() {
    return JSON.parse(await this.weir("status", "--json"));
  }

  async serverPids() {
    return (await this.status()).servers.map((server) => server.pid).filter(Boolean);
  }
}

export async function until(what, condition) {
  const deadline = Date.now() + 30_000;
  for (;;) {
    const outcome = await condition();
    if (outcome) return outcome;
    assert.ok(Date.now() < deadline, `timed out waiting until ${what}`);
    await sleep(25);
  }
}

/** A container's first process may never reap an orphan, so a zombie counts as ended. */
export async function hasEnded(pid) {
  const { stdout } = await execute("ps", ["-o", "stat=", "-p", pid]).catch((error) => {
    if (error.code !== 1) throw error;
    return error;
  });
  return /^\s*(Z|$)/.test(stdout);
}
