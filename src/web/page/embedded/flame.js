// Merges the stacks into the call tree of a flame graph.

/** @import { Flame, SourceLine, StoredFrame } from "../reports.js" */
/** @import { Profile, Selection, Stack } from "./selection.js" */
import { framesOf, stepsOf } from "./selection.js";
import { getOrInsert } from "./tally.js";

/**
 * @typedef {{isInverted: boolean, ownOnly: boolean, foldsKernel: boolean}} Options
 * @typedef {{frame: StoredFrame, depth: number, label?: undefined} | {frame?: undefined, depth?: undefined, label: string}} Item
 * @typedef {object} Node
 * @property {Item} item
 * @property {Map<number | string, Node>} children
 * @property {SourceLine | null} calledAt
 * @property {boolean} own
 * @property {boolean} mayBeOwn
 * @property {number} self
 * @property {number} total
 */

/**
 * Returns what the graph draws for a stack, from its top row down.
 * @param {Profile} profile
 * @param {Stack} stack
 * @param {Options} options
 */
function pathOf(profile, stack, { isInverted, ownOnly, foldsKernel }) {
  const { kernel_fold: fold, is_owned_by_symbol, missing } = stack.traits;
  /** @type {Item[]} */
  const path = [];
  framesOf(profile, stepsOf(profile, stack)).forEach((frame, depth) => {
    const isFolded = foldsKernel && fold && depth < fold.frames && depth !== fold.entry;
    if (!isFolded && (!ownOnly || (is_owned_by_symbol ? frame.may_be_own : frame.own)))
      path.push({ frame, depth });
  });
  if (path.length === 0) path.push({ label: profile.library_label });
  if (missing !== null) path.push({ label: missing });
  return isInverted ? path : path.reverse();
}

/**
 * Returns the roots of the tree, and all its nodes, each after its parent.
 * @param {Selection} selection
 * @param {Options} options
 */
function merge({ profile, stacks }, options) {
  /** @type {Node["children"]} */
  const roots = new Map();
  /** @type {Node[]} */
  const nodes = [];
  for (const stack of stacks) {
    const path = pathOf(profile, stack, options);
    let siblings = roots;
    path.forEach((item, row) => {
      const [{ frame, depth, label }, above] = [item, path[row - 1]];
      // The parent's line is the call site only if the parent is the frame directly above this one.
      const calledAt = frame && above?.frame && above.depth === depth + 1 ? above.frame.at : null;
      const key = frame ? frame.function * 3 + Number(frame.inlined) + 2 * Number(frame.tail_call) : label;
      const node = getOrInsert(siblings, key, () => {
        nodes.push({ item, children: new Map(), calledAt, own: false, mayBeOwn: true, self: 0, total: 0 });
        return nodes[nodes.length - 1];
      });
      node.own ||= frame?.own ?? false;
      node.mayBeOwn &&= stack.traits.is_owned_by_symbol && (frame?.may_be_own ?? false);
      if (node.calledAt?.file !== calledAt?.file || node.calledAt?.line !== calledAt?.line)
        node.calledAt = null;
      node.total += stack.total;
      if (row === (options.isInverted ? 0 : path.length - 1)) node.self += stack.total;
      siblings = node.children;
    });
  }
  return { roots, nodes };
}

/**
 * @param {Selection} selection
 * @param {Options} options
 */
export function flame(selection, options) {
  const { roots, nodes } = merge(selection, options);
  /** @param {Node} a @param {Node} b */
  const costliestFirst = (a, b) => b.total - a.total;
  // A parent costs no less than its children, so after a stable sort every prefix is a connected tree.
  const dropped = new Set(nodes.sort(costliestFirst).slice(selection.profile.max_frames));
  /** @type {Flame} */
  const tree = {
    id: [],
    depth: [],
    inlined: [],
    tail_call: [],
    own: [],
    kernel: [],
    called_at: [],
    self: [],
    total: [],
    labels: [],
    omitted: { rows: dropped.size, cost: 0 },
  };
  /** @type {{node: Node, depth: number}[]} */
  const pending = [];
  /** @param {Node["children"]} children @param {number} depth */
  const visitLater = (children, depth) =>
    [...children.values()]
      .sort(costliestFirst)
      .reverse()
      .forEach((node) => pending.push({ node, depth }));
  visitLater(roots, 0);
  for (let next = pending.pop(); next; next = pending.pop()) {
    const { node, depth } = next;
    if (dropped.has(node)) {
      tree.omitted.cost += node.total;
      continue;
    }
    const { frame, label } = node.item;
    if (!frame && !tree.labels.includes(label)) tree.labels.push(label);
    tree.id.push(frame ? frame.function : -tree.labels.indexOf(label) - 1);
    tree.depth.push(depth);
    tree.inlined.push(frame?.inlined ?? false);
    tree.tail_call.push(frame?.tail_call ?? false);
    tree.own.push(node.own || node.mayBeOwn);
    tree.kernel.push(frame?.kernel ?? false);
    tree.called_at.push(node.calledAt);
    tree.self.push(node.self);
    tree.total.push(node.total);
    visitLater(node.children, depth + 1);
  }
  return tree;
}
