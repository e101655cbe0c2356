// A table that can be sorted and searched, with the details of the selected row beside it.

/** @import { Child } from "./dom.js" */
/** @import { EventTotal } from "./reports.js" */
/** @import { State } from "./state.js" */
import { shareBar } from "./controls.js";
import { make, notice, setChildren } from "./dom.js";
import { formatCost, plural, pluralOf } from "./format.js";
import { List } from "./list.js";
import { INVALID_PATTERN, matcher, searchBox } from "./search.js";
import { navigate, saveState, state } from "./state.js";

const MAX_DETAILS = 100;

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {string} width
 * @property {(row: Row) => number | string} value the sort key. Strings are also searched, so they must be what the cell shows
 * @property {(row: Row) => Child} [cell] draws the cell. The default shows the value
 * @property {string} [hint]
 */

/**
 * @template Row
 * @typedef {object} Options
 * @property {string} noun
 * @property {Row[]} rows in the order of the report
 * @property {Column<Row>[]} columns
 * @property {(row: Row) => string} key
 * @property {(row: Row) => State} linkTarget
 * @property {(row: Row) => Child[] | Promise<Child[]>} details
 * @property {Child} [preface] shown above the rows
 * @property {Child} [controls] shown beside the search box
 */

/**
 * Returns the column that shows one cost field of each row. The field's name is the column's title.
 * @template {string} Field
 * @param {Field} field
 * @param {string} hint
 * @param {EventTotal} event
 * @returns {Column<Record<Field, number>>}
 */
export const shareColumn = (field, hint, event) => ({
  title: field,
  width: "72px",
  hint,
  value: (row) => row[field],
  cell: (row) => shareBar(row[field], event),
});

/**
 * Returns the column that shows each row's total in the unit of the event.
 * @param {EventTotal} event
 * @returns {Column<{total: number}>}
 */
export const costColumn = (event) => ({
  title: "cost",
  width: "88px",
  hint: "The total",
  value: (row) => row.total,
  cell: (row) => formatCost(row.total, event.unit),
});

/**
 * Draws a titled list for the details of a row.
 * @template Item
 * @param {string} title
 * @param {Item[]} items
 * @param {(item: Item) => HTMLElement} draw
 */
export const detailsGroup = (title, items, draw) =>
  make(
    "div",
    { role: "group", "aria-label": title },
    make("h3", {}, title),
    ...items.slice(0, MAX_DETAILS).map(draw),
    items.length > MAX_DETAILS && make("p", "quiet", `and ${items.length - MAX_DETAILS} more`),
    items.length === 0 && make("p", "quiet", "None"),
  );

/**
 * @template Row
 * @param {Options<Row>} options
 * @returns {import("./main.js").View}
 */
export function table({ noun, rows, columns, key, linkTarget, details, preface, controls }) {
  let shown = rows;
  const detailsPanel = make("section", {
    class: "details",
    id: "details",
    "aria-label": "Details",
    tabindex: 0,
  });
  const rowCount = make("span", "quiet");
  const style = `grid-template-columns: ${columns.map((column) => column.width).join(" ")}`;
  /** @param {Column<Row>} column */
  const isNumber = (column) => rows.length > 0 && typeof column.value(rows[0]) === "number";
  const buttons = columns.map((column) => {
    const onclick = () => {
      saveState({ sort: state().sort === column.title ? `-${column.title}` : column.title, pick: "" });
      filterAndSort();
    };
    return make("button", { class: isNumber(column) && "number", title: column.hint, onclick }, column.title);
  });
  /** @param {Row} row @param {Column<Row>} column */
  const cell = (row, column) =>
    make("div", isNumber(column) ? "number" : "", column.cell ? column.cell(row) : String(column.value(row)));
  const list = new List({
    label: pluralOf(noun),
    height: 26,
    titles: make("div", { class: "titles", style }, ...buttons.map((button) => make("div", {}, button))),
    draw: (index) => make("div", { style }, ...columns.map((column) => cell(shown[index], column))),
    onselect: () => {
      saveState({ pick: key(shown[list.cursor]) });
      showDetails();
    },
    onopen: (index) => navigate(linkTarget(shown[index])),
    text: (index) => columns.map((column) => column.value(shown[index])).join("\t"),
  });

  async function showDetails() {
    const row = shown[list.cursor];
    const children = row ? await Promise.resolve(details(row)).catch((error) => [notice(error.message)]) : [];
    if (row !== shown[list.cursor]) return;
    if (detailsPanel.contains(document.activeElement)) list.element.focus();
    setChildren(detailsPanel, ...children).scrollTop = 0;
  }

  function filterAndSort() {
    const { sort = "", find = "", pick } = state();
    const [matches, texts] = [matcher(), columns.filter((column) => !isNumber(column))];
    shown = rows.filter((row) => find === "" || texts.some((column) => matches?.(String(column.value(row)))));
    columns.forEach((column, index) => {
      const isSorted = sort.replace(/^-/, "") === column.title;
      // The first click puts the largest number first, and text in the order of the alphabet.
      const order = isNumber(column) === sort.startsWith("-") ? "up" : "down";
      buttons[index].dataset.order = isSorted ? order : "";
      if (!isSorted) return;
      const sign = order === "up" ? 1 : -1;
      shown.sort((first, second) => {
        const [a, b] = [column.value(first), column.value(second)];
        return sign * (Number(a > b) - Number(a < b));
      });
    });
    rowCount.textContent = matches ? plural(shown.length, noun) : INVALID_PATTERN;
    list.reset(shown.length);
    const picked = shown.findIndex((row) => key(row) === pick);
    if (pick && picked < 0) saveState({ pick: "" });
    list.select(shown.length > 0 ? Math.max(picked, 0) : -1);
    list.reveal(list.cursor, true);
    showDetails();
  }

  filterAndSort();
  const search = searchBox(`Find a ${noun}`, filterAndSort);
  const bar = make("div", "bar", search.element, rowCount, make("span", "grow"), controls);
  return {
    element: make("div", "table-view", make("section", "card", bar, preface, list.element), detailsPanel),
    focus: list.element,
    update() {
      search.update();
      filterAndSort();
    },
  };
}
