// Shows how one function's cost changed between two profiles, line by line.

/** @import { ChangedFunction, ChangedLine, SourceLine } from "./reports.js" */
/** @import { DeltaFormat } from "./deltas.js" */
import { about, fetchReport } from "./api.js";
import { codeViewState, highlightedCode, link, nameLabel, positionLabel } from "./controls.js";
import { TOTAL_TITLES, largestChange, marksKey } from "./deltas.js";
import { make, notice, setChildren } from "./dom.js";
import { shortPosition } from "./format.js";
import { List } from "./list.js";

const MARKS = { added: "+", removed: "−", changed: "!" };

/**
 * Returns the index of the line that says most about the change: the one whose cost changed most, or else the costliest
 * one that was edited, or else the costliest.
 * @param {ChangedLine[]} lines
 */
function leadingLine(lines) {
  /** @type {((line: ChangedLine) => number)[]} */
  const ranks = [
    (line) => Number((line.line ?? line.before_line) !== null),
    (line) => largestChange([line]),
    (line) => Number(line.edit !== null),
    (line) => line.before + line.after,
  ];
  /** @param {ChangedLine} line @param {ChangedLine} other */
  const lead = (line, other) => ranks.map((rank) => rank(line) - rank(other)).find(Boolean) ?? 0;
  return lines.reduce((best, line, index) => (lead(line, lines[best]) > 0 ? index : best), 0);
}

/**
 * Returns the place of a line in the later profile. For a line that is gone, that is the first line with a cost among
 * those that replaced it, or else the nearest line that remains.
 * @param {ChangedLine[]} lines
 * @param {number} index
 * @param {number} id the function in the later profile
 * @returns {SourceLine | undefined}
 */
function laterPlace(lines, index, id) {
  const following = lines.slice(index);
  const unedited = following.findIndex(({ edit }) => edit === null);
  const replacements =
    lines[index]?.edit === "removed" ? following.slice(0, unedited < 0 ? undefined : unedited) : [];
  const candidates = [
    ...replacements.filter(({ after }) => after > 0),
    ...following,
    ...lines.slice(0, index).reverse(),
  ];
  const found = candidates.find(({ line }) => line !== null);
  if (!found) return undefined;
  // A merged profile can hold several files with one path, so the function's own file is tried first.
  const file = [about.functions[id].declared.file, ...about.files.keys()].find(
    (file) => file !== null && about.files[file].path === found.file,
  );
  return { file: file ?? null, line: found.line };
}

/**
 * @param {ChangedFunction} row
 * @param {DeltaFormat} format
 */
export async function changedLines(row, format) {
  const { lines, tokens, missing_source, function: id } = await fetchReport("changed", row.id);
  const fullBar = largestChange(lines);

  /** @param {number} index */
  function draw(index) {
    const line = lines[index];
    const costs = [line.before, line.after].map((cost) =>
      make("span", "number", line.before + line.after > 0 && format.amount(cost)),
    );
    // A removed line has its path from the earlier profile, whose checkout may be elsewhere.
    const [file, ownFile] = [line, row].map(({ file }) => shortPosition({ file, line: null }));
    return make(
      "div",
      line.edit ?? "",
      ...costs,
      format.cell(line, fullBar),
      make("span", "number quiet", `${line.before_line ?? ""}`),
      make("span", "number quiet", `${line.line ?? ""}`),
      make("b", { title: line.edit }, line.edit && MARKS[line.edit]),
      make(
        "code",
        {},
        file && file !== ownFile && make("i", "quiet", `${file} `),
        ...highlightedCode(line.text ?? "", tokens[index]),
        (line.line ?? line.before_line) === null && make("i", "quiet", "no line"),
      ),
    );
  }

  const linkSlot = make("span", "source-link");
  /** @returns {void} */
  function linkToSelectedLine() {
    if (id === null || row.after === 0) return;
    const target = codeViewState([`${id}`], laterPlace(lines, list.cursor, id));
    setChildren(linkSlot, link(target, { class: "button" }, "Source and assembly"));
  }

  const titles = [...TOTAL_TITLES, "old line", "new line"].map((title) => make("span", "number", title));
  const list = new List({
    label: "changed lines",
    height: 20,
    hasRanges: true,
    draw,
    titles: make("div", "titles", ...titles),
    text: (index) => lines[index].text ?? "",
    onselect: linkToSelectedLine,
    onopen: () => linkSlot.querySelector("a")?.click(),
  });
  list.element.style.cssText += format.columnWidths(lines);
  list.reset(lines.length);
  list.select(lines.length > 0 ? leadingLine(lines) : -1);
  list.reveal(list.cursor, true);
  linkToSelectedLine();
  return [
    make(
      "div",
      "bar",
      make("h2", {}, nameLabel(row)),
      row.before_name !== null && make("span", "quiet plain", `renamed from ${row.before_name}`),
      positionLabel(row),
      make("span", "amount", format.sentence(row)),
      linkSlot,
    ),
    row.changes.length > 0 &&
      make(
        "ul",
        "compiler",
        ...row.changes.map((change) =>
          make("li", {}, make("span", "tag missed", change.kind), ` ${change.text}`),
        ),
      ),
    ...missing_source.slice(0, 1).map(({ file, reason }) => notice(`No source for ${file}: ${reason}.`)),
    list.element,
    marksKey([
      [MARKS.added, "new line"],
      [MARKS.removed, "removed line"],
      [MARKS.changed, "edited line"],
      ["~", "within the noise"],
    ]),
  ];
}
