// The words for what the branch records say about an instruction or a loop.

/** @import { Outcomes } from "./reports.js" */
import { make } from "./dom.js";
import { baseName, percent, plural } from "./format.js";
import { isNarrowed } from "./state.js";

const TARGETS_NAMED = 3;

/** @param {number} count an average trip count */
export const tripCount = (count) =>
  count < 99.95 ? count.toFixed(1) : Math.round(count).toLocaleString("en-US");

/**
 * Draws how often a branch was taken, or where it went. The records are those of the whole recording, so nothing is
 * drawn while a filter is set.
 * @param {Outcomes | undefined} outcomes
 */
export function outcomesLabel(outcomes) {
  if (!outcomes || isNarrowed()) return undefined;
  const { observed, is_rough, taken, targets = [] } = outcomes;
  /** @param {number} part */
  const share = (part) => (is_rough ? `${Math.round(part * observed)} of ${observed}` : percent(part, 1));
  const named = targets
    .slice(0, TARGETS_NAMED)
    .map((target) => `${baseName(target.name)} ${share(target.share)}`);
  if (targets.length > TARGETS_NAMED) named.push("…");
  const details = targets.map((target) => `\n${share(target.share)}  ${target.name}`).join("");
  return make(
    "span",
    { class: "outcomes", title: `Seen ${plural(observed, "time")} in the branch records${details}` },
    taken === undefined ? `→ ${named.join(", ")}` : `taken ${share(taken)}`,
  );
}
