// The assembly pane: a function's instructions, grouped by symbol, each linked to the source lines that own it.

/** @import { CostFormat } from "./cost_format.js" */
/** @import { ListedInstruction, Inspection, MachineCode, SourceLine, InstructionCost } from "./reports.js" */
import { outcomesLabel } from "./branches.js";
import { codeViewState, link } from "./controls.js";
import { make, setChildren } from "./dom.js";
import { baseName, nameOf, shortLocation } from "./format.js";
import { jumpArrows } from "./jump_arrows.js";
import { Pane, columnTitle } from "./pane.js";
import { lineKey } from "./routes.js";
import { navigate } from "./state.js";

/**
 * @typedef {{function: number, at: SourceLine, isOwner: boolean}} Step
 * @typedef {object} Row an instruction, or the heading of a symbol
 * @property {string} key
 * @property {string} [heading]
 * @property {ListedInstruction} [instruction]
 * @property {() => Step[]} chain the inline chain, innermost instance first
 * @property {string[]} owners the keys of the viewed function's lines in that chain
 * @property {boolean} isInlined whether the instruction comes from a function that was inlined here
 * @property {boolean} followsGap whether instructions of other functions are left out before this one
 * @property {string} [jumpsTo] the key of the row that it jumps to
 * @property {string[]} loops the keys of the loops that contain it
 * @property {InstructionCost[]} allCosts one entry for each event
 * @property {InstructionCost[]} costs the same, or none if the instruction does not count without propagation
 */

/** Splits an instruction into its mnemonic, with any prefix, and its operands. */
const MNEMONIC = /^((?:(?:lock|rep\w*|notrack|bnd) +)?\S+) *(.*)$/s;

/**
 * @param {ListedInstruction} instruction
 * @param {MachineCode} machine
 * @param {Set<number>} inScope the instances of the viewed function
 */
function chainOf(instruction, { instances }, inScope) {
  /** @type {Step[]} */
  const steps = [];
  /** @type {{caller: number | null, at: SourceLine}} */
  let site = { caller: instruction.instance, at: instruction.at };
  for (; site.caller !== null; site = instances[site.caller]) {
    steps.push({ function: instances[site.caller].function, at: site.at, isOwner: inScope.has(site.caller) });
  }
  return steps;
}

/**
 * @param {Inspection["symbols"][0]} part
 * @param {MachineCode} machine
 * @returns {Row[]}
 */
function rowsOf({ symbol, instances, sampled }, machine) {
  const inScope = new Set(instances);
  const costs = new Map(sampled.map((each) => [each.instruction, each.costs]));
  /** @type {string[][]} */
  const loopKeys = [];
  machine.loops.forEach(({ key, parent }) =>
    loopKeys.push([key, ...(parent === null ? [] : loopKeys[parent])]),
  );
  /** @type {Row[][]} */
  const hotAndCold = [[], []];
  let last = -1;
  machine.instructions.forEach((instruction, index) => {
    const chain = () => chainOf(instruction, machine, inScope);
    const owners = chain().flatMap((step) => (step.isOwner ? [lineKey(step.at)] : []));
    if (owners.length === 0) return;
    const piece = hotAndCold[Number(instruction.cold)];
    const jumpsTo = instruction.jumps_to === null ? undefined : `${symbol}.${instruction.jumps_to}`;
    const isInlined = !inScope.has(instruction.instance);
    const followsGap = piece.length > 0 && last !== index - 1;
    piece.push({
      key: `${symbol}.${index}`,
      instruction,
      chain,
      owners,
      isInlined,
      followsGap,
      jumpsTo,
      loops: instruction.in_loop === null ? [] : loopKeys[instruction.in_loop],
      allCosts: costs.get(index) ?? [],
      costs: [],
    });
    last = index;
  });
  const heading = `${inScope.has(0) ? "" : "inlined in "}${machine.name}`;
  const blank = {
    chain: () => [],
    owners: [],
    loops: [],
    isInlined: false,
    followsGap: false,
    allCosts: [],
    costs: [],
  };
  return hotAndCold.flatMap((piece, isCold) =>
    piece.length > 0
      ? [
          {
            ...blank,
            key: `${symbol}.${isCold ? "cold" : "hot"}`,
            heading: heading + (isCold ? ", cold part" : ""),
          },
          ...piece,
        ]
      : [],
  );
}

/**
 * @param {Inspection} inspection
 * @param {(MachineCode | undefined)[]} machines the machine code of each of the inspection's symbols, if it is at hand
 * @param {Pick<import("./list.js").Options, "onselect" | "onhover">} handlers
 */
export function assemblyPane(inspection, machines, handlers) {
  const rows = inspection.symbols.flatMap((part, index) =>
    machines[index] ? rowsOf(part, machines[index]) : [],
  );
  const indexes = new Map(rows.map((row, index) => [row.key, index]));
  const targets = rows.map((row) => (row.jumpsTo ? indexes.get(row.jumpsTo) : undefined));
  const drawArrows = jumpArrows(targets);
  const titles = make("div", "titles");
  const hasCalls = rows.some((row) => row.allCosts[0]?.calls);
  /** @type {CostFormat} */
  let format;

  /** @param {Row} row */
  const isOwned = (row) => format.propagates || !row.isInlined || row.allCosts.some((cost) => cost.calls > 0);

  /** @param {number} index */
  function followTarget(index) {
    const target = targets[index];
    const callee = rows[index].instruction?.callee ?? null;
    if (target !== undefined) pane.list.pick(target);
    else if (callee !== null) navigate(codeViewState([`${callee}`]));
  }

  /**
   * Draws the operands of an instruction. For a jump or a call, they link to its target.
   * @param {number} index
   * @param {ListedInstruction} instruction
   * @param {string} text
   */
  function operands(index, { callee }, text) {
    if (targets[index] !== undefined)
      return make(
        "button",
        { class: "target", title: "Go to its target", onclick: () => followTarget(index) },
        text,
      );
    return callee === null
      ? text
      : link(codeViewState([`${callee}`]), { class: "target", title: nameOf(callee) }, text);
  }

  /** @param {number} index */
  function draw(index) {
    const row = rows[index];
    const { instruction, costs } = row;
    if (!instruction)
      return make("div", { class: "heading", title: row.heading }, make("span", {}, row.heading));
    const [, mnemonic = "", operandText = ""] = MNEMONIC.exec(instruction.text) ?? [];
    const [innermost] = row.chain();
    const origin = row.isInlined && nameOf(innermost.function);
    const owner = row.chain().find((step) => step.isOwner);
    const { self = 0, calls = 0 } = costs[0] ?? {};
    return make(
      "div",
      {
        class: `${row.followsGap ? "after-gap " : ""}${isOwned(row) ? "" : "unowned"}`,
        style: `--level: ${pane.heat(index)}`,
      },
      format.cell(calls > self ? "total" : "total heated", self),
      hasCalls && format.cell(calls > self ? "calls heated" : "calls", calls),
      ...format.events
        .slice(1)
        .map((_, other) =>
          format.cell("other", (costs[other + 1]?.self ?? 0) + (costs[other + 1]?.calls ?? 0), other + 1),
        ),
      make(
        "span",
        { class: "line-number", title: owner && shortLocation(owner.at) },
        `${owner?.at.line ?? ""}`,
      ),
      make("span", "address", instruction.address),
      drawArrows(index),
      make(
        "code",
        { title: instruction.text },
        make("span", "mnemonic", `${mnemonic} `),
        operands(index, instruction, operandText),
      ),
      outcomesLabel(instruction.outcomes),
      origin && make("span", { class: "origin", title: `Inlined from ${origin}` }, baseName(origin)),
    );
  }

  /** @type {Pane} */
  const pane = new Pane("instruction", {
    label: "assembly",
    titles,
    draw,
    onopen: followTarget,
    text: (index) =>
      rows[index].heading ?? `${rows[index].instruction?.address}  ${rows[index].instruction?.text}`,
    mark: (row) => {
      const followed = `${targets[pane.list.cursor] ?? pane.list.cursor}`;
      row
        .querySelectorAll("path")
        .forEach((path) => path.classList.toggle("followed", path.dataset.target === followed));
    },
    ...handlers,
  });
  return {
    pane,
    rows,
    indexes,
    /**
     * Returns the keys of the lines that own an instruction, which depends on whether propagation is on.
     * @param {Row} row
     */
    ownersOf(row) {
      if (format.propagates) return row.owners;
      return isOwned(row) ? row.owners.slice(0, 1) : [];
    },
    /** @param {CostFormat} currentFormat */
    show(currentFormat) {
      format = currentFormat;
      rows.forEach((row) => (row.costs = isOwned(row) ? row.allCosts : []));
      setChildren(
        titles,
        columnTitle("figure total", "self", "A sample often lands on the instruction after the slow one"),
        hasCalls && columnTitle("figure calls", "calls"),
        ...format.events
          .slice(1)
          .map(({ name }) => columnTitle("figure other", name, `${name}, with its call`)),
        columnTitle("line-number", "line"),
        columnTitle("address", "address"),
      );
      pane.reset(
        rows.map((row) => (row.costs[0] ? row.costs[0].self + row.costs[0].calls : 0)),
        0,
      );
    },
  };
}
