// What a release is made of: its targets, their built binaries, and the names that follow from them.

import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";

/**
 * @typedef {object} Target
 * @property {string} triple Rust's name for it.
 * @property {"darwin" | "linux" | "win32"} os Node's name for the system.
 * @property {"arm64" | "x64"} cpu Node's name for the processor.
 */

/**
 * @typedef {object} Release
 * @property {string} version
 * @property {string} binaries The folder with a folder of binaries for each target.
 * @property {Target[]} targets Those that have been built.
 * @property {string} weir The binary that runs on this machine.
 * @property {string} [repository] The address of the project on GitHub.
 */

export const DESCRIPTION = "Local MCP proxy that logs traffic, cuts its tokens and keeps servers ready";
export const LICENSE = "MIT";
export const PROGRAMS = ["weir", "weir-shim"];
const CHECKOUT = path.resolve(import.meta.dirname, "../..");

/** @type {Target[]} */
const TARGETS = [
  { triple: "aarch64-apple-darwin", os: "darwin", cpu: "arm64" },
  { triple: "x86_64-apple-darwin", os: "darwin", cpu: "x64" },
  { triple: "aarch64-unknown-linux-gnu", os: "linux", cpu: "arm64" },
  { triple: "x86_64-unknown-linux-gnu", os: "linux", cpu: "x64" },
  { triple: "x86_64-pc-windows-msvc", os: "win32", cpu: "x64" },
];

/**
 * @param {string} binaries
 * @param {string} [repository]
 * @returns {Release}
 */
export function findRelease(binaries, repository) {
  if (repository !== undefined && !/^https:\/\/[\w.-]+\/[\w.-]+\/[\w.-]+$/.test(repository)) {
    throw new Error(`${repository} is not a repository's address. Give it as https://HOST/OWNER/NAME.`);
  }
  const folders = fs.readdirSync(binaries).filter((name) => !name.startsWith("."));
  const triples = TARGETS.map((target) => target.triple);
  const stray = folders.find((name) => !triples.includes(name));
  if (stray) throw new Error(`${path.join(binaries, stray)} is not named for a target. These are: ${triples.join(", ")}.`);
  const targets = TARGETS.filter((target) => folders.includes(target.triple));
  const host = targets.find(({ os, cpu }) => os === process.platform && cpu === process.arch);
  if (!host) throw new Error(`${binaries} has no binaries for this machine, which give the version and the man pages.`);
  const weir = path.resolve(binaries, host.triple, "weir");
  const version = execFileSync(weir, ["--version"], { encoding: "utf8" }).trim().replace(/^weir /, "");
  return { version, binaries, targets, weir, repository };
}

/**
 * Puts both binaries side by side in `folder`, since each looks for the other there.
 * @param {Release} release
 * @param {Target} target
 * @param {string} folder
 */
export function copyBinaries(release, target, folder) {
  fs.mkdirSync(folder, { recursive: true });
  for (const program of PROGRAMS) {
    const name = target.os === "win32" ? `${program}.exe` : program;
    fs.copyFileSync(path.join(release.binaries, target.triple, name), path.join(folder, name));
    fs.chmodSync(path.join(folder, name), 0o755);
  }
}

/**
 * @param {string[]} names Files and folders of the checkout.
 * @param {string} folder
 */
export function copyFromCheckout(names, folder) {
  for (const name of names) fs.cpSync(path.join(CHECKOUT, name), path.join(folder, name), { recursive: true });
}
