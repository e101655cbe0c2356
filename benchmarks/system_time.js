// Prints the tables of docs/benchmarks.md that compare root with an ordinary user. It has to run as root.

import { spawn } from "node:child_process";
import { rmSync } from "node:fs";
import { availableParallelism } from "node:os";
import { ripgrepLiteral } from "./programs.js";
import {
  AS_USER,
  ROUNDS,
  WAYS_TO_RECORD,
  json,
  median,
  removeRecording,
  rounds,
  run,
  timedUnder,
} from "./runs.js";
import { forEachProgram, row, table } from "./tables.js";

/** @typedef {Map<string, number>} Shares the percentage of each function or line */

const overhead = () =>
  forEachProgram(
    async (lasting) => {
      const command = lasting(2);
      /** @param {string[]} profiler */
      const under = (profiler) => () => (removeRecording(), timedUnder(profiler, command));
      const ways = Object.entries({ alone: AS_USER, ...WAYS_TO_RECORD });
      const all = await rounds(Object.fromEntries(ways.map(([name, words]) => [name, under(words)])));
      /** @param {string} way */
      const slowdown = (way) =>
        median(
          all.map((round) => round[way].own / round.alone.own),
          (ratio) => `${((ratio - 1) * 100).toFixed(1)}%`,
        );
      return Object.fromEntries(Object.keys(WAYS_TO_RECORD).map((way) => [way, slowdown(way)]));
    },
    {
      "only computing": (times) => ["awk", `BEGIN { for (i = 0; i < ${times}e6; i++) sum += i }`],
      ripgrep: ripgrepLiteral,
      "ripgrep on every core": (times) => ripgrepLiteral(times, availableParallelism()),
    },
  );

/** @param {string} profile @returns {Promise<Shares>} */
async function ownLines(profile) {
  /** @type {{event: {total: number}, lines: {file: string, line: number, function: string, cost: number}[]}} */
  const { event, lines } = await json(["./callsite", "lines", "-i", profile]);
  return new Map(
    lines.map((row) => [`${row.file}:${row.line} ${row.function}`, (row.cost * 100) / event.total]),
  );
}

/** @param {string} profile @returns {Promise<Shares>} */
async function functions(profile) {
  /** @type {{event: {total: number}, functions: {name: string, total: number}[]}} */
  const { event, functions } = await json(["./callsite", "top", "-i", profile]);
  return new Map(functions.map((row) => [row.name, (row.total * 100) / event.total]));
}

/**
 * The largest difference in the share of any of the keys, in percentage points.
 * @param {Shares} shares
 * @param {Shares} truth
 * @param {Iterable<string>} keys
 */
const distance = (shares, truth, keys) =>
  Math.max(...Array.from(keys, (key) => Math.abs((shares.get(key) ?? 0) - (truth.get(key) ?? 0))));

/** @param {string[]} command @returns {Promise<() => Promise<number>>} measures the error of the latest recording */
async function againstPerf(command) {
  const options = ["-q", "-N", "-e", "cpu-clock", "-F", "999", "--call-graph", "dwarf,65528"];
  await run(["perf", "record", ...options, "-o", "truth.data", "--", ...command]);
  const truth = await ownLines("truth.data");
  rmSync("truth.data");
  return async () => {
    const shares = await ownLines("recorded");
    return distance(shares, truth, [...shares.keys(), ...truth.keys()]);
  };
}

/** @param {...string} names functions that have a third of the cost each */
const againstThirds =
  (...names) =>
  async () =>
    distance(await functions("recorded"), new Map(names.map((name) => [name, 100 / 3])), names);

async function accuracy() {
  const [preempted, ripgrep] = [["./preempted", "60000"], ripgrepLiteral(30)];
  const thirds = againstThirds("spin", "fill", "touch");
  /** @type {[string, keyof typeof WAYS_TO_RECORD, string[], () => Promise<number>][]} */
  const cases = [
    ["`system_time.c`", "root", ["./system_time"], thirds],
    ["`system_time.c`", "ordinary user", ["./system_time"], thirds],
    ["`system_time.c`", "ordinary user, `--sampler ptrace`", ["./system_time"], thirds],
    ["`preempted.c`", "ordinary user, `--sampler ptrace`", preempted, await againstPerf(preempted)],
    [
      "`deep_stack.c`",
      "ordinary user, `--sampler ptrace`",
      ["./deep_stack"],
      againstThirds("first", "second", "shallow"),
    ],
    ["ripgrep", "ordinary user", ripgrep, await againstPerf(ripgrep)],
  ];
  table("program", "recorded by", "idle machine", "a busy loop for each core");
  for (const [name, way, command, error] of cases) {
    const cells = [];
    for (const count of [0, availableParallelism()]) {
      const loops = Array.from({ length: count }, () => spawn("sh", ["-c", "while :; do :; done"]));
      const errors = [];
      try {
        while (errors.length < ROUNDS) {
          removeRecording();
          await run([...WAYS_TO_RECORD[way], ...command]);
          errors.push(await error());
        }
      } finally {
        loops.forEach((loop) => loop.kill());
      }
      errors.sort((a, b) => a - b);
      cells.push(`${errors[ROUNDS >> 1].toFixed(1)}, at most ${errors[ROUNDS - 1].toFixed(1)}`);
    }
    row(name, way, ...cells);
  }
}

for (const [name, part] of Object.entries({ overhead, accuracy })) {
  if (process.argv.length === 2 || process.argv.includes(name)) await part();
}
