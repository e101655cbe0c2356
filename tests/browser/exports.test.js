// Tests the exports that a browser or the Firefox Profiler reads.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";
import { ROOT, browserTest, eventually, newLab, visit } from "./support.js";

browserTest("the flame graph marks inlined frames, zooms and searches", async (t) => {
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
  await page.keyboard.type("/nex");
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

/** Exports folded stacks as a flame graph, and opens it. */
function openSvg(t, stacks, flags = "") {
  const { folder, sh } = newLab();
  writeFileSync(`${folder}/stacks`, stacks);
  sh(`$CALLSITE export -i stacks --format svg -o flame.svg ${flags}`);
  return visit(t, `file://${folder}/flame.svg`);
}

browserTest(
  "the SVG searches literally unless it is told otherwise, and steps through the matches",
  async (t) => {
    const page = await openSvg(t, "main;a;operator[] 30\nmain;b;operator[] 20\nmain;operator+ 50\n");
    const result = () => page.locator("#matched, #match-note").allTextContents();
    await page.keyboard.type("/operator[]");
    assert.deepEqual(await result(), ["Matched: 50.0%", "2 found"]);
    await page.locator('[data-name="b"]').click();
    assert.equal((await result())[1], "2 found, 1 outside the zoom");
    await page.locator("#search").press("Enter");
    assert.equal(await page.locator(".current title").textContent(), "operator[] (30, 30.0%)");
    assert.equal((await result())[1], "1 of 2");
    await page.locator("#search").fill("^[ab]$");
    assert.equal((await result())[0], "Matched: 0.0%");
    await page.locator("#regex").click();
    assert.equal((await result())[0], "Matched: 50.0%");
    await page.locator("#search").fill("^(main|a)$");
    assert.equal((await result())[0], "Matched: 100.0%");
    assert.match((await result())[1], /^2 found/);
  },
);

browserTest("a filtered SVG names its filter, and its shares are of the whole", async (t) => {
  const page = await openSvg(t, "main;parse 35\nmain;print 65\n", "--focus parse");
  assert.equal(await page.locator('[data-name="parse"] title').textContent(), "parse (35, 35.0%)");
  assert.match(await page.locator(".facts").textContent(), /^--focus parse keeps 35.0% of 100/);
  await page.keyboard.type("/parse");
  assert.equal(await page.locator("#matched").textContent(), "Matched: 35.0%");
});

browserTest("the SVG fits its labels after a zoom, and keeps its controls in sight", async (t) => {
  const name = "some::deeply::nested::scope::Parser::next";
  const page = await openSvg(t, `main;${name} 3\nmain;${Array(100).fill("deep").join(";")} 97\n`);
  const frame = page.locator(`[data-name="${name}"]`);
  assert.equal(await frame.locator("text").textContent(), "next");
  await frame.locator("text").click();
  assert.equal(await frame.locator("text").textContent(), name);
  await page.evaluate(() => scrollTo(0, 800));
  await eventually(
    () => page.locator("#search").evaluate((box) => scrollY > 700 && box.getBoundingClientRect().top > 0),
    true,
  );
});

browserTest("the SVG's search says how much cost it cannot see", async (t) => {
  const narrow = Array.from({ length: 5000 }, (_, number) => `main;caller${number};malloc 1\n`);
  const page = await openSvg(t, `main;work 14000\nmain;malloc 1000\n${narrow.join("")}`);
  await page.keyboard.type("/malloc");
  assert.deepEqual(await page.locator("#matched, #match-note").allTextContents(), [
    "Matched: at least 5.0%",
    "1 found, 25.0% is in frames too narrow to search",
  ]);
});
