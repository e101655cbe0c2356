// The other tools, each as a user would run it.

import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { gunzipSync } from "node:zlib";
import { seconds } from "./runs.js";

export const PERF = ["perf", "record", "-q", "-N", "-e", "cpu-clock:u", "-F", "999"];
export const WITH_STACKS = ["--user-callchains", "--call-graph", "dwarf,65528"];

/** @param {string} file */
export const perfScript = (file) => ["perf", "script", "--inline", "-i", file];
/** @param {string} file */
export const hotspot = (file) => [
  process.env.PERFPARSER ?? "hotspot-perfparser",
  "--input",
  file,
  "--output",
  "/dev/null",
  "--max-frames",
  "1024",
];

/**
 * The seconds of samply's import and of one request to its symbol server. Starting the server is not counted.
 * @param {string} file
 */
export async function samply(file) {
  const importing = await seconds(["samply", "import", "-s", "-o", "samply.json.gz", file]);
  const { threads, libs } = JSON.parse(gunzipSync(readFileSync("samply.json.gz")).toString());
  const frames = new Map();
  for (const { frameTable, funcTable, resourceTable } of threads) {
    for (const [index, address] of frameTable.address.entries()) {
      const library = resourceTable.lib[funcTable.resource[frameTable.func[index]]];
      if (library !== undefined && address >= 0) frames.set(`${library} ${address}`, [library, address]);
    }
  }
  const memoryMap = libs.map((/** @type {Record<string, string>} */ each) => [
    each.debugName,
    each.breakpadId,
  ]);
  const body = JSON.stringify({
    memoryMap,
    stacks: [[...frames.values()].sort((a, b) => a[0] - b[0] || a[1] - b[1])],
  });
  const server = spawn("sh", ["-c", "exec samply load -n samply.json.gz 2>&1"], {
    stdio: ["ignore", "pipe", "ignore"],
  });
  try {
    for await (const line of createInterface(server.stdout)) {
      const address = decodeURIComponent(/symbolServer=(\S+)/.exec(line)?.[1] ?? "");
      if (!address.startsWith("http://127.0.0.1:")) continue;
      const started = performance.now();
      const answer = await (await fetch(`${address}/symbolicate/v5`, { method: "POST", body })).text();
      if (!answer.includes('"inlines"')) throw new Error("samply found no inlined frames");
      return importing + (performance.now() - started) / 1000;
    }
    throw new Error("samply's server did not start");
  } finally {
    server.kill();
  }
}
