// Formats costs for the code view, according to the current unit and propagation settings.

/** @import { Costs, Inspection, Propagated } from "./reports.js" */
import { make } from "./dom.js";
import { formatCost, percent } from "./format.js";
import { state } from "./state.js";

export const UNITS = { "": "% of profile", function: "% of function", cost: "cost" };
/** @type {Costs} */
const ZERO_COSTS = {
  self: 0,
  inlined: 0,
  calls: 0,
  total: 0,
  system: null,
  running: null,
  runnable: null,
  blocked: null,
  gil: null,
};

/** @typedef {ReturnType<typeof costFormat>} CostFormat */

/** @param {Inspection} inspection */
export function costFormat({ events, whole, lines }) {
  const { unit, unpropagated } = state();
  /**
   * Picks the costs with or without propagation, as the setting says.
   * @param {Propagated | undefined} both
   */
  const of = (both) => both?.[unpropagated ? "off" : "on"] ?? ZERO_COSTS;

  /**
   * @param {number} amount
   * @param {number} event the index of the event
   */
  function text(amount, event = 0) {
    if (unit === "cost") return formatCost(amount, events[event].unit);
    return percent(amount, unit === "function" ? of(whole[event]).total : events[event].total);
  }

  return {
    events,
    text,
    /**
     * Formats a cost that includes inlined code. Without propagation, that is no part of the function's total.
     * @param {number} amount
     */
    propagatedText: (amount) =>
      unpropagated && unit === "function" ? formatCost(amount, events[0].unit) : text(amount),
    of,
    propagates: !unpropagated,
    /** Whether the lines' totals add up to more than the function's, which only recursion causes. */
    isRecursive: whole.some(
      ({ on }, event) => lines.reduce((sum, line) => sum + line.costs[event].on.total, 0) > on.total,
    ),
    /** @param {number} event */
    functionTotal: (event) => of(whole[event]).total,
    /** The width of a column, in characters. */
    characters: Math.max(6, ...whole.map((costs, event) => text(of(costs).total, event).length)),
    /**
     * @param {string} kind
     * @param {number} amount
     */
    cell: (kind, amount, event = 0) =>
      make(
        "span",
        { class: `figure ${kind}`, title: amount > 0 && formatCost(amount, events[event].unit) },
        amount > 0 && text(amount, event),
      ),
  };
}
