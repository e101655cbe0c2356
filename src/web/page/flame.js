// Draws a flame graph and handles its input. The canvas holds only the rows that are scrolled into view.

/** @import { Child } from "./dom.js" */
/** @import { Flame } from "./reports.js" */
/** @import { State } from "./state.js" */
import { link } from "./controls.js";
import { make, onResize, prepareCanvas, setChildren, themeColour } from "./dom.js";
import { layOut } from "./flame_layout.js";
import { flameSearch } from "./flame_search.js";
import { baseName, plural, shortName } from "./format.js";
import { navigate, saveState, state } from "./state.js";

const ROW_HEIGHT = 19;
/** The initial scroll position leaves at most this many rows above the first fork, or above the zoomed frame. */
const TRUNK_ROWS = 8;
/** Frames narrower than this many pixels are not drawn. */
const MIN_FRAME_WIDTH = 0.3;
const MIN_LABELLED_WIDTH = 26;
/** A label keeps both ends of a name if it has room for this many characters. */
const MIN_SPLIT_CHARACTERS = 8;
/** Stepping to a match zooms in until it has at least this share of the width. */
const MIN_MATCH_WIDTH = 0.04;
/** This follows the name of a function that had left by a tail call. */
const TAIL_CALL_MARK = "↴";

/**
 * What differs between the flame graph of one profile and that of a comparison.
 * @typedef {object} FlameStyle
 * @property {(id: number) => string} label
 * @property {(node: number) => string} kind the name of the frame's colour in the style sheet
 * @property {Record<string, string>} legend the caption for each kind
 * @property {(node: number) => Child[]} describe
 * @property {(nodes: number[]) => string} sum describes the total cost of the frames that a search matched
 * @property {(matches: (name: string) => boolean, nodes: number[]) => Promise<Child[]>} [describeFolded] says what else a
 *   search would match if no frames were folded
 * @property {(node: number, layout: ReturnType<typeof layOut>) => State | undefined} linkTarget
 * @property {string} target the text of the link to `linkTarget`
 * @property {HTMLElement[]} switches
 * @property {string} [caption] follows the legend
 */

/**
 * @param {Flame} tree
 * @param {FlameStyle} style
 */
export function flameGraph(tree, style) {
  const layout = layOut(tree);
  const { id, depth, total } = tree;
  let [zoomed, selected, hovered] = [-1, -1, -1];
  /** @type {number | undefined} */
  let outlinedId;
  const { label, describe } = style;
  const zoomedRange = () => (zoomed < 0 ? [0, layout.whole] : [layout.start[zoomed], total[zoomed]]);
  /** @param {number} node */
  function isInZoom(node) {
    const [from, extent] = zoomedRange();
    return layout.start[node] < from + extent && layout.start[node] + total[node] > from;
  }

  const canvas = make("canvas");
  const attributes = {
    class: "flame",
    id: "flame",
    tabindex: 0,
    role: "application",
    "aria-label": "Flame graph. Arrows move, Space zooms, Enter opens the source",
  };
  const scroller = make(
    "div",
    attributes,
    make("div", { style: `height: ${layout.rows * ROW_HEIGHT}px` }, canvas),
  );
  const status = make("div", { class: "foot status", "aria-live": "polite" });
  const tooltip = make("div", { class: "tip", hidden: true });
  const reset = make("button", { onclick: () => navigate({ zoom: "" }) }, "Reset zoom");

  const scrollToTop = make("button", {
    class: "offscreen",
    tabindex: -1,
    onclick: () => (scroller.scrollTop = 0),
  });

  function draw() {
    scrollToTop.hidden = scroller.scrollTop < ROW_HEIGHT;
    scrollToTop.textContent = `↑ ${Math.floor(scroller.scrollTop / ROW_HEIGHT)} more`;
    canvas.style.height = `${Math.min(scroller.clientHeight, layout.rows * ROW_HEIGHT)}px`;
    const { context, width, height } = prepareCanvas(canvas);
    const [from, extent] = zoomedRange();
    const matched = search.matchedIds();
    const family = getComputedStyle(canvas).fontFamily;
    context.textBaseline = "middle";
    for (let node = 0; node < layout.length;) {
      const left = Math.max(((layout.start[node] - from) / extent) * width, 0);
      const frameWidth = Math.min(((layout.start[node] + total[node] - from) / extent) * width, width) - left;
      const top = depth[node] * ROW_HEIGHT - scroller.scrollTop;
      if (frameWidth < MIN_FRAME_WIDTH || top > height) {
        node = layout.end[node];
        continue;
      }
      if (top > -ROW_HEIGHT) {
        const isMatch = matched?.has(id[node]);
        context.globalAlpha = (matched && !isMatch) || (zoomed >= 0 && depth[node] < depth[zoomed]) ? 0.5 : 1;
        context.fillStyle = themeColour(isMatch ? "match" : style.kind(node));
        context.fillRect(left, top, Math.max(frameWidth - 1, frameWidth / 2), ROW_HEIGHT - 1);
        if (node === selected || node === hovered || id[node] === outlinedId) {
          context.strokeStyle = themeColour("text");
          context.lineWidth = node === selected ? 2 : 1;
          context.strokeRect(left + 0.5, top + 0.5, Math.max(frameWidth - 2, 1), ROW_HEIGHT - 2);
        }
        if (frameWidth >= MIN_LABELLED_WIDTH) {
          context.font = `${tree.inlined[node] ? "italic " : ""}12px ${family}`;
          context.fillStyle = themeColour("text");
          const mark = tree.tail_call[node] ? ` ${TAIL_CALL_MARK}` : "";
          const name = fitLabel(context, label(id[node]), frameWidth - 9 - context.measureText(mark).width);
          context.fillText(name + mark, left + 4, top + ROW_HEIGHT / 2);
        }
      }
      node++;
    }
  }

  /** @param {number} node */
  function select(node) {
    selected = node;
    const left =
      tree.omitted.rows > 0 ? ` The ${plural(tree.omitted.rows, "smallest frame")} are left out.` : "";
    const hint = make("span", "quiet", `Click a frame to zoom, or double-click for its source.${left}`);
    const destination = node >= 0 && style.linkTarget(node, layout);
    setChildren(
      status,
      ...(node < 0
        ? [hint]
        : [...describe(node), destination && link(destination, { class: "button" }, style.target)]),
    );
    draw();
  }

  /** @param {number} node */
  const zoomState = (node) => ({ zoom: node < 0 ? "" : layout.key[node].toString(36) });
  /** @param {number} node */
  const zoom = (node) => navigate(zoomState(node));
  /** @param {number} node */
  function open(node) {
    const destination = node >= 0 && style.linkTarget(node, layout);
    if (destination) navigate(destination);
  }

  /**
   * Selects a frame, and changes the zoom only if the frame would be out of sight or too narrow.
   * @param {number} node
   */
  function goTo(node) {
    /** @param {number} extent */
    const isWideEnough = (extent) => total[node] >= extent * MIN_MATCH_WIDTH;
    if (!isInZoom(node) || !isWideEnough(zoomedRange()[1])) {
      zoomed = node;
      while (zoomed >= 0 && isWideEnough(total[layout.parent[zoomed]] ?? layout.whole))
        zoomed = layout.parent[zoomed];
      saveState(zoomState(zoomed));
      reset.disabled = zoomed < 0;
    }
    const top = depth[node] * ROW_HEIGHT - scroller.scrollTop;
    if (top < 0 || top + ROW_HEIGHT > scroller.clientHeight)
      scroller.scrollTop += top - scroller.clientHeight / 2;
    select(node);
  }

  /** @param {MouseEvent} event */
  function nodeUnder(event) {
    const [from, extent] = zoomedRange();
    return layout.nodeAt(
      from + (event.offsetX / canvas.clientWidth) * extent,
      Math.floor((event.offsetY + scroller.scrollTop) / ROW_HEIGHT),
    );
  }

  /** @param {number} node @param {MouseEvent} event */
  function hover(node, event) {
    if (node !== hovered) {
      hovered = node;
      setChildren(tooltip, ...(node < 0 ? [] : describe(node)));
      tooltip.hidden = node < 0;
      canvas.style.cursor = node < 0 ? "" : "pointer";
      draw();
    }
    tooltip.style.left = `${Math.max(Math.min(event.clientX + 12, innerWidth - tooltip.offsetWidth - 12), 0)}px`;
    tooltip.style.top = `${event.clientY + (event.clientY + tooltip.offsetHeight + 30 > innerHeight ? -tooltip.offsetHeight - 10 : 18)}px`;
  }

  canvas.addEventListener("mousemove", (event) => hover(nodeUnder(event), event));
  canvas.addEventListener("mouseleave", (event) => hover(-1, event));
  let [clicked, zoomBefore] = [-1, ""];
  canvas.addEventListener("click", (event) => {
    if (event.detail > 1) return;
    [clicked, zoomBefore] = [nodeUnder(event), state().zoom ?? ""];
    if (clicked >= 0) zoom(clicked);
  });
  // The first click of a double click has already zoomed. That history entry is replaced, so Back skips it.
  canvas.addEventListener("dblclick", () => {
    const destination = clicked >= 0 && style.linkTarget(clicked, layout);
    if (destination) navigate({ zoom: zoomBefore, ...destination }, (state().zoom ?? "") !== zoomBefore);
  });
  scroller.addEventListener("scroll", draw);
  scroller.addEventListener("keydown", (event) => {
    if (event.altKey || layout.length === 0) return;
    if (event.key.startsWith("Arrow")) {
      const next = selected < 0 ? 0 : layout.neighbour(selected, event.key);
      if (next >= 0 && isInZoom(next)) {
        scroller.scrollTop = Math.min(
          Math.max(scroller.scrollTop, (depth[next] + 1) * ROW_HEIGHT - scroller.clientHeight),
          depth[next] * ROW_HEIGHT,
        );
        select(next);
      }
    } else if (event.key === " " || event.key === "Escape") {
      zoom(event.key === " " ? selected : -1);
    } else if (event.key === "Enter") {
      open(selected);
    } else {
      return;
    }
    event.preventDefault();
  });

  function update() {
    zoomed = layout.key.indexOf(parseInt(state().zoom ?? "", 36));
    reset.disabled = zoomed < 0;
    search.update();
    select(zoomed);
  }

  const search = flameSearch(tree, layout, style, { draw, goTo, isInZoom });
  let isLaidOut = false;
  onResize(scroller, () => {
    // Every stack begins with the same start-up code, so the graph opens scrolled past it.
    const fork = total.findIndex((cost) => cost < layout.whole * 0.9);
    const start = Math.max(
      Math.min(depth[tree.own.indexOf(true)] ?? 0, depth[fork] ?? Infinity) - 1,
      (depth[fork] ?? 0) - TRUNK_ROWS,
    );
    if (!isLaidOut) scroller.scrollTop = (zoomed < 0 ? start : depth[zoomed] - TRUNK_ROWS) * ROW_HEIGHT;
    isLaidOut = true;
    draw();
  });
  update();
  const legend = Object.entries(style.legend).map(([kind, text]) =>
    make("span", { class: kind, style: `background: var(--${kind})` }, text),
  );
  if (tree.tail_call.includes(true)) legend.push(make("span", {}, `${TAIL_CALL_MARK} tail call`));
  if (style.caption) legend.push(make("span", "quiet", style.caption));
  return {
    element: make(
      "section",
      "card",
      make("div", "bar wrapping", search.box, make("span", "grow"), ...style.switches, reset),
      search.results,
      make("div", "flame-area", scroller, scrollToTop),
      make("div", "flame-footer", status, make("div", "legend", ...legend)),
      tooltip,
    ),
    update,
    /** @param {number | undefined} each the ID of the function whose frames get an outline */
    outline(each) {
      outlinedId = each;
      draw();
    },
  };
}

/**
 * Shortens a name until it fits: first by dropping its namespaces, then by cutting out its middle. With room for only
 * a few characters, it keeps the first ones.
 * @param {CanvasRenderingContext2D} context
 * @param {string} name
 * @param {number} maxWidth
 */
function fitLabel(context, name, maxWidth) {
  const forms = [name, shortName(name), baseName(name)];
  const whole = forms.find((form) => context.measureText(form).width <= maxWidth);
  if (whole !== undefined) return whole;
  const last = forms[2];
  const estimate = Math.floor((last.length * maxWidth) / context.measureText(last).width) - 1;
  for (let kept = Math.max(estimate, 1); ; kept--) {
    const atEnd = kept < MIN_SPLIT_CHARACTERS ? 0 : Math.floor(kept / 2);
    const label = `${last.slice(0, kept - atEnd)}…${last.slice(last.length - atEnd)}`;
    if (kept <= 1 || context.measureText(label).width <= maxWidth) return label;
  }
}
