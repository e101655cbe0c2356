// Helpers that build DOM elements. Strings only ever become text nodes, so markup in a name cannot be executed.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/**
 * Creates an element. An attribute whose value is a function, such as `onclick`, becomes an event listener.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | string} [attributes] a string is short for the `class` attribute
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(
    typeof attributes === "string" ? { class: attributes } : attributes,
  )) {
    if (typeof value === "function") {
      element.addEventListener(name.slice("on".length), value);
    } else if (value !== false && value !== null && value !== undefined) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  return setChildren(element, ...children);
}

/**
 * Replaces an element's children. Falsy children are skipped, so `condition && child` is allowed.
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {Child[]} children
 */
export function setChildren(parent, ...children) {
  parent.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
  return parent;
}

/**
 * Turns the parts of a message that are in backticks into `<code>` elements.
 * @param {string} text
 */
export const withInlineCode = (text) =>
  text.split("`").map((part, index) => (index % 2 ? make("code", {}, part) : part));

/** @param {Child[]} children */
export function notice(...children) {
  const parts = children.map((child) => (typeof child === "string" ? withInlineCode(child) : [child]));
  return make("p", "notice", ...parts.flat());
}

/** @type {Map<string, string>} */
const colours = new Map();
export const clearColourCache = () => colours.clear();

/**
 * Resolves a colour variable of the style sheet for the current theme, because a canvas cannot use variables.
 * @param {string} name
 */
export function themeColour(name) {
  if (!colours.has(name)) {
    const probe = document.body.appendChild(make("i", { style: `color: var(--${name})` }));
    colours.set(name, getComputedStyle(probe).color);
    probe.remove();
  }
  return colours.get(name) ?? "";
}

/**
 * Clears a canvas, and sizes it to the screen's pixel density. Returns its context and its size in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 */
export function prepareCanvas(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  return { context, width, height };
}

/**
 * Calls `draw` when the element is first laid out, and whenever its size changes.
 * @param {Element} element
 * @param {() => void} draw
 */
export const onResize = (element, draw) =>
  new ResizeObserver(() => element.isConnected && draw()).observe(element);

/**
 * Dims a canvas on both sides of a selected range, and marks the ends of that range.
 * @param {{context: CanvasRenderingContext2D, width: number, height: number}} prepared the result of `prepareCanvas`
 * @param {number[]} ends the left and the right end, in pixels
 * @param {number} opacity the opacity of the cover, from 0 to 1
 */
export function markRange({ context, width, height }, [left, right], opacity) {
  context.fillStyle = themeColour("page");
  context.globalAlpha = opacity;
  context.fillRect(0, 0, left, height);
  context.fillRect(right, 0, width, height);
  context.fillStyle = themeColour("accent");
  context.globalAlpha = 1;
  [left, right - 2].forEach((edge) => context.fillRect(edge, 0, 2, height));
}
