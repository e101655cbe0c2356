// What stands under the two listings: the sum of a selection, a line's remarks and an instruction's chain.

/** @import { Row as Instruction } from "./assembly.js" */
/** @import { Route } from "./data.js" */
/** @import { Figures } from "./figures.js" */
/** @import { Inspection } from "./reports.js" */
/** @import { Row as Line } from "./source.js" */
import { functionName, inCode, link, placeName, remarkText } from "./controls.js";
import { functionOf, step } from "./data.js";
import { make } from "./dom.js";
import { cost, count, place } from "./format.js";
import { linkRow } from "./menu.js";

const CALLEES_LISTED = 30;

/**
 * @param {string} title
 * @param {Figures} figures
 * @param {(event: number) => [string, number][]} sums with the total first
 */
function summed(title, figures, sums) {
  const [[, total], ...parts] = sums(0);
  const split = parts
    .filter(([, amount]) => amount > 0)
    .map(([kind, amount]) => `${kind} ${figures.text(amount)}`);
  const others = figures.events
    .slice(1)
    .map(({ name }, other) => `${name} ${figures.text(sums(other + 1)[0][1], other + 1)}`);
  const exact = cost(total, figures.events[0].unit);
  return make(
    "p",
    "sum",
    make("b", {}, title),
    make("b", "amount", figures.text(total)),
    make(
      "span",
      "quiet",
      [exact !== figures.text(total) && exact, ...split, ...others].filter(Boolean).join(" · "),
    ),
  );
}

/**
 * @param {Line} line
 * @param {Route} route
 * @param {Figures} figures
 */
export function calleeRows({ cost, line }, route, figures) {
  return (cost?.callees ?? []).map((each) =>
    linkRow(each, figures.text(each.total), inCode([...route, step(line.at, each.function)])),
  );
}

/**
 * @param {Line[]} rows
 * @param {Route} route
 * @param {Inspection} inspection
 * @param {Figures} figures
 */
export function aboutLines(rows, route, inspection, figures) {
  const lines = [...new Map(rows.map((row) => [row.key, row])).values()];
  if (lines.length === 0)
    return [
      make(
        "p",
        "quiet",
        "Select a line to see its instructions. Drag, or use Shift, for the sum of several.",
      ),
    ];
  /** @param {number} event @returns {[string, number][]} */
  const sums = (event) =>
    /** @type {const} */ (["total", "self", "inlined", "calls"]).map((kind) => [
      kind,
      lines.reduce((sum, row) => sum + figures.of(row.cost?.costs[event])[kind], 0),
    ]);
  if (lines.length === 1) {
    const [{ line }] = lines;
    const remarks = line.remarks.map((remark) => make("p", {}, remarkText(remark)));
    return [
      summed(place(line.at) || "No line", figures, sums),
      ...calleeRows(lines[0], route, figures).slice(0, CALLEES_LISTED),
      ...remarks,
    ];
  }
  const repeats =
    inspection.lines.reduce((sum, line) => sum + line.costs[0].on.total, 0) > inspection.whole[0].on.total;
  return [
    summed(count(lines.length, "line"), figures, sums),
    repeats &&
      make("p", "quiet", "This function is recursive, so one sample may count on several of these lines."),
  ];
}

/**
 * @param {Instruction[]} rows
 * @param {Route} route
 * @param {Figures} figures
 */
export function aboutInstructions(rows, route, figures) {
  const instructions = rows.filter((row) => row.instruction);
  if (instructions.length === 0)
    return [
      make("p", "quiet", "Point at an instruction to see the chain of inlined calls that it comes from."),
    ];
  /** @param {number} event @returns {[string, number][]} */
  const sums = (event) => {
    const [self, calls] = /** @type {const} */ (["self", "calls"]).map((kind) =>
      instructions.reduce((sum, row) => sum + (row.costs[event]?.[kind] ?? 0), 0),
    );
    return [
      ["total", self + calls],
      ["self", calls > 0 ? self : 0],
      ["calls", calls],
    ];
  };
  if (instructions.length > 1) return [summed(count(instructions.length, "instruction"), figures, sums)];

  // A step inside the function lies further along the route. One outside it may lie on the route.
  const chain = instructions[0].chain();
  const owner = chain.findIndex((each) => each.isOwner);
  const steps = chain.map((each, depth) => {
    const inwards = chain
      .slice(depth, owner)
      .map((inner, offset) => step(chain[depth + offset + 1].at, inner.function))
      .reverse();
    const outwards = route.slice(0, Math.max(route.length - (depth - owner), 0));
    const to =
      depth <= owner
        ? [...route, ...inwards]
        : outwards.length > 0 && functionOf(outwards.at(-1) ?? "") === each.function
          ? outwards
          : [`${each.function}`];
    return link(
      inCode(to, each.at),
      { class: `link-row${each.isOwner ? " here" : ""}` },
      make("span", "quiet lead", depth === 0 ? "in" : "inlined into"),
      functionName(each.function),
      placeName(each.at),
    );
  });
  return [
    summed(instructions[0].instruction?.text ?? "", figures, sums),
    make("div", { role: "group", "aria-label": "Chain" }, ...steps),
  ];
}
