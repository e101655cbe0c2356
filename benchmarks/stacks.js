// Prints the table of complete stacks in docs/benchmarks.md. It has to run as root.

import { rmSync } from "node:fs";
import { ROUNDS, WAYS_TO_RECORD, json, removeRecording, run } from "./runs.js";
import { row, table } from "./tables.js";

const DIGESTS = ["md5", "sha1", "sha256", "sha512", "ghash"];
const CIPHERS = ["aes-128-cbc", "camellia-128-cbc", "rsa2048", "ecdsap256", "ecdhx25519"];
const FEATURES = ["std", "unicode"].flatMap((name) => ["--cfg", `feature="${name}"`]);
const PROGRAMS = {
  "Lua, linked with musl": ["./lua", "measure.lua"],
  "`openssl speed`": ["openssl", "speed", "-seconds", "1", "-bytes", "1024", ...DIGESTS, ...CIPHERS],
  "zstd, compressing and decompressing": ["zstd", "-b1", "-i1", "rg"],
  "Go with SQLite through cgo": ["./sqlite"],
  "rustc compiling regex-syntax": [
    ...["rust/bin/rustc", "-O", "--edition=2021", "--crate-type=lib", ...FEATURES],
    ...["regex-syntax-0.8.8/src/lib.rs", "-o", "compiled.rlib"],
  ],
  "node running `jit.js`": ["node", "--no-turbo-inlining", "jit.js"],
};

/** @param {string[]} words a whole command that records @returns {Promise<string>} the lowest share of all rounds */
async function completeShare(words) {
  const shares = [];
  while (shares.length < ROUNDS) {
    removeRecording();
    rmSync("compiled.rlib", { force: true });
    await run(words);
    /** @type {{event: {samples: number}, stacks: {complete: number}}} */
    const { event, stacks } = await json(["./callsite", "info", "-i", "recorded"]);
    shares.push((stacks.complete * 100) / event.samples);
  }
  return `${(Math.floor(Math.min(...shares) * 10) / 10).toFixed(1)}%`;
}

table("program", ...Object.keys(WAYS_TO_RECORD));
for (const [name, command] of Object.entries(PROGRAMS)) {
  const cells = [];
  for (const way of Object.values(WAYS_TO_RECORD)) cells.push(await completeShare([...way, ...command]));
  row(name, ...cells);
}
