// Tests the page on other tools' files: their events, and the notices about what they lack.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import {
  browserTest,
  eventually,
  figures,
  newLab,
  openFunction,
  showsItsEnd,
  sourceLine,
  visit,
} from "./support.js";

const lab = newLab();
const sample = (time, period, event, name) =>
  `app 7 ${time}.000000: ${period} ${event}:\n\t1a ${name}+0x1 (/bin/app)\n  app.c:${name.length}\n\t2b main+0x1 (/bin/app)\n  app.c:20\n\n`;
writeFileSync(
  `${lab.folder}/hardware`,
  [
    sample(1, 3_000_000, "cycles", "multiply"),
    sample(2, 1_000_000, "cycles", "chase"),
    sample(2, 9_000, "cache-misses", "chase"),
    sample(3, 1_000, "cache-misses", "multiply"),
  ].join(""),
);
writeFileSync(`${lab.folder}/go`, "runtime.main (/go/src/runtime/proc.go:1);main.main (/app/main.go:3) 5\n");
lab.sh(`gcc -O2 -g two_parts.c -o gone; $CALLSITE record -e cpu-clock -e major-faults -e page-faults -o events ./gone 30
  perf record -q -N -e cpu-clock:u -F 499 -o perf.data ./gone 30; rm gone`);

for (const kind of ["server", "file"]) {
  browserTest(`the ${kind} shows imported hardware events, each with its name and total`, async (t) => {
    const page = await visit(t, await lab[kind](t, "-i", "hardware"));
    const hottest = () => page.locator(".hot-line").first().textContent();
    await eventually(hottest, /^75.0%multiply3,000,000/);
    assert.match(await page.locator(".facts").textContent(), /^4,000,000 cycles/);
    await page.getByRole("combobox", { name: "Event" }).selectOption("cache-misses");
    await eventually(hottest, /^90.0%chase9,000/);
    await openFunction(page, "chase");
    assert.equal(await page.locator("#source .titles .other").textContent(), "cycles");
    assert.deepEqual(await figures(sourceLine(page, 5)), ["90.0%", "90.0%", "", "", "25.0%"]);
  });
}

browserTest("a narrow window names the event, and an event without samples has no timeline", async (t) => {
  const page = await visit(t, await lab.server(t, "-i", "events", "--event", "page-faults"), {
    viewport: { width: 800, height: 768 },
  });
  await eventually(() => page.locator(".facts").textContent(), /^[\d,]+ page-faults/);
  for (const part of [".facts", ".flame-footer .legend"])
    assert.ok(await showsItsEnd(page.locator(part)), part);
  assert.ok(await page.locator("#timeline").isVisible());
  assert.equal(lab.json("top -i events --event major-faults").event.samples, 0);
  await page.getByRole("combobox", { name: "Event" }).selectOption("major-faults");
  await page.getByText("There are no samples here.").waitFor();
  assert.ok(!(await page.locator("#timeline").isVisible()));
});

browserTest("the notices fit the file", async (t) => {
  const notice = async (input, tab) =>
    (await visit(t, `${await lab.server(t, "-i", input)}#tab=${tab}`))
      .locator("main .notice")
      .first()
      .textContent();
  const withoutBinary = await notice("perf.data", "loops");
  assert.match(withoutBinary, /has no machine code of gone: .*Put the binary/);
  assert.doesNotMatch(withoutBinary, /pprof|folded/);
  assert.match(await notice("go", "loops"), /read from folded stacks/);
  const go = await notice("go", "remarks");
  assert.ok(go.includes("go build") && !go.includes("clang"), go);
});

browserTest(
  "the row of a missing binary leads to that module, and not to one of its addresses",
  async (t) => {
    const page = await visit(t, await lab.server(t, "-i", "perf.data"));
    await page.locator(".hot-line", { hasText: "[gone]" }).click();
    await eventually(() => page.locator(".details h2").textContent(), "gone");
  },
);
