// The Functions view: a table of every function, with the callers and callees of the selected one.

/** @import { EventTotal } from "./reports.js" */
import { about, fetchReport, inspect, routeStep } from "./api.js";
import { codeViewState, functionName, link, locationLabel } from "./controls.js";
import { make, notice } from "./dom.js";
import { formatCost, fullLocation, nameOf, percent, shareAndCost } from "./format.js";
import { linkRow } from "./menu.js";
import { shareColumn, table } from "./table.js";

const MAX_LISTED = 100;

/** @param {EventTotal} event */
export async function functionsView(event) {
  return table({
    noun: "function",
    rows: await fetchReport("functions"),
    columns: [
      shareColumn("self", "In its own instructions", event),
      shareColumn("total", "With all that it inlines and calls", event),
      {
        title: "cost",
        width: "88px",
        hint: "The total",
        value: (row) => row.total,
        cell: (row) => formatCost(row.total, event.unit),
      },
      {
        title: "function",
        width: "minmax(160px, 3fr)",
        value: (row) => row.name,
        cell: (row) => link(codeViewState([`${row.id}`]), {}, functionName(row.id)),
      },
      {
        title: "inlined",
        width: "64px",
        hint: "How much of its total it ran inlined",
        value: (row) => row.inlined_total / row.total,
        cell: (row) =>
          row.inlined_total > 0 &&
          make(
            "span",
            "quiet",
            row.inlined_total === row.total ? "always" : percent(row.inlined_total, row.total),
          ),
      },
      {
        title: "declared",
        width: "minmax(100px, 1fr)",
        value: (row) => row.file ?? row.module,
        cell: (row) =>
          row.file ? locationLabel(row.at) : make("span", "quiet", row.module.split("/").at(-1)),
      },
    ],
    key: (row) => `${row.id}`,
    linkTarget: (row) => codeViewState([`${row.id}`]),
    details: async (row) => {
      const inspection = await inspect([`${row.id}`]);
      const heading = [
        make("h2", {}, nameOf(row.id)),
        make("p", "quiet", fullLocation(about.functions[row.id].declared) || row.module),
        make("p", {}, `${shareAndCost(row.total, event)} in total, ${shareAndCost(row.self, event)} self`),
      ];
      if (!inspection) return [...heading, notice(about.left_out)];
      /** @param {string} title @param {HTMLElement[]} rows */
      const group = (title, rows) =>
        make(
          "div",
          { role: "group", "aria-label": title },
          make("h3", {}, title),
          ...rows.slice(0, MAX_LISTED),
          rows.length > MAX_LISTED && make("p", "quiet", `and ${rows.length - MAX_LISTED} more`),
          rows.length === 0 && make("p", "quiet", "None"),
        );
      const share = (/** @type {number} */ amount) => percent(amount, event.total);
      return [
        ...heading,
        link(codeViewState([`${row.id}`]), { class: "button" }, "Source and assembly"),
        group(
          "Callers",
          inspection.callers.map((each) =>
            linkRow(each, share(each.total), codeViewState([`${each.function}`, routeStep(each.at, row.id)])),
          ),
        ),
        group(
          "Callees",
          inspection.lines
            .flatMap(({ at, callees }) => callees.map((each) => ({ ...each, at })))
            .sort((a, b) => b.total - a.total)
            .map((each) =>
              linkRow(
                each,
                share(each.total),
                codeViewState([`${row.id}`, routeStep(each.at, each.function)]),
              ),
            ),
        ),
      ];
    },
  });
}
