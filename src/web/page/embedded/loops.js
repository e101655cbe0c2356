// The cost of each loop, of its copies and of its calls.

/** @import { Loops, StoredLoop } from "../reports.js" */
/** @import { Profile, Selection, Stack } from "./selection.js" */
import { stepsOf } from "./selection.js";
import { Tally, getOrInsert, sortBy } from "./tally.js";

/**
 * Returns the loops that have a cost.
 * @param {Profile} profile
 * @param {Stack[]} stacks
 * @param {(copy: StoredLoop) => boolean} isListed
 * @param {(copy: StoredLoop, stepsAbove: () => ReturnType<typeof stepsOf>) => boolean} [isInScope]
 * @returns {Loops["loops"]}
 */
export function loopRows(profile, stacks, isListed, isInScope = () => true) {
  /** @type {Tally<number>} */
  const totals = new Tally();
  /** @type {Tally<StoredLoop>[]} */
  const [selfCosts, copyTotals] = [new Tally(), new Tally()];
  /** @type {Map<number, Tally<string>>} */
  const calls = new Map();
  for (const stack of stacks) {
    stepsOf(profile, stack).forEach(({ location, edge }, depth, steps) => {
      for (let index = location.machine_loop; index !== null; index = profile.machine_loops[index].parent) {
        const copy = profile.machine_loops[index];
        if (!isInScope(copy, () => steps.slice(depth + 1))) continue;
        totals.add(copy.source_loop, stack);
        if (index !== location.machine_loop) continue;
        copyTotals.add(copy, stack);
        if (edge) getOrInsert(calls, copy.source_loop, () => new Tally()).add(edge.name_in_loop ?? "", stack);
        else selfCosts.add(copy, stack);
      }
    });
  }

  /** @type {Map<number, Loops["loops"][0]["copies"]>} */
  const copies = new Map();
  for (const each of profile.machine_loops) {
    if (totals.get(each.source_loop) === 0 || !isListed(each)) continue;
    const copy = profile.loops[each.source_loop].copies[each.copy];
    getOrInsert(copies, each.source_loop, () => []).push({
      ...copy,
      self: selfCosts.get(each),
      total: copyTotals.get(each),
    });
  }
  return [...copies].map(([index, listed]) => {
    const row = profile.loops[index];
    const [{ vector_bits, is_scalable, trip_count }] = sortBy(listed, (copy) => [
      -copy.self,
      -copy.vector_bits,
    ]);
    const called = row.calls
      .map(({ name }) => ({ name, total: calls.get(index)?.get(name) ?? 0 }))
      .filter(({ name, total }) => total > 0 || name !== "[kernel]");
    return {
      ...row,
      self: listed.reduce((sum, copy) => sum + copy.self, 0),
      total: totals.get(index),
      vector_bits,
      is_scalable,
      trip_count,
      copies: listed,
      calls: sortBy(called, (call) => [-call.total, call.name]),
    };
  });
}

/**
 * @param {Selection} selection
 * @returns {Loops}
 */
export function loops({ profile, stacks, isFiltered }) {
  const sampled = new Set();
  for (const stack of stacks) stepsOf(profile, stack).forEach(({ location }) => sampled.add(location.symbol));
  const rows = loopRows(profile, stacks, (copy) => sampled.has(copy.symbol));
  // Trip counts come from the branch records of the whole recording.
  for (const row of isFiltered ? rows : []) [row, ...row.copies].forEach((each) => (each.trip_count = null));
  const { incomplete, missing_code } = profile;
  return { loops: sortBy(rows, (row) => [-row.self, -row.total]), incomplete, missing_code };
}
