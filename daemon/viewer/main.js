// Chooses the page and the theme.

import * as changes from "./changes.js";
import { byId, notify } from "./dom.js";
import * as insights from "./insights.js";
import * as servers from "./servers.js";
import * as traffic from "./traffic.js";

/** @type {Map<string, {open: (left: AbortSignal, link: URLSearchParams) => void}>} */
const PAGES = new Map(Object.entries({ traffic, insights, servers, changes }));

let current = new AbortController();

function route() {
  const [wanted, link] = location.hash.slice(1).split("?");
  const name = PAGES.has(wanted) ? wanted : "traffic";
  current.abort();
  current = new AbortController();
  notify("");
  for (const other of PAGES.keys()) {
    byId(`page-${other}`).hidden = other !== name;
    document.querySelector(`nav a[href="#${other}"]`)?.setAttribute("aria-current", other === name ? "page" : "false");
  }
  PAGES.get(name)?.open(current.signal, new URLSearchParams(link));
}

/** @param {boolean} isDark */
function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  byId("theme").textContent = isDark ? "Light" : "Dark";
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
byId("theme").addEventListener("click", () => setTheme(document.documentElement.dataset.theme !== "dark"));
setTheme(prefersDark.matches);

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof HTMLInputElement || document.querySelector("dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const page = [...PAGES.keys()][Number(event.key) - 1];
  if (page) location.hash = page;
  if (event.key === "/" && !byId("page-traffic").hidden) {
    event.preventDefault();
    byId("filters").querySelector("input")?.focus();
  }
});
addEventListener("hashchange", route);
route();
