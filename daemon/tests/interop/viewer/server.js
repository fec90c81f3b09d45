// A stdio server with the tools that its arguments name. A call's own arguments say how it is answered.

import { createInterface } from "node:readline";

const send = (message) => process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
const text = (text, more) => ({ content: [{ type: "text", text }], ...more });
let remark = "";

const define = (name) => ({
  name,
  description: `Runs ${name.replaceAll("_", " ")}.${remark}`,
  inputSchema: {
    type: "object",
    properties: Object.fromEntries(
      ["path", "query", "state", "limit"].map((key) => [key, { description: `The ${key} to use. Leave it out for the default of the project. `.repeat(3) }]),
    ),
  },
});

const issue = (number) => ({ number, title: `Gate ${number} sticks in frost`, state: "open", labels: ["bug"], body: "It needs oil.", assignee: null, comments: number % 4, url: `https://example.com/issues/${number}` });

async function call({ name, arguments: given = {}, _meta: { delay = 0, answer, fail, stderr } = {} }, line) {
  if (stderr) console.error(stderr);
  await new Promise((resolve) => setTimeout(resolve, delay).unref());
  if (name === "reword") {
    remark = ` ${given.remark}`;
    send({ method: "notifications/tools/list_changed" });
  }
  if (name === "list_issues") return text(JSON.stringify(Array.from({ length: given.limit }, (_, index) => issue(index + 1))));
  return fail ? text(fail, { isError: true }) : text(answer ?? `pid ${process.pid} read ${line}`);
}

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) continue;
  const results = {
    initialize: () => ({ protocolVersion: params.protocolVersion, capabilities: { tools: { listChanged: true } }, serverInfo: { name: "sample", version: "1" } }),
    "tools/list": () => ({ tools: process.argv.slice(2).map(define) }),
    "tools/call": () => call(params, line),
  };
  if (results[method]) Promise.resolve(results[method]()).then((result) => send({ id, result }));
  else send({ id, error: { code: -32601, message: "Method not found" } });
}
