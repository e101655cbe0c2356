// The search box. It matches text literally, unless its switch for regular expressions is on.

import { make } from "./dom.js";
import { saveState, state } from "./state.js";

export const INVALID_PATTERN = "This is not a valid regular expression.";

/**
 * Returns the predicate of the current search, which ignores case. Returns undefined for an invalid regular expression.
 * @returns {((text: string) => boolean) | undefined}
 */
export function matcher() {
  const { find = "", regex } = state();
  const plain = find.toLowerCase();
  if (!regex) return (text) => text.toLowerCase().includes(plain);
  try {
    const pattern = new RegExp(find, "i");
    return (text) => pattern.test(text);
  } catch {
    return undefined;
  }
}

/**
 * @param {string} label
 * @param {() => void} onchange
 * @param {(step: number) => void} [onstep] goes to the next match, or with -1 to the previous one
 */
export function searchBox(label, onchange, onstep) {
  /** @param {import("./state.js").State} changes */
  function change(changes) {
    saveState(changes);
    update();
    onchange();
  }
  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key === "Escape") change({ find: "" });
    if (event.key !== "Enter" || !onstep) return;
    event.preventDefault();
    onstep(event.shiftKey ? -1 : 1);
  }
  /** @type {HTMLInputElement} */
  const input = make("input", {
    type: "search",
    id: "find",
    placeholder: `${label}  /`,
    "aria-label": label,
    "data-key": "/",
    spellcheck: "false",
    oninput: () => change({ find: input.value }),
    onkeydown,
  });
  const regex = make(
    "button",
    {
      id: "regex",
      title: "Search by regular expression",
      onclick: () => change({ regex: state().regex ? "" : "1" }),
    },
    "Regex",
  );
  function update() {
    const { find = "" } = state();
    if (input.value !== find) input.value = find;
    regex.ariaPressed = String(Boolean(state().regex));
  }
  update();
  return { element: make("div", "search", input, regex), update };
}
