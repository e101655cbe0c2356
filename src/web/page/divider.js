// The edge between source and assembly, which can be dragged or moved with the arrow keys.

import { make } from "./dom.js";

const NARROWEST = 25;
const WIDEST = 85;
const STEP = 5;

export function divider() {
  /** @param {(percent: number, room: DOMRect) => number} change */
  function move(change) {
    const room = /** @type {Element} */ (element.parentElement).getBoundingClientRect();
    const now = ((element.getBoundingClientRect().left - room.left) * 100) / room.width;
    const percent = Math.min(Math.max(change(now, room), NARROWEST), WIDEST);
    document.body.style.setProperty("--split", `${percent}%`);
  }

  /** @type {HTMLElement} */
  const element = make("div", {
    class: "divider",
    role: "separator",
    tabindex: 0,
    "aria-orientation": "vertical",
    "aria-label": "The width of the source",
    onpointerdown: (/** @type {PointerEvent} */ at) => element.setPointerCapture(at.pointerId),
    onpointermove: (/** @type {PointerEvent} */ at) =>
      element.hasPointerCapture(at.pointerId) &&
      move((_, room) => ((at.clientX - room.left) * 100) / room.width),
    onkeydown: (/** @type {KeyboardEvent} */ press) => {
      const step = { ArrowLeft: -STEP, ArrowRight: STEP }[press.key];
      if (step && !press.altKey) move((now) => now + step);
    },
  });
  return element;
}
