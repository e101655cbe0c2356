// The labels, colours and links of the frames in the flame graph of a single profile.

/** @import { FlameStyle } from "./flame.js" */
/** @import { layOut } from "./flame_layout.js" */
/** @import { EventTotal, Flame } from "./reports.js" */
import { about, routeStep } from "./api.js";
import { codeViewState, functionName, locationLabel, toggle } from "./controls.js";
import { make } from "./dom.js";
import { nameOf, percent, shareAndCost } from "./format.js";

/**
 * @param {Flame} tree
 * @param {EventTotal} event
 * @returns {FlameStyle}
 */
export function profileStyle(tree, event) {
  const { id } = tree;
  /** @param {number} each a function's ID, or a negative number for a label */
  const label = (each) => (each < 0 ? tree.labels[-each - 1] : nameOf(each));
  /** @param {number} node */
  const origin = (node) => (tree.kernel[node] ? "kernel" : tree.own[node] ? "own" : "library");
  return {
    label,
    legend: {
      own: "own code",
      "own-inlined": "inlined",
      library: "library",
      "library-inlined": "inlined",
      ...(tree.kernel.includes(true) && { kernel: "kernel" }),
    },
    switches: [toggle("Inverted", "inverted", "i").element, toggle("Fold libraries", "folded", "f").element],
    target: "Source and assembly",
    kind: (node) => (id[node] < 0 ? "missing" : `${origin(node)}${tree.inlined[node] ? "-inlined" : ""}`),
    describe: (node) => [
      id[node] < 0 ? make("b", {}, label(id[node])) : functionName(id[node]),
      tree.kernel[node] && make("span", "tag", "kernel"),
      tree.inlined[node] && make("span", "tag", "inlined"),
      tree.tail_call[node] && make("span", "tag", "tail call"),
      id[node] >= 0 && locationLabel(about.functions[id[node]].declared),
      make(
        "span",
        "amount",
        `${shareAndCost(tree.total[node], event)} total, ${percent(tree.self[node], event.total)} self`,
      ),
    ],
    sum(nodes) {
      const matched = nodes.reduce((sum, node) => sum + tree.total[node], 0);
      return `${percent(matched, event.total)} matched`;
    },
    linkTarget: (node, layout) => (id[node] < 0 ? undefined : codeViewState(routeTo(node, tree, layout))),
  };
}

/**
 * Returns the shortest route that distinguishes a frame from the other frames of the same function.
 * It cannot extend above a frame that is called from several lines of its caller.
 * @param {number} node
 * @param {Flame} tree
 * @param {ReturnType<typeof layOut>} layout
 */
function routeTo(node, { id, called_at }, { parent }) {
  const steps = [];
  let otherFrames = id.flatMap((each, other) => (each === id[node] && other !== node ? [other] : []));
  for (let at = called_at[node]; at && otherFrames.length > 0; at = called_at[node]) {
    steps.unshift(routeStep(at, id[node]));
    node = parent[node];
    otherFrames = otherFrames
      .map((other) => parent[other])
      .filter((other) => other !== node && id[other] === id[node]);
  }
  return [`${id[node]}`, ...steps];
}
