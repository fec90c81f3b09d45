// The tools, prompts and resources that the suite's server scenarios ask for by name.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

/** @typedef {Record<string, any>} Json */
/**
 * @typedef {object} Call
 * @property {Json} params
 * @property {Json} capabilities
 * @property {(method: string, params: Json) => void} notify
 * @property {(data: string) => void} log
 * @property {(kind: string) => void} changed
 * @property {(request: Json) => Promise<Json>} ask
 */

export class Failure extends Error {
  /**
   * @param {number} code
   * @param {string} message
   * @param {Json} [data]
   */
  constructor(code, message, data) {
    super(message);
    this.error = { code, message, data };
  }
}

/** @param {string} value */
const text = (value) => ({ type: "text", text: value });
/** @param {unknown} value */
const say = (value) => ({ content: [text(typeof value === "string" ? value : JSON.stringify(value))] });
const data = btoa("binary content");
const image = { type: "image", mimeType: "image/png", data };
/** @param {string} uri */
const embedded = (uri) => ({ type: "resource", resource: { uri, mimeType: "text/plain", text: "embedded" } });

/** @param {Json} properties */
const form = (properties) => ({
  method: "elicitation/create",
  params: { message: "Please fill this in", requestedSchema: { type: "object", properties } },
});
const nameForm = form({ name: { type: "string" } });
const sampling = {
  method: "sampling/createMessage",
  params: { messages: [{ role: "user", content: text("Say something") }], maxTokens: 100 },
};
const roots = { method: "roots/list", params: {} };
const choices = ["one", "two"].map((value) => ({ const: value, title: value.toUpperCase() }));
const options = { type: "string", enum: ["one", "two"] };

/** The round that each state handed out leads to. */
const states = new Map();

/**
 * A stateless handler that asks each round's questions until they are answered.
 * @param {Json[]} rounds
 * @param {(answers: Json) => Json} finish
 * @returns {(call: Call) => Json}
 */
function asking(rounds, finish = (answers) => say(`state-ok ${JSON.stringify(answers)}`)) {
  return ({ params: { inputResponses, requestState } }) => {
    if (requestState !== undefined && !states.has(requestState)) throw new Failure(-32602, "unknown state");
    let round = states.get(requestState) ?? 0;
    if (Object.keys(rounds[round]).every((key) => inputResponses?.[key] instanceof Object)) round += 1;
    if (round === rounds.length) return finish(inputResponses);
    const state = randomUUID();
    states.set(state, round);
    return { resultType: "input_required", inputRequests: rounds[round], requestState: state };
  };
}

/**
 * @param {(step: number) => void} report
 */
async function inSteps(report) {
  for (const step of [0, 50, 100]) {
    report(step);
    await sleep(50);
  }
  return say("done");
}

/** @type {Record<string, (call: Call) => Json | Promise<Json>>} */
export const tools = {
  test_simple_text: () => say("simple"),
  test_image_content: () => ({ content: [image] }),
  test_audio_content: () => ({ content: [{ type: "audio", mimeType: "audio/wav", data }] }),
  test_embedded_resource: () => ({ content: [embedded("test://embedded-resource")] }),
  test_multiple_content_types: () => ({ content: [text("mixed"), image, embedded("test://mixed")] }),
  test_error_handling: () => ({ ...say("this tool always fails"), isError: true }),
  test_tool_with_logging: ({ log }) => inSteps((step) => log(`step ${step}`)),
  test_logging_tool: ({ log }) => inSteps((step) => log(`step ${step}`)),
  test_tool_with_progress: ({ params, notify }) =>
    inSteps((progress) => {
      const progressToken = params._meta?.progressToken;
      if (progressToken !== undefined) notify("notifications/progress", { progressToken, progress, total: 100 });
    }),
  test_sampling: async ({ ask }) => say(await ask(sampling)),
  test_elicitation: async ({ ask }) => say(await ask(form({ username: { type: "string" }, email: { type: "string" } }))),
  test_elicitation_sep1034_defaults: async ({ ask }) => {
    const fields = {
      name: { type: "string", default: "John Doe" },
      age: { type: "integer", default: 30 },
      score: { type: "number", default: 95.5 },
      status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
      verified: { type: "boolean", default: true },
    };
    return say(await ask(form(fields)));
  },
  test_elicitation_sep1330_enums: async ({ ask }) => {
    const fields = {
      untitledSingle: options,
      titledSingle: { type: "string", oneOf: choices },
      legacyEnum: { ...options, enumNames: ["One", "Two"] },
      untitledMulti: { type: "array", items: options },
      titledMulti: { type: "array", items: { anyOf: choices } },
    };
    return say(await ask(form(fields)));
  },
  test_missing_capability: ({ capabilities }) => {
    if (capabilities.sampling) return say("sampling is there");
    throw new Failure(-32021, "this tool needs sampling", { requiredCapabilities: { sampling: {} } });
  },
  test_trigger_tool_change: ({ changed }) => say(changed("tools") ?? "changed"),
  test_trigger_prompt_change: ({ changed }) => say(changed("prompts") ?? "changed"),
  test_region: ({ params }) => say(params.arguments),
  test_streaming_elicitation: asking([{ user_name: nameForm }]),
  test_input_required_result_elicitation: asking([{ user_name: nameForm }]),
  test_input_required_result_sampling: asking([{ capital_question: sampling }]),
  test_input_required_result_list_roots: asking([{ client_roots: roots }]),
  test_input_required_result_request_state: asking([{ confirm: nameForm }]),
  test_input_required_result_tampered_state: asking([{ confirm: nameForm }]),
  test_input_required_result_multiple_inputs: asking([{ user_name: nameForm, greeting: sampling, client_roots: roots }]),
  test_input_required_result_multi_round: asking([{ step1: nameForm }, { step2: nameForm }]),
  test_input_required_result_capabilities: (call) => {
    const questions = Object.entries({ sampling, elicitation: nameForm, roots });
    return asking([Object.fromEntries(questions.filter(([name]) => call.capabilities[name]))])(call);
  },
};

/** The tools' parameters, where they have any that matter. */
export const parameters = { test_region: { region: { type: "string", "x-mcp-header": "Region" } } };

/** @param {Json[]} contents */
const prompt = (...contents) => ({ messages: contents.map((content) => ({ role: "user", content })) });

/** @type {Record<string, (call: Call) => Json>} */
export const prompts = {
  test_simple_prompt: () => prompt(text("simple")),
  test_prompt_with_arguments: ({ params }) => prompt(text(JSON.stringify(params.arguments))),
  test_prompt_with_embedded_resource: ({ params }) => prompt(embedded(params.arguments.resourceUri), text("read it")),
  test_prompt_with_image: () => prompt(image, text("look at it")),
  test_input_required_result_prompt: asking([{ user_context: nameForm }], () => prompt(text("thanks"))),
};

/** @type {Record<string, Json>} */
export const resources = {
  "test://static-text": { mimeType: "text/plain", text: "static" },
  "test://static-binary": { mimeType: "image/png", blob: data },
  "test://watched-resource": { mimeType: "text/plain", text: "watched" },
};
