// The small parts that several views share.

/** @import { Child } from "./dom.js" */
/** @import { Route } from "./data.js" */
/** @import { EventTotal, ListedRemark, SourceLine } from "./reports.js" */
/** @import { Setting, State } from "./state.js" */
import { about, lineKey } from "./data.js";
import { make } from "./dom.js";
import { cost, fullPlace, nameOf, percent, place } from "./format.js";
import { address, elsewhere, go, note, state } from "./state.js";

/**
 * A link that keeps the filters and settings of the moment when it is followed.
 * @param {State} changes
 * @param {import("./dom.js").Attributes} attributes
 * @param {Child[]} children
 */
export function link(changes, attributes, ...children) {
  const aim = () => (element.href = address(changes));
  const element = make(
    "a",
    { href: address(changes), onpointerdown: aim, onclick: aim, ...attributes },
    ...children,
  );
  return element;
}

/**
 * @param {Route} route
 * @param {SourceLine} [at]
 */
export const inCode = (route, at) => elsewhere({ at: route.join("/"), line: at && lineKey(at) });

/**
 * Its scopes give way first when room runs out.
 * @param {number} id
 */
export function functionName(id) {
  const { name, own } = about.functions[id];
  const cut = /(::|\/)(?!\{)(?=[^:/]*(::\{[^}]*\})*$)/.exec(name);
  const start = cut ? cut.index + cut[0].length : 0;
  const parts = [
    start > 0 && make("span", "scopes", make("bdi", {}, name.slice(0, start))),
    make("span", "last", name.slice(start)),
  ];
  return make("span", { class: `name ${own ? "own" : "library"}`, title: nameOf(id) }, ...parts);
}

/** @param {SourceLine} at */
export const placeName = (at) =>
  make("span", { class: "place", title: fullPlace(at) }, make("bdi", {}, place(at)));

/**
 * A share of the whole event, over a bar.
 * @param {number} amount
 * @param {EventTotal} event
 */
export function shareBar(amount, event, fullBar = event.total) {
  const style = `--share: ${(amount * 100) / Math.max(fullBar, 1)}%`;
  return make(
    "span",
    { class: "share", style, title: cost(amount, event.unit) },
    amount > 0 && percent(amount, event.total),
  );
}

/** The word for each kind of remark. */
export const REMARK_WORDS = { passed: "done", missed: "missed", analysis: "note" };

/** @param {ListedRemark} remark */
export function remarkText({ kind, pass, text, count }) {
  return make(
    "span",
    { class: "remark", title: text },
    make("b", kind, `${pass} ${REMARK_WORDS[kind]}${count > 1 ? ` ×${count}` : ""}`),
    ` ${text}`,
  );
}

/**
 * @param {string} label
 * @param {Setting} setting
 * @param {string} key that flips it
 * @param {boolean} [isOnByDefault]
 */
export function toggle(label, setting, key, isOnByDefault = false) {
  const onchange = () => go({ [setting]: input.checked === isOnByDefault ? "" : "1" });
  /** @type {HTMLInputElement} */
  const input = make("input", {
    type: "checkbox",
    role: "switch",
    id: setting,
    "data-key": key,
    onchange,
  });
  const update = () => (input.checked = Boolean(state()[setting]) !== isOnByDefault);
  update();
  return { element: make("label", { class: "switch", title: `Key: ${key}` }, input, label), update };
}

/**
 * @param {string} label
 * @param {() => void} changed
 */
export function searchBox(label, changed) {
  const oninput = () => {
    note({ find: input.value });
    changed();
  };
  const input = make("input", {
    type: "search",
    id: "find",
    placeholder: `${label}  /`,
    "aria-label": label,
    "data-key": "/",
    spellcheck: "false",
    oninput,
    onkeydown: (/** @type {KeyboardEvent} */ press) => {
      if (press.key !== "Escape") return;
      input.value = "";
      oninput();
    },
  });
  input.value = state().find ?? "";
  return input;
}
