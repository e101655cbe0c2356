// Tests the exports that a browser or the Firefox Profiler reads.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";
import { ROOT, newLab, visit } from "./support.js";

test("the flame graph marks inlined frames, zooms and searches", async (t) => {
  const { folder, sh } = newLab();
  const markup = "<script>alert(1)</script>]]>&amp";
  writeFileSync(`${folder}/stacks`, `main;parse;next_[i];next 20\nmain;parse 5\nmain;${markup} 75\n`);
  sh("$CALLSITE export -i stacks --format svg -o flame.svg");
  const page = await visit(t, `file://${folder}/flame.svg`);
  const frame = (name) => page.locator("#frames svg", { has: page.getByText(name, { exact: true }) }).first();
  const width = async (name) =>
    Math.round(((await frame(name).locator("rect").boundingBox()).width * 100) / 1366);
  const fill = (name) =>
    frame(name)
      .locator("rect")
      .evaluate((rect) => getComputedStyle(rect).fill);

  assert.deepEqual([await width(markup), await width("parse"), await width("next")], [75, 25, 20]);
  assert.notEqual(await fill("next"), await fill("parse"));
  await page.keyboard.type("/^nex");
  assert.equal(await page.locator("#matched").textContent(), "Matched: 20.0%");
  await frame("parse").locator("rect").click();
  assert.deepEqual(
    [await width("parse"), await width("next"), await frame(markup).isVisible()],
    [100, 80, false],
  );
  await page.getByText("Reset zoom").first().click();
  assert.equal(await width("parse"), 25);
});

test("the Firefox Profiler reads the threads, costs and inlined frames", () => {
  const { sh, json } = newLab();
  sh(
    "gcc -O2 -g two_parts.c -o program; $CALLSITE record -- ./program; $CALLSITE export --format firefox -o firefox.json",
  );
  const read = sh(`
    profiler() { PROFILER_CLI_SESSION_DIR=$PWD/state ${ROOT}/node_modules/.bin/profiler-cli "$@"; }
    trap 'profiler stop --all >&2' EXIT
    profiler load firefox.json >&2; profiler thread functions --limit 1000 --json`);
  const theirs = JSON.parse(read).functions;
  for (const name of ["major", "minor", "spin"]) {
    const [ours, their] = [json("top").functions, theirs].map((rows) =>
      rows.find((row) => row.name === name),
    );
    assert.deepEqual(
      [their.selfSamples, their.totalSamples].map((time) => Math.round(time * 1e6)),
      [ours.self, ours.total],
    );
  }
});
