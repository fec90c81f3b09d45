import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { appendFileSync, existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import axe from "axe-core";
import { Scene, launchBrowser } from "./scene.js";

const MARKUP = `<img src=x onerror="alert(1)"><script>alert(2)</script>`;

const browser = await launchBrowser();
after(() => browser.close());

function scenario(name, play) {
  test(name, async (context) => {
    const scene = new Scene(browser);
    context.after(() => scene.close());
    await play(scene);
    assert.deepEqual(scene.mishaps, []);
  });
}

const rows = (page, text = "") => page.locator("#rows").getByRole("option").filter({ hasText: text });
const section = (page, heading) => page.locator("#detail section").filter({ has: page.getByRole("heading", { name: heading }) });
const shows = (locator, text) => locator.getByText(text).first().waitFor();
const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
const goTo = (page, name) => page.getByRole("navigation").getByRole("link", { name }).click();

scenario("markup in names, arguments, results, stderr and schemas stays text on every page", async (scene) => {
  const client = await scene.client("<b>server</b>", [MARKUP, "reword", "<i>unused</i>"]);
  await client.call(MARKUP, { [MARKUP]: MARKUP }, { fail: MARKUP, stderr: `stderr ${MARKUP}` });
  await client.call("reword", { remark: MARKUP });
  await client.request("tools/list");
  const page = await scene.open();
  await rows(page, `stderr ${MARKUP}`).waitFor();
  await page.locator(".row.failed").click();
  await shows(section(page, "Reply"), MARKUP);
  await press(page, "Replay");
  await shows(page.getByRole("dialog"), `Call ${MARKUP} on <b>server</b> again?`);
  await page.keyboard.press("Escape");
  for (const [name, id] of [["Insights", "insights"], ["Servers", "servers"], ["Tool changes", "changes"]]) {
    await goTo(page, name);
    await shows(page.locator(`#page-${id}`), "<script>alert(2)</script>");
  }
  assert.equal(await page.locator("main").locator("img, script, b, i").count(), 0);
});

scenario("text is never cut inside a character", async (scene) => {
  const page = await scene.open();
  const cuts = await page.evaluate(`import("/format.js").then(({ start }) => [2, 3].map((length) => start("a😀b", length)))`);
  assert.deepEqual(cuts, ["a", "a😀"]);
});

scenario("a call appears live, hangs in line, and gets its reply beside it", async (scene) => {
  const client = await scene.client("s", ["slow"]);
  const page = await scene.open();
  await rows(page, "tools/list").waitFor();
  const call = client.call("slow", { path: "a" }, { delay: 7000, answer: "at last", stderr: "still thinking" });
  await rows(page, /slow.*waiting/).click();
  await rows(page, /slow.*no reply for/).waitFor();
  await call;
  await rows(page, /slow.*"path":"a".*at last/).waitFor();
  await shows(section(page, "Reply"), "at last");
  await shows(section(page, "Meanwhile"), "still thinking");
});

scenario("filters and search keep each request beside its reply", async (scene) => {
  const [one, two] = [await scene.client("one", ["read"]), await scene.client("two", ["read"])];
  await one.call("read", { path: "needle" }, { answer: "first" });
  await two.call("read", { path: "b" }, { fail: "second" });
  const page = await scene.open();
  await rows(page, "second").waitFor();
  await page.keyboard.press("/");
  await page.keyboard.type("NEEDLE");
  await rows(page, "second").waitFor({ state: "detached" });
  await rows(page, /one.*needle.*first/).waitFor();
  await page.getByRole("searchbox").clear();
  await page.getByLabel("Errors").check();
  await rows(page, /two.*"path":"b".*second/).waitFor();
  await page.getByLabel("Server", { exact: true }).fill("one");
  await shows(page, "No entries match");
  await page.getByLabel("Before this time").fill("soon");
  await shows(page.getByRole("status"), "is not a time");
});

scenario("what the server sent is shown beside what the model got", async (scene) => {
  const client = await scene.client("s", ["list_issues"], ["--mode", "lazy"]);
  await client.call("list_issues", { args: { limit: 150 } });
  const page = await scene.open();
  await rows(page, '"limit":150').click();
  await shows(section(page, "The client sent"), "args:");
  assert.doesNotMatch(await section(page, "The server got").innerText(), /args:/);
  await shows(section(page, "The model got"), "read_result");
  const sent = section(page, "The server sent");
  await shows(sent, "[150] JSON in a string");
  await sent.getByRole("button", { name: "Show more (130 left)" }).click();
  await sent.getByRole("button", { name: "Show more (30 left)" }).click();
  await sent.getByText("149:").click();
  await shows(sent, "Gate 150 sticks in frost");
});

scenario("a call is copied and replayed exactly, after a confirmation, and never with masked arguments", async (scene) => {
  const client = await scene.client("s", ["echo", "login"]);
  const given = `{"n":12345678901234567890123,"text":"it's $(touch expanded)"}`;
  await client.request("tools/call", `{"name":"echo","arguments":${given}}`);
  await client.call("login", { password: "hunter2" }, { answer: "welcome" });
  const page = await scene.open();
  await rows(page, "welcome").click();
  await shows(page, "The log holds these arguments masked");
  assert.ok(await page.getByRole("button", { name: "Replay" }).isDisabled());

  const replays = [];
  page.on("request", (request) => request.method() === "POST" && replays.push(request.postData()));
  await rows(page, "touch expanded").click();
  await shows(section(page, "Request"), "12345678901234567890123");
  await press(page, "Copy as weir call");
  await shows(page.getByRole("status"), "Copied");
  const command = await page.evaluate("navigator.clipboard.readText()");
  await press(page, "Replay");
  await page.keyboard.press("Enter");
  await press(page, "Replay");
  await press(page, "Call it");
  await shows(section(page, "The replay returned"), given);
  assert.deepEqual(replays, [given]);

  assert.ok(execSync(command, scene.options).toString().includes(given));
  assert.ok(!existsSync(join(scene.folder, "expanded")));
});

scenario("a server's state and memory are shown, and the button restarts it", async (scene) => {
  const client = await scene.client("s", ["who"]);
  const pid = async () => (await client.call("who")).result.content[0].text.split(" ")[1];
  const before = await pid();
  const page = await scene.open();
  await goTo(page, "Servers");
  await page.getByRole("row", { name: new RegExp(`running.*${before}.*\\d MB`) }).waitFor();
  await press(page, "Restart s");
  await press(page, "Restart");
  await shows(page.getByRole("status"), "Restarted s");
  const now = await pid();
  assert.notEqual(now, before);
  await page.getByRole("cell", { name: now, exact: true }).waitFor();
});

scenario("insights chart the report and lead to the entries", async (scene) => {
  const client = await scene.client("s", ["list_issues", "hang", "unused"], ["--mode", "lazy"]);
  client.call("hang", {}, { delay: 1e6 });
  await client.call("list_issues", { limit: 100 });
  const page = await scene.open();
  await goTo(page, "Insights");
  for (const name of [/^Calls per/, /^Latency/, /^Errors per/, /^Tokens saved per day/]) await page.getByRole("img", { name }).waitFor();
  const report = JSON.parse(execSync("weir report --json", scene.options));
  await shows(page.locator(".figures"), report.totalTokensSaved.toLocaleString("en"));
  await page.getByRole("article").filter({ hasText: "Largest results" }).getByRole("link").click();
  await shows(section(page, "The client sent").or(section(page, "Request")), "limit:");
  await goTo(page, "Insights");
  await page.getByRole("link", { name: "hang", exact: true }).click();
  await page.locator("#detail").getByRole("heading", { name: "hang" }).waitFor();
});

scenario("it works by keyboard, and both themes pass the accessibility checks", async (scene) => {
  const client = await scene.client("s", ["read", "reword"]);
  await client.call("reword", { remark: "New." });
  await client.request("tools/list");
  await client.call("read", { path: "older" }, { fail: "no" });
  await client.call("read", { path: "newer" });
  const page = await scene.open([], { colorScheme: "dark" });
  await rows(page, "newer").waitFor();
  while (!(await page.evaluate(`document.activeElement.id === "rows"`))) await page.keyboard.press("Tab");
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("j");
  await shows(section(page, "Request"), "older");
  await page.keyboard.press("Enter");
  await page.keyboard.press("Tab");
  assert.equal(await page.evaluate("document.activeElement.ariaLabel"), "Close");

  await page.evaluate(axe.source);
  const backgrounds = new Set();
  for (const toggle of ["Light", "Dark"]) {
    for (const [key, id, text] of [["2", "insights", "Calls by tool"], ["3", "servers", "Folder"], ["4", "changes", "New."], ["1", "traffic", "newer"]]) {
      await page.keyboard.press(key);
      await shows(page.locator(`#page-${id}`), text);
      const { violations } = await page.evaluate("axe.run()");
      assert.deepEqual(violations.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`), []);
    }
    backgrounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"));
    await press(page, toggle);
  }
  assert.equal(backgrounds.size, 2);
  await page.locator("#rows").press("Escape");
  await page.locator("#detail").waitFor({ state: "hidden" });
});

scenario("with a million entries on disk the page holds a screenful, and scrolls down and back without a gap", async (scene) => {
  const logs = join(scene.options.env.WEIR_HOME, "logs");
  mkdirSync(logs, { recursive: true, mode: 0o700 });
  const entry = (n) => `{"timestamp":"2026-03-31T10:00:00.000Z","type":"stderr","server":"s","connection":"c","message":"line ${n}."}\n`;
  for (let start = 0; start < 1e6; start += 1e4) {
    appendFileSync(join(logs, `20260331T10000${Math.floor(start / 2e5)}.000Z.ndjson`), Array.from({ length: 1e4 }, (_, n) => entry(start + n)).join(""));
  }
  const page = await scene.open();
  await rows(page, "line 999999.").waitFor();
  const scrollUntil = async (top, isThere) => {
    for (let numbers = []; !isThere(numbers); ) {
      await page.evaluate(`document.getElementById("rows").scrollTop = ${top}; new Promise(requestAnimationFrame)`);
      numbers = (await rows(page).allInnerTexts()).map((text) => Number(/line (\d+)/.exec(text)[1]));
      assert.ok(numbers.length < 60 && numbers.every((number, index) => number === numbers[0] - index), String(numbers));
    }
  };
  await scrollUntil(1e9, ([first]) => first < 992_000);
  assert.ok((await page.evaluate(`document.getElementById("rows").scrollHeight`)) <= 6000 * 30);
  await scrollUntil(0, ([first]) => first === 999_999);
  await page.getByRole("searchbox").fill("line 17.");
  await rows(page, "line 17.").waitFor();
});

scenario("an old tumiki-proxy log with a torn last line opens", async (scene) => {
  const old = readFileSync(new URL("../../log/tumiki.ndjson", import.meta.url), "utf8");
  writeFileSync(join(scene.folder, "old.log"), old + old.slice(0, 50));
  const page = await scene.open(["old.log"]);
  await rows(page, /login.*\[masked\].*Denied.*250 ms/).click();
  await shows(section(page, "Meanwhile"), "checking");
  await goTo(page, "Insights");
  await page.getByRole("row", { name: /node login 1 100.0%/ }).waitFor();
});
