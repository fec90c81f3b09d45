// A small HTTP server on the official TypeScript SDK, which speaks both eras. It prints its port.

import { createServer } from "node:http";

import { toNodeHandler } from "@modelcontextprotocol/node";
import { createMcpHandler, McpServer } from "@modelcontextprotocol/server";

import { prompts, resources, tools } from "./features.js";

const PLAIN_TOOLS = /^test_(simple_text|image_content|audio_content|embedded_resource|multiple_content_types|error_handling)$/;

const handler = createMcpHandler(() => {
  const server = new McpServer({ name: "sdk-fixture", version: "1.0.0" });
  for (const name of Object.keys(tools).filter((name) => PLAIN_TOOLS.test(name))) {
    server.registerTool(name, { description: name }, tools[name]);
  }
  for (const name of ["test_simple_prompt", "test_prompt_with_image"]) {
    server.registerPrompt(name, { description: name }, prompts[name]);
  }
  for (const [uri, content] of Object.entries(resources)) {
    server.registerResource(uri, uri, { description: uri }, () => ({ contents: [{ uri, ...content }] }));
  }
  return server;
});

const listener = createServer(toNodeHandler(handler)).listen(0, "127.0.0.1", () => console.log(listener.address().port));
