// What the page shows is in its address, so Back and bookmarks work.

/**
 * @typedef {"event" | "threads" | "from" | "to"} Filter
 * @typedef {"tab" | "find" | "sort" | "pick" | "zoom" | "at" | "line" | "instruction" | "file"} Place
 * @typedef {"inverted" | "folded" | "unpropagated" | "unit" | "theme"} Setting
 * @typedef {Partial<Record<Filter | Place | Setting, string>>} State
 */

/** @type {Filter[]} */
export const FILTERS = ["event", "threads", "from", "to"];
/** @type {State} */
const NOWHERE = {
  tab: "",
  find: "",
  sort: "",
  pick: "",
  zoom: "",
  at: "",
  line: "",
  instruction: "",
  file: "",
};

/** @returns {State} */
export const state = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** @param {State} changes an empty value takes its field away */
export function address(changes) {
  const fields = Object.entries({ ...state(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(fields).toString().replaceAll("%2F", "/")}`;
}

/**
 * The changes that lead to another view, with the same filters and settings.
 * @param {State} place
 * @returns {State}
 */
export const elsewhere = (place) => ({ ...NOWHERE, ...place });

const announce = () => dispatchEvent(new Event("hashchange"));

/**
 * @param {State} changes
 * @param {boolean} [replaces] whether it takes the place of the last step, for Back
 */
export function go(changes, replaces = false) {
  if (address(changes) !== address({})) {
    history[replaces ? "replaceState" : "pushState"](null, "", address(changes));
    announce();
  }
}

/**
 * For a change too small for Back to undo. Whoever makes it has already shown it.
 * @param {State} changes
 */
export const note = (changes) => history.replaceState(null, "", address(changes));
