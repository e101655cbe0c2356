// Formats a delta, which is a cost before and after a change, in the same way as the terminal reports.

/** @import { Changes, Delta } from "./reports.js" */
import { make } from "./dom.js";
import { formatCost, percent } from "./format.js";

/** @typedef {ReturnType<typeof deltaFormat>} DeltaFormat */

/** The titles of the columns of a delta, which are those of the terminal. A total includes all that the code calls. */
export const TOTAL_TITLES = ["total before", "total after", "total change"];

/** @param {Delta} delta */
export function relativeChange({ before, after }) {
  if (before === 0 || after === 0) return before === 0 ? "new" : "gone";
  const change = (after / before - 1) * 100;
  return `${change < 0 ? "−" : "+"}${Math.abs(change).toFixed(Math.abs(change) < 10 || change <= -99.5 ? 1 : 0)}%`;
}

/** @param {Changes} changes */
export function deltaFormat({ event, overall }) {
  /** @param {number} value */
  const amount = (value) =>
    overall.normalized ? percent(value, overall.sampled_before) : formatCost(value, event.unit);

  /** @param {Delta} delta */
  function difference({ before, after }) {
    const size = Math.abs(after - before);
    const text = overall.normalized
      ? `${((size * 100) / overall.sampled_before).toFixed(1)} points`
      : amount(size);
    return `${after < before ? "−" : "+"}${text}`;
  }

  return {
    amount,
    /**
     * Returns the style that makes the columns of costs and of differences wide enough for these deltas.
     * @param {Delta[]} deltas
     */
    columnWidths(deltas) {
      /** @param {(delta: Delta) => string} text */
      const longest = (text) => deltas.reduce((max, delta) => Math.max(max, text(delta).length), 0);
      const cost = Math.max(
        longest(({ before }) => amount(before)),
        longest(({ after }) => amount(after)),
      );
      return `--cost: ${cost}ch; --difference: ${longest(difference)}ch`;
    },
    /** @param {Delta} delta */
    sentence(delta) {
      const change = delta.significant
        ? `${difference(delta)} (${relativeChange(delta)})`
        : "within the noise";
      return `${amount(delta.before)} → ${amount(delta.after)}, ${change}`;
    },
    /**
     * Shows the difference over a bar. A difference of `fullBar` fills the bar.
     * @param {Delta} delta
     * @param {number} fullBar
     */
    cell(delta, fullBar) {
      if (!delta.significant)
        return make(
          "span",
          { class: "share quiet", title: "Within the noise" },
          delta.before + delta.after > 0 && "~",
        );
      const style = `--share: ${(Math.abs(delta.after - delta.before) * 100) / Math.max(fullBar, 1)}%`;
      return make(
        "span",
        { class: `share ${delta.after < delta.before ? "down" : "up"}`, style, title: relativeChange(delta) },
        difference(delta),
      );
    },
  };
}

/**
 * Builds the key that explains the marks of a list.
 * @param {[mark: import("./dom.js").Child, meaning: string][]} entries
 */
export const marksKey = (entries) =>
  make(
    "p",
    "foot key",
    ...entries.map(([mark, meaning]) => make("span", {}, make("b", {}, mark), ` ${meaning}`)),
  );

/**
 * Returns the size of the largest significant change, or 0 if there is none.
 * @param {Delta[]} deltas
 */
export const largestChange = (deltas) =>
  deltas.reduce(
    (largest, { before, after, significant }) =>
      Math.max(largest, significant ? Math.abs(after - before) : 0),
    0,
  );
