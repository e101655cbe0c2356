// Tests how the page shows a recording of the heap.
import assert from "node:assert/strict";
import { browserTest, eventually, newLab, visit } from "./support.js";

const lab = newLab();
lab.sh("gcc -O2 -g known_heap.c -o known && $CALLSITE record --heap --heap-interval 512 -- ./known");
const hotLines = (page) => page.locator(".hot-line").allTextContents();

browserTest("picking a moment of the live memory shows what held it", async (t) => {
  const page = await visit(t, await lab.server(t));
  const track = page.locator(".memory");
  await eventually(() => track.textContent(), "live memorypeak 30.0 MiB");
  await eventually(() => page.locator(".facts").textContent(), /64.3 MiB allocated/);

  // After the small blocks are freed, the large ones and the leak are left.
  const canvas = page.locator("#live-memory");
  const { width } = await canvas.boundingBox();
  let x = width - 1;
  for (; x > 0; x -= 10) {
    await canvas.hover({ position: { x, y: 20 } });
    if ((await track.textContent()).includes("11.0 MiB at")) break;
  }
  await canvas.click({ position: { x: x - 3, y: 20 } });
  await eventually(() => page.locator(".facts").textContent(), /11.0 MiB live at/);
  assert.equal(await page.locator("#event").inputValue(), "peak");
  const lines = await eventually(
    () => hotLines(page),
    (all) => all.length === 2,
  );
  assert.match(lines[0], /@large/);
  assert.match(lines[1], /@leak/);

  await page.getByRole("button", { name: "Clear filters" }).click();
  await eventually(async () => (await hotLines(page))[0], /@small/);
});

browserTest("an exported page has the live memory and the chosen event", async (t) => {
  const page = await visit(t, lab.file(t, "--event", "unfreed"));
  await eventually(() => page.locator(".memory").textContent(), /peak 30.0 MiB/);
  await eventually(async () => (await hotLines(page)).join(), /^100.0%.*@leak/);
});

browserTest("an exported page says that a range of time cannot narrow its live memory", async (t) => {
  const page = await visit(t, `${lab.file(t, "--event", "peak")}#from=0&to=0.01`);
  await eventually(() => page.locator("main").textContent(), /only at the peak and at the end/);
  await page.getByRole("button", { name: "Clear filters" }).click();
  await eventually(async () => (await hotLines(page))[0], /@small/);
});

browserTest("a line whose blocks are freed at once has a tag", async (t) => {
  const [{ text }] = lab.json("heap").temporary;
  const page = await visit(t, await lab.server(t));
  await eventually(
    () => page.locator(".hot-line", { hasText: "temporary blocks" }).locator("code").allTextContents(),
    [text.trim()],
  );
});
