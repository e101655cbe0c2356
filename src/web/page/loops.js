// The Loops view: a table of every loop that has a cost.

/** @import { EventTotal } from "./reports.js" */
import { fetchReport } from "./api.js";
import { tripCount } from "./branches.js";
import { functionName, link, locationLabel, loopViewState } from "./controls.js";
import { make, notice } from "./dom.js";
import { fullLocation, percent, plural, shareAndCost, shortLocation, vectorWidth } from "./format.js";
import { shareColumn, table } from "./table.js";

const MAX_NAMED = 3;

/** @param {import("./reports.js").Loops} report */
function caveat({ loops, incomplete, missing_code }) {
  if (missing_code) return notice(missing_code);
  if (loops.length === 0)
    return notice("No loop has a cost. The compiler may have unrolled them, or made them into calls.");
  if (incomplete.length === 0) return undefined;
  const names = incomplete.slice(0, MAX_NAMED).join(", ");
  const more = incomplete.length > MAX_NAMED ? ` and ${incomplete.length - MAX_NAMED} more` : "";
  return notice(`Some jumps could not be followed, so there may be more loops in ${names}${more}.`);
}

/** @param {EventTotal} event */
export async function loopsView(event) {
  const report = await fetchReport("loops");
  const { loops } = report;
  /** @param {number} amount @param {string} text */
  const line = (amount, text) =>
    make(
      "div",
      "link-row",
      make("span", "number", amount > 0 && percent(amount, event.total)),
      make("span", "plain", text),
    );
  /** @param {typeof loops[0]} row a loop without a line, which has one copy */
  const address = (row) => `0x${row.copies[0].address.toString(16)}`;
  const tripsColumn = {
    title: "trips",
    width: "64px",
    hint: "The average number of iterations of its costliest copy",
    value: (/** @type {typeof loops[0]} */ row) => row.trip_count ?? 0,
    cell: (/** @type {typeof loops[0]} */ row) =>
      make("span", {}, row.trip_count !== null && tripCount(row.trip_count)),
  };
  return table({
    noun: "loop",
    rows: loops,
    preface: caveat(report),
    columns: [
      shareColumn("self", "Outside its inner loops, with inlined code", event),
      shareColumn("total", "With inner loops and calls", event),
      { title: "depth", width: "56px", value: (row) => row.depth },
      {
        title: "width",
        width: "64px",
        hint: "The vector width of its costliest copy",
        value: (row) => row.vector_bits,
        cell: (row) => make("span", row.vector_bits > 0 ? "" : "quiet", vectorWidth(row)),
      },
      ...(loops.some((row) => row.trip_count !== null) ? [tripsColumn] : []),
      {
        title: "function",
        width: "minmax(120px, 2fr)",
        value: (row) => row.function,
        cell: (row) => link(loopViewState(row), {}, functionName(row.id)),
      },
      {
        title: "line",
        width: "minmax(90px, 1fr)",
        value: (row) => (row.at.line === null ? address(row) : shortLocation(row.at)),
        cell: (row) => (row.at.line === null ? make("code", "quiet", address(row)) : locationLabel(row.at)),
      },
      {
        title: "source",
        width: "minmax(80px, 2fr)",
        value: (row) => row.text?.trim() ?? "",
        cell: (row) => make("code", {}, row.text?.trim()),
      },
    ],
    key: (row) => row.key,
    linkTarget: loopViewState,
    details: (row) => [
      make("h2", {}, `Loop in ${row.function}`),
      make("p", "quiet", fullLocation(row.at)),
      row.text && make("pre", {}, row.text.trim()),
      make("p", {}, `${shareAndCost(row.total, event)} in total, ${shareAndCost(row.self, event)} self`),
      link(loopViewState(row), { class: "button" }, "Source and assembly"),
      make("h3", {}, "Copies in the machine code"),
      make(
        "div",
        {},
        ...row.copies.map((copy) =>
          line(
            copy.self,
            `${vectorWidth(copy)}, ${plural(copy.instructions, "instruction")}${copy.trip_count === null ? "" : `, ${tripCount(copy.trip_count)} iterations`}`,
          ),
        ),
      ),
      row.calls.length > 0 && make("h3", {}, "Calls left inside"),
      make("div", {}, ...row.calls.map((call) => line(call.total, call.name))),
    ],
  });
}
