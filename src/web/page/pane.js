// A listing with its heat along the scroll bar, and with rows that the other listing can light up.

import { colour, make, onResize, pen } from "./dom.js";
import { List } from "./list.js";

export const ROW = 20;

/**
 * @param {string} kind the class of the column
 * @param {string} text
 * @param {string} [hint]
 */
export const columnTitle = (kind, text, hint) =>
  make("span", { class: kind, title: hint }, make("small", {}, text));

export class Pane {
  #strip = make("canvas", { class: "strip", "aria-hidden": "true" });
  #beyond = [
    make("button", { class: "beyond above", hidden: true }),
    make("button", { class: "beyond below", hidden: true }),
  ];
  /** @type {number[]} */
  #heat = [];
  /** @type {number[]} in order */
  #lit = [];
  /** @type {Set<number>} */
  #isLit = new Set();
  #noun;

  /**
   * @param {string} noun for a row
   * @param {Omit<import("./list.js").Options, "height">} options
   */
  constructor(noun, options) {
    this.#noun = noun;
    /** @type {typeof options.mark} */
    const mark = (row, index) => {
      row.classList.toggle("lit", this.#isLit.has(index));
      options.mark?.(row, index);
    };
    this.list = new List({
      ...options,
      height: ROW,
      hasRanges: true,
      mark,
      onscroll: () => this.#countBeyond(),
    });
    this.element = make("div", "pane", this.list.element, this.#strip, ...this.#beyond);
    this.#strip.addEventListener("click", (at) =>
      this.list.reveal(Math.floor(at.offsetY / this.#pitch()), true),
    );
    this.#beyond[0].addEventListener("click", () =>
      this.list.reveal(this.#outOfSight()[0].at(-1) ?? 0, true),
    );
    this.#beyond[1].addEventListener("click", () => this.list.reveal(this.#outOfSight()[1][0] ?? 0, true));
    this.list.element.addEventListener("keydown", (event) => {
      if (event.key !== "n" || event.ctrlKey || event.metaKey) return;
      const order = this.byHeat(this.#heat.keys()).filter((index) => this.#heat[index] > 0);
      if (order.length > 0) this.list.pick(order[(order.indexOf(this.list.cursor) + 1) % order.length]);
    });
    onResize(this.#strip, () => this.#drawStrip());
  }

  /**
   * @param {number[]} costs of each row
   * @param {number} characters in the longest
   */
  reset(costs, characters) {
    const hottest = costs.reduce((a, b) => Math.max(a, b), 1);
    this.#heat = costs.map((cost) => cost / hottest);
    this.list.element.style.setProperty("--characters", `${characters}`);
    this.list.reset(costs.length);
    this.#drawStrip();
  }

  /**
   * From 0 to 1.
   * @param {number} index
   */
  heat(index) {
    return this.#heat[index];
  }

  /**
   * The hottest first.
   * @param {Iterable<number>} rows
   */
  byHeat(rows) {
    return [...rows].sort((a, b) => this.#heat[b] - this.#heat[a]);
  }

  /** @param {number[]} rows in order */
  light(rows) {
    [this.#lit, this.#isLit] = [rows, new Set(rows)];
    this.list.mark();
    this.#countBeyond();
    this.#drawStrip();
  }

  revealLit() {
    if (this.#lit.length > 0) this.list.reveal(this.byHeat(this.#lit)[0], true);
  }

  #outOfSight() {
    const [first, end] = this.list.sight;
    return [this.#lit.filter((row) => row < first), this.#lit.filter((row) => row >= end)];
  }

  #countBeyond() {
    this.#outOfSight().forEach(({ length }, side) => {
      this.#beyond[side].hidden = length === 0;
      this.#beyond[side].textContent =
        `${"↑↓"[side]} ${length} ${this.#noun}${length === 1 ? "" : "s"} ${["above", "below"][side]}`;
    });
  }

  /** The height of a row in the strip. */
  #pitch() {
    return Math.min(this.#strip.clientHeight / this.list.length, ROW);
  }

  #drawStrip() {
    const { context, width, height } = pen(this.#strip);
    const pitch = this.#pitch();
    const high = Math.max(pitch - 1, 2);
    /** @param {number} row */
    const top = (row) => Math.min(row * pitch, height - high);
    context.fillStyle = colour("heat");
    this.#heat.forEach((heat, row) => {
      context.globalAlpha = 0.3 + 0.7 * Math.sqrt(heat);
      if (heat > 0) context.fillRect(4, top(row), 2 + (width - 6) * Math.sqrt(heat), high);
    });
    context.fillStyle = colour("accent");
    context.globalAlpha = 1;
    this.#lit.forEach((row) => context.fillRect(0, top(row), 3, high));
  }
}
