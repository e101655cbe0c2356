// One function in two profiles, line by line.

/** @import { ChangedFunction, ChangedLine } from "./reports.js" */
/** @import { Wording } from "./shifts.js" */
import { inCode, link } from "./controls.js";
import { ask } from "./data.js";
import { make, notice } from "./dom.js";
import { List } from "./list.js";
import { largest } from "./shifts.js";

const MARKS = { added: "+", removed: "−", changed: "!" };

/**
 * @param {ChangedFunction} row
 * @param {Wording} words
 */
export async function changedLines(row, words) {
  const { lines, colours, missing_source, function: id } = await ask("changed", row.id);
  const most = largest(lines);

  /** @param {number} index */
  function draw(index) {
    const line = lines[index];
    let start = 0;
    const tokens = colours[index].map(([token, length]) =>
      make("span", token === "plain" ? "" : token, line.text?.slice(start, (start += length))),
    );
    const costs = [line.before, line.after].map((cost) =>
      make("span", "number", line.before + line.after > 0 && words.amount(cost)),
    );
    const place =
      line.file !== row.file && line.file !== null && make("i", "quiet", `${line.file.split("/").at(-1)} `);
    return make(
      "div",
      line.edit ?? "",
      ...costs,
      words.cell(line, most),
      make("span", "number quiet", line.before_line !== line.line && `${line.before_line ?? ""}`),
      make("span", "number quiet", `${line.line ?? ""}`),
      make("b", { title: line.edit }, line.edit && MARKS[line.edit]),
      make(
        "code",
        {},
        place,
        ...tokens,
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
  const weight = (line) => (most > 0 ? largest([line]) : line.after + line.before);
  list.reveal(
    lines.reduce((best, line, index) => (weight(line) > weight(lines[best]) ? index : best), 0),
    true,
  );
  return [
    make(
      "div",
      "bar",
      make("h2", { class: "plain", title: row.name }, row.name),
      make("span", "quiet grow", words.sentence(row)),
      id !== null && row.after > 0 && link(inCode([`${id}`]), { class: "button" }, "Source and assembly"),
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
