// Tests how the page shows the frames that are restored for tail calls.
import assert from "node:assert/strict";
import { browserTest, eventually, newLab, share, sourceLine, visit } from "./support.js";

browserTest("a restored frame is marked, and leads to the line of its jump", async (t) => {
  const lab = newLab();
  lab.sh("gcc -O2 -g tail_calls.c tail_call_library.c -o program; $CALLSITE record ./program 60");
  const report = lab.json("annotate second --focus case_chain");
  const line = lab.line("tail_calls.c", "@line:second");
  const { calls } = report.lines.find((row) => row.line === line);
  assert.ok(calls > report.function.total / 2);
  for (const kind of ["server", "file"]) {
    const page = await visit(t, await lab[kind](t, "--focus", "case_chain"));
    await eventually(() => page.locator(".legend").textContent(), /tail call/);
    const status = () => page.locator(".status").textContent();
    /** Moves down the flame graph to a function, and returns the tags that it has. */
    const tagsOf = async (name) => {
      for (let steps = 0; !(await status()).startsWith(name); steps++) {
        assert.ok(steps < 20, `${name} is missing`);
        await page.locator("#flame").press("ArrowDown");
      }
      return page.locator(".status .tag").allTextContents();
    };
    assert.deepEqual(await tagsOf("case_chain"), []);
    assert.deepEqual(await tagsOf("second"), ["tail call"]);
    await page.locator("#flame").press("Enter");
    await eventually(
      () => sourceLine(page, line).textContent(),
      (text) => text.includes(share(calls, report)),
    );
  }
});
