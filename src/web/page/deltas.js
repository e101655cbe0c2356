// A pair of costs in words, as in the terminal.

/** @import { Changes, Delta } from "./reports.js" */
import { make } from "./dom.js";
import { cost, percent } from "./format.js";

/** @typedef {ReturnType<typeof wording>} Wording */

/** @param {Delta} shift */
function ratio({ before, after }) {
  if (before === 0 || after === 0) return before === 0 ? "new" : "gone";
  const change = (after / before - 1) * 100;
  return `${change < 0 ? "" : "+"}${change.toFixed(Math.abs(change) < 10 || change <= -99.5 ? 1 : 0)}%`;
}

/** @param {Changes} changes */
export function wording({ event, overall }) {
  /** @param {number} value */
  const amount = (value) => (overall.normalized ? percent(value, overall.before) : cost(value, event.unit));

  /** @param {Delta} shift */
  function difference({ before, after }) {
    const size = Math.abs(after - before);
    const text = overall.normalized ? `${((size * 100) / overall.before).toFixed(1)} points` : amount(size);
    return `${after < before ? "−" : "+"}${text}`;
  }

  return {
    amount,
    /** @param {Delta} shift */
    sentence: (shift) =>
      `${amount(shift.before)} → ${amount(shift.after)}, ${shift.significant ? `${difference(shift)} (${ratio(shift)})` : "within the noise"}`,
    /**
     * Over a bar.
     * @param {Delta} shift
     * @param {number} fullBar
     */
    cell(shift, fullBar) {
      if (!shift.significant)
        return make(
          "span",
          { class: "share quiet", title: "Within the noise" },
          shift.before + shift.after > 0 && "~",
        );
      const style = `--share: ${(Math.abs(shift.after - shift.before) * 100) / Math.max(fullBar, 1)}%`;
      return make(
        "span",
        { class: `share ${shift.after < shift.before ? "down" : "up"}`, style, title: ratio(shift) },
        difference(shift),
      );
    },
  };
}

/** @param {Delta[]} shifts */
export const largest = (shifts) =>
  shifts.reduce(
    (most, { before, after, significant }) => Math.max(most, significant ? Math.abs(after - before) : 0),
    0,
  );
