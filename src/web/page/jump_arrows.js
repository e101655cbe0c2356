// Jumps as arrows in the margin. Short ones get the lanes nearest to the code.

import { ROW } from "./pane.js";

const SVG = "http://www.w3.org/2000/svg";
const MAX_LANES = 6;
const LANE = 6;
const TIP = 9;

/** @param {(number | undefined)[]} targets the row that each row jumps to */
export function arrows(targets) {
  // All jumps to one row share an arrow.
  /** @type {Map<number, {target: number, first: number, last: number}>} */
  const spans = new Map();
  targets.forEach((target, row) => {
    if (target === undefined) return;
    const { first, last } = spans.get(target) ?? { first: target, last: target };
    spans.set(target, { target, first: Math.min(first, row), last: Math.max(last, row) });
  });
  /** @type {Int32Array[]} for each row, the target of the arrow that passes it */
  const lanes = [];
  const shortestFirst = [...spans.values()].sort((a, b) => a.last - a.first - (b.last - b.first));
  for (const { target, first, last } of shortestFirst) {
    const free = lanes.find((lane) => lane.subarray(first, last + 1).every((taken) => taken < 0));
    if (!free && lanes.length < MAX_LANES) lanes.push(new Int32Array(targets.length).fill(-1));
    else if (!free) continue;
    (free ?? lanes[lanes.length - 1]).fill(target, first, last + 1);
  }
  const [width, middle] = [lanes.length * LANE + TIP + 2, ROW / 2];

  /** @param {number} row */
  return function draw(row) {
    const picture = document.createElementNS(SVG, "svg");
    picture.setAttribute("style", `width: ${width}px`);
    /** @param {number} target @param {string} outline */
    const add = (target, outline) => {
      const path = picture.appendChild(document.createElementNS(SVG, "path"));
      path.setAttribute("d", outline);
      path.dataset.target = `${target}`;
    };
    lanes.forEach((lane, number) => {
      const target = lane[row];
      const x = width - TIP - number * LANE - 0.5;
      if (target < 0) return;
      const upright = `M${x} ${lane[row - 1] === target ? 0 : middle}V${lane[row + 1] === target ? ROW : middle}`;
      const across = target === row || target === targets[row] ? `M${x} ${middle + 0.5}H${width - 1}` : "";
      add(target, upright + across + (target === row ? "m-4 -3l4 3l-4 3" : ""));
    });
    const target = targets[row];
    if (target !== undefined && !lanes.some((lane) => lane[row] === target)) {
      const sign = target > row ? 1 : -1;
      add(
        target,
        `M${width - 4.5} ${middle - 4 * sign}v${8 * sign}m-3 ${-3 * sign}l3 ${3 * sign}l3 ${-3 * sign}`,
      );
    }
    return picture;
  };
}
