// Computes the positions of a flame graph's frames. The nodes are in preorder: each comes before its callees.

/** @import { Flame } from "./reports.js" */

/** A prime near 2^32 divided by the golden ratio, as used in multiplicative hashing. */
const HASH_MULTIPLIER = 0x9e3779b1;

/**
 * For each node, `start` is its left edge in units of cost, `end` is the first node after its subtree, and `key`
 * identifies it in the URL.
 * @param {Flame} tree
 */
export function layOut({ depth, total, id, inlined, tail_call }) {
  const length = depth.length;
  const start = new Float64Array(length);
  const parent = new Int32Array(length);
  const end = new Int32Array(length).fill(length);
  const key = new Uint32Array(length);
  /** @type {number[]} */
  const ancestors = [];
  let [whole, deepest] = [0, 0];
  for (let node = 0; node < length; node++) {
    const previousSibling = ancestors[depth[node]];
    for (const closed of ancestors.splice(depth[node])) end[closed] = node;
    parent[node] = ancestors.at(-1) ?? -1;
    start[node] =
      previousSibling === undefined
        ? (start[parent[node]] ?? 0)
        : start[previousSibling] + total[previousSibling];
    // The key is a hash of the path from the root, so a zoom survives a change of filters.
    const frame = id[node] * 3 + Number(inlined[node]) + 2 * Number(tail_call[node]) + 1;
    key[node] = Math.imul((key[parent[node]] ?? 0) ^ frame, HASH_MULTIPLIER) + depth[node];
    ancestors.push(node);
    whole = Math.max(whole, start[node] + total[node]);
    deepest = Math.max(deepest, depth[node]);
  }

  /**
   * Returns the frame at a horizontal position, in units of cost, and a depth. Returns -1 if there is none.
   * @param {number} position
   * @param {number} wantedDepth
   */
  function nodeAt(position, wantedDepth) {
    for (let node = 0; node < length;) {
      const spans = position >= start[node] && position < start[node] + total[node];
      if (spans && depth[node] === wantedDepth) return node;
      node = spans ? node + 1 : end[node];
    }
    return -1;
  }

  /**
   * Returns the matching frames, except those inside another match, whose cost would count twice.
   * @param {(node: number) => boolean} matches
   */
  function outermost(matches) {
    const nodes = [];
    let node = 0;
    while (node < length) {
      if (matches(node)) {
        nodes.push(node);
        node = end[node];
      } else {
        node++;
      }
    }
    return nodes;
  }

  /**
   * Returns the frame that an arrow key moves to, or -1.
   * @param {number} node
   * @param {string} arrow
   */
  function neighbour(node, arrow) {
    if (arrow === "ArrowUp") return parent[node];
    if (arrow === "ArrowDown") return node + 1 < end[node] ? node + 1 : -1;
    if (arrow === "ArrowRight") return depth.indexOf(depth[node], node + 1);
    return node > 0 ? depth.lastIndexOf(depth[node], node - 1) : -1;
  }

  return { length, start, parent, end, key, whole, rows: deepest + 1, nodeAt, outermost, neighbour };
}
