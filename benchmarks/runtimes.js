// Prints the tables on Python and JIT code in docs/benchmarks.md. `scripts/benchmark-runtimes` prepares its folder.

import { readFileSync, rmSync } from "node:fs";
import { json, median, rounds, run } from "./runs.js";
import { row, table } from "./tables.js";

const PYTHON = process.env.PYTHON ?? "python3";
const RECORD = ["./callsite", "record", "--quiet", "-o", "recorded"];
const SCRIPTS = { "Pure Python": ["train.py", "40"], numpy: ["arrays.py"] };
/** py-spy fails when its program exits between two of its steps, which makes no difference to the program's time. */
const IGNORE_FAILURE = ["sh", "-c", '"$@" || true', "-"];
/** Each of these stops the script 249 times a second. */
const PROFILERS = {
  callsite: [...RECORD, "--"],
  "`--sampler ptrace`": [...RECORD, "--sampler", "ptrace", "--"],
  "py-spy": [...IGNORE_FAILURE, ..."./py-spy record --native -r 249 -f raw -o spied --".split(" ")],
};
const JIT_PROGRAMS = {
  node: ["node", "--perf-basic-prof", "lines.js"],
  Java: [
    "java",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:+DumpPerfMapAtExit",
    "-XX:+PreserveFramePointer",
    "Sums",
  ],
};
/** A chain of frame pointers that reaches one of these functions is as complete as it can be. */
const THREAD_STARTS = /\b(start_thread|__libc_start_call_main|__libc_start_main|_start|_dl_start_user)\b/;

/** @param {number} share */
const percent = (share) => `${(100 * share).toFixed(1)}%`;

/** @param {string[]} words a command that runs `timed.py` */
async function scriptSeconds(words) {
  rmSync("seconds", { force: true });
  await run(words);
  return Number(readFileSync("seconds", "utf8"));
}

table("slowdown", ...Object.keys(PROFILERS));
for (const [name, script] of Object.entries(SCRIPTS)) {
  const ways = Object.entries({ alone: [], ...PROFILERS });
  const times = await rounds(
    Object.fromEntries(
      ways.map(([way, words]) => [way, () => scriptSeconds([...words, PYTHON, "timed.py", ...script])]),
    ),
  );
  /** @param {string} way */
  const slowdown = (way) =>
    median(
      times.map((round) => round[way] / round.alone - 1),
      percent,
    );
  row(name, ...Object.keys(PROFILERS).map(slowdown));
}

table("complete stacks", "callsite", "`perf record -g`");
for (const [name, command] of Object.entries(JIT_PROGRAMS)) {
  await run([...RECORD, "--", ...command]);
  /** @type {{event: {samples: number}, stacks: {complete: number}}} */
  const { event, stacks } = await json(["./callsite", "info", "-i", "recorded"]);
  await run(["perf", "record", "-N", "-g", "-e", "cpu-clock", "-F", "999", "--", ...command]);
  const samples = (await run(["perf", "script", "-F", "ip,sym"], { keep: true })).output.trim().split("\n\n");
  const complete = samples.filter((sample) => THREAD_STARTS.test(sample));
  row(name, percent(stacks.complete / event.samples), percent(complete.length / samples.length));
}
