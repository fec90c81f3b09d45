// The insights page: what `weir report` says, with charts.

import * as api from "./api.js";
import { chart } from "./charts.js";
import { badge, button, byId, card, element, fill, notify, table } from "./dom.js";
import * as format from "./format.js";

/** @typedef {{calls: number, errors: number, errorRate: number, p50Ms: number, p95Ms: number, p99Ms: number}} Stats */
/** @typedef {{cursor: string, timestamp: string, server: string, tool: string}} Place */

/**
 * @typedef {object} Findings
 * @property {(Stats & {server: string, tools: (Stats & {tool: string})[]})[]} servers
 * @property {(Stats & {start: string})[]} timeline
 * @property {number} bucketSeconds
 * @property {(Place & {bytes: number})[]} largestResults
 * @property {number} unansweredCount
 * @property {(Place & {method: string, cancelled: boolean})[]} unanswered
 * @property {{server: string, tools: string[], of: number, tokensPerRequest: number}[]} unusedTools
 * @property {{server: string, flags: string[], reason: string}[]} advice
 */

/**
 * @typedef {object} Report
 * @property {number} totalTokensSaved
 * @property {number} avgSavingsRatio
 * @property {{dollarsPerMonth: number, price: number, requestsPerDay: number}} projected
 * @property {{date: string, tokensSaved: number}[]} days
 * @property {Stats & Findings} analysis
 */

const PERIODS = [["1h", "Hour"], ["24h", "Day"], ["7d", "Week"], ["", "All"]];
const UNITS = new Map([[1, "second"], [60, "minute"], [3600, "hour"], [86_400, "day"]]);
const MAX_UNANSWERED_ROWS = 8;
const MAX_TOOL_ROWS = 200;

const page = byId("page-insights");
let since = "";

/**
 * @param {AbortSignal} left
 * @param {URLSearchParams} link
 */
export function open(left, link) {
  const content = element("div.cards", {}, element("p.empty", {}, "Reading the log…"));
  const load = async (/** @type {string} */ period) => {
    since = period;
    choices.forEach((choice, index) => choice.setAttribute("aria-pressed", String(PERIODS[index][0] === period)));
    const report = await api.get("report", { since }, left);
    if (since === period) fill(content, cards(report));
  };
  const choices = PERIODS.map(([period, label]) => button(label, () => load(period)));
  fill(page, element("div.toolbar", { role: "group", "aria-label": "Period" }, choices), content);
  load(link.get("since") ?? since).catch(notify);
}

/** @param {Report} report */
function cards(report) {
  const { analysis, days } = report;
  const { timeline, bucketSeconds } = analysis;
  const label = (/** @type {string} */ start) =>
    bucketSeconds >= 3 * 3600 ? format.day(start) : format.clock(start).slice(0, bucketSeconds < 60 ? 8 : 5);
  const times = timeline.map(({ start }) => label(start));
  const series = (/** @type {string} */ name, /** @type {string} */ tone, /** @type {keyof Stats} */ key) => ({
    name,
    tone,
    values: timeline.map((bucket) => (bucket.calls > 0 ? bucket[key] : undefined)),
  });
  const saved = { name: "saved", tone: "good", values: days.map(({ tokensSaved }) => tokensSaved) };
  const per = UNITS.get(bucketSeconds) ?? format.duration(bucketSeconds * 1000);
  const [urgent, others] = findings(analysis);
  return [
    figures(report),
    urgent.length > 0 && element("div.urgent", {}, urgent),
    chart(`Calls per ${per}`, "bars", times, [series("calls", "accent", "calls")], format.compact),
    chart("Latency", "lines", times, [series("p50", "accent", "p50Ms"), series("p95", "warn", "p95Ms")], format.duration),
    chart(`Errors per ${per}`, "bars", times, [series("errors", "bad", "errors")], format.compact),
    chart("Tokens saved per day", "bars", days.map(({ date }) => format.day(`${date}T12:00`)), [saved], format.compact),
    ...others,
  ];
}

/** @param {Report} report */
function figures({ analysis, totalTokensSaved, avgSavingsRatio, projected }) {
  const money = projected.dollarsPerMonth.toLocaleString("en", { style: "currency", currency: "USD" });
  const all = [
    ["Tool calls", format.count(analysis.calls), `${format.count(analysis.unansweredCount)} never answered`],
    ["Errors", format.percent(analysis.errorRate), `${format.count(analysis.errors)} in all`],
    ["p95 latency", format.duration(analysis.p95Ms), `p50 ${format.duration(analysis.p50Ms)}, p99 ${format.duration(analysis.p99Ms)}`],
    [totalTokensSaved < 0 ? "Tokens lost" : "Tokens saved", format.count(Math.abs(totalTokensSaved)), `${format.percent(Math.abs(avgSavingsRatio))}, measured in o200k, net`],
    ["Projected per month", money, `at $${projected.price} per million, ${projected.requestsPerDay} requests a day`],
  ];
  const figure = (/** @type {string[]} */ [heading, value, note]) => card(heading, element("p.figure", {}, value), element("p.hint", {}, note));
  return element("div.figures", {}, all.map(figure));
}

/**
 * @param {string} text
 * @param {Record<string, string>} parameters
 */
const toTraffic = (text, parameters) => element("a", { href: `#traffic?${new URLSearchParams(parameters)}` }, text);

/**
 * The tables that call for action, and the rest.
 * @param {Findings} analysis
 */
function findings({ servers, largestResults, unanswered, unusedTools, advice }) {
  const calls = servers.flatMap(({ server, tools }) => tools.map((stats) => ({ server, ...stats })));
  const busiest = calls.sort((one, other) => other.calls - one.calls).slice(0, MAX_TOOL_ROWS);
  /** @type {[string, string[], (import("./dom.js").Child | import("./dom.js").Child[])[][]][]} */
  const tables = [
    ["What would help", ["Server", "Add", "Because"], advice.map(({ server, flags, reason }) => [server, element("code", {}, format.shell(flags)), reason])],
    [
      "Calls by tool",
      ["Server", "Tool", ">Calls", ">Errors", ">p50", ">p95", ">p99"],
      busiest.map(({ server, tool, calls, errors, errorRate, p50Ms, p95Ms, p99Ms }) => [
        server,
        toTraffic(tool, { server, tool }),
        format.count(calls),
        errors > 0 ? toTraffic(format.percent(errorRate), { server, tool, errors: "true" }) : "0%",
        ...[p50Ms, p95Ms, p99Ms].map(format.duration),
      ]),
    ],
    [
      "Largest results",
      ["Time", "Server", "Tool", ">Size"],
      largestResults.map(({ timestamp, server, tool, cursor, bytes }) => [format.time(timestamp), server, toTraffic(tool, { server, tool, cursor }), format.bytes(bytes)]),
    ],
    [
      "Never answered",
      ["Time", "Server", "Request"],
      unanswered.slice(0, MAX_UNANSWERED_ROWS).map(({ timestamp, server, tool, method, cursor, cancelled }) => [
        format.time(timestamp),
        server,
        [toTraffic(tool || method, { server, cursor }), " ", cancelled && badge("cancelled", "warn")],
      ]),
    ],
    [
      "Tools never called",
      ["Server", "Tools", ">Tokens a request"],
      unusedTools.map(({ server, tools, of, tokensPerRequest }) => [
        server,
        element("details", {}, element("summary", {}, `${tools.length} of ${of}`), tools.join(", ")),
        format.count(tokensPerRequest),
      ]),
    ],
  ];
  const [help, byTool, largest, hanging, unused] = tables.map(([heading, columns, rows]) => rows.length > 0 && card(heading, table(columns, rows)));
  return [[hanging, help].filter(Boolean), [byTool, largest, unused].filter(Boolean)];
}
