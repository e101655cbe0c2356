// Lays out the rows of the source pane: the lines, a row above each loop, and the remarks below each line.

/** @import { Inspection, Listing, ListedLine, ListedRemark, OwnLoop } from "./reports.js" */
import { loopExtent } from "./loop_extent.js";
import { lineKey } from "./routes.js";

const MAX_REMARKS_PER_LINE = 2;

/**
 * @typedef {object} Row
 * @property {string} key the key of the line that the row shows or belongs to
 * @property {ListedLine} line
 * @property {Inspection["lines"][0]} [cost]
 * @property {boolean} [isNote] whether the row shows one of the following instead of its line
 * @property {OwnLoop} [loop]
 * @property {ListedRemark} [remark]
 * @property {number} [moreRemarks] the number of the line's remarks that have no row
 *
 * @typedef {{first: number, last: number, lane: number}} Bracket the rows that a loop spans
 */

/**
 * Returns the rows for the remarks that explain a line's cost. What the compiler missed comes first.
 * @param {Row} row
 * @param {boolean} hasLoop
 * @returns {Row[]}
 */
function remarkRows(row, hasLoop) {
  const relevant = row.line.remarks
    .filter(
      (remark) =>
        (remark.on_vectors && (row.cost || hasLoop)) || (remark.on_call && row.cost?.costs[0].on.calls),
    )
    .sort((a, b) => Number(a.kind === "passed") - Number(b.kind === "passed"));
  const shown =
    relevant.length > MAX_REMARKS_PER_LINE + 1 ? relevant.slice(0, MAX_REMARKS_PER_LINE) : relevant;
  const moreRemarks = relevant.length - shown.length;
  const notes = [...shown.map((remark) => ({ remark })), ...(moreRemarks > 0 ? [{ moreRemarks }] : [])];
  return notes.map((note) => ({ ...row, ...note, isNote: true }));
}

/**
 * @param {Listing} listing
 * @param {Inspection} inspection
 * @param {number | null} file
 */
export function sourceRows(listing, inspection, file) {
  const costs = new Map(inspection.lines.map((line) => [lineKey(line.at), line]));
  const lines = listing.lines.filter(
    ({ at }) => at.file === file && (at.line !== null || costs.has(lineKey(at))),
  );
  const texts = lines.map(({ text }) => text);
  const loops = inspection.loops
    .filter(({ at }) => at.file === file)
    .map((loop) => {
      const statement = lines.findIndex(({ at }) => lineKey(at) === lineKey(loop.at));
      const [firstLine, lastLine] = loopExtent(texts, Math.max(statement, 0));
      return { loop, statement, firstLine, lastLine, first: 0, last: 0 };
    })
    .sort((a, b) => b.lastLine - a.lastLine || b.loop.total - a.loop.total);

  /** @type {Row[]} */
  const rows = [];
  lines.forEach((line, index) => {
    const key = lineKey(line.at);
    for (const each of loops.filter(({ firstLine }) => firstLine === index)) {
      each.first = rows.push({ key, line, loop: each.loop, isNote: true }) - 1;
    }
    const row = { key, line, cost: costs.get(key) };
    rows.push(
      row,
      ...remarkRows(
        row,
        loops.some(({ statement }) => statement === index),
      ),
    );
    for (const each of loops.filter(({ lastLine }) => lastLine === index)) each.last = rows.length - 1;
  });

  const placed = loops.filter(({ loop, statement }) => statement >= 0 && loop.at.line !== null);
  /** @type {Bracket[]} */
  const brackets = placed.map(({ first, last }) => ({
    first,
    last,
    lane: placed.filter((outer) => outer.first < first && outer.last >= last).length,
  }));
  return { rows, brackets };
}
