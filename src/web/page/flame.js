// The flame graph, on a canvas that holds only what is in sight.

/** @import { Child } from "./dom.js" */
/** @import { Flame } from "./reports.js" */
/** @import { State } from "./state.js" */
import { link, searchBox } from "./controls.js";
import { colour, fill, make, onResize, pen } from "./dom.js";
import { layOut } from "./flame_layout.js";
import { bare, count, matcher, tail } from "./format.js";
import { go, state } from "./state.js";

const ROW = 19;
const TRUNK_ROWS = 8;
const NARROWEST = 0.3;
const NARROWEST_NAMED = 26;

/**
 * @typedef {object} Look
 * @property {(id: number) => string} label
 * @property {(node: number) => string} kind a colour of the style sheet
 * @property {Record<string, string>} legend by kind
 * @property {(node: number) => Child[]} describe
 * @property {(nodes: number[]) => string} sum of frames that a search found
 * @property {(node: number, layout: ReturnType<typeof layOut>) => State | undefined} leadsTo
 * @property {string} target what a frame leads to
 * @property {HTMLElement[]} switches
 */

/**
 * @param {Flame} tree
 * @param {Look} look
 */
export function flameGraph(tree, look) {
  const layout = layOut(tree);
  const { id, depth, total } = tree;
  let [zoomed, selected, hovered] = [-1, -1, -1];
  /** @type {Set<number> | undefined} */
  let matched;
  /** @type {number | undefined} */
  let emphasised;
  const { label, describe } = look;
  const span = () => (zoomed < 0 ? [0, layout.whole] : [layout.start[zoomed], total[zoomed]]);

  const canvas = make("canvas");
  const attributes = {
    class: "flame",
    id: "flame",
    tabindex: 0,
    role: "application",
    "aria-label": "Flame graph. Arrows move, Space zooms, Enter opens the source",
  };
  const scroller = make("div", attributes, make("div", { style: `height: ${layout.rows * ROW}px` }, canvas));
  const status = make("div", { class: "foot status", "aria-live": "polite" });
  const found = make("output", { id: "matched" });
  const tip = make("div", { class: "tip", hidden: true });
  const reset = make("button", { onclick: () => go({ zoom: "" }) }, "Reset zoom");

  const above = make("button", { class: "beyond", tabindex: -1, onclick: () => (scroller.scrollTop = 0) });

  function draw() {
    above.hidden = scroller.scrollTop < ROW;
    above.textContent = `↑ ${Math.floor(scroller.scrollTop / ROW)} more`;
    canvas.style.height = `${Math.min(scroller.clientHeight, layout.rows * ROW)}px`;
    const { context, width, height } = pen(canvas);
    const [from, extent] = span();
    const family = getComputedStyle(canvas).fontFamily;
    context.textBaseline = "middle";
    for (let node = 0; node < layout.length;) {
      const left = Math.max(((layout.start[node] - from) / extent) * width, 0);
      const wide = Math.min(((layout.start[node] + total[node] - from) / extent) * width, width) - left;
      const top = depth[node] * ROW - scroller.scrollTop;
      if (wide < NARROWEST || top > height) {
        node = layout.end[node];
        continue;
      }
      if (top > -ROW) {
        const isMatch = matched?.has(id[node]);
        context.globalAlpha = (matched && !isMatch) || (zoomed >= 0 && depth[node] < depth[zoomed]) ? 0.5 : 1;
        context.fillStyle = colour(isMatch ? "match" : look.kind(node));
        context.fillRect(left, top, Math.max(wide - 1, wide / 2), ROW - 1);
        if (node === selected || node === hovered || id[node] === emphasised) {
          context.strokeStyle = colour("text");
          context.lineWidth = node === selected ? 2 : 1;
          context.strokeRect(left + 0.5, top + 0.5, Math.max(wide - 2, 1), ROW - 2);
        }
        if (wide >= NARROWEST_NAMED) {
          context.font = `${tree.inlined[node] ? "italic " : ""}12px ${family}`;
          context.fillStyle = colour("text");
          context.fillText(fitted(context, label(id[node]), wide - 9), left + 4, top + ROW / 2);
        }
      }
      node++;
    }
  }

  /** @param {number} node */
  function select(node) {
    selected = node;
    const left =
      tree.omitted.rows > 0 ? ` The ${count(tree.omitted.rows, "smallest frame")} are left out.` : "";
    const hint = make("span", "quiet", `Click a frame to zoom, or double-click for its source.${left}`);
    const place = node >= 0 && look.leadsTo(node, layout);
    fill(
      status,
      ...(node < 0 ? [hint] : [...describe(node), place && link(place, { class: "button" }, look.target)]),
    );
    draw();
  }

  /** @param {number} node */
  const zoom = (node) => go({ zoom: node < 0 ? "" : layout.key[node].toString(36) });
  /** @param {number} node */
  function open(node) {
    const place = node >= 0 && look.leadsTo(node, layout);
    if (place) go(place);
  }

  function search() {
    const { find } = state();
    const matches = matcher(find ?? "");
    matched = find ? new Set([...new Set(id)].filter((each) => matches(label(each)))) : undefined;
    const sum = look.sum(layout.outermost((node) => matched?.has(id[node]) ?? false));
    found.textContent = matched ? `${tree.omitted.rows > 0 ? "at least " : ""}${sum}` : "";
    draw();
  }

  /** @param {MouseEvent} at */
  function nodeUnder(at) {
    const [from, extent] = span();
    return layout.nodeAt(
      from + (at.offsetX / canvas.clientWidth) * extent,
      Math.floor((at.offsetY + scroller.scrollTop) / ROW),
    );
  }

  /** @param {number} node @param {MouseEvent} at */
  function hover(node, at) {
    if (node !== hovered) {
      hovered = node;
      fill(tip, ...(node < 0 ? [] : describe(node))).hidden = node < 0;
      canvas.style.cursor = node < 0 ? "" : "pointer";
      draw();
    }
    tip.style.left = `${Math.max(Math.min(at.clientX + 12, innerWidth - tip.offsetWidth - 12), 0)}px`;
    tip.style.top = `${at.clientY + (at.clientY + tip.offsetHeight + 30 > innerHeight ? -tip.offsetHeight - 10 : 18)}px`;
  }

  canvas.addEventListener("mousemove", (at) => hover(nodeUnder(at), at));
  canvas.addEventListener("mouseleave", (at) => hover(-1, at));
  let [clicked, zoomBefore] = [-1, ""];
  canvas.addEventListener("click", (at) => {
    if (at.detail > 1) return;
    [clicked, zoomBefore] = [nodeUnder(at), state().zoom ?? ""];
    if (clicked >= 0) zoom(clicked);
  });
  // Its first click has zoomed, and Back should not stop there.
  canvas.addEventListener("dblclick", () => {
    const place = clicked >= 0 && look.leadsTo(clicked, layout);
    if (place) go({ zoom: zoomBefore, ...place }, (state().zoom ?? "") !== zoomBefore);
  });
  scroller.addEventListener("scroll", draw);
  scroller.addEventListener("keydown", (press) => {
    if (press.altKey || layout.length === 0) return;
    if (press.key.startsWith("Arrow")) {
      const next = selected < 0 ? 0 : layout.neighbour(selected, press.key);
      const [from, extent] = span();
      if (next >= 0 && layout.start[next] < from + extent && layout.start[next] + total[next] > from) {
        scroller.scrollTop = Math.min(
          Math.max(scroller.scrollTop, (depth[next] + 1) * ROW - scroller.clientHeight),
          depth[next] * ROW,
        );
        select(next);
      }
    } else if (press.key === " " || press.key === "Escape") {
      zoom(press.key === " " ? selected : -1);
    } else if (press.key === "Enter") {
      open(selected);
    } else {
      return;
    }
    press.preventDefault();
  });

  function update() {
    zoomed = layout.key.indexOf(parseInt(state().zoom ?? "", 36));
    reset.disabled = zoomed < 0;
    box.value = state().find ?? "";
    search();
    select(zoomed);
  }

  const box = searchBox("Search", search);
  let isLaidOut = false;
  onResize(scroller, () => {
    // Every stack starts with the same start-up code, which need not fill the screen.
    const fork = total.findIndex((cost) => cost < layout.whole * 0.9);
    const start = Math.max(
      Math.min(depth[tree.own.indexOf(true)] ?? 0, depth[fork] ?? Infinity) - 1,
      (depth[fork] ?? 0) - TRUNK_ROWS,
    );
    if (!isLaidOut) scroller.scrollTop = (zoomed < 0 ? start : depth[zoomed] - TRUNK_ROWS) * ROW;
    isLaidOut = true;
    draw();
  });
  update();
  const legend = Object.entries(look.legend).map(([kind, text]) =>
    make("span", { class: kind, style: `background: var(--${kind})` }, text),
  );
  return {
    element: make(
      "section",
      "card",
      make("div", "bar", box, found, make("span", "grow"), ...look.switches, reset),
      make("div", "flame-room", scroller, above),
      make("div", "feet", status, make("div", "legend", ...legend)),
      tip,
    ),
    update,
    /** @param {number | undefined} each a function, whose frames get an outline */
    emphasise(each) {
      emphasised = each;
      draw();
    },
  };
}

/**
 * A name gives up its scopes, and then its end.
 * @param {CanvasRenderingContext2D} context
 * @param {string} name
 * @param {number} room
 */
function fitted(context, name, room) {
  const forms = [name, tail(name), bare(name)];
  const whole = forms.find((form) => context.measureText(form).width <= room);
  return (
    whole ??
    `${forms[2].slice(0, Math.max((forms[2].length * room) / context.measureText(forms[2]).width - 2, 1))}…`
  );
}
