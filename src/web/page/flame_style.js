// The labels, colours and links of the frames in the flame graph of a single profile.

/** @import { FlameStyle } from "./flame.js" */
/** @import { EventTotal, Flame } from "./reports.js" */
import { about, fetchReport } from "./api.js";
import { codeViewState, functionName, link, locationLabel, toggle } from "./controls.js";
import { make } from "./dom.js";
import { layOut } from "./flame_layout.js";
import { nameOf, percent, shareAndCost } from "./format.js";
import { routeStep } from "./routes.js";
import { state } from "./state.js";

/** The address holds a setting only if it differs from its default, and this default depends on the profile. */
const LIBRARY_SETTING = about.is_own_code_buried ? "unfolded" : "folded";
const HAS_KERNEL = about.functions.some(({ module }) => about.modules[module]?.is_kernel);

const foldsLibraries = () => Boolean(state()[LIBRARY_SETTING]) !== about.is_own_code_buried;

/** Fetches the call tree that the page's settings ask for. */
export const fetchFlame = () =>
  fetchReport(
    "flame",
    state().inverted ? "up" : "down",
    foldsLibraries() ? "own" : "all",
    state().kernel ? "unfolded" : "folded",
  );

/** @param {Flame} tree @param {number[]} nodes */
const sumOf = (tree, nodes) => nodes.reduce((sum, node) => sum + tree.total[node], 0);

/**
 * Returns the cost of the stacks in which any function matches, folded or not.
 * @param {(name: string) => boolean} matches
 */
async function matchedWithoutFolding(matches) {
  const tree = await fetchReport("flame", "down", "all", "unfolded");
  const ids = new Set(
    [...new Set(tree.id)].filter((id) => matches(id < 0 ? tree.labels[-id - 1] : nameOf(id))),
  );
  return sumOf(
    tree,
    layOut(tree).outermost((node) => ids.has(tree.id[node])),
  );
}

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
  const origin = (node) =>
    tree.kernel[node] ? "kernel" : tree.own[node] ? "own" : isScript(node) ? "script" : "library";
  /** @param {number} node */
  const isScript = (node) => id[node] >= 0 && about.modules[about.functions[id[node]].module].is_script;
  return {
    label,
    legend: {
      own: "own code",
      "own-inlined": "inlined",
      library: "library",
      "library-inlined": "inlined",
      ...(id.some((_, node) => isScript(node) && !tree.own[node]) && { script: "library script" }),
      ...(tree.kernel.includes(true) && { kernel: "kernel" }),
    },
    switches: [
      toggle("Inverted", "inverted", "i"),
      toggle("Fold libraries", LIBRARY_SETTING, "f", about.is_own_code_buried),
      ...(HAS_KERNEL && !foldsLibraries() ? [toggle("Fold kernel", "kernel", "k", true)] : []),
    ].map(({ element }) => element),
    target: "Source and assembly",
    kind: (node) => (id[node] < 0 ? "missing" : `${origin(node)}${tree.inlined[node] ? "-inlined" : ""}`),
    describe: (node) => [
      id[node] < 0 ? make("b", {}, label(id[node])) : functionName(id[node]),
      tree.kernel[node] && make("span", "tag", "kernel"),
      isScript(node) && make("span", "tag", "script"),
      tree.inlined[node] && make("span", "tag", "inlined"),
      tree.tail_call[node] && make("span", "tag", "tail call"),
      id[node] >= 0 && locationLabel(about.functions[id[node]].declared),
      make(
        "span",
        "amount",
        `${shareAndCost(tree.total[node], event)} total, ${percent(tree.self[node], event.total)} self`,
      ),
    ],
    sum: (nodes) => percent(sumOf(tree, nodes), event.total),
    async describeFolded(matches, nodes) {
      if (!foldsLibraries() && (!HAS_KERNEL || state().kernel)) return [];
      const hidden = (await matchedWithoutFolding(matches)) - sumOf(tree, nodes);
      const unfolded = {
        [LIBRARY_SETTING]: about.is_own_code_buried ? "1" : "",
        kernel: HAS_KERNEL ? "1" : "",
      };
      return hidden > 0
        ? [
            `${percent(hidden, event.total)} more is in folded frames. `,
            link(unfolded, { class: "text-link" }, "Unfold"),
          ]
        : [];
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
