// How the code view words a cost, by the settings of the moment.

/** @import { Costs, Inspection, Propagated } from "./reports.js" */
import { make } from "./dom.js";
import { cost, percent } from "./format.js";
import { state } from "./state.js";

export const UNITS = { "": "% of profile", function: "% of function", cost: "cost" };
/** @type {Costs} */
const NOTHING = { self: 0, inlined: 0, calls: 0, total: 0 };

/** @typedef {ReturnType<typeof figures>} Figures */

/** @param {Inspection} inspection */
export function figures({ events, whole, lines }) {
  const { unit, unpropagated } = state();

  /**
   * @param {number} amount
   * @param {number} event its index
   */
  function text(amount, event = 0) {
    if (unit === "cost") return cost(amount, events[event].unit);
    return percent(amount, unit === "function" ? whole[event].on.total : events[event].total);
  }

  return {
    events,
    text,
    propagates: !unpropagated,
    isRecursive: whole.some(
      ({ on }, event) => lines.reduce((sum, line) => sum + line.costs[event].on.total, 0) > on.total,
    ),
    /** @param {number} event */
    most: (event) => whole[event].on.total,
    /** The width of a column, in characters. */
    characters: Math.max(6, ...whole.map((costs, event) => text(costs.on.total, event).length)),
    /** @param {Propagated | undefined} both */
    of: (both) => both?.[unpropagated ? "off" : "on"] ?? NOTHING,
    /**
     * @param {string} kind
     * @param {number} amount
     */
    cell: (kind, amount, event = 0) =>
      make(
        "span",
        { class: `figure ${kind}`, title: amount > 0 && cost(amount, events[event].unit) },
        amount > 0 && text(amount, event),
      ),
  };
}
