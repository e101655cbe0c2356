// Running commands, and comparing them in shuffled rounds.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, rmSync } from "node:fs";

export const ROUNDS = Number(process.env.ROUNDS ?? 11);

export const AS_USER = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups"];
const RECORD = ["./callsite", "record", "-o", "recorded"];
/** Each of these needs a command after it, and writes the file `recorded`. */
export const WAYS_TO_RECORD = {
  root: [...RECORD, "--"],
  "ordinary user": [...AS_USER, ...RECORD, "--"],
  "ordinary user, `--sampler perf`": [...AS_USER, ...RECORD, "--sampler", "perf", "--"],
  "ordinary user, `--sampler ptrace`": [...AS_USER, ...RECORD, "--sampler", "ptrace", "--"],
};

/** One user cannot replace another's profile. */
export const removeRecording = () =>
  ["recorded", "recorded.old"].forEach((file) => rmSync(file, { force: true }));

/**
 * @typedef {object} Ran
 * @property {number} seconds
 * @property {number} memory its most bytes at any moment, without mapped files. 0 unless it was watched
 * @property {number[]} memories each reading
 * @property {string} output
 */

/** @param {number} pid */
export function anonymousMemory(pid) {
  try {
    return Number(/RssAnon:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1] ?? 0) * 1024;
  } catch {
    return 0;
  }
}

/**
 * Watching the memory takes CPU time, so such a run is not timed.
 * @param {string[]} words
 * @param {{keep?: boolean, watchEvery?: number}} options
 * @returns {Promise<Ran>}
 */
export async function run([program, ...args], { keep = false, watchEvery } = {}) {
  const started = performance.now();
  const child = spawn(program, args, { stdio: ["ignore", keep ? "pipe" : "ignore", "pipe"] });
  let [output, errors] = ["", ""];
  /** @type {number[]} */
  const memories = [];
  child.stdout?.on("data", (text) => (output += text));
  child.stderr?.on("data", (text) => (errors = (errors + text).slice(-2000)));
  const watch = watchEvery && setInterval(() => memories.push(anonymousMemory(child.pid ?? 0)), watchEvery);
  const [status] = await once(child, "close");
  clearInterval(watch);
  if (status !== 0) throw new Error(`${program} ${args.join(" ").slice(0, 200)} failed: ${errors}`);
  return {
    seconds: (performance.now() - started) / 1000,
    memory: Math.max(0, ...memories),
    memories,
    output,
  };
}

/** @param {string[]} words */
export const seconds = async (words) => (await run(words)).seconds;
/** @param {string[]} words */
export const memory = async (words) => (await run(words, { watchEvery: 1 })).memory;
/** @param {string[]} words */
export const json = async (words) => JSON.parse((await run([...words, "--json"], { keep: true })).output);

/**
 * The seconds that a command takes under a profiler, with and without the profiler's own start and end.
 * @param {string[]} profiler
 * @param {string[]} command
 */
export async function timedUnder(profiler, command) {
  const timed = 'start=$EPOCHREALTIME; "$@"; echo "$start $EPOCHREALTIME" >times';
  rmSync("times", { force: true });
  const whole = await seconds([...profiler, "bash", "-c", timed, "-", ...command]);
  const [start, end] = readFileSync("times", "utf8").split(" ").map(Number);
  return { whole, own: end - start };
}

/**
 * Each round takes every measurement once, in a new order.
 * @template Value
 * @param {Record<string, () => Promise<Value>>} measurements
 * @returns {Promise<Record<string, Value>[]>}
 */
export async function rounds(measurements, count = ROUNDS) {
  const all = [];
  while (all.length < count) {
    const order = Object.keys(measurements).map((name) => ({ name, place: Math.random() }));
    /** @type {Record<string, Value>} */
    const round = {};
    for (const { name } of order.sort((a, b) => a.place - b.place)) round[name] = await measurements[name]();
    all.push(round);
  }
  return all;
}

/**
 * The median, and where there are enough values its interval of 95%, from their order alone.
 * @param {number[]} values
 * @param {(value: number) => string} word
 */
export function median(values, word = (value) => value.toPrecision(3)) {
  const sorted = values.toSorted((a, b) => a - b);
  const cut = Math.floor((sorted.length - 1.96 * Math.sqrt(sorted.length)) / 2 - 0.5);
  const interval = cut < 0 ? "" : ` (${word(sorted[cut])} to ${word(sorted[sorted.length - 1 - cut])})`;
  return word(sorted[sorted.length >> 1]) + interval;
}

/** @param {number} bytes */
export const megabytes = (bytes) => `${(bytes / 1e6).toPrecision(3)} MB`;
