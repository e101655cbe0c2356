// The Overview: the hottest lines of the user's own code, beside a flame graph.

/** @import { EventTotal } from "./reports.js" */
import { about, fetchReport } from "./api.js";
import { partTags } from "./breakdown.js";
import { codeViewState, functionName, link, locationLabel, shareBar } from "./controls.js";
import { make, notice } from "./dom.js";
import { flameGraph } from "./flame.js";
import { fetchFlame, profileStyle } from "./flame_style.js";
import {
  formatCost,
  fullLocation,
  nameOf,
  percent,
  shareAndCost,
  shortLocation,
  shortName,
} from "./format.js";
import { List } from "./list.js";
import { lineKey } from "./routes.js";
import { navigate, otherView, saveState, state } from "./state.js";

const VISIBLE_LINES = 10;
const MAX_NAMED_MODULES = 4;

/** The findings of `callsite heap`: the lines that have each, its tag, and its advice. */
const HEAP_HINTS = /** @type {const} */ ([
  [
    about.temporary_lines,
    "temporary blocks",
    "Many blocks of this line are freed almost at once. Reuse a buffer, or use the stack",
  ],
  [
    about.growing_lines,
    "growing block",
    "This line enlarges a block many times. Reserve its final size at the start",
  ],
]);

/** @param {import("./reports.js").HotLine} line */
const heapTags = ({ id, at }) =>
  HEAP_HINTS.filter(([lines]) =>
    lines.some(([other, otherAt]) => other === id && lineKey(otherAt) === lineKey(at)),
  ).map(([, text, title]) => make("span", { class: "tag missed", title }, text));

/**
 * @param {EventTotal} event
 * @param {boolean} isEmpty whether the filters keep no sample
 * @returns {Promise<import("./main.js").View>}
 */
export async function overview(event, isEmpty) {
  const [report, tree] = await Promise.all([fetchReport("lines"), fetchFlame()]);
  const flame = flameGraph(tree, profileStyle(tree, event));
  const { lines } = report;
  /** @param {number} index */
  function linkTarget(index) {
    const { id, name, at } = lines[index];
    // A row with a name of its own stands for all the code of a binary that could not be read.
    return name === null || name === nameOf(id)
      ? codeViewState([`${id}`], at)
      : otherView({ tab: "functions", by: "module", pick: `${about.functions[id].module}` });
  }

  /** @param {number} index */
  const key = (index) => `${lineKey(lines[index].at)}.${lines[index].id}`;

  /** @param {number} index */
  function draw(index) {
    const { id, name, at, text, caller, cost: amount } = lines[index];
    const title = name === null || name === nameOf(id) ? functionName(id) : make("span", {}, name);
    const callerLabel =
      caller &&
      make(
        "span",
        {
          class: "caller",
          title: `${nameOf(caller.id)}, ${fullLocation(caller.at)}\n${caller.text?.trim() ?? ""}`,
        },
        `← ${shortLocation(caller.at)} in ${shortName(nameOf(caller.id))}`,
      );
    const body = [
      shareBar(amount, event, lines[0].cost),
      text === null ? title : make("code", { title: text.trim() }, text.trim()),
      make("span", "number quiet", formatCost(amount, event.unit)),
      make(
        "span",
        "where",
        text !== null && functionName(id),
        locationLabel(at),
        at.line === null && make("i", "quiet", at.file === null ? "no debug information" : "no line"),
        ...partTags(lines[index], event),
        ...heapTags(lines[index]),
        callerLabel,
      ),
    ];
    return make("div", {}, make("div", {}, link(linkTarget(index), { class: "hot-line" }, ...body)));
  }

  const list = new List({
    label: "hottest lines",
    height: 48,
    draw,
    onopen: (index) => navigate(linkTarget(index)),
    onhover: (index) => flame.outline(index === undefined ? undefined : lines[index].id),
    onselect: () => {
      saveState({ pick: key(list.cursor) });
      flame.outline(lines[list.cursor].id);
    },
  });
  list.reset(lines.length);
  function showPicked() {
    const { pick } = state();
    list.select(pick ? lines.findIndex((_, index) => key(index) === pick) : -1);
    if (list.cursor >= 0) list.reveal(list.cursor, true);
    flame.outline(lines[list.cursor]?.id);
  }
  showPicked();
  const missingReason = lines
    .slice(0, VISIBLE_LINES)
    .map(({ at }) => about.files[at.file ?? -1]?.missing)
    .find(Boolean);
  const outside =
    report.outside_own_code > 0 &&
    `${shareAndCost(report.outside_own_code, event)} has no own code in its stack.`;
  const assumed = report.assumed_own && `Own code is taken to be ${report.assumed_own}.`;
  const modules = report.modules
    .slice(0, MAX_NAMED_MODULES)
    .map(({ path, cost: amount }) => `${path.split("/").pop()} (${percent(amount, event.total)})`);
  const hottest = make(
    "section",
    "card hottest",
    make(
      "div",
      "bar",
      make("h2", {}, modules.length > 0 ? "Hottest symbols" : "Hottest own lines"),
      modules.length === 0 && make("span", "quiet", "with the library code that they call"),
    ),
    modules.length > 0 &&
      notice(`This profile has no source of your own. The cost is in ${modules.join(", ")}.`),
    lines.length === 0 &&
      notice(
        isEmpty
          ? "There are no samples here."
          : "No sample has own code in its stack. The flame graph and the functions show all code.",
      ),
    missingReason && notice(`Some lines have no source: ${missingReason}.`),
    list.element,
    (outside || assumed) && make("p", "foot", [assumed, outside].filter(Boolean).join(" ")),
  );
  return {
    element: make("div", "overview", hottest, flame.element),
    focus: list.element,
    update() {
      flame.update();
      showPicked();
    },
  };
}
