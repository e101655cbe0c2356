// Draws jumps as arrows in the margin of the assembly. Short jumps get the lanes nearest to the code.

import { ROW_HEIGHT } from "./pane.js";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const MAX_LANES = 6;
const LANE_WIDTH = 6;
const TIP_WIDTH = 9;

/**
 * Assigns each jump to a lane, and returns a function that draws the part of the arrows beside one row.
 * @param {(number | undefined)[]} targets the row that each row jumps to
 */
export function jumpArrows(targets) {
  // All jumps to one row share an arrow.
  /** @type {Map<number, {target: number, first: number, last: number}>} */
  const spans = new Map();
  targets.forEach((target, row) => {
    if (target === undefined) return;
    const { first, last } = spans.get(target) ?? { first: target, last: target };
    spans.set(target, { target, first: Math.min(first, row), last: Math.max(last, row) });
  });
  /** @type {Int32Array[]} for each lane and row, the target of the arrow that passes there, or -1 */
  const lanes = [];
  const shortestFirst = [...spans.values()].sort((a, b) => a.last - a.first - (b.last - b.first));
  for (const { target, first, last } of shortestFirst) {
    let free = lanes.find((lane) => lane.subarray(first, last + 1).every((taken) => taken < 0));
    if (!free && lanes.length < MAX_LANES) {
      free = new Int32Array(targets.length).fill(-1);
      lanes.push(free);
    }
    free?.fill(target, first, last + 1);
  }
  const [width, middle] = [lanes.length * LANE_WIDTH + TIP_WIDTH + 2, ROW_HEIGHT / 2];

  /** @param {number} row */
  return function draw(row) {
    const svg = document.createElementNS(SVG_NAMESPACE, "svg");
    svg.setAttribute("style", `width: ${width}px`);
    /** @param {number} target @param {string} outline */
    const add = (target, outline) => {
      const path = svg.appendChild(document.createElementNS(SVG_NAMESPACE, "path"));
      path.setAttribute("d", outline);
      path.dataset.target = `${target}`;
    };
    lanes.forEach((lane, number) => {
      const target = lane[row];
      const x = width - TIP_WIDTH - number * LANE_WIDTH - 0.5;
      if (target < 0) return;
      const vertical = `M${x} ${lane[row - 1] === target ? 0 : middle}V${lane[row + 1] === target ? ROW_HEIGHT : middle}`;
      const horizontal =
        target === row || target === targets[row] ? `M${x} ${middle + 0.5}H${width - 1}` : "";
      add(target, vertical + horizontal + (target === row ? "m-4 -3l4 3l-4 3" : ""));
    });
    // A jump that got no lane is drawn as a short arrow that points up or down.
    const target = targets[row];
    if (target !== undefined && !lanes.some((lane) => lane[row] === target)) {
      const sign = target > row ? 1 : -1;
      add(
        target,
        `M${width - 4.5} ${middle - 4 * sign}v${8 * sign}m-3 ${-3 * sign}l3 ${3 * sign}l3 ${-3 * sign}`,
      );
    }
    return svg;
  };
}
