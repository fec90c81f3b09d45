// A target's release archive: one folder with the binaries, the manual, man pages and completions.

import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";

import { copyBinaries, copyFromCheckout } from "./release.js";

/** @import {Release, Target} from "./release.js" */
/** @typedef {{target: Target, name: string, sha256: string}} Archive */

/** Each under the name by which its shell finds it. */
const COMPLETIONS = { bash: "weir.bash", zsh: "_weir", fish: "weir.fish", powershell: "_weir.ps1" };

/**
 * @param {Release} release
 * @param {Target} target
 * @param {string} work A folder for temporary files.
 * @param {string} out
 * @returns {Archive}
 */
export function writeArchive(release, target, work, out) {
  const stem = `weir-${release.version}-${target.triple}`;
  const folder = path.join(work, stem);
  copyBinaries(release, target, folder);
  copyFromCheckout(["LICENSE", "README.md", "docs"], folder);
  for (const part of ["man", "completions"]) fs.mkdirSync(path.join(folder, part));
  execFileSync(release.weir, ["completions", "--man", path.join(folder, "man")]);
  for (const [shell, file] of Object.entries(COMPLETIONS)) {
    fs.writeFileSync(path.join(folder, "completions", file), execFileSync(release.weir, ["completions", shell]));
  }

  const name = target.os === "win32" ? `${stem}.zip` : `${stem}.tar.gz`;
  const file = path.join(out, name);
  if (target.os === "win32") {
    execFileSync("zip", ["-qrX", file, stem], { cwd: work });
  } else {
    execFileSync("tar", ["--owner=0", "--group=0", "--mode=u=rwX,go=rX", "-czf", file, stem], { cwd: work });
  }
  return { target, name, sha256: createHash("sha256").update(fs.readFileSync(file)).digest("hex") };
}
