// The divider between source and assembly, which can be dragged or moved with the arrow keys.

import { make } from "./dom.js";

/** The style sheet has this width too. */
const INITIAL_PERCENT = 60;
const MIN_PERCENT = 25;
const MAX_PERCENT = 85;
const STEP_PERCENT = 5;

export function divider() {
  /** @param {(percent: number, room: DOMRect) => number} change */
  function move(change) {
    const bounds = /** @type {Element} */ (element.parentElement).getBoundingClientRect();
    const current = ((element.getBoundingClientRect().left - bounds.left) * 100) / bounds.width;
    const percent = Math.min(Math.max(change(current, bounds), MIN_PERCENT), MAX_PERCENT);
    document.body.style.setProperty("--split", `${percent}%`);
    element.ariaValueNow = percent.toFixed(0);
  }

  /** @type {HTMLElement} */
  const element = make("div", {
    class: "divider",
    role: "separator",
    tabindex: 0,
    "aria-orientation": "vertical",
    "aria-valuenow": parseInt(document.body.style.getPropertyValue("--split")) || INITIAL_PERCENT,
    "aria-label": "The width of the source",
    onpointerdown: (/** @type {PointerEvent} */ event) => element.setPointerCapture(event.pointerId),
    onpointermove: (/** @type {PointerEvent} */ event) =>
      element.hasPointerCapture(event.pointerId) &&
      move((_, bounds) => ((event.clientX - bounds.left) * 100) / bounds.width),
    onkeydown: (/** @type {KeyboardEvent} */ event) => {
      const step = { ArrowLeft: -STEP_PERCENT, ArrowRight: STEP_PERCENT }[event.key];
      if (step && !event.altKey) move((current) => current + step);
    },
  });
  return element;
}
