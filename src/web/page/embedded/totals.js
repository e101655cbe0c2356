// The cost of each function, module, process and thread.

/** @import { FunctionTotal, ModuleTotal, ProcessTotal, ThreadTotal } from "../reports.js" */
/** @import { Selection } from "./selection.js" */
import { framesOf, stepsOf } from "./selection.js";
import { Tally, getOrInsert, sortBy } from "./tally.js";

/**
 * @param {Selection} selection
 * @returns {FunctionTotal[]}
 */
export function functions({ profile, stacks }) {
  /** @type {Tally<number>[]} */
  const [selfCosts, totals, inlined] = [new Tally(), new Tally(), new Tally()];
  for (const stack of stacks) {
    const frames = framesOf(profile, stepsOf(profile, stack));
    selfCosts.add(frames[0].function, stack);
    for (const frame of frames) {
      // In a recursion, the innermost frame of the function decides.
      if (totals.add(frame.function, stack) && frame.inlined) inlined.add(frame.function, stack);
    }
  }
  const rows = totals
    .entries()
    .map(({ key: id, total }) => ({ id, self: selfCosts.get(id), total, inlined_total: inlined.get(id) }));
  return sortBy(rows, (row) => [-row.self, -row.total, row.id]);
}

/**
 * @param {Selection} selection
 * @returns {ModuleTotal[]}
 */
export function modules({ profile, stacks }) {
  /** @type {Tally<number>} */
  const totals = new Tally();
  /** @type {Map<number, Tally<number>>} */
  const selfCosts = new Map();
  for (const stack of stacks) {
    const steps = stepsOf(profile, stack);
    steps.forEach(({ location }) => totals.add(location.module, stack));
    const { module, frames } = steps[0].location;
    getOrInsert(selfCosts, module, () => new Tally()).add(profile.frames[frames[0]].function, stack);
  }
  const rows = totals.entries().map(({ key: id, total }) => {
    const costs = sortBy(selfCosts.get(id)?.entries() ?? [], (each) => [-each.total, each.key]);
    const functions = costs.map((each) => /** @type {[number, number]} */ ([each.key, each.total]));
    return { id, self: costs.reduce((sum, each) => sum + each.total, 0), total, functions };
  });
  return sortBy(rows, (row) => [-row.self, -row.total, row.id]);
}

/**
 * @param {Selection} selection
 * @returns {ProcessTotal[]}
 */
export function processes({ profile, threads }) {
  /** @type {Map<string, ProcessTotal>} */
  const rows = new Map();
  for (const { thread, total } of sortBy([...threads], (each) => [-each.total])) {
    const { pid, process: name } = profile.about.threads[thread];
    const row = getOrInsert(rows, `${pid} ${name}`, () => ({ pid, name, total: 0, threads: [] }));
    row.total += total;
    row.threads.push([thread, total]);
  }
  return sortBy([...rows.values()], (row) => [-row.total, row.pid, row.name]);
}

/** @param {Selection} selection */
export function threads({ profile, threads }) {
  /** @type {Map<number, ThreadTotal>} */
  const rows = new Map();
  for (const { thread, total } of threads) {
    const { tid } = profile.about.threads[thread];
    getOrInsert(rows, tid, () => ({ tid, total: 0 })).total += total;
  }
  return sortBy([...rows.values()], (row) => [row.tid]);
}
