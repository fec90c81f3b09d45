// Builds the page. Strings only ever become text nodes, so traffic is never read as markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

const SVG_TAGS = new Set(["svg", "g", "rect", "line", "path", "circle", "text", "title"]);

/**
 * @param {string} selector A tag, with classes after dots.
 * @param {Attributes} attributes A function listens to the event of that name.
 * @param {(Child | Child[])[]} children
 * @returns {HTMLElement}
 */
export function element(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length > 0) node.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== undefined && value !== false) node.setAttribute(name, value === true ? "" : String(value));
  }
  fill(node, ...children);
  return /** @type {HTMLElement} */ (node);
}

/**
 * Replaces the children of `node`.
 * @param {Element} node
 * @param {(Child | Child[])[]} children
 */
export function fill(node, ...children) {
  const shown = children.flat().filter((child) => child || child === 0);
  node.replaceChildren(...shown.map((child) => (child instanceof Node ? child : String(child))));
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @param {string} label
 * @param {(event: MouseEvent) => unknown} action A failure is shown in the header.
 * @param {Attributes} attributes
 */
export function button(label, action, attributes = {}) {
  const click = async (/** @type {MouseEvent} */ event) => {
    try {
      await action(event);
    } catch (error) {
      notify(error);
    }
  };
  return element("button", { type: "button", click, ...attributes }, label);
}

/**
 * @param {string[]} headings One that starts with `>` is a column of numbers.
 * @param {(Child | Child[])[][]} rows
 */
export function table(headings, rows) {
  const kind = (/** @type {number} */ column) => (headings[column].startsWith(">") ? ".number" : "");
  const head = headings.map((heading, column) => element(`th${kind(column)}`, {}, heading.replace(/^>/, "")));
  const body = rows.map((cells) => element("tr", {}, cells.map((cell, column) => element(`td${kind(column)}`, {}, cell))));
  return element("table", {}, element("thead", {}, element("tr", {}, head)), element("tbody", {}, body));
}

/**
 * @param {string} heading
 * @param {(Child | Child[])[]} children
 */
export const card = (heading, ...children) => element("article.card", {}, element("h2", {}, heading), ...children);

/**
 * @param {string} text
 * @param {"plain" | "good" | "warn" | "bad"} tone
 */
export const badge = (text, tone = "plain") => element(`span.badge.${tone}`, {}, text);

/**
 * Shows a message or an error in the header, until the next one. An empty one clears it.
 * @param {unknown} message
 */
export function notify(message) {
  if (message instanceof DOMException && message.name === "AbortError") return;
  byId("notice").textContent = message instanceof Error ? message.message : String(message);
  byId("notice").classList.toggle("bad", message instanceof Error);
}

/**
 * Asks before something is done that cannot be undone. Cancel has the focus.
 * @param {string} question
 * @param {string} action
 * @param {(Child | Child[])[]} details
 * @returns {Promise<boolean>}
 */
export function confirmed(question, action, ...details) {
  const choices = [element("button", { autofocus: true }, "Cancel"), element("button.primary", { value: "yes" }, action)];
  const form = element("form", { method: "dialog" }, choices);
  const dialog = /** @type {HTMLDialogElement} */ (
    element("dialog", { "aria-label": question }, element("h2", {}, question), ...details, form)
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
