// The bar above the source and assembly, with the breadcrumb, the function's costs and the display settings.

/** @import { Route } from "./routes.js" */
/** @import { CostFormat } from "./cost_format.js" */
/** @import { Inspection, Listing } from "./reports.js" */
import { codeViewState, functionName, link, toggle } from "./controls.js";
import { UNITS } from "./cost_format.js";
import { make, setChildren } from "./dom.js";
import { nameOf, plural, shareAndCost, shortName } from "./format.js";
import { linkRow, openMenu } from "./menu.js";
import { callOf, functionOf, routeStep } from "./routes.js";
import { navigate, state } from "./state.js";

/** The breadcrumb shows its first step and this many of its last ones. A menu has the steps between them. */
const LAST_STEPS = 2;
const MAX_FULL_NAMES = 8;

/** @param {Route} route */
export function breadcrumb(route) {
  /** @param {number} depth @param {import("./dom.js").Attributes} attributes */
  function stepLink(depth, attributes) {
    const [name, { at }] = [nameOf(functionOf(route[depth])), callOf(route[depth + 1])];
    return link(
      codeViewState(route.slice(0, depth + 1), at),
      { title: name, ...attributes },
      make("span", "plain", shortName(name), at.line !== null && make("span", "quiet", `:${at.line}`)),
    );
  }
  const depths = [...route.keys()].slice(0, -1);
  const hidden = depths.slice(1, -LAST_STEPS);
  const steps = depths.map((depth) =>
    stepLink(depth, { "data-key": depth === depths.at(-1) && "u", hidden: hidden.includes(depth) }),
  );
  const onclick = () =>
    openMenu(
      more,
      "Steps",
      hidden.map((depth) => stepLink(depth, { class: "link-row" })),
    );
  /** @type {HTMLElement} */
  const more = make("button", { "aria-haspopup": "menu", onclick }, `… ${plural(hidden.length, "step")}`);
  return make(
    "nav",
    { class: "breadcrumb", "aria-label": "Breadcrumb" },
    steps[0],
    hidden.length > 0 && make("span", {}, more),
    ...steps.slice(1),
    make("h2", {}, functionName(functionOf(route.at(-1) ?? ""))),
  );
}

/**
 * @param {Route} route
 * @param {Inspection} inspection
 * @param {Listing} listing
 */
export function codeBar(route, inspection, listing) {
  const id = functionOf(route.at(-1) ?? "");
  const { callers, instantiations, whole, events } = inspection;
  const sampled = listing.full_names.filter(([instantiation]) => instantiations.includes(instantiation));
  const names = [...new Set(sampled.map(([, name]) => name))].sort();
  const costs = make("span", "costs");
  const propagation = toggle("Propagate inlines", "unpropagated", "p", true);
  /** @type {HTMLSelectElement} */
  const unit = make(
    "select",
    { id: "unit", "aria-label": "Show costs as", onchange: () => navigate({ unit: unit.value }) },
    ...Object.entries(UNITS).map(([value, text]) => new Option(text, value)),
  );
  /** @type {CostFormat} */
  let format;

  /** @param {string} label @param {string} title @param {() => HTMLElement[]} items */
  const menuButton = (label, title, items) => {
    /** @type {HTMLElement} */
    const button = make(
      "button",
      { "aria-haspopup": "menu", onclick: () => openMenu(button, title, items()) },
      `${label} ▾`,
    );
    return button;
  };
  const callerRows = () =>
    callers.map((each) =>
      linkRow(
        each,
        format.propagatedText(each.total),
        codeViewState([`${each.function}`, routeStep(each.at, id)]),
      ),
    );
  const scope =
    route.length > 1
      ? link(codeViewState([`${id}`]), { class: "button plain-button" }, "All instances")
      : callers.length > 0 &&
        menuButton(plural(callers.length, "caller"), "Keep only the instance at", callerRows);
  const more =
    names.length > MAX_FULL_NAMES &&
    make("p", "quiet", `and ${plural(names.length - MAX_FULL_NAMES, "other instantiation")}`);
  const fullNames = make(
    "div",
    { popover: "auto", id: "full-names" },
    make("h3", {}, names.length > 1 ? "Instantiations" : "Full name"),
    ...names.slice(0, MAX_FULL_NAMES).map((name) => make("pre", {}, name)),
    more,
  );
  const hasFullName = names.some((name) => name !== nameOf(id));
  return {
    element: make(
      "div",
      "code-bar",
      make(
        "div",
        "bar wrapping",
        breadcrumb(route),
        hasFullName && make("button", { popovertarget: "full-names" }, "Full name"),
        scope,
        costs,
        make("span", "grow"),
        propagation.element,
        unit,
      ),
      fullNames,
    ),
    /** @param {CostFormat} currentFormat */
    update(currentFormat) {
      format = currentFormat;
      unit.value = state().unit ?? "";
      propagation.update();
      const { total } = format.of(whole[0]);
      const inlined = whole[0].on.total - total;
      const rest =
        inlined > 0 && make("span", "quiet", `, without ${shareAndCost(inlined, events[0])} in inlined code`);
      setChildren(costs, make("b", {}, shareAndCost(total, events[0])), rest);
    },
  };
}
