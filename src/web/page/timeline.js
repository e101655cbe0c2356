// The timeline, which shows when each thread ran. Dragging over it or picking a thread filters every view.

/** @import { Activity, EventTotal, ThreadTotal } from "./reports.js" */
import { about, isExported } from "./api.js";
import { PART_HINTS } from "./breakdown.js";
import { make, markRange, onResize, prepareCanvas, themeColour } from "./dom.js";
import { percent, plural } from "./format.js";
import { liveMemory } from "./live_memory.js";
import { navigate, state } from "./state.js";

const ROW_HEIGHT = 18;
const MIN_DRAG_PIXELS = 3;

/**
 * @param {Activity} activity
 * @param {EventTotal} event
 */
export function timeline({ nanoseconds, threads, omitted, live_bytes }, event) {
  const memory = live_bytes.length > 0 ? liveMemory(live_bytes, nanoseconds) : undefined;
  // An exported file has the live memory at only two moments.
  const takesRange = !(isExported && memory && ["peak", "unfreed"].includes(event.name));
  const seconds = nanoseconds / 1e9;
  const digits = Math.max(3 - Math.floor(Math.log10(seconds || 1)), 0);
  const picked = () => state().threads?.split(",") ?? [];
  const pids = new Map(about.threads.map(({ tid, pid }) => [tid, `${pid}`]));
  /** @param {number} tid */
  const isKept = (tid) =>
    (picked().length === 0 || picked().includes(`${tid}`)) &&
    [undefined, pids.get(tid)].includes(state().process);
  /** @type {number[] | undefined} */
  let dragged;
  let shownEnds = ["", ""];

  const shares = threads.map(() => make("span", "number"));
  const names = threads.map(({ tid, name }, row) => {
    /** @param {MouseEvent} click */
    const onclick = (click) => {
      const others = picked().filter((each) => each !== `${tid}`);
      const wasPicked = others.length < picked().length;
      const kept = click.shiftKey || click.ctrlKey || click.metaKey ? others : [];
      // A click on a picked thread unpicks it, unless the click drops other threads and so leaves only this one.
      const unpicks = wasPicked && kept.length === others.length;
      navigate({ threads: (unpicks ? kept : [...kept, tid]).join(",") });
    };
    const parts = [
      make("span", "plain", name || "all"),
      tid > 0 && make("span", "quiet", `${tid}`),
      shares[row],
    ];
    return make("button", { onclick, title: "Keep only this thread. With Shift, keep it too" }, ...parts);
  });
  const canvas = make("canvas", {
    id: "timeline",
    class: takesRange && "draggable",
    style: `height: ${threads.length * ROW_HEIGHT}px`,
    role: "img",
    "aria-label": "The cost of each thread over time",
  });
  /** @returns {void} */
  function filterByTime() {
    const isReversed = from.value !== "" && to.value !== "" && Number(from.value) >= Number(to.value);
    to.setCustomValidity(isReversed ? "The range ends before it starts." : "");
    if (!isReversed) navigate({ from: from.value, to: to.value });
  }
  const [from, to] = ["from", "to"].map((end) =>
    make("input", {
      type: "number",
      id: end,
      min: 0,
      step: "any",
      "aria-label": `${end}, in seconds`,
      placeholder: end === "from" ? "0" : seconds.toFixed(digits - 1),
      onchange: filterByTime,
    }),
  );

  function draw() {
    const { context, width, height } = prepareCanvas(canvas);
    const highest = Math.max(...threads.map((thread) => Math.max(...thread.costs)), 1);
    threads.forEach(({ tid, costs, runnable, blocked }, row) => {
      const bucketWidth = width / costs.length;
      const fullBar = event.unit === "nanoseconds" ? nanoseconds / costs.length : highest;
      context.fillStyle = themeColour("sunken");
      context.fillRect(0, row * ROW_HEIGHT + 1, width, ROW_HEIGHT - 2);
      /** @param {string} kind @param {number[]} amounts */
      const paint = (kind, amounts) => {
        context.fillStyle = themeColour(isKept(tid) ? kind : "missing");
        amounts.forEach((cost, index) => {
          const barHeight = cost > 0 ? Math.max(Math.min(cost / fullBar, 1) * (ROW_HEIGHT - 2), 1) : 0;
          context.fillRect(
            Math.floor(index * bucketWidth),
            (row + 1) * ROW_HEIGHT - 1 - barHeight,
            Math.ceil(bucketWidth) + 0.5,
            barHeight,
          );
        });
      };
      if (blocked.length === 0) return paint("activity", costs);
      // Each state is painted over the one before it, which stacks them with the running time at the bottom.
      const unblocked = costs.map((cost, index) => cost - blocked[index]);
      paint("blocked", costs);
      if (runnable.length > 0) paint("runnable", unblocked);
      paint(
        "running",
        unblocked.map((cost, index) => cost - (runnable[index] ?? 0)),
      );
    });
    if (!dragged && !state().from && !state().to) return;
    const ends = dragged ?? [Number(state().from ?? 0), Number(state().to ?? seconds)];
    const [left, right] = [Math.min(...ends), Math.max(...ends)].map((time) => (time / seconds) * width);
    markRange({ context, width, height }, [left, right], 0.72);
  }

  /** @param {PointerEvent} pointer */
  const timeAt = (pointer) => Math.min(Math.max(pointer.offsetX / canvas.clientWidth, 0), 1) * seconds;
  canvas.addEventListener("pointerdown", (pointer) => {
    if (!takesRange || pointer.button !== 0) return;
    canvas.setPointerCapture(pointer.pointerId);
    dragged = [timeAt(pointer), timeAt(pointer)];
  });
  canvas.addEventListener("pointermove", (pointer) => {
    if (!dragged) return;
    dragged[1] = timeAt(pointer);
    [from.value, to.value] = [Math.min(...dragged), Math.max(...dragged)].map((time) => time.toFixed(digits));
    draw();
  });
  canvas.addEventListener("pointerup", () => {
    if (!dragged) return;
    const isClick = (Math.abs(dragged[0] - dragged[1]) / seconds) * canvas.clientWidth < MIN_DRAG_PIXELS;
    dragged = undefined;
    if (isClick) from.value = to.value = "";
    filterByTime();
    showFilters();
  });

  /**
   * @param {ThreadTotal[]} totals the cost of each thread within the range of time
   * @param {EventTotal} current the total of the live memory depends on that range
   */
  function update(totals, current) {
    const unlisted = new Map(totals.map(({ tid, total }) => [tid, total]));
    threads.forEach(({ tid }, row) => {
      shares[row].textContent = percent(unlisted.get(tid) ?? 0, current.total);
      unlisted.delete(tid);
    });
    const rest = [...unlisted.values()].reduce((sum, total) => sum + total, 0);
    more.textContent = `${plural(unlisted.size, "more thread")} with ${percent(rest, current.total)}`;
    more.hidden = unlisted.size === 0;
    showFilters();
  }

  function showFilters() {
    // An input that is being edited keeps its text, unless its filter has changed.
    const ends = [state().from ?? "", state().to ?? ""];
    [from, to].forEach((box, end) => {
      if (box !== document.activeElement || ends[end] !== shownEnds[end]) box.value = ends[end];
    });
    shownEnds = ends;
    to.setCustomValidity("");
    names.forEach((name, row) => (name.ariaPressed = String(picked().includes(`${threads[row].tid}`))));
    draw();
    memory?.update();
  }

  const magnitude = 10 ** Math.floor(Math.log10(seconds / 4 || 1));
  const tickInterval =
    [1, 2, 5].map((factor) => magnitude * factor).find((each) => seconds / each < 12) ?? magnitude * 5;
  const ticks = Array.from({ length: Math.ceil((seconds * 0.97) / tickInterval) }, (_, index) => {
    const time = index * tickInterval;
    return make(
      "span",
      { style: `left: ${(time / seconds) * 100}%` },
      seconds < 1 ? `${+(time * 1e3).toFixed(3)} ms` : `${+time.toFixed(3)} s`,
    );
  });
  const knowsRunnable = threads.some(({ runnable }) => runnable.length > 0);
  /** @param {import("./breakdown.js").Part} part @param {string} [text] */
  const swatch = (part, text = part) =>
    make("i", { style: `background: var(--${part})`, title: text === part && PART_HINTS[part] }, text);
  const legend =
    threads.some(({ blocked }) => blocked.length > 0) &&
    make(
      "p",
      "legend",
      swatch("running", knowsRunnable ? "running" : "running or runnable"),
      knowsRunnable && swatch("runnable"),
      swatch("blocked"),
    );
  const corner =
    !takesRange || seconds === 0
      ? make("span", "quiet", plural(threads.length + omitted.rows, "thread"))
      : make("span", "range", from, "to", to, "s");
  const more = make("p", "quiet");
  onResize(canvas, draw);
  const rows = make(
    "div",
    "tracks",
    make("div", "threads", ...names),
    seconds > 0 ? canvas : make("span", "quiet", "These samples have no times."),
    more,
  );
  return {
    element: make(
      "section",
      {
        class: "timeline",
        "aria-label": "Timeline",
        hidden: !memory && threads.length <= (seconds > 0 ? 0 : 1),
      },
      make("div", "axis", corner, make("div", "ticks", ...ticks, legend)),
      memory?.element,
      rows,
    ),
    update,
  };
}
