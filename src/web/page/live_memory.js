// The timeline's track of live memory. Picking a moment in it shows what held the memory then.

import { isExported } from "./api.js";
import { make, markRange, onResize, prepareCanvas, themeColour } from "./dom.js";
import { duration, formatCost } from "./format.js";
import { navigate, state } from "./state.js";

const HEIGHT = 40;

/**
 * @param {number[]} liveBytes the most bytes that were live in each of a number of equal buckets of time
 * @param {number} nanoseconds the length of all buckets together
 */
export function liveMemory(liveBytes, nanoseconds) {
  const peak = Math.max(...liveBytes);
  const bucketSeconds = nanoseconds / 1e9 / liveBytes.length;
  const peakText = `peak ${formatCost(peak, "bytes")}`;
  const readout = make("span", "number", peakText);
  const hint = "Click a moment, or drag over a range, to see what held the memory then";
  const canvas = make("canvas", {
    id: "live-memory",
    class: !isExported && "draggable",
    style: `height: ${HEIGHT}px`,
    role: "img",
    title: !isExported && hint,
    "aria-label": "The live memory of the heap over time",
  });
  /** @type {number[] | undefined} the buckets at which a drag started and is now */
  let dragged;

  /** @param {number[]} buckets */
  const secondsOf = (buckets) =>
    [Math.min(...buckets), Math.max(...buckets) + 1].map((bucket) => bucket * bucketSeconds);

  function draw() {
    const { context, width, height } = prepareCanvas(canvas);
    const bucketWidth = width / liveBytes.length;
    const [from, to] = dragged
      ? secondsOf(dragged)
      : [Number(state().from ?? 0), Number(state().to ?? Infinity)];
    context.fillStyle = themeColour("sunken");
    context.fillRect(0, 1, width, height - 2);
    context.fillStyle = themeColour("activity");
    liveBytes.forEach((bytes, bucket) => {
      const barHeight = bytes > 0 ? Math.max((bytes / peak) * (height - 2), 1) : 0;
      context.fillRect(
        Math.floor(bucket * bucketWidth),
        height - 1 - barHeight,
        Math.ceil(bucketWidth) + 0.5,
        barHeight,
      );
    });
    if (isExported || (from === 0 && to === Infinity)) return;
    const [left, right] = [from, to].map((time) => Math.min((time / bucketSeconds) * bucketWidth, width));
    markRange({ context, width, height }, [left, right], 0.5);
  }

  /** @param {PointerEvent} pointer */
  const bucketAt = ({ offsetX }) =>
    Math.min(
      Math.max(Math.floor((offsetX / canvas.clientWidth) * liveBytes.length), 0),
      liveBytes.length - 1,
    );
  canvas.addEventListener("pointerdown", (pointer) => {
    if (isExported || pointer.button !== 0) return;
    canvas.setPointerCapture(pointer.pointerId);
    dragged = [bucketAt(pointer), bucketAt(pointer)];
  });
  canvas.addEventListener("pointermove", (pointer) => {
    const bucket = bucketAt(pointer);
    readout.textContent = `${formatCost(liveBytes[bucket], "bytes")} at ${duration(bucket * bucketSeconds * 1e9)}`;
    if (!dragged) return;
    dragged[1] = bucket;
    draw();
  });
  canvas.addEventListener("pointerleave", () => (readout.textContent = peakText));
  canvas.addEventListener("pointerup", () => {
    if (!dragged) return;
    const [from, to] = secondsOf(dragged).map((time) => `${+time.toPrecision(5)}`);
    dragged = undefined;
    navigate({ event: "peak", from, to });
    draw();
  });
  onResize(canvas, draw);

  const name = make("div", "threads", make("div", {}, make("span", "plain", "live memory"), readout));
  return { element: make("div", "tracks memory", name, canvas), update: draw };
}
