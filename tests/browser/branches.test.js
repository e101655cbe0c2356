// Tests how the page shows branch records.
import assert from "node:assert/strict";
import { browserTest, eventually, newLab, openFunction, visit } from "./support.js";

browserTest("branches, indirect calls and trip counts have the figures of the reports", async (t) => {
  const lab = newLab();
  lab.sh("gcc -O1 -g slow_arm.c -o program; $CALLSITE record --branches --branch-overhead 200 ./program 15");
  const call = lab.json("annotate through_pointer --asm").instructions.find((row) => row.targets);
  const [loop] = lab.json("loops short_loop").loops;
  for (const kind of ["server", "file"]) {
    const page = await visit(t, await lab[kind](t));
    await page.getByRole("link", { name: "Loops" }).click();
    const row = page.locator(".row", { hasText: "@trips" });
    await eventually(() => row.first().textContent(), new RegExp(loop.trip_count.toFixed(1)));
    await page.getByRole("link", { name: "Remarks" }).click();
    await page.getByText("the indirect call goes to common").first().waitFor();

    await openFunction(page, "through_pointer");
    const labels = () => page.locator(".outcomes").allTextContents();
    const common = `→ common ${(100 * call.targets[0].share).toFixed(1)}%`;
    await eventually(labels, (texts) => texts.some((text) => text.startsWith(common)));
    assert.ok((await labels()).some((text) => text.startsWith("taken ")));
    await page.goto(`${page.url()}&from=0&to=100000000000`);
    await eventually(labels, []);
  }
});
