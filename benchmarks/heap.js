// Prints the tables on the heap in docs/benchmarks.md. `scripts/benchmark-heap` prepares its folder.

import { readdirSync, rmSync } from "node:fs";
import { json, median, megabytes, rounds, run, seconds, timedUnder } from "./runs.js";
import { row, table } from "./tables.js";

const RECORD = ["./callsite", "record", "--quiet", "--no-python", "-o", "recorded"];
const PROFILERS = {
  "`record --heap`": [...RECORD, "--heap", "--"],
  "`record` alone": [...RECORD, "--"],
  heaptrack: ["heaptrack", "-o", "tracked"],
};
/** Its slowdown is far above the noise, and its runs are long. */
const HEAPTRACK_ROUNDS = 7;
const PROGRAMS = {
  Lua: ["./lua", "train.lua", "150"],
  CPython: ["/usr/bin/python3", "train.py", "60"],
  clang: ["clang-22", "-O2", "-c", "parts-of-lua.c"],
};
// CPython then calls malloc for every object, and makes the same calls in every run.
Object.assign(process.env, { PYTHONMALLOC: "malloc", PYTHONHASHSEED: "0" });

/** @param {number} share */
const percent = (share) => `${(100 * share).toFixed(1)}%`;
/** @param {number} count */
const grouped = (count) => count.toLocaleString("en-US");

table("", "allocations", "heaptrack's", "peak", "heaptrack's");
for (const [name, command] of Object.entries(PROGRAMS)) {
  await run([...PROFILERS["`record --heap`"], ...command]);
  /** @type {{totals: {allocations: number, peak: number}}} */
  const { totals } = await json(["./callsite", "heap", "-i", "recorded"]);
  await run([...PROFILERS.heaptrack, ...command]);
  const file = readdirSync(".").find((each) => each.startsWith("tracked.")) ?? "";
  const { output } = await run(["heaptrack_print", "--peak-limit", "0", file], { keep: true });
  rmSync(file);
  const calls = Number(/^calls to allocation functions: (\d+)/m.exec(output)?.[1]);
  const peak = Number(/^peak heap memory consumption: ([\d.]+)M/m.exec(output)?.[1]) * 1e6;
  row(name, grouped(totals.allocations), grouped(calls), megabytes(totals.peak), megabytes(peak));
}

table("slowdown", "seconds alone", "the program under `--heap`", ...Object.keys(PROFILERS));
for (const [name, command] of Object.entries(PROGRAMS)) {
  const times = await rounds({
    alone: () => timedUnder([], command),
    heap: () => timedUnder(PROFILERS["`record --heap`"], command),
    plain: () => timedUnder(PROFILERS["`record` alone"], command),
  });
  /** @param {string} way @param {"whole" | "own"} part */
  const slowdown = (way, part = "whole") =>
    median(
      times.map((round) => round[way][part] / round.alone[part] - 1),
      percent,
    );
  // heaptrack does not follow a shell into the program, so only its whole time can be measured.
  const pairs = await rounds(
    { alone: () => seconds(command), heaptrack: () => seconds([...PROFILERS.heaptrack, ...command]) },
    HEAPTRACK_ROUNDS,
  );
  const underHeaptrack = median(
    pairs.map((pair) => pair.heaptrack / pair.alone - 1),
    percent,
  );
  const alone = median(times.map((round) => round.alone.whole));
  row(name, alone, slowdown("heap", "own"), slowdown("heap"), slowdown("plain"), underHeaptrack);
}
