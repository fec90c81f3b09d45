// A window onto the log: the entries that match the filters, from some point back, in bounded memory.

import * as api from "./api.js";
import { completed, join, otherHalf } from "./exchanges.js";

/** @typedef {import("./api.js").Item} Item */
/** @typedef {import("./exchanges.js").Exchange} Exchange */

const PAGE_ITEMS = 400;
const MAX_ITEMS = 6000;
/** A row needs only the gist, and of a cancellation the id. */
const ROW_BYTES = 300;
const RETRY_MS = 1500;

export class Feed {
  /** @type {Item[]} Oldest first. */
  #items = [];
  /** @type {Exchange[] | undefined} */
  #exchanges;
  /** @type {Map<string, Item | undefined>} Halves that the filters or the window left out, by the other's cursor. */
  #halves = new Map();
  #closed = new AbortController();
  /** @type {AbortController | undefined} */
  #following;
  #end = "";
  #hasOlder = true;
  #hasNewer = false;
  #isLoading = false;
  isLoaded = false;

  /**
   * @param {api.Parameters} filters
   * @param {{changed: () => void, failed: (error: unknown) => void, mayDropOldest: () => boolean}} owner
   */
  constructor(filters, owner) {
    this.parameters = { ...filters, maxBytes: ROW_BYTES };
    this.owner = owner;
    /** Whether a reply may be missing only because it does not match. */
    this.splitsExchanges = Boolean(filters.grep || filters.errors || filters.until);
  }

  get isLive() {
    return this.#following !== undefined;
  }

  get exchanges() {
    return (this.#exchanges ??= join(this.#items));
  }

  close() {
    this.#closed.abort();
    this.pause();
  }

  pause() {
    this.#following?.abort();
    this.#following = undefined;
  }

  async loadOlder() {
    if (!this.#hasOlder) return;
    await this.#load({ before: this.#items[0]?.cursor }, (page) => {
      this.#items.unshift(...page.items);
      this.#hasOlder = page.more;
      this.#end ||= page.end;
      if (this.#items.length <= MAX_ITEMS) return;
      this.pause();
      this.#items.length = MAX_ITEMS;
      this.#end = this.#items[MAX_ITEMS - 1].end;
      this.#hasNewer = true;
    });
  }

  /** Brings back what was dropped on the way down. */
  async loadNewer() {
    if (!this.#hasNewer) return;
    await this.#load({ after: this.#end }, (page) => {
      this.#append(page.items);
      this.#hasNewer = page.more;
    });
  }

  /**
   * @param {api.Parameters} place
   * @param {(page: api.Page) => void} take
   */
  async #load(place, take) {
    if (this.#isLoading) return;
    this.#isLoading = true;
    try {
      take(await api.get("logs", { ...this.parameters, ...place, limit: PAGE_ITEMS }, this.#closed.signal));
      this.isLoaded = true;
      this.#changed();
    } catch (error) {
      this.owner.failed(error);
    } finally {
      this.#isLoading = false;
    }
  }

  /** Takes new entries as they are written, across restarts of the daemon. */
  async follow() {
    if (!this.isLoaded || this.#closed.signal.aborted) return;
    const { signal } = (this.#following = new AbortController());
    while (!signal.aborted) {
      try {
        for await (const items of api.events("logs/stream", { ...this.parameters, after: this.#end }, signal)) {
          this.owner.failed("");
          if (this.#items.length + items.length > MAX_ITEMS && !this.owner.mayDropOldest()) {
            this.pause();
            this.#hasNewer = true;
          } else {
            this.#append(items);
          }
          this.#changed();
        }
      } catch (error) {
        if (!signal.aborted) this.owner.failed(error);
      }
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }

  /** @param {Item[]} items */
  #append(items) {
    const all = this.#items.concat(items);
    this.#end = items.at(-1)?.end ?? this.#end;
    this.#hasOlder ||= all.length > MAX_ITEMS;
    this.#items = all.slice(-MAX_ITEMS);
  }

  /**
   * An exchange with both its halves. One that may lie outside the window is looked up, and the owner told.
   * @param {Exchange} exchange
   * @returns {Exchange & {isUnsure?: boolean}}
   */
  complete(exchange) {
    const query = otherHalf(exchange);
    if (!query || (exchange.request && !this.splitsExchanges && !this.#hasNewer)) return exchange;
    const { cursor } = exchange.first;
    if (!this.#halves.has(cursor)) {
      if (this.#halves.size > MAX_ITEMS) this.#halves.clear();
      this.#halves.set(cursor, exchange.first);
      api.get("logs", { ...query, maxBytes: 0 }, this.#closed.signal).then((/** @type {api.Page} */ page) => {
        this.#halves.set(cursor, page.items[0]);
        // A reply that is not there yet may still come.
        if (page.items.length === 0 && exchange.request) setTimeout(() => this.#halves.delete(cursor), 5 * RETRY_MS);
        this.owner.changed();
      }, this.owner.failed);
    }
    const half = this.#halves.get(cursor);
    return half === exchange.first ? { ...exchange, isUnsure: true } : completed(exchange, half);
  }

  #changed() {
    this.#exchanges = undefined;
    this.owner.changed();
  }
}
