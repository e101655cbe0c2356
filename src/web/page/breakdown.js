// The parts of a line's cost: system time, and the states of the wall clock. Each has a colour of its own.

/** @import { EventTotal, HotLine } from "./reports.js" */
import { make } from "./dom.js";
import { formatCost, percent } from "./format.js";

/** @typedef {"running" | "runnable" | "blocked" | "gil" | "system"} Part */

/** A part is worth showing if it is more than this share of the cost. */
const MIN_SHARE = 0.01;

/** @type {Record<Part, string>} */
export const PART_HINTS = {
  running: "The time on a CPU",
  runnable: "The time spent waiting for a CPU",
  blocked: "The time spent waiting for anything but a CPU, such as I/O, a lock or a timer",
  gil: "The part of the blocked time that is spent waiting for Python's global interpreter lock",
  system: "The part that is in the kernel",
};
const PARTS = /** @type {Part[]} */ (Object.keys(PART_HINTS));

/**
 * Returns the parts that are known, and large enough to be more than noise.
 * @param {Record<Part, number | null>} breakdown
 * @param {number} whole the cost that is broken down
 */
export const notableParts = (breakdown, whole) =>
  PARTS.filter((part) => (breakdown[part] ?? 0) > whole * MIN_SHARE);

/**
 * Shows each notable part of a line's cost as a tag.
 * @param {HotLine} line
 * @param {EventTotal} event
 */
export const partTags = (line, { unit }) =>
  notableParts(line, line.cost).map((part) => {
    const amount = line[part] ?? 0;
    const title = `${PART_HINTS[part]}: ${percent(amount, line.cost)} of this line`;
    return make("span", { class: `tag part ${part}`, title }, `${formatCost(amount, unit)} ${part}`);
  });
