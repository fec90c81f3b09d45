import assert from "node:assert/strict";
import { test } from "node:test";

import { Client as ModernClient } from "@modelcontextprotocol/client";
import { StdioClientTransport as ModernStdio } from "@modelcontextprotocol/client/stdio";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { CreateMessageRequestSchema, ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

import { behindTls, everything, python, shim } from "./fixtures.js";

const info = { name: "interop", version: "1" };

async function tour(transport) {
  const client = new Client(info, { capabilities: { sampling: {}, elicitation: {} } });
  const sampled = { role: "assistant", model: "none", content: { type: "text", text: "sampled é" } };
  client.setRequestHandler(CreateMessageRequestSchema, () => sampled);
  client.setRequestHandler(ElicitRequestSchema, () => ({ action: "decline" }));
  await client.connect(transport);
  try {
    const call = (name, args, options) => client.callTool({ name, arguments: args }, undefined, options);
    let firstStep;
    const onprogress = (step) => (firstStep ??= step);
    const results = await Promise.all([
      call("echo", { message: "line\nbreak 世界 ".repeat(2000) }),
      call("get-tiny-image", {}),
      call("trigger-long-running-operation", { duration: 0.3, steps: 3 }, { onprogress }),
      client.listPrompts(),
      client.listResourceTemplates(),
    ]);
    results.push(await call("trigger-sampling-request", { prompt: "hi" }));
    results.push(await call("trigger-elicitation-request", {}));
    assert.deepEqual(results.filter((result) => result.isError), []);
    assert.equal(firstStep.progress, 1);
    return { results, tools: await client.listTools(), server: client.getServerVersion() };
  } finally {
    await client.close();
  }
}

async function modern(t, parameters) {
  const client = new ModernClient(info, { versionNegotiation: { mode: "auto" } });
  t.after(() => client.close());
  await client.connect(new ModernStdio(parameters));
  return client;
}

for (const [transport, path, Direct] of [
  ["streamableHttp", "/mcp", StreamableHTTPClientTransport],
  ["sse", "/sse", SSEClientTransport],
]) {
  test(`server-everything over ${transport}`, async (t) => {
    const port = await everything(transport);
    const url = `http://127.0.0.1:${port}${path}`;
    const direct = await tour(new Direct(new URL(url)));

    await t.test("gives the same results through the shim", async () => {
      assert.deepEqual(await tour(new StdioClientTransport(shim(url))), direct);
    });

    await t.test("gives them over HTTP/2 and TLS with a private authority", async () => {
      const { origin, authority, versions } = await behindTls(port);
      assert.deepEqual(await tour(new StdioClientTransport(shim(origin + path, "--ca-file", authority))), direct);
      assert.deepEqual([...versions], ["2.0"]);
      await assert.rejects(tour(new StdioClientTransport(shim(origin + path))), /TLS failed.*--ca-file/);
    });

    await t.test("serves a client that opens with server/discover", async (t) => {
      const client = await modern(t, shim(url));
      const { content } = await client.callTool({ name: "echo", arguments: { message: "hi" } });
      assert.equal(content[0].text, "Echo: hi");
    });
  });
}

test("a Python SDK server", async (t) => {
  const port = await python();
  const url = `http://127.0.0.1:${port}/mcp`;

  await t.test("serves a client that opens with initialize", async (t) => {
    const client = new Client(info);
    t.after(() => client.close());
    await client.connect(new StdioClientTransport(shim(url)));
    const { structuredContent } = await client.callTool({ name: "add", arguments: { a: 2, b: 3 } });
    assert.deepEqual(structuredContent, { result: 5 });
  });

  await t.test("serves a stateless client over TLS, with headers, progress and a subscription", async (t) => {
    const { origin, authority } = await behindTls(port);
    const client = await modern(t, shim(`${origin}/mcp`, "--ca-file", authority));
    assert.equal(client.getNegotiatedProtocolVersion(), "2026-07-28");
    const { content } = await client.callTool({ name: "locate", arguments: { region: "Zürich" } });
    assert.equal(content[0].text, "in Zürich");

    const changed = new Promise((resolve) => client.setNotificationHandler("notifications/tools/list_changed", resolve));
    await client.listen({ toolsListChanged: true });
    const progressed = new Promise((onprogress) => void client.callTool({ name: "count" }, { onprogress }));
    assert.equal((await progressed).progress, 1);
    await changed;
  });

  await t.test("gets its headers from behind a stub", async (t) => {
    const client = await modern(t, shim(url, "--mode", "lazy"));
    const { tools } = await client.listTools();
    assert.doesNotMatch(JSON.stringify(tools), /x-mcp-header/);
    const { content } = await client.callTool({ name: "locate", arguments: { args: { region: "west" } } });
    assert.equal(content[0].text, "in west");
  });
});
