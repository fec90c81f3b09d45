// Numbers, times and commands as people read them.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} number */
export const count = (number) => Number(number).toLocaleString("en");

/** @param {number} number */
export const compact = (number) => COMPACT.format(number);

/** @param {number} share From 0 to 1. */
export const percent = (share) => `${(share * 100).toFixed(share === 0 ? 0 : 1)}%`;

/** @param {number} size */
export function bytes(size) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(size, 1)) / 3));
  return `${Number((size / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB"][power]}`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  /** @type {[number, string][]} */
  const units = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "min"], [1000, "s"]];
  const [size, unit] = units.find(([size]) => milliseconds >= size) ?? [1, "ms"];
  const amount = milliseconds / size;
  return `${amount < 10 ? Number(amount.toPrecision(2)) : Math.round(amount)} ${unit}`;
}

/** @param {string} timestamp */
export const day = (timestamp) => new Date(timestamp).toLocaleDateString("en", { month: "short", day: "numeric" });

/** @param {string} timestamp */
export const clock = (timestamp) => new Date(timestamp).toTimeString().slice(0, 8);

/**
 * The time of day, after the date unless that is today's.
 * @param {string} timestamp
 */
export function time(timestamp) {
  const isToday = new Date(timestamp).toDateString() === new Date().toDateString();
  return isToday ? clock(timestamp) : `${day(timestamp)} ${clock(timestamp)}`;
}

/**
 * Words as a POSIX shell command, in which none of them is expanded.
 * @param {string[]} words
 */
export function shell(words) {
  const quote = (/** @type {string} */ word) => (/^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return words.map(quote).join(" ");
}

/**
 * The start of a text, never cut inside a character.
 * @param {string} text
 * @param {number} length
 */
export function start(text, length) {
  return text.length <= length ? text : text.slice(0, length).replace(/[\ud800-\udbff]$/, "");
}
