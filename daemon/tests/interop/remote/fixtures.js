// Real servers on loopback, a TLS front with a private authority, and shims in a home of their own.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { request } from "node:http";
import { createSecureServer } from "node:http2";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";

const here = import.meta.dirname;
const home = mkdtempSync(join(tmpdir(), "weir-remote-"));
const env = { PATH: process.env.PATH ?? "", WEIR_HOME: home };
/** @type {(() => void)[]} */
const cleanups = [];

/** @param {string} name */
const binary = (name) => join(process.env.WEIR_BIN_DIR ?? "", name);

after(() => {
  cleanups.forEach((cleanup) => cleanup());
  execFileSync(binary("weir"), ["stop"], { env });
  rmSync(home, { recursive: true });
});

/**
 * Starts a server that prints its port.
 * @param {string} command
 * @param {string[]} args
 */
async function start(command, args) {
  const child = spawn(command, args, { cwd: here, stdio: ["ignore", "pipe", "ignore"] });
  cleanups.push(() => child.kill("SIGKILL"));
  for await (const line of createInterface({ input: child.stdout })) {
    child.stdout.resume();
    if (/^\d+$/.test(line)) return Number(line);
  }
  throw new Error(`${command} printed no port`);
}

/** @param {"streamableHttp" | "sse"} transport */
export const everything = (transport) =>
  start(process.execPath, [
    "--import=./loopback.js",
    "node_modules/@modelcontextprotocol/server-everything/dist/index.js",
    transport,
  ]);

export const python = () => start(join(here, ".venv/bin/python"), ["server.py"]);

/**
 * Puts TLS and HTTP/2 in front of a port. `versions` collects the HTTP versions that clients use.
 * @param {number} port
 */
export async function behindTls(port) {
  const folder = mkdtempSync(join(home, "tls-"));
  /** @param {string} args */
  const issue = (args) =>
    execFileSync("openssl", `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes ${args}`.split(" "), {
      cwd: folder,
      stdio: "ignore",
    });
  issue("-subj /CN=authority -keyout ca.key -out ca.pem");
  issue(
    "-subj /CN=server -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key " +
      "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
  );
  /** @type {Set<string>} */
  const versions = new Set();
  const [key, cert] = ["key.pem", "cert.pem"].map((name) => readFileSync(join(folder, name)));
  const front = createSecureServer({ key, cert, allowHTTP1: true }, (incoming, outgoing) => {
    versions.add(incoming.httpVersion);
    const headers = Object.fromEntries(Object.entries(incoming.headers).filter(([name]) => !name.startsWith(":")));
    const upstream = request({ host: "127.0.0.1", port, method: incoming.method, path: incoming.url, headers });
    upstream.on("error", () => outgoing.destroy());
    upstream.on("response", (response) => {
      for (const name of ["connection", "keep-alive", "transfer-encoding"]) delete response.headers[name];
      response.on("error", () => outgoing.destroy());
      response.pipe(outgoing.writeHead(response.statusCode ?? 502, response.headers));
    });
    outgoing.on("close", () => upstream.destroy());
    incoming.pipe(upstream);
  });
  front.on("session", (session) => cleanups.push(() => session.destroy()));
  cleanups.push(() => front.close());
  await once(front.listen(0, "127.0.0.1"), "listening");
  return { origin: `https://127.0.0.1:${front.address().port}`, authority: join(folder, "ca.pem"), versions };
}

/**
 * What an SDK's stdio transport needs to reach `url` through the shim.
 * @param {string} url
 * @param {string[]} options
 */
export const shim = (url, ...options) => ({ command: binary("weir-shim"), args: [...options, "--http", url], env });
