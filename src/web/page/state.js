// The page keeps its state in the fragment of its URL, so the Back button and bookmarks work.

/**
 * @typedef {"event" | "process" | "threads" | "from" | "to"} Filter
 * @typedef {"tab" | "by" | "find" | "sort" | "pick" | "zoom" | "at" | "line" | "loop" | "instruction" | "file"} ViewField
 * @typedef {"inverted" | "folded" | "unfolded" | "kernel" | "regex" | "unpropagated" | "unit" | "theme"} Setting
 * @typedef {Partial<Record<Filter | ViewField | Setting, string>>} State
 */

/** @type {Filter[]} */
export const FILTERS = ["event", "process", "threads", "from", "to"];
/** @type {State} */
const EMPTY_VIEW = {
  tab: "",
  by: "",
  find: "",
  sort: "",
  pick: "",
  zoom: "",
  at: "",
  line: "",
  loop: "",
  instruction: "",
  file: "",
};

/** @returns {State} */
export const state = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** Whether a filter keeps only some of the event's samples. */
export const isNarrowed = () => FILTERS.some((name) => name !== "event" && state()[name]);

/**
 * Returns the URL of the current state with some fields changed.
 * @param {State} changes an empty value removes its field
 */
export function urlFor(changes) {
  const fields = Object.entries({ ...state(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(fields).toString().replaceAll("%2F", "/")}`;
}

/**
 * Returns the changes that open another view, with the same filters and settings.
 * @param {State} view
 * @returns {State}
 */
export const otherView = (view) => ({ ...EMPTY_VIEW, ...view });

const notifyChange = () => dispatchEvent(new Event("hashchange"));

/**
 * Changes the state, adds it to the browser's history, and updates the page.
 * @param {State} changes
 * @param {boolean} [replaces] whether to replace the current history entry instead of adding one
 */
export function navigate(changes, replaces = false) {
  if (urlFor(changes) !== urlFor({})) {
    history[replaces ? "replaceState" : "pushState"](null, "", urlFor(changes));
    notifyChange();
  }
}

/**
 * Writes a small change, such as a selection, to the URL without adding a history entry.
 * The page is not updated, so the caller must show the change itself.
 * @param {State} changes
 */
export const saveState = (changes) => history.replaceState(history.state, "", urlFor(changes));
