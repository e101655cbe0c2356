// The first screen: the hottest own lines beside a flame graph.

/** @import { EventTotal } from "./reports.js" */
import { functionName, inCode, link, placeName, shareBar } from "./controls.js";
import { about, ask, lineKey } from "./data.js";
import { make, notice } from "./dom.js";
import { flameGraph } from "./flame.js";
import { profileLook } from "./flame_look.js";
import { cost, fullPlace, nameOf, percent, place, shareAndCost, tail } from "./format.js";
import { List } from "./list.js";
import { go, note, state } from "./state.js";

const IN_SIGHT = 10;
const MODULES_NAMED = 4;

/**
 * @param {EventTotal} event
 * @param {boolean} isEmpty whether the filters keep no sample
 * @returns {Promise<import("./main.js").View>}
 */
export async function overview(event, isEmpty) {
  const { inverted, folded } = state();
  const [report, tree] = await Promise.all([
    ask("lines"),
    ask("flame", inverted ? "up" : "down", folded ? "own" : "all"),
  ]);
  const flame = flameGraph(tree, profileLook(tree, event));
  const { lines } = report;
  /** @param {number} index */
  const leadsTo = (index) => inCode([`${lines[index].id}`], lines[index].at);

  /** @param {number} index */
  const key = (index) => `${lineKey(lines[index].at)}.${lines[index].id}`;

  /** @param {number} index */
  function draw(index) {
    const { id, name, at, text, caller, cost: amount } = lines[index];
    const title = name === null || name === nameOf(id) ? functionName(id) : make("span", {}, name);
    const through =
      caller &&
      make(
        "span",
        {
          class: "through",
          title: `${nameOf(caller.id)}, ${fullPlace(caller.at)}\n${caller.text?.trim() ?? ""}`,
        },
        `← ${place(caller.at)} in ${tail(nameOf(caller.id))}`,
      );
    const body = [
      shareBar(amount, event, lines[0].cost),
      text === null ? title : make("code", { title: text.trim() }, text.trim()),
      make("span", "number quiet", cost(amount, event.unit)),
      make(
        "span",
        "where",
        text !== null && functionName(id),
        placeName(at),
        at.line === null && make("i", "quiet", at.file === null ? "no debug information" : "no line"),
        through,
      ),
    ];
    return make(
      "div",
      { onpointerdown: () => note({ pick: key(index) }) },
      link(leadsTo(index), { class: "hot-line" }, ...body),
    );
  }

  const list = new List({
    label: "hottest lines",
    height: 48,
    draw,
    onopen: (index) => go(leadsTo(index)),
    onhover: (index) => flame.emphasise(index === undefined ? undefined : lines[index].id),
    onselect: () => {
      note({ pick: key(list.cursor) });
      flame.emphasise(lines[list.cursor].id);
    },
  });
  list.reset(lines.length);
  const picked = lines.findIndex((_, index) => key(index) === state().pick);
  if (picked >= 0) list.pick(picked);
  const lacking = lines
    .slice(0, IN_SIGHT)
    .map(({ at }) => about.files[at.file ?? -1]?.missing)
    .find(Boolean);
  const outside =
    report.outside_own_code > 0 &&
    `${shareAndCost(report.outside_own_code, event)} has no own code in its stack.`;
  const assumed = report.assumed_own && `Own code is taken to be ${report.assumed_own}.`;
  const modules = report.modules
    .slice(0, MODULES_NAMED)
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
      notice(`This profile has no source of your own to go by. The cost is in ${modules.join(", ")}.`),
    lines.length === 0 &&
      notice(
        isEmpty
          ? "There are no samples here."
          : "No sample has own code in its stack. The flame graph and the functions show all code.",
      ),
    lacking && notice(`Some lines have no source: ${lacking}.`),
    list.element,
    (outside || assumed) && make("p", "foot", [assumed, outside].filter(Boolean).join(" ")),
  );
  return {
    element: make("div", "overview", hottest, flame.element),
    focus: list.element,
    update: flame.update,
  };
}
