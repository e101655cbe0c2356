// Tests how the page shows system time, the kernel's frames and the states of the wall clock.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { browserTest, eventually, newLab, openFunction, share, sourceLine, visit } from "./support.js";

const IN_KERNEL = `main (app.c:4);do_syscall_64_[k];__x64_sys_read_[k];vfs_read_[k] 600
main (app.c:4) 100
main (app.c:3) 300
`;

const background = (element) => element.evaluate((each) => getComputedStyle(each).backgroundColor);

/** Returns the colour of a canvas at a share of its width and a distance from its top, or null if it is blank there. */
const colourAt = (canvas, across, down) =>
  canvas.evaluate(
    (element, [x, y]) => {
      const copy = new OffscreenCanvas(1, 1).getContext("2d");
      copy.drawImage(element, -Math.floor(element.width * x), -y);
      const [red, green, blue, alpha] = copy.getImageData(0, 0, 1, 1).data;
      return alpha === 0 ? null : `rgb(${red}, ${green}, ${blue})`;
    },
    [across, down],
  );

browserTest("the kernel is folded and has its own colour, and lines show their system time", async (t) => {
  const lab = newLab();
  writeFileSync(`${lab.folder}/stacks`, IN_KERNEL);
  for (const kind of ["server", "file"]) {
    const page = await visit(t, await lab[kind](t, "-i", "stacks"));
    const canvas = page.locator("#flame canvas");
    const kernel = await background(page.locator(".legend .kernel"));
    assert.notEqual(kernel, await background(page.locator(".legend .library")));
    await eventually(() => colourAt(canvas, 0.5, 28), kernel);
    assert.equal(await colourAt(canvas, 0.5, 47), null);
    await canvas.click({ position: { x: 20, y: 28 } });
    await eventually(() => page.locator(".status").textContent(), /^__x64_sys_readkernel60.0%/);

    const tags = (row) => page.locator(".hot-line").nth(row).locator(".part").allTextContents();
    assert.deepEqual([await tags(0), await tags(1)], [["600 system"], []]);
    await openFunction(page, "main");
    assert.deepEqual(await page.locator("#source .titles .part").allTextContents(), ["system"]);
    const system = (line) => sourceLine(page, line).locator(".system").textContent();
    assert.deepEqual([await system(3), await system(4)], ["", "60.0%"]);
  }
});

browserTest("a profile without the kernel has no legend or column for it", async (t) => {
  const lab = newLab();
  writeFileSync(`${lab.folder}/stacks`, "main (app.c:3) 300\n");
  const page = await visit(t, await lab.server(t, "-i", "stacks"));
  await page.locator(".hot-line").waitFor();
  assert.equal(await page.locator(".kernel, .part").count(), 0);
  await openFunction(page, "main");
  assert.equal(await page.locator(".part").count(), 0);
});

browserTest("the lines and the timeline split the wall clock", async (t) => {
  const lab = newLab();
  lab.sh("gcc -O2 -g waits.c -o waits -pthread; $CALLSITE record --wall ./waits");
  const page = await visit(t, await lab.server(t));
  const napping = page.locator(".hot-line", { hasText: "usleep(600000)" });
  assert.match(await napping.locator(".blocked").textContent(), /^[\d.]+ m?s blocked$/);
  await napping.click();
  const report = lab.json("annotate nap");
  const { line, blocked } = report.lines.find((row) => row.blocked > 0);
  assert.equal(await sourceLine(page, line).locator(".blocked").textContent(), share(blocked, report));

  // No recording is sure to wait for a CPU, so the timeline gets a second of each state instead.
  const [second, threads] = [1e9, [{ tid: 1, name: "main", total: 3e9, costs: [1e9, 1e9, 1e9] }]];
  for (const [runnable, captions, states] of [
    [
      [0, second, 0],
      ["running", "runnable", "blocked"],
      [0, 1, 2],
    ],
    [[], ["running or runnable", "blocked"], [0, 0, 1]],
  ]) {
    Object.assign(threads[0], { runnable, blocked: [0, 0, second] });
    const json = { nanoseconds: 3 * second, threads, omitted: { rows: 0, cost: 0 }, live_bytes: [] };
    await page.route(/\/api\/activity/, (route) => route.fulfill({ json }));
    await page.reload();
    const legend = page.locator(".timeline .legend i");
    await eventually(() => legend.allTextContents(), captions);
    const colours = await Promise.all((await legend.all()).map(background));
    assert.equal(new Set(colours).size, captions.length);
    await eventually(
      () => Promise.all([0.2, 0.5, 0.8].map((across) => colourAt(page.locator("#timeline"), across, 9))),
      states.map((state) => colours[state]),
    );
  }
});
