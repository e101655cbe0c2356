// Above the listings: the way back, the function's costs and the settings.

/** @import { Route } from "./data.js" */
/** @import { Figures } from "./figures.js" */
/** @import { Inspection } from "./reports.js" */
import { functionName, inCode, link, toggle } from "./controls.js";
import { functionOf, step } from "./data.js";
import { fill, make } from "./dom.js";
import { UNITS } from "./figures.js";
import { count, nameOf, shareAndCost, tail } from "./format.js";
import { linkRow, openMenu } from "./menu.js";
import { go, state } from "./state.js";

/** @param {Route} route */
export function breadcrumb(route) {
  const above = route.slice(0, -1).map((part, depth) => {
    const [file, line] = route[depth + 1].split(".").map((number) => (number ? Number(number) : null));
    const attributes = { title: nameOf(functionOf(part)), "data-key": depth === route.length - 2 && "u" };
    return link(
      inCode(route.slice(0, depth + 1), { file, line }),
      attributes,
      tail(nameOf(functionOf(part))),
      line !== null && make("span", "quiet", `:${line}`),
    );
  });
  return make(
    "nav",
    { class: "breadcrumb", "aria-label": "Breadcrumb" },
    above[0],
    make("div", {}, ...above.slice(1)),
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
    { id: "unit", "aria-label": "Show costs as", onchange: () => go({ unit: unit.value }) },
    ...Object.entries(UNITS).map(([value, text]) => new Option(text, value)),
  );
  /** @type {Figures} */
  let figures;

  /** @param {string} label @param {string} title @param {() => HTMLElement[]} items */
  const opener = (label, title, items) => {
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
      linkRow(each, figures.text(each.total), inCode([`${each.function}`, step(each.at, id)])),
    );
  const scope =
    route.length > 1
      ? link(inCode([`${id}`]), { class: "button plain-button" }, "All instances")
      : callers.length > 0 &&
        opener(count(callers.length, "caller"), "Keep only the instance at", callerRows);
  const more =
    inspection.more_names > 0 &&
    make("p", "quiet", `and ${count(inspection.more_names, "other instantiation")}`);
  const full = make(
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
      full,
    ),
    /** @param {Figures} now */
    update(now) {
      figures = now;
      unit.value = state().unit ?? "";
      propagation.update();
      const { total, inlined } = whole[0].on;
      const hidden =
        !figures.propagates &&
        inlined > 0 &&
        make("span", "quiet", `, of which ${figures.text(inlined)} is inlined and on no line here`);
      fill(costs, make("b", {}, shareAndCost(total, events[0])), hidden);
    },
  };
}
