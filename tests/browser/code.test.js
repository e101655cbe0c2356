// Tests the code view with real clicks, both from the server and from an exported file.
import assert from "node:assert/strict";
import { before, describe } from "node:test";
import {
  breadcrumb,
  browserTest,
  eventually,
  figures,
  newLab,
  openFunction,
  share,
  sourceLine,
  visit,
} from "./support.js";

/** Runs the shell script `prepare` once, then runs `check` on the served page and on the exported page. */
function testServerAndFile(title, prepare, check) {
  describe(title, () => {
    const lab = newLab();
    before(() => lab.sh(prepare));
    for (const kind of ["server", "file"]) {
      browserTest(kind, async (t) => check(await visit(t, await lab[kind](t)), lab));
    }
  });
}

testServerAndFile(
  "eigen: propagation moves the cost to the marked lines",
  "./build.sh . eigen; $CALLSITE record -e cpu-clock -e page-faults -- ./eigen",
  async (page, { json, line }) => {
    await page.locator(".hot-line", { hasText: "score" }).first().click();
    const marked = json("annotate score")
      .lines.filter((row) => row.text?.includes("@line:"))
      .sort((a, b) => b.total - a.total);
    assert.ok(marked[0].inlined > marked[0].self);
    for (const flag of ["--no-propagate", ""]) {
      await page.getByRole("switch", { name: "Propagate inlines" }).click();
      const report = json(`annotate score ${flag}`);
      for (const row of report.lines.filter((row) => row.text?.includes("@line:"))) {
        const expected = [
          ...[row.total, row.self, row.inlined, row.calls].map((cost) => share(cost, report)),
          share(row.other_costs[0].total, { event: report.other_events[0] }),
        ];
        await eventually(() => figures(sourceLine(page, row.line)), expected);
      }

      // Each instruction of the line is highlighted, or counted by a button as scrolled out of view.
      const hottest = sourceLine(page, marked[0].line);
      await hottest.locator("code").hover();
      const counted = () =>
        page.evaluate(() => {
          const list = document.querySelector("#assembly");
          const [top, bottom] = [
            list.getBoundingClientRect().top + 20,
            list.getBoundingClientRect().top + list.clientHeight,
          ];
          const highlighted = [...list.querySelectorAll(".highlighted")]
            .map((row) => row.getBoundingClientRect())
            .filter((row) => row.top >= top - 10 && row.bottom <= bottom);
          return [...document.querySelectorAll(".assembly .offscreen:not([hidden])")].reduce(
            (sum, button) => sum + parseInt(button.textContent.slice(2)),
            highlighted.length,
          );
        });
      await eventually(
        counted,
        json(`annotate score --asm --line ${marked[0].line} ${flag}`).instructions.length,
      );
    }

    // An instruction leads back to its line, and along its chain into the library.
    await sourceLine(page, marked[0].line).locator("code").click();
    const { instructions } = json(`annotate score --asm --line ${marked[0].line}`);
    const hot = instructions.reduce((a, b) => (b.cost > a.cost ? b : a));
    await page
      .locator("#assembly .row", { hasText: hot.address.toString(16) })
      .locator(".address")
      .click();
    assert.equal(await page.locator("#source .highlighted").getAttribute("data-line"), `${marked[0].line}`);
    const chain = page.getByRole("group", { name: "Chain" }).locator("a");
    assert.deepEqual(
      await chain.locator(".name").allTextContents(),
      hot.chain.map((step) => step.function),
    );
    await chain.first().click();
    await eventually(async () => (await breadcrumb(page)).length, hot.owner + 1);
    assert.equal(
      await page.locator("#source [aria-selected=true]").first().getAttribute("data-line"),
      `${hot.chain[0].line}`,
    );

    await openFunction(page, "fill");
    const faults = json("annotate fill --event page-faults");
    const touching = faults.lines.reduce((a, b) => (b.total > a.total ? b : a));
    assert.ok(
      touching.text.includes("@line:") &&
        line("eigen.cpp", touching.text.match(/@line:\S+/)[0]) === touching.line,
    );
    await eventually(
      async () => (await figures(sourceLine(page, touching.line))).at(-1),
      share(touching.total, faults),
    );
  },
);

testServerAndFile(
  "dispatch: the menu steps into mix under decode",
  "./build.sh . dispatch; $CALLSITE record -- ./dispatch",
  async (page, { json }) => {
    await openFunction(page, "dispatch");
    for (const [caller, callee] of [
      ["dispatch", "decode"],
      ["decode", "mix"],
    ]) {
      const row = json(`annotate ${caller}`).lines.find((row) =>
        row.callees.some((each) => each.name === callee),
      );
      await sourceLine(page, row.line).getByRole("button").click();
      await page.getByRole("menuitem").filter({ hasText: callee }).click();
      await eventually(async () => (await breadcrumb(page)).at(-1), callee);
    }
    const [scoped, all] = [json("annotate mix --scope decode --asm"), json("annotate mix")];
    assert.ok(scoped.function.total < all.function.total / 2);
    assert.ok((await page.locator(".costs").textContent()).startsWith(share(scoped.function.total, scoped)));
    for (const row of scoped.lines) {
      assert.equal((await figures(sourceLine(page, row.line)))[0], share(row.total, scoped));
    }
    assert.match(
      await page.locator(".assembly .bar").textContent(),
      new RegExp(`^${scoped.instructions.length} instructions`),
    );

    // The address holds the scope, and both Back and the breadcrumb lead out of it.
    await page.reload();
    await eventually(
      async () => (await breadcrumb(page)).map((text) => text.split(":")[0]),
      ["dispatch", "decode", "mix"],
    );
    await page.goBack();
    await eventually(async () => (await breadcrumb(page)).at(-1), "decode");
    await page.locator(".breadcrumb a").first().click();
    await eventually(() => breadcrumb(page), ["dispatch"]);

    await page.getByRole("button", { name: "dispatch_tail.inc" }).click();
    const whole = json("annotate dispatch");
    const included = whole.lines.filter((row) => row.file?.endsWith(".inc"));
    await sourceLine(page, included[0].line).locator(".line-number").click();
    await sourceLine(page, included.at(-1).line)
      .locator(".line-number")
      .click({ modifiers: ["Shift"] });
    const sum = included.reduce((sum, row) => sum + row.total, 0);
    assert.equal(
      await page.getByRole("region", { name: "Selected lines" }).locator(".amount").textContent(),
      share(sum, whole),
    );
  },
);

testServerAndFile(
  "sorter: the first screen leads to the culprit",
  "cd sorter; unset CARGO_TARGET_DIR; $CALLSITE cargo --remarks -o ../profile.callsite",
  async (page, { line, json }) => {
    const culprit = line("sorter/records/src/lib.rs", "@line:rank");
    assert.match(
      await page.locator(".hot-line").first().textContent(),
      /@line:rank.*records::rank.*main.rs:.*sorter::main/,
    );
    await page.locator(".hot-line").first().click();
    await eventually(() => breadcrumb(page), ["records::rank"]);
    assert.equal(
      await page.locator("#source [aria-selected=true]").first().getAttribute("data-line"),
      `${culprit}`,
    );
    await page.locator("#assembly .highlighted").first().waitFor();
    await page.locator("#source .keyword, #source .type").first().waitFor();
    assert.ok(await sourceLine(page, culprit).locator(".brackets i").count());
    assert.ok(await page.locator("#assembly path").count());

    // The keyboard reaches the same line, and then the tables.
    await page.keyboard.press("1");
    await page.locator("#hottest-lines:focus").waitFor();
    await page.keyboard.press("ArrowDown");
    await page.keyboard.press("Enter");
    await eventually(() => breadcrumb(page), ["records::rank"]);
    for (const [key, id, count] of [
      ["3", "loops", json("loops").loops.length],
      ["2", "functions", json("top").functions.length],
    ]) {
      await page.keyboard.press(key);
      assert.equal(await page.locator(`#${id}`).getAttribute("aria-rowcount"), `${count + 1}`);
    }
    await page.keyboard.press("4");
    await page.getByRole("searchbox", { name: "Find a remark" }).fill("^missed$");
    await page.getByRole("button", { name: "Regex" }).click();
    await page.locator("#remarks a").first().click();
    await page.getByRole("region", { name: "Selected lines" }).locator(".remark").first().waitFor();
  },
);
