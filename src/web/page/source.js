// The source pane: a function's lines in one file, with their costs, loops and remarks.

/** @import { CostFormat } from "./cost_format.js" */
/** @import { Inspection, Listing, ListedLine, ListedRemark } from "./reports.js" */
import { lineKey } from "./api.js";
import { PART_HINTS, notableParts } from "./breakdown.js";
import { highlightedCode, remarkText } from "./controls.js";
import { make, setChildren } from "./dom.js";
import { nameOf, shortName, vectorWidth } from "./format.js";
import { loopExtent } from "./loop_extent.js";
import { Pane, columnTitle } from "./pane.js";

const MAX_REMARKS_PER_LINE = 2;
const MAX_NAMED_CALLEES = 3;
const KINDS = /** @type {const} */ (["total", "self", "inlined", "calls"]);
const HINTS = {
  total: "Any of these. A sample counts once",
  self: "The instructions of the line itself",
  inlined: "The code inlined at the line, at any depth",
  calls: "The real calls that the line or its inlined code makes",
};

/**
 * A row shows a line of source, or a remark below that line.
 * @typedef {{key: string, line: ListedLine, cost?: Inspection["lines"][0], remark?: ListedRemark}} Row
 */

/**
 * @param {Listing} listing
 * @param {Inspection} inspection
 * @param {Pick<import("./list.js").Options, "onselect" | "onhover" | "onopen">} handlers
 */
export function sourcePane(listing, inspection, handlers) {
  const costs = new Map(inspection.lines.map((line) => [lineKey(line.at), line]));
  const whole = inspection.whole[0].on;
  // The time spent running has no column, since it is the rest of the total and the source needs the room.
  const costParts = notableParts(whole, whole.total).filter((part) => part !== "running");
  const titles = make("div", "titles");
  /** @type {Row[]} */
  let rows = [];
  /** @type {{first: number, last: number, statement: number, lane: number, label: string}[]} */
  let brackets = [];
  /** @type {CostFormat} */
  let format;
  let margin = 0;

  /** @param {Row} row */
  function code({ line: { at, text, tokens } }) {
    if (text === null)
      return [
        at.line === null &&
          make(
            "i",
            "quiet",
            at.file === null ? "no debug information" : "code that the compiler gave no line",
          ),
      ];
    return highlightedCode(text, tokens, margin);
  }

  /** @param {number} index */
  function draw(index) {
    const row = rows[index];
    const previousLine = rows[index - 1]?.line.at.line;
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
    const named = callees.slice(0, MAX_NAMED_CALLEES).map((each) => shortName(nameOf(each.function)));
    const hint = line.text === null && named.length > 0 && make("span", "quiet", ` → ${named.join(", ")}`);
    const followsGap = !remark && line.text !== null && index > 0 && line.at.line !== (previousLine ?? 0) + 1;
    return make(
      "div",
      {
        class: followsGap && "after-gap",
        style: `--level: ${pane.heat(index)}`,
        "data-line": !remark && line.at.line,
      },
      ...KINDS.map((kind) =>
        format.cell(kind === "total" ? "total heated" : kind, format.of(cost?.costs[0])[kind]),
      ),
      ...costParts.map((part) => format.cell(`part ${part}`, format.of(cost?.costs[0])[part] ?? 0)),
      ...format.events
        .slice(1)
        .map((_, other) => format.cell("other", format.of(cost?.costs[other + 1]).total, other + 1)),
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

  /** @param {ListedLine} line @returns {Row[]} */
  function rowsOf(line) {
    const key = lineKey(line.at);
    const row = { key, line, cost: costs.get(key) };
    const hasLoop = inspection.loops.some((loop) => lineKey(loop.at) === key);
    const relevant = line.remarks.filter(
      (remark) =>
        (remark.on_vectors && (row.cost || hasLoop)) || (remark.on_call && row.cost?.costs[0].on.calls),
    );
    return [row, ...relevant.slice(0, MAX_REMARKS_PER_LINE).map((remark) => ({ ...row, remark }))];
  }

  function findBrackets() {
    const texts = rows.map((row) => (row.remark ? "" : row.line.text));
    const loops = inspection.loops.flatMap((loop) => {
      const statement = rows.findIndex((row) => row.key === lineKey(loop.at));
      const [first, last] = loopExtent(texts, statement);
      const label = `loop ${format.text(loop.total)}, ${vectorWidth(loop.vector_bits)}`;
      return statement < 0 || loop.total === 0 ? [] : [{ first, last, statement, label, lane: 0 }];
    });
    loops.forEach((loop, index) => {
      // If two loops span the same lines, the earlier one counts as the outer loop.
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
    /**
     * @param {number | null} file
     * @param {CostFormat} currentFormat
     */
    show(file, currentFormat) {
      format = currentFormat;
      rows = listing.lines.flatMap((line) =>
        line.at.file === file && (line.at.line !== null || costs.has(lineKey(line.at))) ? rowsOf(line) : [],
      );
      margin = rows.reduce(
        (min, { line }) => (line.text?.trim() ? Math.min(min, line.text.search(/\S/)) : min),
        Infinity,
      );
      brackets = findBrackets();
      const { style } = pane.element;
      style.setProperty("--lanes", `${Math.max(0, ...brackets.map(({ lane }) => lane + 1))}`);
      style.setProperty("--figures", `${KINDS.length + costParts.length + format.events.length - 1}`);
      setChildren(
        titles,
        ...KINDS.map((kind) => columnTitle(`figure ${kind}`, kind, HINTS[kind])),
        ...costParts.map((part) => columnTitle(`figure part ${part}`, part, PART_HINTS[part])),
        ...format.events
          .slice(1)
          .map(({ name }) => columnTitle("figure other", name, `The total of ${name}`)),
        columnTitle("line-number", "line"),
      );
      const longest = rows.reduce(
        (max, { line, remark }) =>
          Math.max(max, (line.text?.length ?? 0) - margin + (remark ? Math.min(remark.text.length, 120) : 0)),
        0,
      );
      pane.reset(
        rows.map((row) => (row.remark ? 0 : format.of(row.cost?.costs[0]).total)),
        longest + 14,
      );
    },
  };
}
