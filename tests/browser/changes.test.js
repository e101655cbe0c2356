// Tests the Changes view, which compares two profiles.
import assert from "node:assert/strict";
import { test } from "node:test";
import { eventually, newLab, visit } from "./support.js";

const lab = newLab();
lab.sh(`gcc -O2 -g two_parts.c -o app; $CALLSITE record -o before ./app 30
  sed -i '1i // moved' two_parts.c; gcc -O2 -g two_parts.c -o app; $CALLSITE record ./app 200`);

for (const kind of ["server", "file"]) {
  test(`the ${kind} shows the changes of the terminal, by function, frame and line`, async (t) => {
    const page = await visit(t, await lab[kind](t, "--base", "before"));
    const report = lab.json("diff before profile.callsite --annotate main");
    const milliseconds = (cost) => `${(cost / 1e6).toFixed(0)} ms`;
    const rows = page.locator("#changed-functions .row");
    await eventually(
      () => rows.count(),
      (count) => count > 2,
    );
    await rows.filter({ has: page.getByText("main", { exact: true }) }).click();
    await eventually(() => page.locator(".changed-lines h2").textContent(), "main");
    const call = report.lines.find((line) => line.text?.includes("minor("));
    const cells = await page
      .locator("#changed-lines .row", { hasText: call.text.trim() })
      .locator("> .number")
      .allTextContents();
    assert.deepEqual(cells, [
      milliseconds(call.before),
      milliseconds(call.after),
      `${call.line - 1}`,
      `${call.line}`,
    ]);

    await page.getByRole("searchbox").fill("^minor$");
    await eventually(() => page.locator("#matched").textContent(), `${cells[0]} → ${cells[1]} matched`);
    await page.reload();
    await eventually(() => page.locator(".changed-lines h2").textContent(), "main");
    await page.getByRole("link", { name: "Source and assembly" }).click();
    await page.locator("#source .row").first().waitFor();
    await page.getByRole("link", { name: "Overview" }).click();
    await page.locator("#hottest-lines .row").first().waitFor();
  });
}
