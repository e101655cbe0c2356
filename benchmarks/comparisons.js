// Prints the table of docs/benchmarks.md that says how often `diff` and `compare` are wrong on a real program.

import { readFileSync, writeFileSync } from "node:fs";
import { ROUNDS, json, median, run } from "./runs.js";
import { row, table } from "./tables.js";

const SELF_COMPARISONS = 50;
const BLOCK_KILOBYTES = 100;

/** @param {number} kilobytes @returns {string} a command whose work is in proportion to this */
function program(kilobytes) {
  // gzip looks back by 32 KB at most, so every copy of this block takes the same work.
  const block = readFileSync("rg").subarray(2e6, 2e6 + BLOCK_KILOBYTES * 1000);
  writeFileSync(`input-${kilobytes}`, Buffer.concat(Array(kilobytes / BLOCK_KILOBYTES).fill(block)));
  return `gzip -kf input-${kilobytes}`;
}

/** @param {string} command */
async function recordedApart(command) {
  for (const side of ["before", "after"]) {
    await run(["./callsite", "record", "--repeat", "5", "-o", side, "--", ...command.split(" ")]);
  }
  return json(["./callsite", "diff", "before", "after"]);
}

/** @param {...string} words */
const compared = (...words) => json(["./callsite", "compare", "-o", "before,after", ...words]);

/** @param {string} name @param {number} count @param {() => Promise<{verdict: string}>} compare */
async function countVerdicts(name, count, compare) {
  const [verdicts, seconds] = [/** @type {string[]} */ ([]), /** @type {number[]} */ ([])];
  while (verdicts.length < count) {
    const started = performance.now();
    verdicts.push((await compare()).verdict);
    seconds.push((performance.now() - started) / 1000);
  }
  const counts = VERDICTS.map((verdict) => verdicts.filter((each) => each === verdict).length);
  row(
    name,
    ...counts,
    `${median(seconds).split(" ")[0]} s, at most ${Math.max(...seconds).toPrecision(3)} s`,
  );
}

const VERDICTS = ["same", "unclear", "faster", "slower"];
const [short, usual, slowed] = [1000, 10000, 10500].map(program);
const PARTS = {
  diff: () => countVerdicts("`diff` with itself, 5 runs each", SELF_COMPARISONS, () => recordedApart(short)),
  compare: () =>
    countVerdicts("`compare --repeat 10` with itself", SELF_COMPARISONS, () =>
      compared("--repeat", "10", short, short),
    ),
  slowdown: () => countVerdicts("`compare` with 5% more work", ROUNDS, () => compared(usual, slowed)),
};

table("comparison", ...VERDICTS.map((verdict) => `\`${verdict}\``), "time");
for (const [name, part] of Object.entries(PARTS)) {
  if (process.argv.length === 2 || process.argv.includes(name)) await part();
}
