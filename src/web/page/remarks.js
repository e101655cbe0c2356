// The Remarks view, ordered by cost: calls that were not inlined, scalar loops, and the compiler's remarks.

/** @import { Call, EventTotal, SourceLine } from "./reports.js" */
import { fetchReport } from "./api.js";
import { REMARK_LABELS, codeViewState, link, locationLabel, loopViewState } from "./controls.js";
import { make, notice } from "./dom.js";
import { fullLocation, nameOf, shareAndCost, shortLocation } from "./format.js";
import { lineKey } from "./routes.js";
import { shareColumn, table } from "./table.js";

/** @typedef {{id: number, at: SourceLine, key?: string, self: number, total: number, kind: string, pass: string, text: string, reasons: string[]}} Row */

/**
 * The order of the kinds of row. Missed optimisations come first, and unlisted kinds have rank 0.
 * @type {Record<string, number>}
 */
const RANKS = { missed: 1, note: 2, done: 3 };

/** @param {Call} call */
function reasonsNotInlined({ reasons, in_another_module, indirect }) {
  if (reasons.length > 0) return reasons;
  if (in_another_module) return ["It is in another library."];
  return indirect ? ["It is called through a pointer."] : [];
}

/** @param {EventTotal} event */
export async function remarksView(event) {
  const report = await fetchReport("remarks");
  /** @type {Row[]} */
  const rows = [
    ...report.loops_not_vectorised.map((each) => ({
      ...each,
      kind: "scalar loop",
      pass: "",
      text: `a loop in ${each.function} is not vectorised`,
      reasons: [...each.reasons, ...each.possible_reasons.map((reason) => `Possibly: ${reason}`)],
    })),
    ...report.calls_not_inlined.map((each) => ({
      ...each,
      kind: "call left",
      pass: "",
      text: `${each.callee} is not inlined into ${each.function}`,
      reasons: reasonsNotInlined(each),
    })),
    ...report.remarks.map((each) => ({
      ...each,
      self: 0,
      total: each.cost,
      kind: REMARK_LABELS[each.kind],
      reasons: [],
    })),
  ];
  const rank = (/** @type {Row} */ row) => RANKS[row.kind] ?? 0;
  const shown = rows
    .filter((row) => row.total > 0)
    .sort((a, b) => rank(a) - rank(b) || b.self - a.self || b.total - a.total);
  /** @param {Row} row */
  const linkTarget = ({ id, key, at }) => (key ? loopViewState({ id, key }) : codeViewState([`${id}`], at));
  return table({
    noun: "remark",
    rows: shown,
    preface: report.advice && notice(report.advice),
    columns: [
      shareColumn("self", "Of the loop without its calls, or of the callee's own code", event),
      shareColumn("total", "Of the loop, the call or the line, with all that it calls", event),
      {
        title: "kind",
        width: "92px",
        value: (row) => row.kind,
        cell: (row) =>
          make("span", row.kind === "done" || row.kind === "note" ? "tag" : "tag missed", row.kind),
      },
      {
        title: "line",
        width: "minmax(120px, 1fr)",
        value: (row) => shortLocation(row.at),
        cell: (row) => link(linkTarget(row), {}, locationLabel(row.at)),
      },
      {
        title: "remark",
        width: "minmax(160px, 4fr)",
        value: (row) => (row.pass ? `${row.pass}: ${row.text}` : row.text),
      },
    ],
    key: (row) => `${row.key ?? lineKey(row.at)}.${row.id}.${row.pass}.${row.text}`,
    linkTarget,
    details: (row) => [
      make("h2", {}, nameOf(row.id)),
      make("p", "quiet", fullLocation(row.at)),
      make("pre", {}, row.text),
      make(
        "p",
        {},
        `${shareAndCost(row.total, event)} in total`,
        row.self > 0 && `, ${shareAndCost(row.self, event)} self`,
      ),
      link(linkTarget(row), { class: "button" }, "Source and assembly"),
      row.reasons.length > 0 && make("h3", {}, "Why"),
      ...row.reasons.map((reason) => make("pre", {}, reason)),
    ],
  });
}
