// A pop-up menu of functions with their costs, placed under the button that opened it.

/** @import { Link } from "./reports.js" */
/** @import { State } from "./state.js" */
import { functionName, link, locationLabel } from "./controls.js";
import { make } from "./dom.js";

const MARGIN = 8;

/**
 * Returns the column of a call, if its line calls the same function more than once.
 * @param {Link} each
 * @param {Link[]} onLine all callees of the line
 */
export const distinguishingColumn = (each, onLine) =>
  onLine.some((other) => other !== each && other.function === each.function) ? each.column : null;

/**
 * @param {Link} each
 * @param {Link[]} [onLine]
 */
export function howCalled(each, onLine = []) {
  const column = distinguishingColumn(each, onLine);
  return make("span", "tag", each.inlined ? `inlined${column ? ` at column ${column}` : ""}` : "call");
}

/**
 * Creates one row of a menu, or of a list of callers or callees.
 * @param {Link} each
 * @param {string} amount
 * @param {State} to
 * @param {Link[]} [onLine]
 */
export function linkRow(each, amount, to, onLine) {
  return link(
    to,
    { class: "link-row" },
    make("span", "number", amount),
    functionName(each.function),
    locationLabel(each.at),
    howCalled(each, onLine),
  );
}

/**
 * @param {Element} button
 * @param {string} title
 * @param {HTMLElement[]} items
 */
export function openMenu(button, title, items) {
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (move) {
      event.preventDefault();
      items.at((items.findIndex((item) => item === event.target) + move) % items.length)?.focus();
    } else if (event.key === "Tab") {
      menu.hidePopover();
    }
  };
  /** @param {ToggleEvent} event */
  const ontoggle = (event) => event.newState === "closed" && menu.remove();
  items.forEach((item) => item.setAttribute("role", "menuitem"));
  const attributes = {
    class: "menu",
    popover: "auto",
    role: "menu",
    "aria-label": title,
    onkeydown,
    ontoggle,
    onclick: () => menu.hidePopover(),
  };
  /** @type {HTMLElement} */
  const menu = make("div", attributes, make("h3", { "aria-hidden": "true" }, title), ...items);
  document.querySelector("main")?.append(menu);
  addEventListener("hashchange", () => menu.remove(), { once: true });
  items[0]?.setAttribute("autofocus", "");
  menu.showPopover();
  const [from, size] = [button.getBoundingClientRect(), menu.getBoundingClientRect()];
  const fitsBelow = from.bottom + size.height < innerHeight - MARGIN;
  menu.style.left = `${Math.max(MARGIN, Math.min(from.left, innerWidth - size.width - MARGIN))}px`;
  menu.style.top = `${fitsBelow ? from.bottom : Math.max(MARGIN, from.top - size.height)}px`;
}
