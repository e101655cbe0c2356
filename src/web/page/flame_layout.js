// Where the frames of a flame graph lie. Each comes before those that it calls.

/** @import { Flame } from "./reports.js" */

/** @param {Flame} tree */
export function layOut({ depth, total, id, inlined }) {
  const length = depth.length;
  const start = new Float64Array(length);
  const parent = new Int32Array(length);
  const end = new Int32Array(length).fill(length);
  const key = new Uint32Array(length);
  /** @type {number[]} */
  const open = [];
  let [whole, deepest] = [0, 0];
  for (let node = 0; node < length; node++) {
    const before = open[depth[node]];
    open.splice(depth[node]).forEach((closed) => (end[closed] = node));
    parent[node] = open.at(-1) ?? -1;
    start[node] = before === undefined ? (start[parent[node]] ?? 0) : start[before] + total[before];
    // It depends only on the path, so a zoom outlasts a change of filters.
    key[node] =
      Math.imul((key[parent[node]] ?? 0) ^ (id[node] * 2 + Number(inlined[node]) + 1), 0x9e3779b1) +
      depth[node];
    open.push(node);
    whole = Math.max(whole, start[node] + total[node]);
    deepest = Math.max(deepest, depth[node]);
  }

  /**
   * The frame at this depth that spans this much of the cost, or -1.
   * @param {number} position
   * @param {number} wanted
   */
  function nodeAt(position, wanted) {
    for (let node = 0; node < length;) {
      const spans = position >= start[node] && position < start[node] + total[node];
      if (spans && depth[node] === wanted) return node;
      node = spans ? node + 1 : end[node];
    }
    return -1;
  }

  /**
   * The frames that fit, but for those inside another, whose cost is already counted.
   * @param {(node: number) => boolean} fits
   */
  function outermost(fits) {
    const nodes = [];
    for (let node = 0; node < length; node = nodes.at(-1) === node ? end[node] : node + 1) {
      if (fits(node)) nodes.push(node);
    }
    return nodes;
  }

  /**
   * The frame that an arrow key leads to, or -1.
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
