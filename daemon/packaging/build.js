#!/usr/bin/env node
// Turns built binaries into the files of a release. It needs GNU tar, zip and npm.

import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { parseArgs } from "node:util";

import { writeArchive } from "./archive.js";
import { formula } from "./homebrew.js";
import { packLauncher, packPlatform } from "./npm.js";
import { findRelease } from "./release.js";

const USAGE = `usage: build.js BINARIES OUT [--repository URL]

  BINARIES      holds a folder for each target, named by its triple, with weir and weir-shim in it
  OUT           a new or empty folder
  --repository  the project's address on GitHub; without it there is no Homebrew formula`;

/** @param {string} work A folder for temporary files. */
function build(work) {
  const { values, positionals } = parseArgs({ options: { repository: { type: "string" } }, allowPositionals: true });
  if (positionals.length !== 2) throw new Error(USAGE);
  const release = findRelease(positionals[0], values.repository);
  const out = path.resolve(positionals[1]);
  fs.mkdirSync(out, { recursive: true });
  if (fs.readdirSync(out).length > 0) throw new Error(`${out} is not empty, and all that is in it would be published.`);

  const archives = release.targets.map((target) => writeArchive(release, target, work, out));
  fs.writeFileSync(path.join(out, "SHA256SUMS"), archives.map(({ sha256, name }) => `${sha256}  ${name}\n`).join(""));
  if (release.repository) fs.writeFileSync(path.join(out, "weir.rb"), formula(release, archives));
  for (const target of release.targets) packPlatform(release, target, work, path.join(out, "npm/platforms"));
  packLauncher(release, work, path.join(out, "npm"));
  console.log(`Weir ${release.version} for ${release.targets.map(({ triple }) => triple).join(", ")} is in ${out}`);
}

const work = fs.mkdtempSync(path.join(os.tmpdir(), "weir-packaging-"));
try {
  build(work);
} catch (error) {
  console.error(error instanceof Error ? error.message : error);
  process.exitCode = 1;
} finally {
  fs.rmSync(work, { recursive: true });
}
