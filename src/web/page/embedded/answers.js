// Answers the paths of the server's API from the samples in an exported file.
//
// The analyses have already decided what each stack counts for: see `reports/page/stored`. The modules in this folder add
// up weights, follow routes, prune the tree and order rows, as the reports do in Rust.
// `tests/browser/embedded.test.js` checks that they give the same responses as the server.

/** @import { Embedded, MachineCode, ProfileFacts } from "../reports.js" */
/** @import { Filters } from "./selection.js" */
import { flame } from "./flame.js";
import { inspect } from "./inspection.js";
import { lines } from "./lines.js";
import { loops } from "./loops.js";
import { remarks } from "./remarks.js";
import { eventNamed, select, selectOthers } from "./selection.js";
import { functions, modules, processes, threads } from "./totals.js";

/**
 * Returns the function that answers a path under some filters.
 * @param {(path: string) => Promise<unknown>} read gives a stored response, or undefined
 */
export async function answerer(read) {
  const about = /** @type {ProfileFacts} */ (await read("about"));
  const profile = { .../** @type {Embedded} */ (await read("samples")), about };
  /** @param {number} symbol */
  const readSymbol = async (symbol) =>
    /** @type {MachineCode | undefined} */ (await read(`symbol/${symbol}`));

  /**
   * @param {string} path
   * @param {Filters} filters
   * @returns {Promise<unknown>}
   */
  return async function answer(path, filters) {
    const [kind, ...parts] = path.split("/");
    const stored = eventNamed(profile, filters.event);
    const selection = () => select(profile, stored, filters);
    /** @type {Record<string, () => unknown>} */
    const reports = {
      summary: () => ({ event: stored.event, selected: selection().amount, warnings: stored.warnings }),
      activity: () => stored.activity,
      lines: () => lines(selection()),
      flame: () =>
        flame(selection(), {
          isInverted: parts[0] === "up",
          ownOnly: parts[1] === "own",
          foldsKernel: parts[2] === "folded",
        }),
      functions: () => functions(selection()),
      modules: () => modules(selection()),
      processes: () => processes(selection()),
      threads: () => threads(selection()),
      loops: () => loops(selection()),
      remarks: () => remarks(selection()),
      inspection: () => inspect([selection(), ...selectOthers(profile, stored, filters)], parts, readSymbol),
    };
    const response = await (Object.hasOwn(reports, kind) ? reports[kind]() : read(path));
    if (response === undefined) throw new Error(about.left_out ?? "This file does not hold that report.");
    return response;
  };
}
