// The differential flame graph of the Changes view.

/** @import { DeltaFormat } from "./deltas.js" */
/** @import { Changes } from "./reports.js" */
import { nameLabel, positionLabel } from "./controls.js";
import { make } from "./dom.js";
import { flameGraph } from "./flame.js";

/** The colour and the caption for each grade of change, from -3 to 3. `Delta::grade` sets the bounds. */
const LEGEND = {
  down3: "over −50%",
  down2: "over −20%",
  down1: "costs less",
  same: "within the noise",
  up1: "costs more",
  up2: "over +25%",
  up3: "over +100%",
};
const GRADES = Object.keys(LEGEND);

/**
 * A frame of this graph has the ID of its function's row, which tells apart functions that have the same name.
 * @param {Changes} report
 * @param {DeltaFormat} format
 */
export function changedFlame({ flame, frames, functions, overall }, format) {
  const rows = new Map(functions.map((row) => [row.id, row]));
  const id = frames.map((frame, node) => frame.id ?? flame.id[node]);
  /** @param {number} each */
  const label = (each) => rows.get(each)?.name ?? flame.labels[-each - 1];
  return flameGraph(
    { ...flame, id },
    {
      label,
      legend: LEGEND,
      caption: `A frame is as wide as its two ${overall.normalized ? "shares" : "costs"} together. Italics mark inlined code.`,
      switches: [],
      target: "Lines",
      kind: (node) => GRADES[frames[node].grade + 3],
      describe(node) {
        const row = rows.get(id[node]);
        return [
          row ? nameLabel(row) : make("b", {}, label(id[node])),
          flame.kernel[node] && make("span", "tag", "kernel"),
          flame.inlined[node] && make("span", "tag", "inlined"),
          row && positionLabel(row),
          make("span", "amount", format.sentence(frames[node])),
        ];
      },
      sum(nodes) {
        /** @param {"before" | "after"} side */
        const sum = (side) => format.amount(nodes.reduce((sum, node) => sum + frames[node][side], 0));
        return `${sum("before")} → ${sum("after")}`;
      },
      linkTarget: (node) => (id[node] < 0 ? undefined : { pick: `${id[node]}` }),
    },
  );
}
