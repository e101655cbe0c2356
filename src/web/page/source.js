// The source pane: a function's lines in one file, with their costs, loops and remarks.

/** @import { CostFormat } from "./cost_format.js" */
/** @import { Inspection, Listing } from "./reports.js" */
/** @import { Bracket, Row } from "./source_rows.js" */
import { PART_HINTS, notableParts } from "./breakdown.js";
import { highlightedCode, remarkText } from "./controls.js";
import { make, setChildren } from "./dom.js";
import { nameOf, plural, shortName, vectorWidth } from "./format.js";
import { Pane, columnTitle } from "./pane.js";
import { sourceRows } from "./source_rows.js";

const MAX_NAMED_CALLEES = 3;
/** A note is indented like its line, but by at most this many characters, so that its text has room. */
const MAX_NOTE_INDENT = 8;
const KINDS = /** @type {const} */ (["total", "self", "inlined", "calls"]);
const HINTS = {
  total: "Any of these. A sample counts once",
  self: "The instructions of the line itself",
  inlined: "The code inlined at the line, at any depth",
  calls: "The real calls that the line or its inlined code makes",
};

/**
 * @param {Listing} listing
 * @param {Inspection} inspection
 * @param {Pick<import("./list.js").Options, "onselect" | "onhover" | "onopen">} handlers
 */
export function sourcePane(listing, inspection, handlers) {
  const whole = inspection.whole[0].on;
  // The time spent running has no column, since it is the rest of the total and the source needs the room.
  const costParts = notableParts(whole, whole.total).filter((part) => part !== "running");
  const titles = make("div", "titles");
  /** @type {Row[]} */
  let rows = [];
  /** @type {Bracket[]} */
  let brackets = [];
  /** @type {CostFormat} */
  let format;
  let margin = 0;

  /** @param {Row} row */
  function code({ line: { at, text, tokens }, cost }) {
    if (text !== null) return make("code", {}, ...highlightedCode(text, tokens, margin));
    const named = (cost?.callees ?? [])
      .slice(0, MAX_NAMED_CALLEES)
      .map((each) => shortName(nameOf(each.function)));
    return make(
      "code",
      "quiet",
      at.line === null &&
        make("i", {}, at.file === null ? "no debug information" : "code that the compiler gave no line"),
      named.length > 0 && ` → ${named.join(", ")}`,
    );
  }

  /** @param {Row} row */
  function note({ line, loop, remark, moreRemarks = 0 }) {
    const indent = Math.min(Math.max((line.text?.search(/\S/) ?? 0) - margin, 0), MAX_NOTE_INDENT);
    return make(
      "span",
      { class: "note", style: `padding-left: ${indent}ch` },
      loop && make("span", "tag loop", `loop ${format.propagatedText(loop.total)}, ${vectorWidth(loop)}`),
      remark && remarkText(remark, true),
      moreRemarks > 0 &&
        make("span", "remark", `and ${plural(moreRemarks, "more remark")}. Select this row to see all`),
    );
  }

  /** @param {number} index */
  function calleesButton(index) {
    const { line, cost, isNote } = rows[index];
    if (isNote || !cost?.callees.length) return undefined;
    const onclick = () => {
      pane.list.element.focus();
      handlers.onopen?.(index);
    };
    const text = `${cost.callees.length} ▾`;
    const label = `${text} functions at line ${line.at.line}`;
    return make(
      "button",
      { "aria-haspopup": "menu", "aria-label": label, title: "What is inlined or called here", onclick },
      text,
    );
  }

  /** @param {number} index */
  function draw(index) {
    const row = rows[index];
    const { line, isNote } = row;
    const costs = isNote ? [] : (row.cost?.costs ?? []);
    const bracketParts = brackets
      .filter(({ first, last }) => index >= first && index <= last)
      .map(({ first, last, lane }) =>
        make("i", {
          class: `${index === first ? "opens " : ""}${index === last ? "closes" : ""}`,
          style: `--lane: ${lane}`,
        }),
      );
    const previous = rows[index - 1]?.line;
    const followsGap =
      line.text !== null && previous && previous !== line && line.at.line !== (previous.at.line ?? 0) + 1;
    return make(
      "div",
      {
        class: followsGap && "after-gap",
        style: `--level: ${pane.heat(index)}`,
        "data-line": !isNote && line.at.line,
      },
      make(
        "span",
        "gutter",
        ...KINDS.map((kind) =>
          format.cell(kind === "total" ? "total heated" : kind, format.of(costs[0])[kind]),
        ),
        ...costParts.map((part) => format.cell(`part ${part}`, format.of(costs[0])[part] ?? 0)),
        ...format.events
          .slice(1)
          .map((_, other) => format.cell("other", format.of(costs[other + 1]).total, other + 1)),
        make("span", "line-number", !isNote && `${line.at.line ?? ""}`),
        make("span", "opener", calleesButton(index)),
        make("span", "brackets", ...bracketParts),
      ),
      isNote ? note(row) : code(row),
    );
  }

  const pane = new Pane("line", {
    label: "source",
    titles,
    draw,
    text: (index) => (rows[index].isNote ? rows[index].remark?.text : rows[index].line.text) ?? "",
    ...handlers,
  });
  return {
    pane,
    rows: () => rows,
    /** @param {Set<string>} keys */
    indexesOf: (keys) => rows.flatMap((row, index) => (!row.isNote && keys.has(row.key) ? [index] : [])),
    /**
     * @param {number | null} file
     * @param {CostFormat} currentFormat
     */
    show(file, currentFormat) {
      format = currentFormat;
      ({ rows, brackets } = sourceRows(listing, inspection, file));
      margin = rows.reduce(
        (min, { line }) => (line.text?.trim() ? Math.min(min, line.text.search(/\S/)) : min),
        Infinity,
      );
      const others = format.events.slice(1);
      const { style } = pane.element;
      style.setProperty("--lanes", `${Math.max(0, ...brackets.map(({ lane }) => lane + 1))}`);
      style.setProperty("--parts", `${costParts.length}`);
      style.setProperty("--others", `${others.length}`);
      const figures = [
        ...KINDS.map((kind) => columnTitle(`figure ${kind}`, kind, HINTS[kind])),
        ...costParts.map((part) => columnTitle(`figure part ${part}`, part, PART_HINTS[part])),
        ...others.map(({ name }) => columnTitle("figure other", name, `The total of ${name}`)),
      ];
      setChildren(titles, make("span", "gutter", ...figures, columnTitle("line-number", "line")));
      const longest = rows.reduce((max, { line }) => Math.max(max, (line.text?.length ?? 0) - margin), 0);
      pane.reset(
        rows.map((row) => (row.isNote ? 0 : format.of(row.cost?.costs[0]).total)),
        longest + 2,
      );
    },
  };
}
