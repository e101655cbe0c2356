// The page's header: what was profiled, the tabs, the active filters and the warnings.

/** @import { Child } from "./dom.js" */
/** @import { Summary } from "./reports.js" */
import { about } from "./api.js";
import { link } from "./controls.js";
import { make, setChildren, withInlineCode } from "./dom.js";
import { duration, formatCost, plural, shareAndCost } from "./format.js";
import { FILTERS, isNarrowed, navigate, otherView, state } from "./state.js";

/** The views that have a tab. The first is shown unless the URL names another. */
export const TABS = ["changes", "overview", "functions", "loops", "remarks"].slice(about.compared ? 0 : 1);
const KEYS = [
  [`1 – ${TABS.length}`, "The views"],
  ["/", "Search. In the flame graph, Enter then steps through the matches"],
  ["↑ ↓ ← →", "Move in a list or the flame graph. Shift selects a range"],
  ["Enter", "Open the source, the menu of a line, or the target of a jump or a call"],
  ["Space, Esc", "Zoom the flame graph in and out"],
  ["i, f, k", "Invert the flame graph, or fold its libraries or the kernel"],
  ["p", "Propagate inlines"],
  ["n", "The next hottest line or instruction"],
  ["u", "Up to the caller in the breadcrumb"],
  ["t", "Light or dark"],
];

/** @param {string | undefined} event the event that stays selected */
const clearButton = (event) =>
  make(
    "button",
    { onclick: () => navigate({ process: "", threads: "", from: "", to: "", event }) },
    "Clear filters",
  );

/** Names the process, the threads and the range of time that are picked on the page. */
function nameFilters() {
  const { process, threads, from, to } = state();
  /** @param {string} id @param {string | undefined} name */
  const named = (id, name) => (name ? `${name} (${id})` : id);
  const tids = threads?.split(",") ?? [];
  const threadNames = tids.map((tid) =>
    named(tid, about.threads.findLast((each) => `${each.tid}` === tid)?.name),
  );
  return [
    process && `process ${process.replace(/^(\d+):(.*)/s, "$2 ($1)")}`,
    threads && `${tids.length > 1 ? "threads" : "thread"} ${threadNames.join(", ")}`,
    (from || to) && `from ${from ?? 0} s to ${to ? `${to} s` : "the end"}`,
  ].flatMap((text) => (text ? [make("b", "tag", text)] : []));
}

/** @param {Summary} summary */
function describeFilters({ selected, event }) {
  if (event.at_seconds !== undefined && selected.total === event.total)
    return `This is the memory that was live at ${duration(event.at_seconds * 1e9)}.`;
  const samples = event.has_sample_counts ? ` in ${plural(selected.samples, "sample")}` : "";
  return `The filters keep ${shareAndCost(selected.total, event)}${samples}. Shares are still of the whole.`;
}

/**
 * Says which part of the samples a view of one profile shows.
 * @param {Summary} [summary]
 * @returns {Child[]}
 */
function profileScope(summary) {
  const canClear = isNarrowed() || (!summary && Boolean(state().event));
  const isFiltered = summary && (canClear || summary.selected.total < summary.event.total);
  const sentences = [
    summary && about.compared && `This view shows only the later profile, ${about.compared[1].file}.`,
    summary && about.has_work && "Its costs are not divided by the work.",
    isFiltered && describeFilters(summary),
  ].filter(Boolean);
  if (sentences.length === 0 && !canClear) return [];
  return [
    ...nameFilters(),
    about.flags && make("code", {}, about.flags),
    make("span", {}, sentences.join(" ")),
    canClear && clearButton(summary && state().event),
  ];
}

/**
 * Says that a comparison ignores the page's filters, if any is set. They name the threads and times of only one profile.
 * @returns {Child[]}
 */
function comparisonScope() {
  if (!FILTERS.some((name) => state()[name])) return [];
  const text =
    "The thread, time or event that you picked does not apply to this view. " +
    "To filter both profiles, give `--thread`, `--time` or `--event` to `callsite view`.";
  return [make("span", {}, ...withInlineCode(text)), clearButton("")];
}

/** @param {import("./reports.js").EventTotal} event */
function describeTotal({ name, total, unit, at_seconds }) {
  const cost = formatCost(total, unit);
  if (at_seconds !== undefined) return `${cost} live at ${duration(at_seconds * 1e9)}`;
  if (name === "peak") return `${cost} at the peak`;
  const needsOf = ["bytes", "nanoseconds"].includes(unit) && !["allocated", "unfreed"].includes(name);
  return `${cost} ${needsOf ? "of " : ""}${name}`;
}

/** @param {() => void} switchTheme */
export function header(switchTheme) {
  const tabs = TABS.map((tab, index) =>
    link(
      otherView({ tab: index > 0 ? tab : "" }),
      { "data-key": index + 1 },
      tab[0].toUpperCase() + tab.slice(1),
    ),
  );
  /** @type {HTMLSelectElement} */
  const events = make(
    "select",
    { id: "event", "aria-label": "Event", onchange: () => navigate({ event: events.value }) },
    ...about.events.map((name) => new Option(name, name)),
  );
  const title = make("h1");
  const facts = make("span", "facts");
  const runs = make("span", "tag runs", `the sum of ${plural(about.runs, "run")}`);
  const filterNotice = make("section", { class: "filter-notice", "aria-label": "Filters" });
  const warnings = make("details", "warnings");
  const keys = make(
    "div",
    { popover: "auto", id: "keys" },
    make("h2", {}, "Keys"),
    make(
      "dl",
      {},
      ...KEYS.flatMap(([key, text]) => [make("dt", {}, make("kbd", {}, key)), make("dd", {}, text)]),
    ),
  );
  const bar = make(
    "div",
    "top",
    make("b", "brand", "callsite"),
    make("nav", { "aria-label": "Views" }, ...tabs),
    title,
    facts,
    about.runs > 1 && runs,
    about.events.length > 1 && events,
    make(
      "button",
      {
        class: "icon",
        "data-key": "t",
        title: "Light or dark",
        "aria-label": "Light or dark",
        onclick: switchTheme,
      },
      "◐",
    ),
    make(
      "button",
      { class: "icon", "data-key": "?", title: "Keys", "aria-label": "Keys", popovertarget: "keys" },
      "?",
    ),
  );

  /**
   * @param {Summary} [summary] absent if the request failed, as it does for invalid filters
   * @param {boolean} [isComparison]
   */
  function update(summary, isComparison = false) {
    const { tab = TABS[0], at } = state();
    TABS.forEach((each, index) => (tabs[index].ariaCurrent = !at && each === tab ? "page" : null));
    const later = isComparison ? undefined : about.compared?.[1];
    title.textContent = title.title = later ? (later.command ?? later.file) : about.title;
    const scope = isComparison ? comparisonScope() : profileScope(summary);
    setChildren(filterNotice, ...scope);
    filterNotice.hidden = scope.length === 0;
    if (!summary) return;
    const { event } = summary;
    events.value = event.name;
    const wall = about.wall_seconds > 0 && `ran ${duration(about.wall_seconds * 1e9)}`;
    facts.textContent = [
      (event.name !== "samples" || !event.has_sample_counts) && describeTotal(event),
      event.has_sample_counts && plural(event.samples, "sample"),
      wall,
    ]
      .filter(Boolean)
      .join(" · ");
    const all = summary.warnings;
    setChildren(
      warnings,
      make(
        "summary",
        {},
        make("b", {}, plural(all.length, "warning")),
        make("span", {}, ...withInlineCode(all.join(" "))),
      ),
      make("ul", {}, ...all.map((text) => make("li", {}, ...withInlineCode(text)))),
    );
    warnings.hidden = all.length === 0;
  }

  return { element: make("header", {}, bar, warnings, keys), filterNotice, update };
}
