// A server on the official SDK that refuses `initialize`, and asks its questions by input-required results.

import { McpServer, inputRequired, inputResponse } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const said = (text) => ({ content: [{ type: "text", text }] });
const askName = inputRequired.elicit({ message: "Who is travelling?", requestedSchema: z.object({ name: z.string() }) });

/** Two rounds: the second has two questions, and carries the first one's answer in its state. */
function planTrip({ city }, { mcpReq }) {
  const [who, poem, where] = ["who", "poem", "where"].map((key) => inputResponse(mcpReq.inputResponses, key));
  if (poem.kind === "sampling" && where.kind === "roots") {
    return said(`${mcpReq.requestState()} goes to ${city} with "${poem.result.content.text}" from ${where.roots[0].name}`);
  }
  if (who.kind !== "elicit") return inputRequired({ inputRequests: { who: askName } });
  const messages = [{ role: "user", content: { type: "text", text: `Write about ${city}` } }];
  return inputRequired({
    requestState: who.content.name,
    inputRequests: { poem: inputRequired.createMessage({ messages, maxTokens: 50 }), where: inputRequired.listRoots() },
  });
}

function welcome({ mcpReq }) {
  const who = inputResponse(mcpReq.inputResponses, "who");
  if (who.kind !== "elicit") return inputRequired({ inputRequests: { who: askName } });
  return { messages: [{ role: "user", content: { type: "text", text: `Welcome, ${who.content.name}` } }] };
}

serveStdio(
  () => {
    const server = new McpServer({ name: "trips", version: "1.0.0" }, { instructions: "Plan a trip before you pack." });
    const description = "Plans a trip. It asks who travels, has a poem written for them, and looks where the project lies.";
    const city = z.string().describe("The city to travel to, by its English name, as in Lisbon or Kyoto");
    server.registerTool("plan_trip", { description, inputSchema: z.object({ city }) }, planTrip);
    server.registerPrompt("welcome", { description: "Greets the traveller" }, welcome);
    return server;
  },
  { legacy: "reject" },
);
