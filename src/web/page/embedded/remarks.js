// The cost of the calls that were not inlined, of the loops that were not vectorised, and of the compiler's remarks.

/** @import { Remarks } from "../reports.js" */
/** @import { Selection } from "./selection.js" */
import { lineKey } from "../routes.js";
import { loops } from "./loops.js";
import { stepsOf } from "./selection.js";
import { Tally } from "./tally.js";

/**
 * Returns a loop without its vectorised copies, and without their cost.
 * @param {import("../reports.js").Loops["loops"][0]} loop
 */
function scalarPart(loop) {
  const copies = loop.copies.filter((copy) => copy.vector_bits === 0);
  const sum = (/** @type {"self" | "total"} */ cost) => copies.reduce((sum, copy) => sum + copy[cost], 0);
  return { ...loop, copies, self: sum("self"), total: Math.min(loop.total, sum("total")) };
}

/**
 * The rows are in no order, since the Remarks view sorts them.
 * @param {Selection} selection
 * @returns {Remarks}
 */
export function remarks(selection) {
  const { profile, stored, stacks, isFiltered } = selection;
  const lineKeys = profile.frames.map(({ at }) => lineKey(at));
  /** @type {Tally<string>} */
  const lineCosts = new Tally();
  /** @type {Tally<number>[]} */
  const [selfCosts, totals] = [new Tally(), new Tally()];
  for (const stack of stacks) {
    stepsOf(profile, stack).forEach(({ location, edge }, depth) => {
      location.frames.forEach((frame) => lineCosts.add(lineKeys[frame], stack));
      if (!edge?.call) return;
      totals.add(edge.call.site, stack);
      if (depth === 1 && edge.call.is_callee) selfCosts.add(edge.call.site, stack);
    });
  }

  const loopRows = loops(selection).loops.sort((a, b) => a.total - b.total);
  const costliestLoops = new Map(loopRows.map((row) => [lineKey(row.at), row.total]));
  const ranked = [
    ...profile.line_remarks.map((row) => ({ ...row, cost: lineCosts.get(lineKey(row.at)) })),
    ...profile.loop_remarks.map((row) => {
      const key = lineKey(row.at);
      return { ...row, cost: Math.max(lineCosts.get(key), costliestLoops.get(key) ?? 0) };
    }),
    ...(isFiltered ? [] : stored.branch_remarks),
  ];
  const [byKey, refused] = [new Map(loopRows.map((row) => [row.key, row])), new Set(profile.refused_loops)];
  return {
    remarks: ranked.filter((row) => row.cost > 0),
    calls_not_inlined: totals
      .entries()
      .map(({ key, total }) => ({ ...profile.calls[key], self: selfCosts.get(key), total })),
    loops_not_vectorised: profile.scalar_loops.flatMap((explained) => {
      const row = byKey.get(explained.key);
      if (row && refused.has(row.key)) return [{ ...explained, ...row }];
      return row?.vector_bits === 0 ? [{ ...explained, ...scalarPart(row) }] : [];
    }),
    advice: profile.advice,
  };
}
