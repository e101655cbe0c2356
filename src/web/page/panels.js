// What stands under the two listings: the sum of a selection, a line's remarks and an instruction's chain.

/** @import { Row as Instruction, Step } from "./assembly.js" */
/** @import { Route } from "./data.js" */
/** @import { Figures } from "./figures.js" */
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
 * @param {boolean} [isRange]
 */
function summed(title, figures, sums, isRange = false) {
  // One sample of a recursive function can be on several rows, so their sum is only a bound.
  /** @param {number} amount @param {number} event @param {(amount: number) => string} word */
  const bounded = (amount, event, word) =>
    isRange && figures.isRecursive && amount > 0
      ? `≤ ${word(Math.min(amount, figures.most(event)))}`
      : word(amount);
  /** @param {[string, number]} sum @param {number} event */
  const text = ([kind, amount], event) =>
    kind === "self"
      ? figures.text(amount, event)
      : bounded(amount, event, (amount) => figures.text(amount, event));
  const [total, ...parts] = sums(0);
  const split = parts.filter(([, amount]) => amount > 0).map((part) => `${part[0]} ${text(part, 0)}`);
  const others = figures.events
    .slice(1)
    .map(({ name }, other) => `${name} ${text(sums(other + 1)[0], other + 1)}`);
  const exact = bounded(total[1], 0, (amount) => cost(amount, figures.events[0].unit));
  const why = isRange && figures.isRecursive && "recursion can put one sample on several rows";
  const details = [exact !== text(total, 0) && exact, ...split, ...others, why].filter(Boolean).join(" · ");
  return make(
    "p",
    "sum",
    make("b", {}, title),
    make("b", "amount", text(total, 0)),
    make("span", "quiet", details),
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
 * @param {Figures} figures
 */
export function aboutLines(rows, route, figures) {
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
  return [summed(count(lines.length, "line"), figures, sums, true)];
}

/**
 * A step inside the function lies further along the route. One outside it may lie on the route.
 * @param {Step[]} chain
 * @param {number} depth
 * @param {Route} route to the function
 */
function routeTo(chain, depth, route) {
  const owner = chain.findIndex((each) => each.isOwner);
  if (depth <= owner) {
    const inside = chain.slice(depth, owner);
    const calls = inside.map((inner, offset) => step(chain[depth + offset + 1].at, inner.function));
    return [...route, ...calls.reverse()];
  }
  const outwards = route.slice(0, Math.max(route.length - (depth - owner), 0));
  const isOnRoute = outwards.length > 0 && functionOf(outwards.at(-1) ?? "") === chain[depth].function;
  return isOnRoute ? outwards : [`${chain[depth].function}`];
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
  if (instructions.length > 1)
    return [
      summed(
        count(instructions.length, "instruction"),
        figures,
        sums,
        instructions.some((row) => row.costs.some((spent) => spent.calls > 0)),
      ),
    ];

  const chain = instructions[0].chain();
  const steps = chain.map((each, depth) =>
    link(
      inCode(routeTo(chain, depth, route), each.at),
      { class: `link-row${each.isOwner ? " here" : ""}` },
      make("span", "quiet lead", depth === 0 ? "in" : "inlined into"),
      functionName(each.function),
      placeName(each.at),
    ),
  );
  return [
    summed(instructions[0].instruction?.text ?? "", figures, sums),
    make("div", { role: "group", "aria-label": "Chain" }, ...steps),
  ];
}
