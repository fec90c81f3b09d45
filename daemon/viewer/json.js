// JSON in which a number keeps its digits, so that what is shown, copied and replayed is what was sent.

const json = /** @type {JSON & {rawJSON?: (text: string) => object, isRawJSON?: (value: unknown) => boolean}} */ (JSON);

export const KEEPS_DIGITS = json.rawJSON !== undefined;

/**
 * @param {string} text
 * @returns {any}
 */
export function parseExactly(text) {
  /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
  const keep = (_key, value, context) =>
    typeof value === "number" && context?.source && context.source !== String(value) ? json.rawJSON?.(context.source) : value;
  return JSON.parse(text, keep);
}

/**
 * Whether a value is an object or an array.
 * @param {unknown} value
 * @returns {value is object}
 */
export const isContainer = (value) => typeof value === "object" && value !== null && !json.isRawJSON?.(value);
