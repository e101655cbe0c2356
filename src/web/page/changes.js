// The Changes view, which compares with an earlier profile: a list of functions, a differential flame graph,
// and the lines of the selected function.

/** @import { FlameStyle } from "./flame.js" */
/** @import { Changes } from "./reports.js" */
/** @import { DeltaFormat } from "./deltas.js" */
import { about, fetchReport, isExported } from "./api.js";
import { changedLines } from "./changed_lines.js";
import { deltaFormat, largestChange } from "./deltas.js";
import { make, notice, setChildren } from "./dom.js";
import { flameGraph } from "./flame.js";
import { List } from "./list.js";
import { saveState, state } from "./state.js";

/** The colour for each grade of change, from -3 to 3. */
const GRADES = ["down3", "down2", "down1", "same", "up1", "up2", "up3"];

/**
 * @param {Changes} report
 * @param {DeltaFormat} format
 * @returns {FlameStyle}
 */
function diffStyle({ flame, frames }, format) {
  /** @param {number} id */
  const label = (id) => flame.labels[-id - 1];
  return {
    label,
    legend: { down2: "costs less", same: "within the noise", up2: "costs more" },
    switches: [],
    target: "Lines",
    kind: (node) => GRADES[frames[node].grade + 3],
    describe: (node) => [
      make("b", "name", make("span", "last", label(flame.id[node]))),
      flame.kernel[node] && make("span", "tag", "kernel"),
      flame.inlined[node] && make("span", "tag", "inlined"),
      make("span", "amount", format.sentence(frames[node])),
    ],
    sum(nodes) {
      /** @param {"before" | "after"} side */
      const sum = (side) => format.amount(nodes.reduce((sum, node) => sum + frames[node][side], 0));
      return `${sum("before")} → ${sum("after")} matched`;
    },
    linkTarget: (node) => (frames[node].id === null ? undefined : { pick: `${frames[node].id}` }),
  };
}

/** @returns {Promise<import("./main.js").View>} */
export async function changesView() {
  const report = await fetchReport("changes");
  const format = deltaFormat(report);
  const rows = report.functions;
  const flame = flameGraph(report.flame, diffStyle(report, format));
  const details = make("section", "card changed-lines");
  const fullBar = largestChange(rows.map((row) => row.here));
  /** @param {number | undefined} index */
  function outline(index) {
    const label = index === undefined ? -1 : report.flame.labels.indexOf(rows[index].name);
    flame.outline(label < 0 ? undefined : -1 - label);
  }

  /** @param {number} index */
  function draw(index) {
    const row = rows[index];
    const kinds = new Set(row.notable ? row.changes.map((change) => change.kind) : []);
    const body = [
      format.cell(row.here, fullBar),
      make(
        "span",
        { class: `name ${row.own ? "own" : "library"}`, title: row.name },
        make("span", "last", row.name),
      ),
      make("span"),
      make(
        "span",
        "where",
        make("span", "quiet plain", format.sentence(row)),
        ...[...kinds].map((kind) => make("span", "tag missed", kind)),
      ),
    ];
    return make("div", {}, make("div", "hot-line", ...body));
  }

  const list = new List({
    label: "changed functions",
    height: 48,
    draw,
    onhover: outline,
    onselect: () => {
      saveState({ pick: `${rows[list.cursor].id}` });
      showDetails();
    },
  });
  list.reset(rows.length);

  async function showDetails() {
    const row = rows[list.cursor];
    const children = await changedLines(row, format).catch((error) => [
      notice(isExported ? about.left_out : error.message),
    ]);
    if (row === rows[list.cursor]) setChildren(details, ...children);
  }

  function update() {
    flame.update();
    const picked = Math.max(
      rows.findIndex((row) => `${row.id}` === state().pick),
      0,
    );
    if (picked === list.cursor || rows.length === 0) return;
    list.select(picked);
    list.reveal(picked, true);
    showDetails();
  }

  update();
  const functions = make(
    "section",
    "card",
    make("p", "headline", `${report.verdict}. ${report.headline}`, about.flags && make("code", {}, ` ${about.flags}`)),
    make(
      "div",
      "bar",
      make("h2", {}, "Functions"),
      make("span", "quiet", "by the change in their own lines"),
    ),
    rows.every((row) => !row.significant && !row.here.significant) &&
      notice("No function changed beyond the noise."),
    list.element,
    make(
      "p",
      "foot",
      "A frame is as wide as its two costs together. Library frames that lead to own code are left out.",
    ),
  );
  return {
    element: make("div", "changes", functions, flame.element, details),
    focus: list.element,
    update,
    warnings: report.warnings,
  };
}
