// The run time of the builds that `scripts/benchmark-pgo` has made, and what recording their branches costs.

import { ROUNDS, json, median, rounds, run, seconds, timedUnder } from "./runs.js";
import { row, table } from "./tables.js";

const CALLSITE = process.env.CALLSITE ?? "callsite";
const RECORD = [CALLSITE, "record", "--quiet", "--no-python", "-o", "recorded"];
/**
 * The arguments of each program, with the number of rounds that take about a tenth of a second. The machine changes its speed
 * less between two short runs than between two long ones.
 * @type {Record<string, {title: string, work: string[], rounds: number}>}
 */
const PROGRAMS = {
  lua: { title: "Lua", work: ["train.lua"], rounds: 5 },
  sqlite: { title: "SQLite", work: ["train.sql"], rounds: 2 },
  cpython: { title: "CPython", work: ["-S", "train.py"], rounds: 4 },
};
const BUILDS = {
  copy: "A copy of the plain build",
  instrumented: "Instrumented PGO",
  branches: "PGO from `record --branches`",
  timer: "PGO from a plain `record`",
  bolt: "BOLT alone, from `record --branches`",
};

/** @param {number} share */
const percent = (share) => `${Math.round(100 * share)}%`;

/**
 * Measures the program in the current folder, and returns its column of the table.
 * @param {(typeof PROGRAMS)[string]} program
 */
async function measure({ work, rounds: count }) {
  const command = (/** @type {string} */ build, times = 1) => [`./app-${build}`, ...work, `${count * times}`];
  const builds = ["plain", ...Object.keys(BUILDS)];
  const outputs = new Set();
  for (const build of builds) outputs.add((await run(command(build), { keep: true })).output);
  if (outputs.size !== 1) throw new Error("the builds print different results");

  const times = await rounds(
    Object.fromEntries(builds.map((build) => [build, () => seconds(command(build))])),
  );
  /** @param {string[]} profiler */
  const under = (profiler) => async () => (await timedUnder(profiler, command("plain", 12))).own;
  const recordings = await rounds(
    {
      alone: under([]),
      perf: under([...RECORD, "--branches", "--"]),
      ptrace: under([...RECORD, "--branches", "--sampler", "ptrace", "--"]),
    },
    Math.ceil(ROUNDS / 10),
  );
  /** @param {string} build */
  const gain = (build) =>
    1 -
    Number(
      median(
        times.map((round) => round[build] / round.plain),
        String,
      ).split(" ")[0],
    );
  /** @param {string} sampler */
  const slowdown = (sampler) =>
    median(
      recordings.map((round) => round[sampler] / round.alone - 1),
      percent,
    );
  const { branches, wall_seconds } = await json([CALLSITE, "info", "-i", "branches.callsite"]);
  return [
    ...Object.entries(BUILDS).map(([build, title]) => [
      title,
      median(
        times.map((round) => round[build] / round.plain),
        (ratio) => ratio.toFixed(3),
      ),
    ]),
    [
      "Share of the instrumented gain that `--branches` has",
      percent(gain("branches") / gain("instrumented")),
    ],
    [
      "The recording",
      `${wall_seconds.toFixed(0)} s, ${(branches.taken_branches / 1e6).toFixed(1)} million branches`,
    ],
    ["Slowdown of `record --branches`", slowdown("perf")],
    ["The same with `--sampler ptrace`", slowdown("ptrace")],
  ];
}

const [names, folder] = [process.argv.slice(2), process.cwd()];
/** @type {string[][][]} */
const columns = [];
for (const name of names) {
  process.chdir(`${folder}/${name}`);
  columns.push(await measure(PROGRAMS[name]));
}
table("", ...names.map((name) => PROGRAMS[name].title));
columns[0].forEach(([title], index) => row(title, ...columns.map((column) => column[index][1])));
