// A home of its own, with clients, `weir ui` and a browser.

import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { copyFileSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

export const BIN = resolve(process.env.WEIR_BIN_DIR);

export const launchBrowser = () => chromium.launch({ executablePath: process.env.CHROMIUM });

export class Scene {
  folder = mkdtempSync(join(tmpdir(), "weir-viewer-"));
  options = { cwd: this.folder, env: { PATH: `${BIN}:${process.env.PATH}`, HOME: this.folder, WEIR_HOME: join(this.folder, ".weir") } };
  /** Script errors, broken policies, dialogs and requests to anywhere else. */
  mishaps = [];
  #processes = [];
  #contexts = [];

  constructor(browser) {
    this.browser = browser;
    copyFileSync(new URL("server.js", import.meta.url), join(this.folder, "server.mjs"));
  }

  #start(program, args) {
    const child = spawn(join(BIN, program), args, { ...this.options, stdio: ["pipe", "pipe", "ignore"] });
    this.#processes.push(child);
    return { child, lines: createInterface({ input: child.stdout }) };
  }

  async client(name, tools, flags = []) {
    const { child, lines } = this.#start("weir-shim", ["--name", name, ...flags, "node", "server.mjs", ...tools]);
    const waiting = new Map();
    lines.on("line", (line) => waiting.get(JSON.parse(line).id)?.(JSON.parse(line)));
    const request = (method, params = "{}") =>
      new Promise((resolve) => {
        waiting.set(waiting.size, resolve);
        child.stdin.write(`{"jsonrpc":"2.0","id":${waiting.size - 1},"method":"${method}","params":${params}}\n`);
      });
    await request("initialize", JSON.stringify({ protocolVersion: "2025-11-25", capabilities: {}, clientInfo: { name: "sample-client", version: "1" } }));
    child.stdin.write('{"jsonrpc":"2.0","method":"notifications/initialized"}\n');
    await request("tools/list");
    const call = (name, given = {}, _meta = undefined) => request("tools/call", JSON.stringify({ name, arguments: given, _meta }));
    return { request, call };
  }

  async open(args = [], options = {}) {
    const [address] = await once(this.#start("weir", ["ui", "--no-open", ...args]).lines, "line");
    const permissions = ["clipboard-read", "clipboard-write"];
    const context = await this.browser.newContext({ viewport: { width: 1440, height: 800 }, permissions, ...options });
    this.#contexts.push(context);
    const page = await context.newPage();
    page.on("pageerror", (error) => this.mishaps.push(error.message));
    page.on("dialog", (dialog) => this.mishaps.push(`dialog: ${dialog.message()}`));
    page.on("console", (message) => /Content Security Policy|Trusted/.test(message.text()) && this.mishaps.push(message.text()));
    page.on("request", (request) => request.url().startsWith(new URL(address).origin) || this.mishaps.push(request.url()));
    await page.goto(address);
    return page;
  }

  async close() {
    await Promise.all(this.#contexts.map((context) => context.close()));
    const running = this.#processes.filter((child) => child.exitCode === null);
    await Promise.all(running.map((child) => (child.kill(), once(child, "exit"))));
    spawnSync(join(BIN, "weir"), ["stop"], this.options);
    rmSync(this.folder, { recursive: true, maxRetries: 5 });
  }
}
