// The npm packages: one with the binaries for each target, and `mcp-weir`, which has them all as optional
// dependencies. npm installs the one that fits, so nothing runs or is downloaded at install time.

import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";

import { DESCRIPTION, LICENSE, PROGRAMS, copyBinaries, copyFromCheckout } from "./release.js";

/** @import {Release, Target} from "./release.js" */

const NAME = "mcp-weir";

/**
 * The launcher finds the package by this name.
 * @param {Target} target
 */
const nameFor = ({ os, cpu }) => `${NAME}-${os}-${cpu}`;

/**
 * @param {Release} release
 * @param {Target} target
 * @param {string} work A folder for temporary files.
 * @param {string} out
 */
export function packPlatform(release, target, work, out) {
  const folder = path.join(work, nameFor(target));
  copyBinaries(release, target, path.join(folder, "bin"));
  pack(release, folder, out, {
    name: nameFor(target),
    description: `The binaries of ${NAME} for ${target.triple}`,
    os: [target.os],
    cpu: [target.cpu],
    libc: target.os === "linux" ? ["glibc"] : undefined,
    // Yarn would otherwise keep the binaries in a zip file, from where they cannot run.
    preferUnplugged: true,
  });
}

/**
 * @param {Release} release
 * @param {string} work A folder for temporary files.
 * @param {string} out
 */
export function packLauncher(release, work, out) {
  const folder = path.join(work, NAME);
  fs.cpSync(path.join(import.meta.dirname, "launcher"), folder, { recursive: true });
  copyFromCheckout(["README.md"], folder);
  pack(release, folder, out, {
    name: NAME,
    description: DESCRIPTION,
    keywords: ["mcp", "model-context-protocol", "proxy"],
    type: "module",
    // `npx mcp-weir` runs the command that has the package's name.
    bin: { ...Object.fromEntries(PROGRAMS.map((program) => [program, `${program}.js`])), [NAME]: "weir.js" },
    engines: { node: ">=18" },
    optionalDependencies: Object.fromEntries(release.targets.map((target) => [nameFor(target), release.version])),
  });
}

/**
 * @param {Release} release
 * @param {string} folder
 * @param {string} out
 * @param {{name: string} & Record<string, unknown>} fields
 */
function pack({ version, repository }, folder, out, { name, ...fields }) {
  const address = repository && { homepage: repository, repository: { type: "git", url: `git+${repository}.git` } };
  const manifest = { name, version, ...fields, license: LICENSE, ...address };
  fs.writeFileSync(path.join(folder, "package.json"), `${JSON.stringify(manifest, null, 2)}\n`);
  copyFromCheckout(["LICENSE"], folder);
  fs.mkdirSync(out, { recursive: true });
  execFileSync("npm", ["pack", "--loglevel=error", "--pack-destination", out], { cwd: folder });
}
