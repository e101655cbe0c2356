// What the frames of one profile's flame graph say, and where they lead.

/** @import { Look } from "./flame.js" */
/** @import { layOut } from "./flame_layout.js" */
/** @import { EventTotal, Flame } from "./reports.js" */
import { functionName, inCode, placeName, toggle } from "./controls.js";
import { about, step } from "./data.js";
import { make } from "./dom.js";
import { nameOf, percent, shareAndCost } from "./format.js";

/**
 * @param {Flame} tree
 * @param {EventTotal} event
 * @returns {Look}
 */
export function profileLook(tree, event) {
  const { id } = tree;
  /** @param {number} each below 0 for what is no function */
  const label = (each) => (each < 0 ? tree.labels[-each - 1] : nameOf(each));
  return {
    label,
    legend: { own: "own code", "own-inlined": "inlined", library: "library", "library-inlined": "inlined" },
    switches: [toggle("Inverted", "inverted", "i").element, toggle("Fold libraries", "folded", "f").element],
    target: "Source and assembly",
    kind: (node) =>
      id[node] < 0
        ? "missing"
        : `${tree.own[node] ? "own" : "library"}${tree.inlined[node] ? "-inlined" : ""}`,
    describe: (node) => [
      id[node] < 0 ? make("b", {}, label(id[node])) : functionName(id[node]),
      tree.inlined[node] && make("span", "tag", "inlined"),
      id[node] >= 0 && placeName(about.functions[id[node]].declared),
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
    leadsTo: (node, layout) => (id[node] < 0 ? undefined : inCode(routeTo(node, tree, layout))),
  };
}

/**
 * The shortest route that tells a frame from the others of its function. It ends early at a frame
 * that several lines of its caller lead to.
 * @param {number} node
 * @param {Flame} tree
 * @param {ReturnType<typeof layOut>} layout
 */
function routeTo(node, { id, called_at }, { parent }) {
  const steps = [];
  let rivals = id.flatMap((each, other) => (each === id[node] && other !== node ? [other] : []));
  for (let at = called_at[node]; at && rivals.length > 0; at = called_at[node]) {
    steps.unshift(step(at, id[node]));
    node = parent[node];
    rivals = rivals.map((other) => parent[other]).filter((other) => other !== node && id[other] === id[node]);
  }
  return [`${id[node]}`, ...steps];
}
