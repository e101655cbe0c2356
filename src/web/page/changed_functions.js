// The table of functions in the Changes view. It has the columns of `callsite diff`.

/** @import { DeltaFormat } from "./deltas.js" */
/** @import { ChangedFunction, Changes } from "./reports.js" */
import { nameLabel, positionLabel } from "./controls.js";
import { TOTAL_TITLES, largestChange, marksKey, relativeChange } from "./deltas.js";
import { make, notice } from "./dom.js";
import { List } from "./list.js";

/**
 * Returns a tag for each kind of change that the compiler made to a function.
 * @param {ChangedFunction} row
 */
function compilerTags({ notable, changes }) {
  return [...new Set(notable ? changes.map((change) => change.kind) : [])].map((kind) => {
    const texts = changes.filter((change) => change.kind === kind).map((change) => change.text);
    return make("span", { class: "tag missed", title: texts.join("\n") }, kind);
  });
}

/** @param {ChangedFunction} row */
const renamedTag = ({ before_name }) =>
  before_name !== null && make("span", { class: "tag", title: `renamed from ${before_name}` }, "renamed");

/**
 * @param {Changes} report
 * @param {DeltaFormat} format
 * @param {Pick<import("./list.js").Options, "onselect" | "onhover" | "onopen">} handlers
 */
export function changedFunctions({ functions: rows, overall }, format, handlers) {
  const deltas = rows.flatMap((row) => [row, row.here]);
  const fullBar = largestChange(deltas);
  /** @param {ChangedFunction} row */
  const ratio = (row) => (row.significant ? relativeChange(row) : "");

  /** @param {ChangedFunction} row */
  const cells = (row) => [
    format.cell(row.here, fullBar),
    make("span", "number", format.amount(row.before)),
    make("span", "number", format.amount(row.after)),
    format.cell(row, fullBar),
    make("span", "number", ratio(row)),
    make("span", "function", nameLabel(row), renamedTag(row), ...compilerTags(row)),
    positionLabel(row),
  ];

  const titles = [
    ...["change in its lines", ...TOTAL_TITLES, ""].map((title) => make("span", "number", title)),
    ...["function", "declared"].map((title) => make("span", {}, title)),
  ];
  const list = new List({
    label: "changed functions",
    height: 26,
    titles: make("div", "titles", ...titles),
    draw: (index) => make("div", rows[index].notable ? "" : "minor", ...cells(rows[index])),
    ...handlers,
  });
  list.reset(rows.length);

  const ratioWidth = rows.reduce((max, row) => Math.max(max, ratio(row).length), 0) + 1;
  const hasChanged = rows.some((row) => row.notable && (row.significant || row.here.significant));
  const element = make(
    "section",
    { class: "card changed-functions", style: `${format.columnWidths(deltas)}; --ratio: ${ratioWidth}ch` },
    make(
      "div",
      "bar",
      make("h2", {}, "Functions"),
      make("span", "quiet", `by the change in their ${overall.normalized ? "share of the total" : "cost"}`),
    ),
    !hasChanged && notice("No function changed beyond the noise."),
    list.element,
    marksKey([
      ["~", "within the noise"],
      ["bold", "own code"],
      [make("span", "quiet", "grey"), "unchanged, or counted in its caller"],
      [make("span", "tag missed", "tag"), "what the compiler did differently"],
    ]),
  );
  return { element, list };
}
