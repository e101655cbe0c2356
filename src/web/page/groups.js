// The tables of the cost by module and by process.

/** @import { Child } from "./dom.js" */
/** @import { EventTotal } from "./reports.js" */
import { about, fetchReport } from "./api.js";
import { functionName, link } from "./controls.js";
import { make, notice } from "./dom.js";
import { percent, shareAndCost } from "./format.js";
import { otherView } from "./state.js";
import { costColumn, detailsGroup, shareColumn, table } from "./table.js";

/** @param {number} id */
const functionState = (id) => otherView({ tab: "functions", pick: `${id}` });

/**
 * @param {EventTotal} event
 * @param {Child} controls
 */
export async function modulesTable(event, controls) {
  return table({
    noun: "module",
    rows: await fetchReport("modules"),
    controls,
    columns: [
      shareColumn("self", "In its own instructions", event),
      shareColumn("total", "With all that it calls", event),
      costColumn(event),
      { title: "module", width: "minmax(160px, 1fr)", value: (row) => about.modules[row.id].name },
    ],
    key: (row) => `${row.id}`,
    linkTarget: ({ functions }) => (functions.length > 0 ? functionState(functions[0][0]) : {}),
    details({ id, self, total, functions }) {
      const { name, path, found, advice } = about.modules[id];
      return [
        make("h2", {}, name),
        make("p", "quiet", `${path} has ${found}.`),
        advice && notice(advice),
        make("p", {}, `${shareAndCost(total, event)} in total, ${shareAndCost(self, event)} self`),
        detailsGroup("Functions, by self cost", functions, ([each, cost]) =>
          link(
            functionState(each),
            { class: "link-row" },
            make("span", "number", percent(cost, event.total)),
            functionName(each),
          ),
        ),
      ];
    },
  });
}

/**
 * @param {EventTotal} event
 * @param {Child} controls
 */
export async function processesTable(event, controls) {
  /** @param {{pid: number, name: string}} row */
  const onlyProcess = ({ pid, name }) => ({
    ...otherView({ tab: "overview" }),
    process: `${pid}:${name}`,
    threads: "",
  });
  return table({
    noun: "process",
    rows: await fetchReport("processes"),
    controls,
    columns: [
      shareColumn("total", "In all its threads", event),
      costColumn(event),
      { title: "process", width: "minmax(160px, 1fr)", value: (row) => row.name },
      { title: "ID", width: "80px", value: (row) => `${row.pid}` },
      { title: "threads", width: "64px", value: (row) => row.threads.length },
    ],
    key: (row) => `${row.pid}.${row.name}`,
    linkTarget: onlyProcess,
    details: (row) => [
      make("h2", {}, `${row.name} (${row.pid})`),
      make("p", {}, shareAndCost(row.total, event)),
      link(onlyProcess(row), { class: "button" }, "Keep only this process"),
      detailsGroup("Threads", row.threads, ([thread, cost]) => {
        const { tid, name } = about.threads[thread];
        return link(
          { ...onlyProcess(row), threads: `${tid}` },
          { class: "link-row", title: "Keep only this thread" },
          make("span", "number", percent(cost, event.total)),
          make("span", "plain", name),
          make("span", "quiet", `${tid}`),
        );
      }),
    ],
  });
}
