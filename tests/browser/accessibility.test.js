// Checks every view with axe-core, in both themes.
import assert from "node:assert/strict";
import axe from "axe-core";
import { browserTest, newLab, openFunction, visit } from "./support.js";

const lab = newLab();
lab.sh(`gcc -O2 -g -fopt-info-all=remarks.txt two_parts.c -o app; $CALLSITE record -o before ./app 20
  $CALLSITE record -e cpu-clock -e page-faults --remarks remarks.txt ./app 60`);

for (const theme of ["light", "dark"]) {
  browserTest(`no view breaks a rule of WCAG 2.1 AA in the ${theme} theme`, async (t) => {
    const page = await visit(t, `${lab.file(t, "--base", "before")}#theme=${theme}&from=0&find=m`);
    await page.evaluate(axe.source);
    const violations = [];
    async function check(view, selector) {
      await page.locator(`main[aria-busy="false"] ${selector}`).first().waitFor();
      const results = await page.evaluate(() =>
        window.axe.run({
          runOnly: ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa"],
          resultTypes: ["violations"],
        }),
      );
      assert.ok(results.passes.length > 10);
      for (const { id, nodes } of results.violations)
        violations.push(`${view}: ${id}: ${nodes[0].html} ${nodes[0].failureSummary}`);
    }
    await check("Changes", "#changed-lines .row");
    for (const [name, selector] of [
      ["Overview", ".hot-line"],
      ["Loops", "#loops .row"],
      ["Remarks", "#remarks .row"],
      ["Functions", ".details .link-row"],
    ]) {
      await page.getByRole("link", { name }).click();
      await check(name, selector);
    }
    await openFunction(page, "major");
    await page.locator("#source .opener button").first().click();
    await check("Source", ".menu");
    assert.deepEqual(violations, []);
  });
}
