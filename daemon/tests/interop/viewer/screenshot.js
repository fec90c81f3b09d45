// Plays a scripted session and saves the viewer's pages as pictures. `docs/viewer.png` is its traffic-light.png.
// Usage: WEIR_BIN_DIR=target/debug CHROMIUM=/usr/bin/chromium node screenshot.js FOLDER

import { join } from "node:path";
import { Scene, launchBrowser } from "./scene.js";

const browser = await launchBrowser();
const scene = new Scene(browser);
const files = await scene.client("files", ["read_file", "write_file", "search_files", "move_file", "stat_file", "reword"]);
const tracker = await scene.client("tracker", ["list_issues", "get_issue", "create_issue", "close_issue", "add_label"], ["--mode", "lazy"]);
const database = await scene.client("database", ["run_query", "connect"]);

await files.call("reword", { remark: "It now follows links too." }, { answer: "Done" });
await files.request("tools/list");
for (let round = 1; round <= 8; round += 1) {
  await files.call("search_files", { query: `gate_${round}` }, { delay: 40 + ((round * 67) % 90), answer: `src/gates/gate_${round}.rs` });
  await files.call("read_file", { path: `src/gates/gate_${round}.rs` }, { delay: 2, answer: "pub fn open(gate: &mut Gate) { gate.lift(); }" });
  await tracker.call("get_issue", { args: { query: `#${round}` } }, { delay: 180 + ((round * 131) % 400), answer: `Gate ${round} sticks in frost` });
}
await database.call("connect", { path: "levels", password: "correct horse" }, { delay: 25, answer: "Connected to levels" });
database.call("run_query", { query: "update levels set high = true" }, { delay: 1e6, stderr: "waiting for a lock on table levels" });
await files.call("read_file", { path: "docs/frost.md" }, { delay: 3, fail: "ENOENT: no such file, docs/frost.md" });
await tracker.call("describe_tool", { name: "list_issues" });
await tracker.call("list_issues", { args: { state: "open", limit: 80 } }, { delay: 6400 });
await files.call("write_file", { path: "docs/frost.md" }, { delay: 9, answer: "Wrote 412 bytes" });
await tracker.call("close_issue", { args: { query: "#3" } }, { delay: 240, answer: "Closed #3" });

for (const colorScheme of ["light", "dark"]) {
  const page = await scene.open([], { colorScheme, viewport: { width: 1560, height: 860 } });
  await page.getByRole("option").filter({ hasText: '"limit":80' }).click();
  await page.getByText("The model got").waitFor();
  await page.mouse.move(0, 0);
  for (const [name, text] of [["traffic", "The server sent"], ["insights", "Calls by tool"], ["servers", "Folder"], ["changes", "follows links"]]) {
    await page.evaluate(`location.hash = "${name === "traffic" ? "" : name}"`);
    await page.locator(`#page-${name}`).getByText(text).first().waitFor();
    await page.screenshot({ path: join(process.argv[2], `${name}-${colorScheme}.png`) });
  }
}
await scene.close();
await browser.close();
