// The bar above the source and assembly, with the breadcrumb, the function's costs and the display settings.

/** @import { Route } from "./api.js" */
/** @import { CostFormat } from "./cost_format.js" */
/** @import { Inspection } from "./reports.js" */
import { functionOf, routeStep } from "./api.js";
import { codeViewState, functionName, link, toggle } from "./controls.js";
import { UNITS } from "./cost_format.js";
import { make, setChildren } from "./dom.js";
import { nameOf, plural, shareAndCost, shortName } from "./format.js";
import { linkRow, openMenu } from "./menu.js";
import { navigate, state } from "./state.js";

/** @param {Route} route */
export function breadcrumb(route) {
  const ancestors = route.slice(0, -1).map((part, depth) => {
    const [file, line] = route[depth + 1].split(".").map((number) => (number ? Number(number) : null));
    const attributes = { title: nameOf(functionOf(part)), "data-key": depth === route.length - 2 && "u" };
    return link(
      codeViewState(route.slice(0, depth + 1), { file, line }),
      attributes,
      shortName(nameOf(functionOf(part))),
      line !== null && make("span", "quiet", `:${line}`),
    );
  });
  return make(
    "nav",
    { class: "breadcrumb", "aria-label": "Breadcrumb" },
    ancestors[0],
    make("div", {}, ...ancestors.slice(1)),
    make("h2", {}, functionName(functionOf(route.at(-1) ?? ""))),
  );
}

/**
 * @param {Route} route
 * @param {Inspection} inspection
 */
export function codeBar(route, inspection) {
  const id = functionOf(route.at(-1) ?? "");
  const { callers, full_names: names, whole, events } = inspection;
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
      linkRow(each, format.text(each.total), codeViewState([`${each.function}`, routeStep(each.at, id)])),
    );
  const scope =
    route.length > 1
      ? link(codeViewState([`${id}`]), { class: "button plain-button" }, "All instances")
      : callers.length > 0 &&
        menuButton(plural(callers.length, "caller"), "Keep only the instance at", callerRows);
  const more =
    inspection.more_names > 0 &&
    make("p", "quiet", `and ${plural(inspection.more_names, "other instantiation")}`);
  const fullNames = make(
    "div",
    { popover: "auto", id: "full-names" },
    make("h3", {}, names.length > 1 ? "Instantiations" : "Full name"),
    ...names.map((name) => make("pre", {}, name)),
    more,
  );
  const hasFullName = names.some((name) => name !== nameOf(id));
  return {
    element: make(
      "div",
      "code-bar",
      make(
        "div",
        "bar",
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
      const { total, inlined } = whole[0].on;
      const unattributed =
        !format.propagates &&
        inlined > 0 &&
        make("span", "quiet", `, of which ${format.text(inlined)} is inlined and on no line here`);
      setChildren(costs, make("b", {}, shareAndCost(total, events[0])), unattributed);
    },
  };
}
