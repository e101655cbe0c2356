// The panels below the source and the assembly. They show the cost of the selection, a line's callees and
// remarks, and an instruction's inline chain.

/** @import { Row as Instruction, Step } from "./assembly.js" */
/** @import { Route } from "./routes.js" */
/** @import { CostFormat } from "./cost_format.js" */
/** @import { Row as Line } from "./source_rows.js" */
import { codeViewState, functionName, link, locationLabel, remarkText } from "./controls.js";
import { make } from "./dom.js";
import { formatCost, plural, shortLocation, vectorWidth } from "./format.js";
import { distinguishingColumn, linkRow } from "./menu.js";
import { functionOf, routeStep } from "./routes.js";

const MAX_LISTED_CALLEES = 30;

/**
 * @param {string} title
 * @param {CostFormat} format
 * @param {(event: number) => [string, number][]} sums the named costs of an event, with the total first
 * @param {boolean} [isRange]
 */
function costSummary(title, format, sums, isRange = false) {
  // One sample of a recursive function can be on several rows, so their sum is only a bound.
  /** @param {number} amount @param {number} event @param {(amount: number) => string} toText */
  const bounded = (amount, event, toText) =>
    isRange && format.isRecursive && amount > 0
      ? `≤ ${toText(Math.min(amount, format.functionTotal(event)))}`
      : toText(amount);
  /** @param {[string, number]} sum @param {number} event */
  const text = ([kind, amount], event) =>
    kind === "self"
      ? format.text(amount, event)
      : bounded(amount, event, (amount) => format.text(amount, event));
  const [total, ...parts] = sums(0);
  const split = parts.filter(([, amount]) => amount > 0).map((part) => `${part[0]} ${text(part, 0)}`);
  const others = format.events
    .slice(1)
    .map(({ name }, other) => `${name} ${text(sums(other + 1)[0], other + 1)}`);
  const exact = bounded(total[1], 0, (amount) => formatCost(amount, format.events[0].unit));
  const why = isRange && format.isRecursive && "recursion can put one sample on several rows";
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
 * @param {CostFormat} format
 */
export function calleeRows({ cost, line }, route, format) {
  return (cost?.callees ?? []).map((each, _, onLine) => {
    const step = routeStep(line.at, each.function, distinguishingColumn(each, onLine));
    return linkRow(each, format.propagatedText(each.total), codeViewState([...route, step]), onLine);
  });
}

/**
 * @param {Line[]} rows
 * @param {Route} route
 * @param {CostFormat} format
 */
export function lineDetails(rows, route, format) {
  const loop = rows.length === 1 && rows[0].loop;
  if (loop) {
    const title = loop.at.line === null ? "Loop" : `Loop at ${shortLocation(loop.at)}`;
    const details = `with its inner loops, inlined code and calls · ${vectorWidth(loop)}`;
    return [
      make(
        "p",
        "sum",
        make("b", {}, title),
        make("b", "amount", format.propagatedText(loop.total)),
        make("span", "quiet", details),
      ),
    ];
  }
  const lines = [...new Map(rows.filter((row) => !row.loop).map((row) => [row.key, row])).values()];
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
      lines.reduce((sum, row) => sum + format.of(row.cost?.costs[event])[kind], 0),
    ]);
  if (lines.length === 1) {
    const [{ line }] = lines;
    const remarks = line.remarks.map((remark) => make("p", {}, remarkText(remark)));
    const callees = calleeRows(lines[0], route, format).slice(0, MAX_LISTED_CALLEES);
    // A click on a remark's row asks for its whole text.
    const details = rows[0].isNote ? [...remarks, ...callees] : [...callees, ...remarks];
    return [costSummary(shortLocation(line.at) || "No line", format, sums), ...details];
  }
  return [costSummary(plural(lines.length, "line"), format, sums, true)];
}

/**
 * Returns the route to one step of an inline chain. For code inlined into the viewed function, it extends the
 * current route. For a function that the viewed one is inlined into, it shortens the route if it can.
 * @param {Step[]} chain
 * @param {number} depth
 * @param {Route} route the route to the viewed function
 */
function routeTo(chain, depth, route) {
  const owner = chain.findIndex((each) => each.isOwner);
  if (depth <= owner) {
    const inside = chain.slice(depth, owner);
    const calls = inside.map((inner, offset) => routeStep(chain[depth + offset + 1].at, inner.function));
    return [...route, ...calls.reverse()];
  }
  const outwards = route.slice(0, Math.max(route.length - (depth - owner), 0));
  const isOnRoute = outwards.length > 0 && functionOf(outwards.at(-1) ?? "") === chain[depth].function;
  return isOnRoute ? outwards : [`${chain[depth].function}`];
}

/**
 * @param {Instruction[]} rows
 * @param {Route} route
 * @param {CostFormat} format
 */
export function instructionDetails(rows, route, format) {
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
      costSummary(
        plural(instructions.length, "instruction"),
        format,
        sums,
        instructions.some((row) => row.costs.some((cost) => cost.calls > 0)),
      ),
    ];

  const chain = instructions[0].chain();
  const steps = chain.map((each, depth) =>
    link(
      codeViewState(routeTo(chain, depth, route), each.at),
      { class: `link-row${each.isOwner ? " here" : ""}` },
      make("span", "quiet lead", depth === 0 ? "in" : "inlined into"),
      functionName(each.function),
      locationLabel(each.at),
    ),
  );
  return [
    costSummary(instructions[0].instruction?.text ?? "", format, sums),
    make("div", { role: "group", "aria-label": "Chain" }, ...steps),
  ];
}
