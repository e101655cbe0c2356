// A function's lines in one file, with their costs, loops and remarks.

/** @import { Figures } from "./figures.js" */
/** @import { Colours, Inspection, Listing, ListedLine, ListedRemark } from "./reports.js" */
import { extent } from "./brackets.js";
import { remarkText } from "./controls.js";
import { lineKey } from "./data.js";
import { fill, make } from "./dom.js";
import { nameOf, tail, width } from "./format.js";
import { Pane, columnTitle } from "./pane.js";

const REMARKS_IN_PLACE = 2;
const CALLEES_NAMED = 3;
const KINDS = /** @type {const} */ (["total", "self", "inlined", "calls"]);
const HINTS = {
  total: "Any of these. A sample counts once",
  self: "The instructions of the line itself",
  inlined: "The code inlined at the line, at any depth",
  calls: "The real calls that the line or its inlined code makes",
};

/**
 * A line, or a remark under it.
 * @typedef {{key: string, number: number, line: ListedLine, cost?: Inspection["lines"][0], remark?: ListedRemark}} Row
 */

/**
 * @param {Listing} listing
 * @param {Inspection} inspection
 * @param {Pick<import("./list.js").Options, "onselect" | "onhover" | "onopen">} handlers
 */
export function sourcePane(listing, inspection, handlers) {
  const costs = new Map(inspection.lines.map((line) => [lineKey(line.at), line]));
  const titles = make("div", "titles");
  /** @type {Row[]} */
  let rows = [];
  /** @type {{first: number, last: number, statement: number, lane: number, label: string}[]} */
  let brackets = [];
  /** @type {Colours} */
  let colours = [];
  /** @type {Figures} */
  let figures;
  let margin = 0;

  /** @param {Row} row */
  function code({ line: { at, text }, number }) {
    if (text === null)
      return [
        at.line === null &&
          make(
            "i",
            "quiet",
            at.file === null ? "no debug information" : "code that the compiler gave no line",
          ),
      ];
    let end = 0;
    return (colours[number] ?? [["plain", text.length]]).map(([token, length]) => {
      const part = text.slice(Math.max(end, margin), (end += length));
      return token === "plain" ? part : make("span", token, part);
    });
  }

  /** @param {number} index */
  function draw(index) {
    const row = rows[index];
    const before = rows[index - 1]?.line.at.line;
    const { line, remark } = row;
    const cost = remark ? undefined : row.cost;
    const around = brackets.filter(({ first, last }) => index >= first && index <= last);
    const parts = around.map(({ first, last, lane, label }) =>
      make("i", {
        class: `${index === first ? "opens " : ""}${index === last ? "closes" : ""}`,
        style: `--lane: ${lane}`,
        title: label,
      }),
    );
    const callees = cost?.callees ?? [];
    const open = () => {
      pane.list.pick(index, false, false);
      pane.list.element.focus();
      handlers.onopen?.(index);
    };
    const menu =
      callees.length > 0 &&
      make(
        "button",
        {
          "aria-haspopup": "menu",
          "aria-label": `Functions at line ${line.at.line}`,
          title: "What is inlined or called here",
          onclick: open,
        },
        `${callees.length} ▾`,
      );
    const notes = around
      .filter(({ statement }) => statement === index)
      .map(({ label }) => make("span", "tag loop", label));
    const named = callees.slice(0, CALLEES_NAMED).map((each) => tail(nameOf(each.function)));
    const hint = line.text === null && named.length > 0 && make("span", "quiet", ` → ${named.join(", ")}`);
    const isApart = !remark && line.text !== null && index > 0 && line.at.line !== (before ?? 0) + 1;
    return make(
      "div",
      {
        class: isApart && "apart",
        style: `--level: ${pane.heat(index)}`,
        "data-line": !remark && line.at.line,
      },
      ...KINDS.map((kind) =>
        figures.cell(kind === "total" ? "total heated" : kind, figures.of(cost?.costs[0])[kind]),
      ),
      ...figures.events
        .slice(1)
        .map((_, other) => figures.cell("other", figures.of(cost?.costs[other + 1]).total, other + 1)),
      make("span", "line-number", !remark && `${line.at.line ?? ""}`),
      make("span", "opener", menu),
      make("span", "brackets", ...parts),
      remark
        ? make(
            "span",
            { style: `padding-left: ${Math.max((line.text?.search(/\S/) ?? 0) - margin, 0) + 2}ch` },
            remarkText(remark),
          )
        : make("code", {}, ...code(row), hint),
      notes.length > 0 && make("span", "loop-notes", ...notes),
    );
  }

  /** @param {ListedLine} line @param {number} number @returns {Row[]} */
  function rowsOf(line, number) {
    const key = lineKey(line.at);
    const row = { key, number, line, cost: costs.get(key) };
    const hasLoop = inspection.loops.some((loop) => lineKey(loop.at) === key);
    const matter = line.remarks.filter(
      (remark) =>
        (remark.on_vectors && (row.cost || hasLoop)) || (remark.on_call && row.cost?.costs[0].on.calls),
    );
    return [row, ...matter.slice(0, REMARKS_IN_PLACE).map((remark) => ({ ...row, remark }))];
  }

  function findBrackets() {
    const texts = rows.map((row) => (row.remark ? "" : row.line.text));
    const loops = inspection.loops.flatMap((loop) => {
      const statement = rows.findIndex((row) => row.key === lineKey(loop.at));
      const [first, last] = extent(texts, statement);
      const label = `loop ${figures.text(loop.total)}, ${width(loop.vector_bits)}`;
      return statement < 0 || loop.total === 0 ? [] : [{ first, last, statement, label, lane: 0 }];
    });
    loops.forEach((loop, index) => {
      // Of two with the same lines, the earlier is the outer.
      const around = loops.filter(
        (outer, other) =>
          outer.first <= loop.first &&
          outer.last >= loop.last &&
          (other < index || outer.last - outer.first > loop.last - loop.first),
      );
      loop.lane = around.length;
    });
    return loops;
  }

  const pane = new Pane("line", {
    label: "source",
    titles,
    draw,
    text: (index) => rows[index].remark?.text ?? rows[index].line.text ?? "",
    ...handlers,
  });
  return {
    pane,
    rows: () => rows,
    /** @param {Set<string>} keys */
    indexesOf: (keys) => rows.flatMap((row, index) => (!row.remark && keys.has(row.key) ? [index] : [])),
    /** @param {Colours} arrived */
    colour(arrived) {
      colours = arrived;
      pane.list.reset(rows.length);
    },
    /**
     * @param {number | null} file
     * @param {Figures} now
     */
    show(file, now) {
      figures = now;
      rows = listing.lines.flatMap((line, number) =>
        line.at.file === file && (line.at.line !== null || costs.has(lineKey(line.at)))
          ? rowsOf(line, number)
          : [],
      );
      margin = rows.reduce(
        (least, { line }) => (line.text?.trim() ? Math.min(least, line.text.search(/\S/)) : least),
        Infinity,
      );
      brackets = findBrackets();
      const { style } = pane.element;
      style.setProperty("--lanes", `${Math.max(0, ...brackets.map(({ lane }) => lane + 1))}`);
      style.setProperty("--figures", `${KINDS.length + figures.events.length - 1}`);
      fill(
        titles,
        ...KINDS.map((kind) => columnTitle(`figure ${kind}`, kind, HINTS[kind])),
        ...figures.events
          .slice(1)
          .map(({ name }) => columnTitle("figure other", name, `The total of ${name}`)),
        columnTitle("line-number", "line"),
      );
      const longest = rows.reduce(
        (most, { line, remark }) =>
          Math.max(
            most,
            (line.text?.length ?? 0) - margin + (remark ? Math.min(remark.text.length, 120) : 0),
          ),
        0,
      );
      pane.reset(
        rows.map((row) => (row.remark ? 0 : figures.of(row.cost?.costs[0]).total)),
        longest + 14,
      );
    },
  };
}
