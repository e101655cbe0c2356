// A pane of source or assembly. A strip beside its scroll bar shows where the cost is, and the other pane can
// highlight its rows.

import { make, onResize, prepareCanvas, themeColour } from "./dom.js";
import { List } from "./list.js";

export const ROW_HEIGHT = 20;

/**
 * @param {string} kind the class of the column
 * @param {string} text
 * @param {string} [hint]
 */
export const columnTitle = (kind, text, hint) =>
  make("span", { class: kind, title: hint }, make("small", {}, text));

export class Pane {
  #heatStrip = make("canvas", { class: "strip", "aria-hidden": "true" });
  #offscreenButtons = [
    make("button", { class: "offscreen above", hidden: true }),
    make("button", { class: "offscreen below", hidden: true }),
  ];
  /** @type {number[]} */
  #heat = [];
  /** @type {number[]} the highlighted rows, in ascending order */
  #highlighted = [];
  /** @type {Set<number>} */
  #highlightedSet = new Set();
  #noun;

  /**
   * @param {string} noun what a row is called, such as "line"
   * @param {Omit<import("./list.js").Options, "height">} options
   */
  constructor(noun, options) {
    this.#noun = noun;
    /** @type {typeof options.mark} */
    const mark = (row, index) => {
      row.classList.toggle("highlighted", this.#highlightedSet.has(index));
      options.mark?.(row, index);
    };
    this.list = new List({
      ...options,
      height: ROW_HEIGHT,
      hasRanges: true,
      mark,
      onscroll: () => this.#updateOffscreenButtons(),
    });
    this.element = make("div", "pane", this.list.element, this.#heatStrip, ...this.#offscreenButtons);
    this.#heatStrip.addEventListener("click", (event) =>
      this.list.reveal(Math.floor(event.offsetY / this.#pitch()), true),
    );
    this.#offscreenButtons[0].addEventListener("click", () =>
      this.list.reveal(this.#offscreenRows()[0].at(-1) ?? 0, true),
    );
    this.#offscreenButtons[1].addEventListener("click", () =>
      this.list.reveal(this.#offscreenRows()[1][0] ?? 0, true),
    );
    this.list.element.addEventListener("keydown", (event) => {
      if (event.key !== "n" || event.ctrlKey || event.metaKey) return;
      const order = this.byHeat(this.#heat.keys()).filter((index) => this.#heat[index] > 0);
      if (order.length > 0) this.list.pick(order[(order.indexOf(this.list.cursor) + 1) % order.length]);
    });
    onResize(this.#heatStrip, () => this.#drawStrip());
  }

  /**
   * @param {number[]} costs the cost of each row
   * @param {number} characters the length of the longest row
   */
  reset(costs, characters) {
    const hottest = costs.reduce((a, b) => Math.max(a, b), 1);
    this.#heat = costs.map((cost) => cost / hottest);
    this.list.element.style.setProperty("--characters", `${characters}`);
    this.list.reset(costs.length);
    this.#drawStrip();
  }

  /**
   * Returns a row's cost relative to the hottest row, from 0 to 1.
   * @param {number} index
   */
  heat(index) {
    return this.#heat[index];
  }

  /**
   * Sorts rows so that the hottest comes first.
   * @param {Iterable<number>} rows
   */
  byHeat(rows) {
    return [...rows].sort((a, b) => this.#heat[b] - this.#heat[a]);
  }

  /** @param {number[]} rows the rows to highlight, in ascending order */
  highlight(rows) {
    [this.#highlighted, this.#highlightedSet] = [rows, new Set(rows)];
    this.list.mark();
    this.#updateOffscreenButtons();
    this.#drawStrip();
  }

  revealHighlighted() {
    if (this.#highlighted.length > 0) this.list.reveal(this.byHeat(this.#highlighted)[0], true);
  }

  /** Returns the highlighted rows above the visible range, and those below it. */
  #offscreenRows() {
    const [first, end] = this.list.visibleRange;
    return [this.#highlighted.filter((row) => row < first), this.#highlighted.filter((row) => row >= end)];
  }

  #updateOffscreenButtons() {
    this.#offscreenRows().forEach(({ length }, side) => {
      this.#offscreenButtons[side].hidden = length === 0;
      this.#offscreenButtons[side].textContent =
        `${"↑↓"[side]} ${length} ${this.#noun}${length === 1 ? "" : "s"} ${["above", "below"][side]}`;
    });
  }

  /** Returns the height that one row takes in the heat strip. */
  #pitch() {
    return Math.min(this.#heatStrip.clientHeight / this.list.length, ROW_HEIGHT);
  }

  #drawStrip() {
    const { context, width, height } = prepareCanvas(this.#heatStrip);
    const pitch = this.#pitch();
    const barHeight = Math.max(pitch - 1, 2);
    /** @param {number} row */
    const top = (row) => Math.min(row * pitch, height - barHeight);
    context.fillStyle = themeColour("heat");
    this.#heat.forEach((heat, row) => {
      context.globalAlpha = 0.3 + 0.7 * Math.sqrt(heat);
      if (heat > 0) context.fillRect(4, top(row), 2 + (width - 6) * Math.sqrt(heat), barHeight);
    });
    context.fillStyle = themeColour("accent");
    context.globalAlpha = 1;
    this.#highlighted.forEach((row) => context.fillRect(0, top(row), 3, barHeight));
  }
}
