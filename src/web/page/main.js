// The entry point. It shows the view that the URL names, and updates the page whenever the URL changes.

import { about, fetchReport } from "./api.js";
import { changesView } from "./changes.js";
import { codeView } from "./code.js";
import { clearColourCache, make, notice, setChildren } from "./dom.js";
import { functionsView } from "./functions.js";
import { TABS, header } from "./header.js";
import { loopsView } from "./loops.js";
import { overview } from "./overview.js";
import { remarksView } from "./remarks.js";
import { FILTERS, saveState, state } from "./state.js";
import { timeline } from "./timeline.js";

/**
 * @typedef {object} View
 * @property {HTMLElement} element
 * @property {HTMLElement} [focus]
 * @property {() => void} [update] handles a change of the URL that needs no new report
 * @property {string[]} [warnings] shown instead of the profile's warnings
 * @property {boolean} [isComparison] whether it shows both profiles, to which the page's filters do not apply
 */

/** @type {Record<string, (event: import("./reports.js").EventTotal, isEmpty: boolean) => Promise<View>>} */
const VIEWS = {
  changes: changesView,
  overview,
  functions: functionsView,
  loops: loopsView,
  remarks: remarksView,
};
const dark = matchMedia("(prefers-color-scheme: dark)");

const pageHeader = header(() => {
  saveState({ theme: (state().theme ? state().theme === "dark" : dark.matches) ? "light" : "dark" });
  repaint();
});
const main = make("main");
const timelineSlot = make("div");
/** @type {{key: string, view: View} | undefined} */
let shown;
/** @type {{key: string, view: View} | undefined} */
let shownTimeline;
let latestRequest = 0;

function repaint() {
  clearColourCache();
  show();
}

async function show() {
  const [now, request] = [state(), ++latestRequest];
  if (document.documentElement.style.colorScheme !== (now.theme ?? "")) clearColourCache();
  document.documentElement.style.colorScheme = now.theme ?? "";
  const key = JSON.stringify([
    now.tab,
    now.at,
    now.inverted,
    now.folded,
    ...FILTERS.map((name) => now[name]),
  ]);
  main.ariaBusy = "true";
  try {
    const [summary, activity] = await Promise.all([fetchReport("summary"), fetchReport("activity")]);
    const build = now.at ? codeView : VIEWS[TABS.find((tab) => tab === now.tab) ?? TABS[0]];
    const view =
      shown?.key === key
        ? shown.view
        : await build(summary.event, summary.selected.samples === 0 && summary.selected.total === 0);
    if (request !== latestRequest) return;
    pageHeader.update({ ...summary, warnings: view.warnings ?? summary.warnings }, view.isComparison);
    if (
      shownTimeline?.key !== summary.event.name &&
      (activity.live_bytes.length > 0 || activity.threads.length > (activity.nanoseconds > 0 ? 0 : 1))
    ) {
      shownTimeline = { key: summary.event.name, view: timeline(activity, summary.event) };
      setChildren(timelineSlot, shownTimeline.view.element);
    }
    shownTimeline?.view.update?.();
    if (view === shown?.view) view.update?.();
    else replaceView(key, view);
  } catch (error) {
    if (request !== latestRequest) return;
    pageHeader.update();
    replaceView("", { element: notice(error instanceof Error ? error.message : String(error)) });
  }
  main.ariaBusy = "false";
}

/**
 * Shows a new view, and gives it the focus. If a filter has the focus, it keeps it. If an input of the old view
 * had the focus, the same input of the new view gets it.
 * @param {string} key
 * @param {View} view
 */
function replaceView(key, view) {
  const focused = document.activeElement;
  const keepsFocus = focused?.matches("header select, .timeline *");
  shown = { key, view };
  setChildren(main, view.element);
  const same = focused instanceof HTMLInputElement ? document.getElementById(focused.id) : null;
  if (!keepsFocus) (same ?? view.focus)?.focus();
}

// Handles the keyboard shortcuts. Each control declares its own in a `data-key` attribute.
addEventListener("keydown", (event) => {
  const isTyping =
    event.target instanceof Element && event.target.matches("input:not([type=checkbox]), select");
  if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
  const isSearching = event.target instanceof HTMLInputElement && event.target.type === "search";
  if ((isTyping && event.key === "Escape") || (isSearching && ["ArrowDown", "Enter"].includes(event.key))) {
    event.preventDefault();
    const searched = isSearching && document.activeElement?.closest(".card")?.querySelector(".flame, .list");
    (searched instanceof HTMLElement ? searched : shown?.view.focus)?.focus();
  }
  const control = isTyping ? null : document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  if (control instanceof HTMLElement) {
    event.preventDefault();
    if (control.matches("[type=search]")) control.focus();
    else control.click();
  }
});
addEventListener("hashchange", show);
dark.addEventListener("change", repaint);
document.title = `${about.title} – callsite`;
setChildren(
  document.body,
  pageHeader.element,
  timelineSlot,
  pageHeader.filterNotice,
  main,
  about.left_out && make("footer", { title: about.left_out }, about.left_out),
);
await show();
