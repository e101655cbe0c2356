// Shows how one function's cost changed between two profiles, line by line.

/** @import { ChangedFunction, ChangedLine } from "./reports.js" */
/** @import { DeltaFormat } from "./deltas.js" */
import { fetchReport } from "./api.js";
import { codeViewState, highlightedCode, link } from "./controls.js";
import { largestChange } from "./deltas.js";
import { make, notice } from "./dom.js";
import { List } from "./list.js";

const MARKS = { added: "+", removed: "−", changed: "!" };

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
    const fileLabel =
      line.file !== row.file && line.file !== null && make("i", "quiet", `${line.file.split("/").at(-1)} `);
    return make(
      "div",
      line.edit ?? "",
      ...costs,
      format.cell(line, fullBar),
      make("span", "number quiet", line.before_line !== line.line && `${line.before_line ?? ""}`),
      make("span", "number quiet", `${line.line ?? ""}`),
      make("b", { title: line.edit }, line.edit && MARKS[line.edit]),
      make(
        "code",
        {},
        fileLabel,
        ...highlightedCode(line.text ?? "", tokens[index]),
        (line.line ?? line.before_line) === null && make("i", "quiet", "no line"),
      ),
    );
  }

  const titles = ["before", "after", "change", "was", "line"].map((title) => make("span", "number", title));
  const list = new List({
    label: "changed lines",
    height: 20,
    hasRanges: true,
    draw,
    titles: make("div", "titles", ...titles),
    text: (index) => lines[index].text ?? "",
  });
  list.reset(lines.length);
  /** @param {ChangedLine} line */
  const weight = (line) => (fullBar > 0 ? largestChange([line]) : line.after + line.before);
  list.reveal(
    lines.reduce((best, line, index) => (weight(line) > weight(lines[best]) ? index : best), 0),
    true,
  );
  return [
    make(
      "div",
      "bar",
      make("h2", { class: "plain", title: row.name }, row.name),
      make("span", "quiet grow", format.sentence(row)),
      id !== null &&
        row.after > 0 &&
        link(codeViewState([`${id}`]), { class: "button" }, "Source and assembly"),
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
  ];
}
