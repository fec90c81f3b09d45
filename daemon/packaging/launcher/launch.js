// Runs a native binary in this process's place: with its stdio and signals, and ending as it ends.

import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { constants } from "node:os";

const IS_WINDOWS = process.platform === "win32";
/** @type {NodeJS.Signals[]} */
const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"];

/** @param {string} program */
export function launch(program) {
  const binary = locate(program);
  const child = spawn(binary, process.argv.slice(2), { stdio: "inherit" });
  // A Windows console signals the child itself, and `kill` there would leave it no time to finish.
  for (const signal of SIGNALS) process.on(signal, () => IS_WINDOWS || child.kill(signal));
  child.on("error", (error) => fail(`cannot run ${binary}: ${error.message}`));
  child.on("exit", (code, signal) => {
    if (!signal) process.exit(code ?? 1);
    // Node ignores some signals, for which a shell's status is the nearest thing.
    process.exitCode = 128 + constants.signals[signal];
    process.removeAllListeners(signal);
    // SIGUSR1 would open Node's debugger.
    if (signal !== "SIGUSR1") process.kill(process.pid, signal);
  });
}

/** @param {string} program */
function locate(program) {
  const platform = `mcp-weir-${process.platform}-${process.arch}`;
  try {
    return createRequire(import.meta.url).resolve(`${platform}/bin/${program}${IS_WINDOWS ? ".exe" : ""}`);
  } catch {
    return fail(
      `the package ${platform}, which holds the binaries, is not installed. Install mcp-weir again without ` +
        "--omit=optional. There are binaries for macOS and glibc Linux (arm64, x64) and Windows (x64); " +
        "elsewhere, build Weir with cargo.",
    );
  }
}

/**
 * @param {string} reason
 * @returns {never}
 */
function fail(reason) {
  console.error(`weir: ${reason}`);
  process.exit(1);
}
