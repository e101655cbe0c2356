// The costs of one function, or of the instance of it that a route leads to.

/** @import { Breakdown, Copies, Costs, Inspection, Link, MachineCode, SourceLine, StoredLocation, StoredLoop } from "../reports.js" */
/** @import { Route } from "../routes.js" */
/** @import { Hit, Scope, Site } from "./scope.js" */
/** @import { Selection, Stack } from "./selection.js" */
import { lineKey } from "../routes.js";
import { loopRows } from "./loops.js";
import { scopeOf } from "./scope.js";
import { framesOf, select } from "./selection.js";
import { Tally, addParts, getOrInsert, sortBy } from "./tally.js";

/**
 * Adds up the four costs of a line or a function for one event, with and without propagation.
 * @param {Breakdown} noCost
 */
function costTally(noCost) {
  const [on, off] = [0, 1].map(() => ({
    costs: /** @type {Costs} */ ({ self: 0, inlined: 0, calls: 0, total: 0, ...noCost }),
    last: /** @type {Record<string, Stack>} */ ({}),
  }));
  return {
    propagated: { on: on.costs, off: off.costs },
    /** @param {Hit} hit */
    add({ kind, stack }) {
      for (const { costs, last } of kind === "inlined" ? [on] : [on, off]) {
        if (last.total !== stack) addParts(costs, stack);
        for (const field of /** @type {const} */ ([kind, "total"])) {
          if (last[field] !== stack) costs[field] += stack.total;
          last[field] = stack;
        }
      }
    },
  };
}

/** @typedef {Tally<string, Omit<Link, "total">>} LinkTally */

/** @param {LinkTally} tally @param {Stack} stack @param {Omit<Link, "total">} link */
const addLink = (tally, stack, link) =>
  tally.add(`${link.function} ${lineKey(link.at)} ${link.inlined} ${link.column}`, stack, link);

/** @param {LinkTally} tally */
const costliestLinks = (tally) =>
  sortBy(
    tally.entries().map(({ row, total }) => ({ ...row, total })),
    (link) => [-link.total, link.function, link.at.file, link.at.line, link.inlined, link.column],
  );

/**
 * @param {Selection[]} selections
 * @param {Scope} scope
 */
function lineCosts(selections, scope) {
  const { functions } = selections[0].profile.about;
  const newCosts = () => selections.map(({ stored }) => costTally(stored.no_cost));
  const whole = newCosts();
  /** @type {Map<string, {at: SourceLine, costs: typeof whole, callees: LinkTally}>} */
  const lines = new Map();
  /** @type {Map<number | null, typeof whole[0]>} */
  const files = new Map();
  /** @type {LinkTally} */
  const callers = new Tally();
  /** @type {Set<number>} */
  const instantiations = new Set();
  selections.forEach(({ stacks, stored }, event) =>
    scope.forEachHit(stacks, (hit) => {
      const { stack, frame, callee, caller } = hit;
      const line = getOrInsert(lines, lineKey(frame.at), () => ({
        at: frame.at,
        costs: newCosts(),
        callees: /** @type {LinkTally} */ (new Tally()),
      }));
      [whole, line.costs].forEach((costs) => costs[event].add(hit));
      if (event > 0) return;
      getOrInsert(files, frame.at.file, () => costTally(stored.no_cost)).add(hit);
      instantiations.add(frame.instantiation);
      if (caller)
        addLink(callers, stack, {
          function: caller.function,
          at: caller.at,
          inlined: frame.inlined,
          column: null,
        });
      if (!callee) return;
      const { function: id, inlined, call_column: column } = callee;
      addLink(line.callees, stack, { function: id, at: functions[id].declared, inlined, column });
    }),
  );
  /** @param {typeof whole} costs */
  const results = (costs) => costs.map((each) => each.propagated);
  return {
    whole: results(whole),
    lines: sortBy([...lines.values()], ({ at }) => [at.file, at.line]).map(({ at, costs, callees }) => ({
      at,
      costs: results(costs),
      callees: costliestLinks(callees),
    })),
    files: sortBy([...files], ([file]) => [file]).map(([file, { propagated }]) => ({
      file,
      on: propagated.on.total,
      off: propagated.off.total,
    })),
    callers: costliestLinks(callers),
    instantiations: [...instantiations].sort((a, b) => a - b),
  };
}

/**
 * Returns the cost of each instruction, by symbol. The costliest symbol comes first.
 * @param {Selection[]} selections
 * @param {Scope} scope
 */
function instructionCosts(selections, scope) {
  /** @type {Map<number, Map<number, Copies["sampled"][0]>>} */
  const symbols = new Map();
  selections.forEach(({ stacks }, event) => {
    /** @type {Record<"self" | "calls", Tally<StoredLocation>>} */
    const tallies = { self: new Tally(), calls: new Tally() };
    scope.forEachHit(stacks, ({ kind, location, stack }) =>
      tallies[kind === "calls" ? kind : "self"].add(location, stack),
    );
    for (const kind of /** @type {const} */ (["self", "calls"])) {
      for (const { key, total } of tallies[kind].entries()) {
        const [sampled, { instruction }] = [getOrInsert(symbols, key.symbol, () => new Map()), key];
        if (instruction === null) continue;
        const newRow = () => ({ instruction, costs: selections.map(() => ({ self: 0, calls: 0 })) });
        getOrInsert(sampled, instruction, newRow).costs[event][kind] += total;
      }
    }
  });
  const rows = [...symbols].map(([symbol, byIndex]) => {
    const sampled = sortBy([...byIndex.values()], (row) => [row.instruction]);
    return {
      symbol,
      sampled,
      total: sampled.reduce((sum, { costs: [cost] }) => sum + cost.self + cost.calls, 0),
    };
  });
  return sortBy(rows, (row) => [-row.total, row.symbol]).map(({ symbol, sampled }) => ({ symbol, sampled }));
}

/**
 * For an instance without samples, returns the symbols in which it, or else its nearest caller on the route, has any.
 * @param {Selection} selection
 * @param {Route} route
 * @returns {ReturnType<typeof instructionCosts>}
 */
function unsampledSymbols({ profile }, route) {
  const unfiltered = profile.events.map((stored) => select(profile, stored, {}));
  for (let length = route.length; length > 0; length--) {
    const symbols = instructionCosts(unfiltered, scopeOf(profile, route.slice(0, length)));
    if (symbols.length > 0) return symbols.map(({ symbol }) => ({ symbol, sampled: [] }));
  }
  return [];
}

/**
 * Returns the indexes of a symbol's instances that may be on the route.
 * @param {MachineCode["instances"]} instances
 * @param {Scope} scope
 */
const instancesInScope = (instances, scope) =>
  [...instances.keys()].filter((index) => {
    if (instances[index].function !== scope.id) return false;
    /** @type {Site[]} */
    const chain = [];
    /** @type {{caller: number | null, at: SourceLine}} */
    let site = { caller: index, at: { file: null, line: null } };
    for (; site.caller !== null; site = instances[site.caller]) {
      chain.push({
        function: instances[site.caller].function,
        at: site.at,
        call_column: instances[site.caller].column,
      });
    }
    return scope.follows(chain, 0);
  });

/**
 * @param {Selection} selection
 * @param {Scope} scope
 */
function ownLoops({ profile, stacks }, scope) {
  /** @type {Set<Stack>} */
  const hit = new Set();
  scope.forEachHit(stacks, ({ stack }) => hit.add(stack));
  /** @param {StoredLoop} copy */
  const chainOf = (copy) =>
    profile.loops[copy.source_loop].id === scope.id ? copy.frames.map((frame) => profile.frames[frame]) : [];
  const rows = loopRows(
    profile,
    [...hit],
    (copy) => chainOf(copy).some((_, depth, chain) => scope.follows(chain, depth)),
    (copy, stepsAbove) =>
      chainOf(copy).some(
        (_, depth, chain) =>
          scope.follows(chain, depth) && scope.admits([...chain, ...framesOf(profile, stepsAbove())], depth),
      ),
  );
  return rows.map(({ key, at, total, vector_bits, is_scalable, copies }) => ({
    key,
    at,
    total,
    vector_bits,
    is_scalable,
    in_other_widths: copies.reduce(
      (sum, copy) => sum + (copy.vector_bits === vector_bits ? 0 : copy.total),
      0,
    ),
  }));
}

/**
 * @param {Selection[]} selections a selection for each event, the reported one first
 * @param {Route} route
 * @param {(symbol: number) => Promise<MachineCode | undefined>} readSymbol
 * @returns {Promise<Inspection>}
 */
export async function inspect(selections, route, readSymbol) {
  const scope = scopeOf(selections[0].profile, route);
  const sampled = instructionCosts(selections, scope);
  const symbols = (sampled.length > 0 ? sampled : unsampledSymbols(selections[0], route)).map(
    async (each) => ({
      ...each,
      instances: instancesInScope((await readSymbol(each.symbol))?.instances ?? [], scope),
    }),
  );
  return {
    events: selections.map(({ stored }) => stored.event),
    ...lineCosts(selections, scope),
    loops: ownLoops(selections[0], scope),
    symbols: await Promise.all(symbols),
    cold_symbols: 0,
  };
}
