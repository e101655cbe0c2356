// The search of a flame graph: it adds up the matches, steps through them, and says which ones are out of sight.

/** @import { FlameStyle } from "./flame.js" */
/** @import { layOut } from "./flame_layout.js" */
/** @import { Flame } from "./reports.js" */
import { make, setChildren } from "./dom.js";
import { plural } from "./format.js";
import { INVALID_PATTERN, matcher, searchBox } from "./search.js";
import { state } from "./state.js";

/**
 * @param {Flame} tree
 * @param {ReturnType<typeof layOut>} layout
 * @param {FlameStyle} style
 * @param {{draw: () => void, goTo: (node: number) => void, isInZoom: (node: number) => boolean}} graph
 */
export function flameSearch(tree, layout, style, graph) {
  /** @type {Set<number> | undefined} the IDs of the matching functions */
  let matchedIds;
  /** @type {number[]} the matching frames, the costliest first */
  let nodes = [];
  /** @type {number[]} those that are not inside another match, whose costs add up */
  let outermost = [];
  let current = -1;
  const sum = make("output", { id: "matched" });
  const [position, outside, folded] = ["position", "outside", "folded"].map((name) =>
    make("span", `quiet match-${name}`),
  );
  const steppers = [-1, 1].map((by) =>
    make(
      "button",
      {
        "aria-label": by < 0 ? "Previous match" : "Next match",
        title: by < 0 ? "Shift+Enter" : "Enter",
        onclick: () => step(by),
      },
      by < 0 ? "‹" : "›",
    ),
  );

  function describe() {
    const unseen = outermost.filter((node) => !graph.isInZoom(node));
    position.textContent =
      current < 0 ? `in ${plural(nodes.length, "frame")}` : `frame ${current + 1} of ${nodes.length}`;
    outside.textContent = unseen.length > 0 ? `${style.sum(unseen)} is outside the zoom.` : "";
    [position, ...steppers].forEach((element) => (element.hidden = nodes.length === 0));
  }

  /** @param {number} by */
  function step(by) {
    if (nodes.length === 0) return;
    current = (Math.max(current, by > 0 ? -1 : 0) + by + nodes.length) % nodes.length;
    graph.goTo(nodes[current]);
    describe();
  }

  async function search() {
    const matches = matcher();
    const ids =
      state().find && matches
        ? new Set([...new Set(tree.id)].filter((id) => matches(style.label(id))))
        : undefined;
    matchedIds = ids;
    const isMatch = (/** @type {number} */ node) => ids?.has(tree.id[node]) ?? false;
    nodes = [...tree.id.keys()].filter(isMatch).sort((a, b) => tree.total[b] - tree.total[a]);
    outermost = layout.outermost(isMatch);
    current = -1;
    results.hidden = !state().find;
    sum.textContent = matches
      ? `${tree.omitted.rows > 0 ? "at least " : ""}${style.sum(outermost)} matched`
      : INVALID_PATTERN;
    setChildren(folded);
    describe();
    graph.draw();
    const note = ids && matches && (await style.describeFolded?.(matches, outermost));
    if (note && ids === matchedIds) setChildren(folded, ...note);
  }

  const box = searchBox("Search", search, step);
  const results = make("div", "bar sub matches", sum, position, ...steppers, outside, folded);
  return {
    box: box.element,
    results,
    matchedIds: () => matchedIds,
    update() {
      box.update();
      search();
    },
  };
}
