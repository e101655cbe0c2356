// Prints the tables of docs/benchmarks.md. The arguments name the parts to run, and are all by default.

import { mkdirSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { continuous, hour } from "./continuous.js";
import { PERF, WITH_STACKS, hotspot, perfScript, samply } from "./peers.js";
import { cpython, endless, generated, large, ripgrep } from "./programs.js";
import { ROUNDS, json, median, megabytes, memory, rounds, run, seconds, timedUnder } from "./runs.js";
import { forEachProgram, row, table } from "./tables.js";

const RECORD = ["./callsite", "record", "--no-python", "-o", "recorded"];
/** @type {Record<string, (times: number) => string[]>} */
const PROGRAMS = { ripgrep, CPython: cpython };

/** @param {string} file */
const importOf = (file) => ["./callsite", "import", file, "-o", "imported"];
/** @param {string} file @param {string[]} command */
const perfData = (file, command) => run([...PERF, ...WITH_STACKS, "-o", file, "--", ...command]);

async function importing() {
  await run([...RECORD, "--sampler", "perf", ...ripgrep(4)]);
  renameSync("recorded", "large.input");
  await forEachProgram(
    async (lasting) => {
      await perfData("perf.data", lasting(9));
      const ours = () => seconds(importOf("perf.data"));
      await ours();
      const quick = await rounds({ ours, samply: () => samply("perf.data") });
      const slow = await rounds({ ours, perf: () => seconds(perfScript("perf.data")) }, 3);
      const peaks = await rounds(
        { ours: () => memory(importOf("perf.data")), hotspot: () => memory(hotspot("perf.data")) },
        3,
      );
      const [before, after] = ["perf.data", "imported"].map((file) => statSync(file).size);
      return {
        "`perf.data`": `${megabytes(before)}, ${(await json(["./callsite", "info", "-i", "imported"])).event.samples} samples`,
        "`import`": median(
          quick.map((round) => round.ours),
          (time) => `${(time * 1000).toFixed(0)} ms`,
        ),
        "times as fast as samply": median(quick.map((round) => round.samply / round.ours)),
        "times as fast as `perf script --inline`": median(slow.map((round) => round.perf / round.ours)),
        "peak memory": median(
          peaks.map((round) => round.ours),
          megabytes,
        ),
        "over that of Hotspot's parser": median(peaks.map((round) => round.ours / round.hotspot)),
        "times smaller than the `perf.data`": `${(before / after).toFixed(0)} (${megabytes(after)})`,
      };
    },
    { ...PROGRAMS, "large program": large },
  );
}

const recording = () =>
  forEachProgram(
    async (lasting) => {
      const command = lasting(2);
      const ways = {
        alone: [],
        perf: [...PERF, "-o", "flat.data", "--"],
        ours: [...RECORD, "--sampler", "perf", "--"],
      };
      const all = await rounds(
        Object.fromEntries(
          Object.entries(ways).map(([name, words]) => [name, () => timedUnder(words, command)]),
        ),
        ROUNDS * 5,
      );
      /** @param {string} way @param {string} other */
      const slowdown = (way, other) =>
        median(
          all.map((round) => round[way].own / round[other].own),
          (ratio) => `${((ratio - 1) * 100).toFixed(1)}%`,
        );
      return {
        "slowdown under `perf record` with no stacks": slowdown("perf", "alone"),
        "slowdown under callsite": slowdown("ours", "alone"),
        "callsite's, beyond perf's": slowdown("ours", "perf"),
        "whole `record` over the program alone": median(
          all.map((round) => round.ours.whole / round.alone.whole),
        ),
        "time before the program's start and after its exit": median(
          all.map(({ ours }) => ours.whole - ours.own),
          (time) => `${(time * 1000).toFixed(0)} ms`,
        ),
      };
    },
    { ...PROGRAMS, "ripgrep on every core": (times) => ripgrep(times, availableParallelism()) },
  );

async function scaling() {
  table("ten times the", "time", "memory");
  /** @param {string} name */
  const compare = async (name) => {
    const ratios = async (/** @type {typeof seconds} */ measure) =>
      median(
        (
          await rounds(
            { small: () => measure(importOf("small.data")), large: () => measure(importOf("large.data")) },
            5,
          )
        ).map((round) => round.large / round.small),
      );
    row(name, await ratios(seconds), await ratios(memory));
    ["small.data", "large.data"].forEach((file) => rmSync(file));
  };
  await perfData("small.data", cpython(3));
  await perfData("large.data", cpython(33));
  await compare("samples, in `import`");
  for (const [name, units] of Object.entries({ small: 10, large: 100 })) {
    mkdirSync(name, { recursive: true });
    Object.entries(generated(units)).forEach(([file, text]) => writeFileSync(`${name}/${file}`, text));
    await run([
      "sh",
      "-c",
      `cd ${name}; ls *.cpp | xargs -P "$(nproc)" -n 5 g++ -O2 -g -c; g++ *.o -o program`,
    ]);
    await perfData(`${name}.data`, [`${name}/program`]);
  }
  await compare("debug information, all of it sampled");
}

/** @param {string} name @param {string[]} words after `record` */
async function stressed(name, words) {
  const peak = (await run([...RECORD, ...words], { watchEvery: 50 })).memory;
  const info = await json(["./callsite", "info", "-i", "recorded"]);
  const cpu = info.user_seconds + info.system_seconds - info.unsampled_system_seconds;
  const accounted = (info.event.total + info.lost * info.events[0].period) / 1e9 / cpu;
  row(name, info.event.samples, info.lost, `${(accounted * 100).toFixed(0)}%`, megabytes(peak));
}

const STRESS = ["", "samples", "lost", "kept and lost, of the CPU time", "peak memory"];

async function stress() {
  table(...STRESS);
  const build = ["sh", "-c", "seq 2000 | xargs -P 8 -I @ ./crowd 1 5 16"];
  for (const sampler of ["perf", "ptrace"]) {
    await stressed(`200 busy threads, ${sampler}`, ["--sampler", sampler, "./crowd", "200", "50", "2000"]);
    await stressed(`the same with 56 KB of stack, ${sampler}`, [
      "--sampler",
      sampler,
      "./crowd",
      "200",
      "50",
      "56000",
    ]);
    await stressed(`2,000 processes of 5 ms, ${sampler}`, ["--sampler", sampler, ...build]);
    await stressed(`ripgrep at 10 kHz, ${sampler}`, [
      "--sampler",
      sampler,
      "-F",
      "10000",
      ...ripgrep(8, availableParallelism()),
    ]);
  }
}

/** Whether samples are lost depends on how the scheduler treats the first second, so this takes many recordings. */
async function losses() {
  table("200 busy threads", "share of the samples lost", "recordings under 1%", "the worst");
  const percent = (/** @type {number} */ share) => `${(share * 100).toFixed(1)}%`;
  await run(["gcc", "-O2", "-g", "-pthread", "benchmarks/changing_stacks.c", "-o", "changing_stacks"]);
  const programs = {
    "2 KB of stack": ["./crowd", "200", "50", "2000"],
    "56 KB of stack": ["./crowd", "200", "50", "56000"],
    "56 KB that keep changing": ["./changing_stacks"],
  };
  for (const [name, command] of Object.entries(programs)) {
    const lost = async () => {
      await run([...RECORD, "--sampler", "perf", ...command]);
      const info = await json(["./callsite", "info", "-i", "recorded"]);
      return info.lost / (info.lost + info.event.samples);
    };
    const shares = (await rounds({ lost }, ROUNDS * 3)).map((round) => round.lost);
    row(
      name,
      median(shares, percent),
      `${shares.filter((share) => share < 0.01).length} of ${shares.length}`,
      percent(Math.max(...shares)),
    );
  }
}

async function long() {
  table(...STRESS);
  await stressed("ripgrep on two threads, one minute", ["--duration", "60", ...endless(ripgrep(200, 2))]);
  await stressed("ten minutes", ["--duration", "600", ...endless(ripgrep(200, 2))]);
}

async function reading() {
  const both = ["sh", "-c", '"$@" & "$@"', "-", ...endless(cpython(1000))];
  const options = ["-F", "10000", "--stack-size", "16384", "--duration", "65"];
  const { memory: peak, memories } = await run([...RECORD, ...options, ...both], { watchEvery: 50 });
  table("memory after a tenth of the recording", "after nine tenths", "at its end");
  row(...[0.1, 0.9].map((part) => megabytes(memories[Math.floor(memories.length * part)])), megabytes(peak));
  await run(["./callsite", "export", "-i", "recorded", "--format", "pprof", "-o", "recorded.pprof"]);
  const measurements = {
    ours: () => seconds(["./callsite", "top", "-i", "recorded"]),
    pprof: () => seconds(["go", "tool", "pprof", "-top", "-symbolize=none", "recorded.pprof"]),
  };
  // Go builds its tool at the first use.
  await measurements.pprof();
  const all = await rounds(measurements);
  table("samples of CPython", "`top`", "times as fast as `go tool pprof -top`");
  row(
    (await json(["./callsite", "info", "-i", "recorded"])).event.samples,
    median(
      all.map((round) => round.ours),
      (time) => `${(time * 1000).toFixed(0)} ms`,
    ),
    median(all.map((round) => round.pprof / round.ours)),
  );
}

/** Reports on two profiles of about 300,000 distinct stacks, from two builds of one program. */
async function stacks() {
  for (const [name, level] of Object.entries({ before: "-O2", after: "-O3" })) {
    await run([
      "g++",
      "-std=c++17",
      "-g",
      "-pthread",
      level,
      "benchmarks/many_stacks.cpp",
      "-o",
      "many_stacks",
    ]);
    const options = ["-F", "10000", "--stack-size", "16384", "--duration", "20"];
    await run(["./callsite", "record", "--sampler", "perf", "-o", name, ...options, "./many_stacks"]);
  }
  await run(["./callsite", "export", "-i", "before", "--format", "pprof", "-o", "before.pprof"]);
  const measurements = {
    top: () => seconds(["./callsite", "top", "-i", "before"]),
    diff: () => seconds(["./callsite", "diff", "before", "after"]),
    pprof: () => seconds(["go", "tool", "pprof", "-top", "-symbolize=none", "before.pprof"]),
  };
  await measurements.pprof();
  const all = await rounds(measurements);
  table("samples", "`top`", "times as fast as `go tool pprof -top`", "`diff`, over `top`");
  row(
    (await json(["./callsite", "info", "-i", "before"])).event.samples,
    median(
      all.map((round) => round.top),
      (time) => `${(time * 1000).toFixed(0)} ms`,
    ),
    median(all.map((round) => round.pprof / round.top)),
    median(all.map((round) => round.diff / round.top)),
  );
}

async function exporting() {
  table("program", "samples", "`export --format html`", "times as long as `loops`", "memory", "file");
  const functions = Array.from(
    { length: 400 },
    (_, number) =>
      `pub fn f${number}(v: &[u64]) -> Vec<String> { v.iter().map(|x| format!("{x}-${number}")).collect() }`,
  );
  writeFileSync("compiled.rs", functions.join("\n"));
  const programs = {
    ripgrep: ["--duration", "12", ...endless(ripgrep(200))],
    rustc: ["rust/bin/rustc", "--crate-type", "lib", "compiled.rs"],
  };
  const html = ["./callsite", "export", "-i", "recorded", "--format", "html", "-o", "page.html"];
  for (const [name, command] of Object.entries(programs)) {
    await run([...RECORD, ...command]);
    const all = await rounds({
      html: () => seconds(html),
      loops: () => seconds(["./callsite", "loops", "-i", "recorded"]),
    });
    row(
      name,
      (await json(["./callsite", "info", "-i", "recorded"])).event.samples,
      median(
        all.map((round) => round.html),
        (time) => `${time.toFixed(2)} s`,
      ),
      median(all.map((round) => round.html / round.loops)),
      megabytes(await memory(html)),
      megabytes(statSync("page.html").size),
    );
  }
}

const PARTS = {
  importing,
  recording,
  reading,
  stacks,
  exporting,
  scaling,
  stress,
  losses,
  long,
  continuous,
  hour,
};
for (const [name, part] of Object.entries(PARTS)) {
  if (process.argv.length === 2 || process.argv.includes(name)) await part();
}
