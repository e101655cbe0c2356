// Shows what the address asks for, and shows it again when the address changes.

import { changesView } from "./changes.js";
import { codeView } from "./code.js";
import { about, ask } from "./data.js";
import { fill, forgetColours, make, notice } from "./dom.js";
import { functionsView } from "./functions.js";
import { TABS, header } from "./header.js";
import { loopsView } from "./loops.js";
import { overview } from "./overview.js";
import { remarksView } from "./remarks.js";
import { FILTERS, note, state } from "./state.js";
import { timeline } from "./timeline.js";

/**
 * @typedef {object} View
 * @property {HTMLElement} element
 * @property {HTMLElement} [focus]
 * @property {() => void} [update] for a change of address that needs no other report
 * @property {string[]} [warnings] in place of those of the profile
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

const top = header(() => {
  note({ theme: (state().theme ? state().theme === "dark" : dark.matches) ? "light" : "dark" });
  repaint();
});
const main = make("main");
const times = make("div");
/** @type {{key: string, view: View} | undefined} */
let shown;
/** @type {{key: string, view: View} | undefined} */
let shownTimes;
let latest = 0;

function repaint() {
  forgetColours();
  show();
}

async function show() {
  const [now, turn] = [state(), ++latest];
  if (document.documentElement.style.colorScheme !== (now.theme ?? "")) forgetColours();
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
    const [summary, activity] = await Promise.all([ask("summary"), ask("activity")]);
    const build = now.at ? codeView : VIEWS[TABS.find((tab) => tab === now.tab) ?? TABS[0]];
    const view = shown?.key === key ? shown.view : await build(summary.event, summary.selected.samples === 0);
    if (turn !== latest) return;
    top.update({ ...summary, warnings: view.warnings ?? summary.warnings });
    if (
      shownTimes?.key !== summary.event.name &&
      activity.threads.length > (activity.nanoseconds > 0 ? 0 : 1)
    ) {
      shownTimes = { key: summary.event.name, view: timeline(activity, summary.event) };
      fill(times, shownTimes.view.element);
    }
    shownTimes?.view.update?.();
    if (view === shown?.view) view.update?.();
    else replace(key, view);
  } catch (error) {
    if (turn !== latest) return;
    top.update();
    replace("", { element: notice(error instanceof Error ? error.message : String(error)) });
  }
  main.ariaBusy = "false";
}

/**
 * The focus stays on a control that the new view has too, and outside the view unless a link led here.
 * @param {string} key
 * @param {View} view
 */
function replace(key, view) {
  const focused = document.activeElement;
  const stays = focused?.matches("header select, .timeline *");
  shown = { key, view };
  fill(main, view.element);
  const same = focused instanceof HTMLInputElement ? document.getElementById(focused.id) : null;
  if (!stays) (same ?? view.focus)?.focus();
}

// A control names the key that works it.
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
fill(
  document.body,
  top.element,
  times,
  top.kept,
  main,
  about.left_out && make("footer", { title: about.left_out }, about.left_out),
);
await show();
