// The cost of a recording that stays on: callsite's own CPU time, and its memory over a long run.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { cpython, endless, ripgrep } from "./programs.js";
import { anonymousMemory, megabytes } from "./runs.js";
import { row, table } from "./tables.js";

const INTERVAL_SECONDS = Number(process.env.INTERVAL ?? 60);
const TICKS_PER_SECOND = 100;

/**
 * The user and system time of a process, without that of its children.
 * @param {number} pid
 */
function cpuSeconds(pid) {
  const [utime, stime] = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ").slice(11, 13);
  return (Number(utime) + Number(stime)) / TICKS_PER_SECOND;
}

/**
 * Records and pushes for this many intervals. Returns callsite's CPU time and memory in the middle of each.
 * @param {string[]} words after `record`
 * @param {number} intervals
 */
async function watch(words, intervals) {
  const server = createServer((request, response) => request.resume().on("end", () => response.end()));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  const options = [
    "-q",
    "--every",
    `${INTERVAL_SECONDS}`,
    "-o",
    "intervals",
    "--push",
    `http://127.0.0.1:${port}`,
  ];
  const child = spawn("./callsite", ["record", ...options, ...words], {
    stdio: ["ignore", "ignore", "inherit"],
  });
  const readings = [];
  while (readings.length <= intervals) {
    await sleep(INTERVAL_SECONDS * (readings.length === 0 ? 500 : 1000));
    readings.push({ cpu: cpuSeconds(child.pid ?? 0), memory: anonymousMemory(child.pid ?? 0) });
  }
  child.kill("SIGTERM");
  await once(child, "close");
  server.close();
  rmSync("intervals", { recursive: true });
  return readings;
}

/**
 * The first interval is left out, because it indexes the binaries.
 * @param {{cpu: number}[]} readings
 */
function shareOfCore([, second, ...later]) {
  const seconds = later[later.length - 1].cpu - second.cpu;
  return `${((seconds * 100) / (later.length * INTERVAL_SECONDS)).toFixed(2)}%`;
}

export async function continuous() {
  table("two busy cores", "callsite's share of one core", "memory");
  const programs = {
    ripgrep: endless(ripgrep(1000, 2)),
    "CPython, `--no-python`": ["--no-python", "sh", "-c", '"$@" & "$@"', "-", ...cpython(100_000)],
  };
  for (const [name, words] of Object.entries(programs)) {
    const readings = await watch(words, 2);
    row(name, shareOfCore(readings), megabytes(readings[readings.length - 1].memory));
  }
}

/** Each round of the workload runs a new copy of a binary, which is then deleted, and many short processes. */
export async function hour() {
  const round =
    'cp crowd "crowd$n"; "./crowd$n" 4 10 4000; rm "crowd$n"; ls -R tree/*/a* | sort | wc; "$@"; sleep 1';
  const script = `for ((n = 0; ; n++)); do ${round}; done`;
  const readings = await watch(
    ["bash", "-c", script, "-", ...ripgrep(1)],
    Math.round(3600 / INTERVAL_SECONDS),
  );
  const parts = [0.05, 0.25, 0.5, 0.75, 1];
  table(...parts.map((part) => `memory after ${part * 60} minutes`), "callsite's share of one core");
  row(
    ...parts.map((part) => megabytes(readings[Math.round((readings.length - 1) * part)].memory)),
    shareOfCore(readings),
  );
}
