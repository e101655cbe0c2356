// The Functions view: a table of every function, with the callers and callees of the selected one. It can also group the
// cost by module or by process.

/** @import { Child } from "./dom.js" */
/** @import { EventTotal, FunctionTotal, Link, SourceLine } from "./reports.js" */
/** @import { State } from "./state.js" */
import { about, fetchReport } from "./api.js";
import { codeViewState, functionName, link, locationLabel } from "./controls.js";
import { make } from "./dom.js";
import { fullLocation, nameOf, percent, shareAndCost, shortLocation, shortName } from "./format.js";
import { modulesTable, processesTable } from "./groups.js";
import { howCalled } from "./menu.js";
import { otherView, state } from "./state.js";
import { costColumn, detailsGroup, shareColumn, table } from "./table.js";

/** @param {EventTotal} event */
export async function functionsView(event) {
  const groupings = [
    { by: "", build: functionsTable },
    ...(about.modules.length > 1 || state().by === "module" ? [{ by: "module", build: modulesTable }] : []),
    ...(about.threads.some(({ pid }) => pid > 0) ? [{ by: "process", build: processesTable }] : []),
  ];
  const current = groupings.find(({ by }) => by === state().by) ?? groupings[0];
  const links = groupings.map(({ by }) =>
    link(
      otherView({ tab: "functions", by }),
      { "aria-current": by === current.by && "true" },
      `By ${by || "function"}`,
    ),
  );
  return current.build(
    event,
    links.length > 1 && make("nav", { class: "segments", "aria-label": "Grouping" }, ...links),
  );
}

/** @param {number} id */
const selectFunction = (id) => ({ pick: `${id}`, find: "" });

/**
 * Returns the own functions on the costliest path to a function, from the root down. They are a shortcut past the
 * library frames between them.
 * @param {number} id
 */
async function ownCallers(id) {
  const tree = await fetchReport("flame", "down", "all", "unfolded");
  let node = tree.id.reduce(
    (best, each, index) => (each === id && !(tree.total[best] >= tree.total[index]) ? index : best),
    -1,
  );
  const callers = [];
  while (node >= 0 && tree.depth[node] > 0) {
    node = tree.depth.lastIndexOf(tree.depth[node] - 1, node);
    if (tree.own[node] && tree.id[node] !== id) callers.unshift(tree.id[node]);
  }
  return [...new Set(callers)];
}

/**
 * @param {FunctionTotal} row
 * @param {EventTotal} event
 */
async function details({ id, self, total }, event) {
  const [inspection, path] = await Promise.all([fetchReport("inspection", id), ownCallers(id)]);
  const { declared, module } = about.functions[id];
  /**
   * The name selects the other function, and the line opens the source of this call.
   * @param {Link} each
   * @param {SourceLine} at
   * @param {State} source
   * @param {Link[]} [onLine] all callees of the line
   */
  const callRow = (each, at, source, onLine) =>
    make(
      "div",
      "link-row",
      make("span", "number", percent(each.total, event.total)),
      link(selectFunction(each.function), { class: "select" }, functionName(each.function)),
      at.file !== null && link(source, { class: "call-site" }, locationLabel(at)),
      howCalled(each, onLine),
    );
  const callees = inspection.lines.flatMap((line) => line.callees.map((each) => ({ each, line })));
  return [
    make("h2", {}, nameOf(id)),
    make("p", "quiet", fullLocation(declared) || about.modules[module].path),
    make("p", {}, `${shareAndCost(total, event)} in total, ${shareAndCost(self, event)} self`),
    link(codeViewState([`${id}`]), { class: "button" }, "Source and assembly"),
    path.length > 0 &&
      make(
        "div",
        { class: "call-path", role: "group", "aria-label": "Own code above it" },
        make("h3", {}, "Own code above it, on its costliest path"),
        ...path.map((each) => link(selectFunction(each), { title: nameOf(each) }, shortName(nameOf(each)))),
      ),
    detailsGroup("Callers", inspection.callers, (each) =>
      callRow(each, each.at, codeViewState([`${each.function}`], each.at)),
    ),
    detailsGroup(
      "Callees",
      callees.sort((a, b) => b.each.total - a.each.total),
      ({ each, line }) => callRow(each, line.at, codeViewState([`${id}`], line.at), line.callees),
    ),
  ];
}

/**
 * @param {EventTotal} event
 * @param {Child} controls
 */
async function functionsTable(event, controls) {
  /** @param {FunctionTotal} row */
  const moduleName = ({ id }) => about.modules[about.functions[id].module].name;
  /** @param {FunctionTotal} row */
  const declared = ({ id }) => about.functions[id].declared;
  return table({
    noun: "function",
    rows: await fetchReport("functions"),
    controls,
    columns: [
      shareColumn("self", "In its own instructions", event),
      shareColumn("total", "With all that it inlines and calls", event),
      costColumn(event),
      {
        title: "function",
        width: "minmax(160px, 3fr)",
        value: (row) => nameOf(row.id),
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
        value: (row) => shortLocation(declared(row)) || moduleName(row),
        cell: (row) =>
          declared(row).file === null ? make("span", "quiet", moduleName(row)) : locationLabel(declared(row)),
      },
    ],
    key: (row) => `${row.id}`,
    linkTarget: (row) => codeViewState([`${row.id}`]),
    details: (row) => details(row, event),
  });
}
