// A virtual list: it creates elements only for the visible rows, so it can have any length.
// Rows are selected with the mouse or the keyboard.

import { make, onResize } from "./dom.js";

const OVERSCAN_ROWS = 8;
const MIN_ROWS_BELOW = 3;

/**
 * @typedef {object} Options
 * @property {string} label
 * @property {number} height the height of a row, in pixels
 * @property {(index: number) => HTMLElement} draw
 * @property {HTMLElement} [titles] the column titles, which are as high as a row
 * @property {boolean} [hasRanges] whether several adjacent rows can be selected
 * @property {(row: HTMLElement, index: number) => void} [mark] updates a row when the selection changes
 * @property {() => void} [onselect] called after `pick`, but not after `select`
 * @property {(index: number) => void} [onopen]
 * @property {(index: number | undefined) => void} [onhover]
 * @property {() => void} [onscroll]
 * @property {(index: number) => string} [text] the text of a row for the clipboard
 */

/**
 * Gives a row and its cells their ARIA roles.
 * @param {HTMLElement} row
 * @param {number} number the position among all rows, from 1
 * @param {string} cellRole
 */
function markAsRow(row, number, cellRole) {
  Object.assign(row, { role: "row", ariaRowIndex: number });
  for (const cell of row.children) cell.role = cellRole;
}

/** @param {MouseEvent} event */
const isOnControl = ({ target }) => target instanceof Element && target.closest("a, button") !== null;

export class List {
  /** @type {Map<number, HTMLElement>} */
  #rows = new Map();
  #options;
  #body = make("div", { class: "rows", role: "rowgroup" });
  #anchor = -1;
  #isDragging = false;
  /** @type {number | undefined} */
  #hovered;
  /** @type {number | undefined} */
  #toReveal;
  cursor = -1;
  length = 0;

  /** @param {Options} options */
  constructor(options) {
    this.#options = options;
    const attributes = {
      class: "list",
      id: options.label.replaceAll(" ", "-"),
      tabindex: 0,
      role: "grid",
      "aria-label": options.label,
    };
    this.element = make(
      "div",
      {
        ...attributes,
        "aria-multiselectable": String(Boolean(options.hasRanges)),
        style: `--row: ${options.height}px`,
      },
      options.titles,
      this.#body,
    );
    this.element.addEventListener("scroll", () => this.#draw());
    this.element.addEventListener("keydown", (event) => this.#onKeyDown(event));
    this.#body.addEventListener("mousedown", (event) => {
      // The row of a link is selected too, so that Back returns to it.
      if (event.button === 0) this.pick(this.#indexAt(event), event.shiftKey, false);
      this.#isDragging = event.button === 0 && !isOnControl(event);
    });
    this.#body.addEventListener("mousemove", (event) => {
      const index = this.#indexAt(event);
      this.#isDragging &&= event.buttons === 1;
      if (this.#isDragging && index !== this.cursor) this.pick(index, true, false);
      this.#hover(index);
    });
    this.#body.addEventListener("mouseleave", () => this.#hover(undefined));
    this.#body.addEventListener(
      "dblclick",
      (event) => !isOnControl(event) && options.onopen?.(this.#indexAt(event)),
    );
    onResize(this.element, () => {
      if (this.#toReveal !== undefined) this.reveal(this.#toReveal, true);
      this.#draw();
    });
  }

  /**
   * Sets the number of rows, and draws them again.
   * @param {number} length
   */
  reset(length) {
    this.length = length;
    const { titles } = this.#options;
    this.element.ariaRowCount = `${length + (titles ? 1 : 0)}`;
    if (titles) markAsRow(titles, 1, "columnheader");
    this.#body.style.height = `${length * this.#options.height}px`;
    this.#body.replaceChildren();
    this.#rows.clear();
    this.#draw();
  }

  /** The selected rows, as a half-open range. */
  get selection() {
    return this.cursor < 0
      ? [0, 0]
      : [Math.min(this.#anchor, this.cursor), Math.max(this.#anchor, this.cursor) + 1];
  }

  /** The visible rows, as a half-open range. */
  get visibleRange() {
    const { height, titles } = this.#options;
    const top = this.element.scrollTop;
    const available = this.element.clientHeight - (titles ? height : 0);
    return [Math.round(top / height), Math.min(Math.floor((top + available) / height), this.length)];
  }

  /** @param {number} index */
  row(index) {
    return this.#rows.get(index);
  }

  /**
   * @param {number} anchor the row where the selection starts, or -1 to select nothing
   * @param {number} cursor
   */
  select(anchor, cursor = anchor) {
    [this.#anchor, this.cursor] = [anchor, cursor];
    this.mark();
  }

  /**
   * Selects a row as a click or a key press does, and calls `onselect`.
   * @param {number} index
   */
  pick(index, extend = false, scroll = true) {
    const cursor = Math.max(0, Math.min(index, this.length - 1));
    if (this.length === 0) return;
    if (scroll) this.reveal(cursor, Math.abs(cursor - this.cursor) > 1);
    this.select(extend && this.#options.hasRanges && this.#anchor >= 0 ? this.#anchor : cursor, cursor);
    this.#options.onselect?.();
  }

  /**
   * Scrolls a row into view, unless it is already visible.
   * @param {number} index
   * @param {boolean} inMiddle whether to scroll it to near the middle, rather than to the nearest edge
   */
  reveal(index, inMiddle) {
    const [first, end] = this.visibleRange;
    // A list that has just appeared does not leave its row at the very bottom.
    const margin = this.#toReveal === undefined ? 0 : MIN_ROWS_BELOW;
    this.#toReveal = this.element.clientHeight === 0 ? index : undefined;
    if (index < first || index >= end - margin) {
      const above = inMiddle ? Math.floor((end - first) * 0.4) : index < first ? 0 : end - first - 1;
      this.element.scrollTop = (index - above) * this.#options.height;
      this.#draw();
    }
  }

  mark() {
    const [first, end] = this.selection;
    for (const [index, row] of this.#rows) {
      row.ariaSelected = String(index >= first && index < end);
      this.#options.mark?.(row, index);
    }
    this.element.setAttribute("aria-activedescendant", this.row(this.cursor)?.id ?? "");
  }

  #draw() {
    const [first, end] = this.visibleRange;
    const [from, to] = [Math.max(first - OVERSCAN_ROWS, 0), Math.min(end + OVERSCAN_ROWS, this.length)];
    for (const [index, row] of this.#rows) {
      if (index < from || index >= to) {
        row.remove();
        this.#rows.delete(index);
      }
    }
    for (let index = to - 1; index >= from; index--) {
      if (this.#rows.has(index)) continue;
      const row = this.#options.draw(index);
      row.id = `${this.element.id}-${index}`;
      markAsRow(row, index + (this.#options.titles ? 2 : 1), "gridcell");
      row.classList.add("row");
      row.style.top = `${index * this.#options.height}px`;
      row.querySelectorAll("a, button").forEach((inner) => inner.setAttribute("tabindex", "-1"));
      this.#rows.set(index, this.#body.insertBefore(row, this.row(index + 1) ?? null));
    }
    this.mark();
    this.#options.onscroll?.();
  }

  /** @param {MouseEvent} event */
  #indexAt(event) {
    const index = Math.floor((event.clientY - this.#body.getBoundingClientRect().top) / this.#options.height);
    return Math.max(0, Math.min(index, this.length - 1));
  }

  /** @param {number | undefined} index */
  #hover(index) {
    if (index === this.#hovered) return;
    this.#hovered = index;
    this.#options.onhover?.(index);
  }

  /** @param {KeyboardEvent} event */
  #onKeyDown(event) {
    if (event.altKey || this.#options.titles?.contains(/** @type {Node} */ (event.target))) return;
    const [first, end] = this.visibleRange;
    const { onopen, text } = this.#options;
    const page = Math.max(end - first - 1, 1);
    const move = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity }[
      event.key
    ];
    if (move) {
      this.pick(this.cursor < 0 && Math.abs(move) === 1 ? first : this.cursor + move, event.shiftKey);
    } else if (event.key === "Enter" && this.cursor >= 0) {
      this.reveal(this.cursor, true);
      onopen?.(this.cursor);
    } else if (event.key === "c" && (event.ctrlKey || event.metaKey) && text) {
      const [from, to] = this.selection;
      navigator.clipboard.writeText(
        Array.from({ length: to - from }, (_, offset) => text(from + offset)).join("\n"),
      );
    } else {
      return;
    }
    event.preventDefault();
  }
}
