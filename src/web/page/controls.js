// The links, labels and inputs that several views share.

/** @import { Child } from "./dom.js" */
/** @import { Route } from "./routes.js" */
/** @import { EventTotal, ListedRemark, SourceLine, TokenLengths } from "./reports.js" */
/** @import { Setting, State } from "./state.js" */
import { about } from "./api.js";
import { make } from "./dom.js";
import { formatCost, fullPosition, percent, positionOf, shortPosition } from "./format.js";
import { lineKey } from "./routes.js";
import { navigate, otherView, state, urlFor } from "./state.js";

/**
 * Creates a link that changes the page's state. It keeps the filters and settings that apply when it is clicked.
 * @param {State} changes
 * @param {import("./dom.js").Attributes} attributes
 * @param {Child[]} children
 */
export function link(changes, attributes, ...children) {
  const refreshHref = () => (element.href = urlFor(changes));
  const element = make(
    "a",
    { href: urlFor(changes), onpointerdown: refreshHref, onclick: refreshHref, ...attributes },
    ...children,
  );
  return element;
}

/**
 * Returns the change of state that opens the code view for a route, optionally at one line.
 * @param {Route} route
 * @param {SourceLine} [at]
 */
export const codeViewState = (route, at) => otherView({ at: route.join("/"), line: at && lineKey(at) });

/**
 * Returns the change of state that opens the code view at a loop.
 * @param {{id: number, key: string}} loop
 */
export const loopViewState = ({ id, key }) => otherView({ at: `${id}`, loop: key });

/**
 * Shows a function's name. If it does not fit, its start is cut off, beginning with its namespaces.
 * @param {{name: string, own: boolean}} named
 */
export function nameLabel({ name, own }) {
  const lastSeparator = /(::|\/)(?!\{)(?=[^:/]*(::\{[^}]*\})*$)/.exec(name);
  const start = lastSeparator ? lastSeparator.index + lastSeparator[0].length : 0;
  const parts = [
    start > 0 && make("span", "scopes", make("bdi", {}, name.slice(0, start))),
    make("span", "last", make("bdi", {}, name.slice(start))),
  ];
  return make("span", { class: `name ${own ? "own" : "library"}`, title: name }, ...parts);
}

/** @param {number} id */
export const functionName = (id) => nameLabel(about.functions[id]);

/** @param {import("./format.js").Position} position */
export const positionLabel = (position) =>
  make(
    "span",
    { class: "location", title: fullPosition(position) },
    make("bdi", {}, shortPosition(position)),
  );

/** @param {SourceLine} at */
export const locationLabel = (at) => positionLabel(positionOf(at));

/**
 * Shows a cost as a percentage of the event's total, over a bar. A cost of `fullBar` fills the bar.
 * @param {number} amount
 * @param {EventTotal} event
 */
export function shareBar(amount, event, fullBar = event.total) {
  const style = `--share: ${(amount * 100) / Math.max(fullBar, 1)}%`;
  return make(
    "span",
    { class: "share", style, title: formatCost(amount, event.unit) },
    amount > 0 && percent(amount, event.total),
  );
}

/**
 * Splits a line of source into elements that the style sheet colours.
 * @param {string} text
 * @param {TokenLengths} tokens
 * @param {number} [skipped] how many characters of indentation to leave out
 */
export function highlightedCode(text, tokens, skipped = 0) {
  const parts = [];
  let start = 0;
  for (const [token, length] of tokens) {
    const part = text.slice(Math.max(start, skipped), start + length);
    parts.push(token === "plain" ? part : make("span", token, part));
    start += length;
  }
  return parts;
}

/** The label that the page shows for each kind of compiler remark. */
export const REMARK_LABELS = { passed: "done", missed: "missed", analysis: "note" };

/**
 * @param {ListedRemark} remark
 * @param {boolean} [isBrief] whether to start with the reason and leave out the pass, for a row whose end may be cut off
 */
export function remarkText({ kind, pass, text, reason, count }, isBrief = false) {
  return make(
    "span",
    { class: "remark", title: text },
    make("b", kind, `${isBrief ? "" : `${pass} `}${REMARK_LABELS[kind]}${count > 1 ? ` ×${count}` : ""}`),
    ` ${isBrief ? reason : text}`,
  );
}

/**
 * Creates a switch for a setting. The URL holds the setting only when it differs from its default.
 * @param {string} label
 * @param {Setting} setting
 * @param {string} key the keyboard shortcut
 * @param {boolean} [isOnByDefault]
 */
export function toggle(label, setting, key, isOnByDefault = false) {
  const onchange = () => navigate({ [setting]: input.checked === isOnByDefault ? "" : "1" });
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
