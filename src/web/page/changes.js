// The Changes view, which compares with an earlier profile: the verdict, a table of functions, a differential flame
// graph, and the lines of the selected function.

import { fetchReport } from "./api.js";
import { changedFlame } from "./changed_flame.js";
import { changedFunctions } from "./changed_functions.js";
import { changedLines } from "./changed_lines.js";
import { deltaFormat } from "./deltas.js";
import { make, notice, setChildren } from "./dom.js";
import { saveState, state } from "./state.js";
import { verdictCard } from "./verdict.js";

/** @returns {Promise<import("./main.js").View>} */
export async function changesView() {
  const report = await fetchReport("changes");
  const element = make("div", "changes", verdictCard(report));
  const view = { element, warnings: report.warnings, isComparison: true };
  if (!report.has_table) return view;

  const format = deltaFormat(report);
  const rows = report.functions;
  const flame = changedFlame(report, format);
  const details = make("section", "card changed-lines");
  const { element: table, list } = changedFunctions(report, format, {
    onhover: (index) => flame.outline(index === undefined ? undefined : rows[index].id),
    onselect: () => {
      saveState({ pick: `${rows[list.cursor].id}` });
      showDetails();
    },
    onopen: async () => {
      await showDetails();
      details.querySelector("a")?.click();
    },
  });

  async function showDetails() {
    const row = rows[list.cursor];
    const children = await changedLines(row, format).catch((error) => [notice(error.message)]);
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
  element.append(table, flame.element, details);
  return { ...view, focus: list.element, update };
}
