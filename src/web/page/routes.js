// Routes and lines in the form that they have in the page's address.

/** @import { SourceLine } from "./reports.js" */

/**
 * A route names one instance of a function: a function's ID, then each call from there as `FILE.LINE.FUNCTION`.
 * `FILE.LINE.COLUMN.FUNCTION` picks one of several inlined calls on a line.
 * @typedef {string[]} Route
 */

/** @param {SourceLine} at */
export const lineKey = (at) => `${at.file ?? ""}.${at.line ?? ""}`;

/**
 * @param {SourceLine} at
 * @param {number} callee
 * @param {number | null} [column]
 */
export const routeStep = (at, callee, column) => `${lineKey(at)}.${column ? `${column}.` : ""}${callee}`;

/** @param {string} part one element of a route */
export const functionOf = (part) => Number(part.split(".").at(-1));

/** @param {string} step any element of a route but the first */
export function callOf(step) {
  const [file = null, line = null, column = null] = step
    .split(".")
    .slice(0, -1)
    .map((number) => (number ? Number(number) : null));
  return { at: { file, line }, column };
}
