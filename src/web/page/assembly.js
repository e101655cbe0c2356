// A function's instructions, symbol by symbol, each tied to the lines that own it.

/** @import { Figures } from "./figures.js" */
/** @import { Inspection, Machine, SourceLine, Spent } from "./reports.js" */
import { arrows } from "./arrows.js";
import { inCode, link } from "./controls.js";
import { lineKey } from "./data.js";
import { fill, make } from "./dom.js";
import { bare, nameOf, place } from "./format.js";
import { Pane } from "./pane.js";
import { go } from "./state.js";

/**
 * @typedef {{function: number, at: SourceLine, isOwner: boolean}} Step
 * @typedef {object} Row an instruction, or the heading of a symbol
 * @property {string} key
 * @property {string} [heading]
 * @property {Machine["instructions"][0]} [instruction]
 * @property {() => Step[]} chain innermost first
 * @property {string[]} owners the lines of the function in its chain
 * @property {boolean} isInlined whether it is code of another function
 * @property {boolean} isApart whether other code lies before it
 * @property {string} [jumpsTo] a key
 * @property {Spent[]} costs in each event
 */

/**
 * @param {Inspection["symbols"][0]} part
 * @param {Machine} machine
 * @returns {Row[]}
 */
function rowsOf({ symbol, instances, sampled }, machine) {
  const [inScope, costs] = [
    new Set(instances),
    new Map(sampled.map((each) => [each.instruction, each.costs])),
  ];
  /** @type {Row[][]} */
  const pieces = [[], []];
  let last = -1;
  machine.instructions.forEach((instruction, index) => {
    const chain = () => {
      /** @type {Step[]} */
      const steps = [];
      /** @type {{caller: number | null, at: SourceLine}} */
      let site = { caller: instruction.instance, at: instruction.at };
      for (; site.caller !== null; site = machine.instances[site.caller]) {
        steps.push({
          function: machine.instances[site.caller].function,
          at: site.at,
          isOwner: inScope.has(site.caller),
        });
      }
      return steps;
    };
    const owners = chain().flatMap((step) => (step.isOwner ? [lineKey(step.at)] : []));
    if (owners.length === 0) return;
    const piece = pieces[Number(instruction.cold)];
    const jumpsTo = instruction.jumps_to === null ? undefined : `${symbol}.${instruction.jumps_to}`;
    const [isInlined, isApart] = [!inScope.has(instruction.instance), piece.length > 0 && last !== index - 1];
    piece.push({
      key: `${symbol}.${index}`,
      instruction,
      chain,
      owners,
      isInlined,
      isApart,
      jumpsTo,
      costs: costs.get(index) ?? [],
    });
    last = index;
  });
  const heading = `${inScope.has(0) ? "" : "inlined in "}${machine.name}`;
  const blank = { key: "", chain: () => [], owners: [], isInlined: false, isApart: false, costs: [] };
  return pieces.flatMap((piece, isCold) =>
    piece.length > 0 ? [{ ...blank, heading: heading + (isCold ? ", cold part" : "") }, ...piece] : [],
  );
}

/**
 * @param {Inspection} inspection
 * @param {Machine[]} machines of its symbols
 * @param {Pick<import("./list.js").Options, "onselect" | "onhover">} handlers
 */
export function assemblyPane(inspection, machines, handlers) {
  const rows = inspection.symbols.flatMap((part, index) => rowsOf(part, machines[index]));
  const indexes = new Map(rows.map((row, index) => [row.key, index]));
  const targets = rows.map((row) => (row.jumpsTo ? indexes.get(row.jumpsTo) : undefined));
  const [drawArrows, titles] = [arrows(targets), make("div", "titles")];
  const hasCalls = rows.some((row) => row.costs[0]?.calls);
  /** @type {Figures} */
  let figures;

  /** @param {Row} row */
  const isOwned = (row) => figures.propagates || !row.isInlined || row.costs.some((spent) => spent.calls > 0);

  /** @param {number} index */
  function follow(index) {
    const [target, callee] = [targets[index], rows[index].instruction?.callee ?? null];
    if (target !== undefined) pane.list.pick(target);
    else if (callee !== null) go(inCode([`${callee}`]));
  }

  /** @param {number} index */
  function draw(index) {
    const row = rows[index];
    const { instruction, costs } = row;
    if (!instruction) return make("div", { class: "heading", title: row.heading }, row.heading);
    const [, mnemonic, rest] = /^((?:(?:lock|rep\w*|notrack|bnd) +)?\S+) *(.*)$/s.exec(instruction.text) ?? [
      "",
      "",
      "",
    ];
    const operands =
      targets[index] !== undefined
        ? make("button", { class: "target", title: "Go to its target", onclick: () => follow(index) }, rest)
        : instruction.callee === null
          ? rest
          : link(
              inCode([`${instruction.callee}`]),
              { class: "target", title: nameOf(instruction.callee) },
              rest,
            );
    const [innermost] = row.chain();
    const origin = row.isInlined && nameOf(innermost.function);
    const owner = row.chain().find((step) => step.isOwner);
    return make(
      "div",
      {
        class: `${row.isApart ? "apart " : ""}${isOwned(row) ? "" : "unowned"}`,
        style: `--level: ${pane.heat(index)}`,
      },
      figures.cell(costs[0]?.calls ? "total" : "total heated", costs[0]?.self ?? 0),
      hasCalls && figures.cell(costs[0]?.calls ? "calls heated" : "calls", costs[0]?.calls ?? 0),
      ...figures.events
        .slice(1)
        .map((_, other) =>
          figures.cell("other", (costs[other + 1]?.self ?? 0) + (costs[other + 1]?.calls ?? 0), other + 1),
        ),
      make("span", { class: "line-number", title: owner && place(owner.at) }, `${owner?.at.line ?? ""}`),
      make("span", "address", instruction.address),
      drawArrows(index),
      make("code", { title: instruction.text }, make("span", "mnemonic", `${mnemonic} `), operands),
      origin && make("span", { class: "origin", title: `Inlined from ${origin}` }, bare(origin)),
    );
  }

  /** @type {Pane} */
  const pane = new Pane("instruction", {
    label: "assembly",
    titles,
    draw,
    onopen: follow,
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
     * The lines that own an instruction now.
     * @param {Row} row
     */
    ownersOf: (row) => (figures.propagates ? row.owners : isOwned(row) ? row.owners.slice(0, 1) : []),
    /** @param {Figures} now */
    show(now) {
      figures = now;
      const others = figures.events
        .slice(1)
        .map(({ name }) =>
          make("span", { class: "figure other", title: `${name}, with its call` }, make("small", {}, name)),
        );
      const own = make(
        "span",
        { class: "figure total", title: "A sample often lands on the instruction after the slow one" },
        make("small", {}, "self"),
      );
      fill(
        titles,
        own,
        hasCalls && make("span", "figure calls", make("small", {}, "calls")),
        ...others,
        make("span", "line-number", make("small", {}, "line")),
        make("span", "address", make("small", {}, "address")),
      );
      pane.reset(
        rows.map((row) => (isOwned(row) && row.costs[0] ? row.costs[0].self + row.costs[0].calls : 0)),
        0,
      );
    },
  };
}
