// The entry point. It shows the view that the URL names, and updates the page whenever the URL changes.

import { about, fetchReport } from "./api.js";
import { changesView } from "./changes.js";
import { codeView } from "./code.js";
import { clearColourCache, make, notice, setChildren, withInlineCode } from "./dom.js";
import { functionsView } from "./functions.js";
import { TABS, header } from "./header.js";
import { handleKeys } from "./keys.js";
import { loopsView } from "./loops.js";
import { overview } from "./overview.js";
import { remarksView } from "./remarks.js";
import { leaveEntry } from "./scroll.js";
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
/** A change to one of these fields needs other reports, so the view is built again. */
const VIEW_FIELDS = /** @type {const} */ ([
  "tab",
  "by",
  "at",
  "inverted",
  "folded",
  "unfolded",
  "kernel",
  ...FILTERS,
]);
const dark = matchMedia("(prefers-color-scheme: dark)");
/** The address holds the theme, but Back does not undo it. */
let theme = state().theme;

const pageHeader = header(() => {
  theme = (theme ? theme === "dark" : dark.matches) ? "light" : "dark";
  repaint();
});
const main = make("main");
const timelineSlot = make("div");
/** @type {{key: string, view: View} | undefined} */
let shown;
/** @type {{event: string, view: ReturnType<typeof timeline>} | undefined} */
let shownTimeline;
let latestRequest = 0;

function repaint() {
  clearColourCache();
  show();
}

async function show() {
  theme ??= state().theme;
  if (theme !== state().theme) saveState({ theme });
  const [now, request] = [state(), ++latestRequest];
  if (document.documentElement.style.colorScheme !== (theme ?? "")) clearColourCache();
  document.documentElement.style.colorScheme = theme ?? "";
  const key = JSON.stringify(VIEW_FIELDS.map((name) => now[name]));
  main.ariaBusy = "true";
  try {
    const [summary, activity, threads] = await Promise.all([
      fetchReport("summary"),
      fetchReport("activity"),
      fetchReport("threads"),
    ]);
    const build = now.at ? codeView : VIEWS[TABS.find((tab) => tab === now.tab) ?? TABS[0]];
    const view =
      shown?.key === key
        ? shown.view
        : await build(summary.event, summary.selected.samples === 0 && summary.selected.total === 0);
    if (request !== latestRequest) return;
    const restoreScroll = leaveEntry();
    pageHeader.update({ ...summary, warnings: view.warnings ?? summary.warnings }, view.isComparison);
    if (shownTimeline?.event !== summary.event.name) {
      shownTimeline = { event: summary.event.name, view: timeline(activity, summary.event) };
      setChildren(timelineSlot, shownTimeline.view.element);
    }
    shownTimeline.view.update(threads, summary.event);
    if (view === shown?.view) view.update?.();
    else replaceView(key, view);
    restoreScroll();
  } catch (error) {
    if (request !== latestRequest) return;
    leaveEntry();
    pageHeader.update();
    shownTimeline = undefined;
    setChildren(timelineSlot);
    replaceView("", { element: notice(error instanceof Error ? error.message : String(error)) });
  }
  main.ariaBusy = "false";
}

/**
 * Shows a new view, and gives it the focus. If a filter has the focus, it keeps it. If the new view has the same
 * control, list or graph as the one that had the focus, that gets it.
 * @param {string} key
 * @param {View} view
 */
function replaceView(key, view) {
  const focused = document.activeElement;
  const keepsFocus = focused?.matches("header select, .timeline *");
  shown = { key, view };
  setChildren(main, view.element);
  const same = focused?.id ? document.getElementById(focused.id) : null;
  if (!keepsFocus) (same ?? view.focus)?.focus();
}

handleKeys(() => shown?.view.focus);
addEventListener("hashchange", show);
dark.addEventListener("change", repaint);
document.title = `${about.title} – callsite`;
setChildren(
  document.body,
  pageHeader.element,
  timelineSlot,
  pageHeader.filterNotice,
  main,
  about.left_out && make("footer", { title: about.left_out }, ...withInlineCode(about.left_out)),
);
await show();
