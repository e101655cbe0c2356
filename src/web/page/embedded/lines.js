// The hottest lines of the user's own code.

/** @import { HotLine, HotLines } from "../reports.js" */
/** @import { Selection } from "./selection.js" */
import { Tally, addParts, getOrInsert, sortBy } from "./tally.js";
import { modules } from "./totals.js";

/** The cost of a row's caller has no breakdown. */
const UNKNOWN_PARTS = { system: null, running: null, runnable: null, blocked: null, gil: null };

/**
 * Returns the self cost of the modules by path, since a merged profile can have several modules with one.
 * @param {Selection} selection
 */
function costsByPath(selection) {
  /** @type {Map<string, HotLines["modules"][0]>} */
  const rows = new Map();
  for (const { id, self } of modules(selection).filter((module) => module.functions.length > 0)) {
    const { path } = selection.profile.about.modules[id];
    getOrInsert(rows, path, () => ({ path, cost: 0 })).cost += self;
  }
  return sortBy([...rows.values()], (row) => [-row.cost, row.path]);
}

/**
 * @param {Selection} selection
 * @returns {HotLines}
 */
export function lines(selection) {
  const { profile, stored, stacks } = selection;
  /** @param {number} line @param {number} cost @returns {HotLine} */
  const newRow = (line, cost) => ({ ...stored.lines[line], ...UNKNOWN_PARTS, cost, caller: null });
  /** @type {Map<number, {row: HotLine, callers: Tally<number>}>} */
  const charged = new Map();
  let outside = 0;
  for (const stack of stacks) {
    const { line, caller } = stack.traits;
    if (line === null) {
      outside += stack.total;
      continue;
    }
    const { row, callers } = getOrInsert(charged, line, () => ({
      row: { ...newRow(line, 0), ...stored.no_cost },
      callers: new Tally(),
    }));
    row.cost += stack.total;
    addParts(row, stack);
    if (caller !== null) callers.add(caller, stack);
  }
  const rows = [...charged.values()].map(({ row, callers }) => {
    const candidates = callers.entries().map(({ key, total }) => newRow(key, total));
    return {
      ...row,
      caller: sortBy(candidates, ({ cost, id, at }) => [cost, id, at.file, at.line]).at(-1) ?? null,
    };
  });
  const { files, functions } = profile.about;
  return {
    lines: sortBy(rows, ({ cost, id, at }) => [
      -cost,
      files[at.file ?? -1]?.path ?? null,
      at.line,
      functions[id].name,
    ]),
    outside_own_code: outside,
    assumed_own: profile.assumed_own,
    modules: profile.has_own_lines ? [] : costsByPath(selection),
  };
}
