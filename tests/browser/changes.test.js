// Tests the Changes view, which compares two profiles.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { browserTest, eventually, newLab, showsItsEnd, sourceLine, visit } from "./support.js";

const lab = newLab();
lab.sh(`gcc -O2 -g two_parts.c -o app; $CALLSITE record -o before ./app 30
  sed -i '1i // moved' two_parts.c; gcc -O2 -g two_parts.c -o app; $CALLSITE record ./app 200`);

// In `edited`, the hottest line of `main` is as it was, and another line has lost most of its cost.
lab.sh(`mkdir rewrite; cp two_parts.c edit.c; gcc -O2 -g edit.c -o edit; $CALLSITE record -o unedited ./edit 200
  sed -i 's|minor(unit);|minor(unit / 10);  // @line:edited|' edit.c; gcc -O2 -g edit.c -o edit
  $CALLSITE record -o edited ./edit 200
  sed 's|.*@line:edited|    // A comment.\\n    spin(20);  // @line:replacement|' edit.c >rewrite/edit.c
  cp *.h rewrite; (cd rewrite; gcc -O2 -g edit.c -o edit; $CALLSITE record -o ../rewritten ./edit 200)
  $CALLSITE record -o failed -- sh -c './app 20; exit 3' || test $? = 3`);

// These profiles are written and not sampled, so their costs are exact.
const LONG_NAME = `${"a_very_long_name_".repeat(12)}with_an_end`;
const MARKUP = "<img src=x onerror=alert(1)>";
/** @param {number} work the cost of the one function that changes */
const stacks = (work) =>
  `main;work (src/work.c:7) ${work}\nmain;work (src/other.c:9) 3000\nmain;${LONG_NAME} 2900\nmain;${MARKUP} 100\n`;
writeFileSync(`${lab.folder}/old.folded`, stacks(4000));
writeFileSync(`${lab.folder}/new.folded`, stacks(14000));
lab.sh(`mkdir old new; $CALLSITE import -o old/runs old.folded old.folded old.folded
  $CALLSITE import -o new/runs new.folded new.folded new.folded`);
const EXACT = ["--base", "old/runs", "-i", "new/runs"];
const NARROW = { viewport: { width: 800, height: 768 } };

/** Returns the lines that `callsite diff` prints with these arguments. */
const terminal = (flags) => lab.sh(`COLUMNS=1000 $CALLSITE diff ${flags}`).split("\n");
const texts = (locator) => locator.locator("> *").allTextContents();
const functionRows = (page) => page.locator("#changed-functions .row");

/** Opens a view of a comparison, and waits until it is drawn. */
async function open(t, kind, flags, options) {
  const page = await visit(t, await lab[kind](t, ...flags), options);
  await page.locator('main[aria-busy="false"]').waitFor();
  return page;
}

/** Compares `unedited` with a later profile, and selects `main`, whose place in the table depends on the samples. */
async function openMain(t, kind, later) {
  const { id } = lab.json(`diff unedited ${later} --annotate main`).function;
  return visit(t, `${await lab[kind](t, "--base", "unedited", "-i", later)}#pick=${id}`);
}

/** Exports a flame graph, and opens it. */
function openSvg(t, flags, options) {
  lab.sh(`$CALLSITE export --format svg -o flame.svg ${flags}`);
  return visit(t, `file://${lab.folder}/flame.svg`, options);
}

for (const kind of ["server", "file"]) {
  browserTest(`the ${kind} leads with the verdict of the terminal, and names both profiles`, async (t) => {
    const page = await open(t, kind, EXACT);
    const [verdict, details] = terminal("old/runs new/runs");
    assert.match(verdict, /^slower: \+100% \(.* to .*\)$/);
    assert.match(details, /mean of 3 runs/);
    assert.deepEqual(await texts(page.locator(".changes > :first-child > div")), [verdict, details]);
    assert.deepEqual(await texts(page.locator(".profiles")), [
      ...["before", "old/runs", "", "3 runs"],
      ...["after", "new/runs", "", "3 runs"],
    ]);
  });

  browserTest(`the ${kind} has the columns of the Markdown, and each function's file`, async (t) => {
    const page = await open(t, kind, EXACT);
    await functionRows(page).first().waitFor();
    const titles = (await texts(page.locator("#changed-functions .titles"))).filter(Boolean);
    const header = terminal("old/runs new/runs --markdown").find((line) => line.startsWith("| "));
    const [name, file, ...costs] = header.slice(2).split(" | ");
    assert.deepEqual(titles, [...costs.slice(0, 4), name, file]);
    const work = functionRows(page).filter({ hasText: "work" });
    await eventually(
      async () => Promise.all((await work.all()).map(texts)),
      [
        ["+10,000", "4,000", "14,000", "+10,000", "+250%", "work", "work.c"],
        ["~", "3,000", "3,000", "~", "", "work", "other.c"],
      ],
    );
    await work.last().click();
    await eventually(() => page.locator(".changed-lines .bar .location").textContent(), "other.c");
    await functionRows(page).filter({ hasText: MARKUP }).click();
    await eventually(() => page.locator(".changed-lines h2").textContent(), MARKUP);
  });

  browserTest(
    `the ${kind} compares no functions if the comparison is invalid, unless it is of shares`,
    async (t) => {
      const flags = ["--base", "before", "-i", "failed"];
      const page = await open(t, kind, flags);
      const verdict = "invalid: the earlier program exited with 0, and the later with 3";
      assert.equal(await page.locator(".verdict h2").textContent(), verdict);
      assert.equal(await page.locator("main :is(.list, .flame)").count(), 0);
      assert.doesNotMatch(await page.locator("main").textContent(), /%|\d ms/);
      assert.deepEqual(await page.locator(".profiles code").allTextContents(), [
        "./app 30",
        "sh -c ./app 20; exit 3",
      ]);

      const shares = await open(t, kind, [...flags, "--normalize"]);
      assert.equal(await shares.locator(".verdict h2").textContent(), verdict);
      await eventually(() => functionRows(shares).first().textContent(), /%/);
      assert.ok(await shares.locator(".flame").isVisible());
    },
  );

  browserTest(
    `the ${kind} opens the source at the line that changed, or at the one that is selected`,
    async (t) => {
      const page = await openMain(t, kind, "edited");
      /** @param {string} marker */
      const expectSource = (marker) =>
        eventually(() => sourceLine(page, lab.line("edit.c", marker)).getAttribute("aria-selected"), "true");
      const selected = page.locator('#changed-lines .row[aria-selected="true"]');
      await eventually(() => selected.allTextContents(), /! *minor\(unit \/ 10\)/);
      await page.getByRole("link", { name: "Source and assembly" }).click();
      await expectSource("@line:edited");

      await page.goBack();
      await page.locator("#changed-lines .row", { hasText: "major(unit)" }).click();
      await page.keyboard.press("Enter");
      await expectSource("@line:major");
    },
  );

  browserTest(`the ${kind} shows the changes of the terminal, by function, frame and line`, async (t) => {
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

    await page.getByRole("searchbox").fill("minor");
    await eventually(() => page.locator("#matched").textContent(), `${cells[0]} → ${cells[1]} matched`);
    await page.reload();
    await eventually(() => page.locator(".changed-lines h2").textContent(), "main");
    await page.getByRole("link", { name: "Source and assembly" }).click();
    await page.locator("#source .row").first().waitFor();
    await page.getByRole("link", { name: "Overview" }).click();
    await page.locator("#hottest-lines .row").first().waitFor();
  });
}

browserTest("a line that was removed opens the code that took its place", async (t) => {
  const page = await openMain(t, "server", "rewritten");
  await page.locator("#changed-lines .row.removed", { hasText: "minor(unit)" }).dblclick();
  // Playwright gives Firefox two single clicks.
  if (t.browser === "Firefox") await page.keyboard.press("Enter");
  const replacement = sourceLine(page, lab.line("rewrite/edit.c", "@line:replacement"));
  await eventually(() => replacement.getAttribute("aria-selected"), "true");
});

browserTest("the costs follow --work, and the other views say that they do not", async (t) => {
  const page = await open(t, "server", [...EXACT, "--work", "1,2"]);
  const [verdict, details] = terminal("old/runs new/runs --work 1,2");
  assert.match(details, /10,000 → 10,000 for each unit of work/);
  assert.deepEqual(await texts(page.locator(".verdict > div")), [verdict, details]);
  const row = functionRows(page).filter({ hasText: "work.c" });
  await eventually(
    async () => (await texts(row)).slice(0, 5),
    ["+3,000", "4,000", "7,000", "+3,000", "+75%"],
  );
  await page.getByRole("link", { name: "Overview" }).click();
  await eventually(
    () => page.locator(".filter-notice").textContent(),
    "This view shows only the later profile, new/runs. Its costs are not divided by the work.",
  );
});

browserTest("every view of one profile says that it shows the sum of the runs", async (t) => {
  const page = await open(t, "server", EXACT, NARROW);
  const sum = page.getByText("the sum of 3 runs");
  assert.ok(!(await sum.isVisible()));
  for (const name of ["Overview", "Functions", "Loops", "Remarks"]) {
    await page.getByRole("link", { name }).click();
    await page.locator("nav [aria-current]", { hasText: name }).waitFor();
    assert.ok(await showsItsEnd(sum), name);
  }
  assert.ok(await (await open(t, "file", ["-i", "new/runs"])).getByText("the sum of 3 runs").isVisible());
  assert.equal(await (await open(t, "file", ["-i", "new.folded"])).getByText("the sum of").count(), 0);
  assert.match(
    await (await openSvg(t, "-i new/runs")).locator("#details").textContent(),
    /the sum of 3 runs$/,
  );
});

browserTest(
  "the view says that it applies the filters of the command line, and not those of the page",
  async (t) => {
    const page = await open(t, "server", ["--base", "before", "--focus", "minor"]);
    const notice = page.locator(".filter-notice");
    assert.match(
      await page.locator(".verdict").textContent(),
      /Both profiles are filtered by --focus minor\./,
    );
    assert.ok(!(await notice.isVisible()));
    const verdict = await page.locator(".verdict").textContent();

    await page.getByRole("link", { name: "Overview" }).click();
    await page.locator("#to").pressSequentially("0.1");
    await page.keyboard.press("Enter");
    await notice.getByRole("button").waitFor();
    await page.getByRole("link", { name: "Changes" }).click();
    await notice.getByText("does not apply to this view").waitFor();
    assert.equal(await page.locator(".verdict").textContent(), verdict);
    await notice.getByRole("button", { name: "Clear filters" }).click();
    await notice.waitFor({ state: "hidden" });
  },
);

for (const [size, options] of Object.entries({ wide: {}, narrow: NARROW })) {
  browserTest(
    `a ${size} window has both profiles, the keys and the legend, also when a frame is selected`,
    async (t) => {
      const page = await open(t, "server", EXACT, options);
      await page.locator(".flame canvas").click({ position: { x: 20, y: 9 } });
      await eventually(() => page.locator(".status").textContent(), /work\.c.*4,000 → 14,000/);
      const explained = {
        ".profiles": ["old/runs", "new/runs"],
        ".legend": ["costs less", "within the noise", "costs more", "as wide as its two costs"],
        ".changed-functions .key": ["~ within the noise", "what the compiler did differently"],
        ".changed-lines .key": ["+ new line", "− removed line", "! edited line", "~ within the noise"],
      };
      for (const [part, entries] of Object.entries(explained)) {
        for (const entry of entries) assert.ok(await showsItsEnd(page.locator(part).getByText(entry)), entry);
      }
    },
  );

  browserTest(`a ${size} window keeps the end of a long name`, async (t) => {
    const page = await open(t, "server", EXACT, options);
    await page.evaluate(() => {
      window.labels = [];
      CanvasRenderingContext2D.prototype.fillText = (text) => window.labels.push(text);
    });
    const row = functionRows(page).filter({ hasText: LONG_NAME });
    await row.click();
    await eventually(() => page.locator(".changed-lines h2").textContent(), LONG_NAME);
    assert.ok(await showsItsEnd(row.locator(".name")));
    assert.ok(await showsItsEnd(page.locator(".changed-lines h2 .name")));
    await eventually(
      () => page.evaluate(() => window.labels),
      (labels) => labels.some((label) => /^a_.*….*end$/.test(label)),
    );
  });
}

browserTest(
  "the SVG keeps its verdict in sight, names both profiles, and gives a search's share of each",
  async (t) => {
    const page = await openSvg(t, EXACT.join(" "), NARROW);
    const [verdict, details] = terminal("old/runs new/runs");
    await page.locator("#frames svg").first().hover();
    const lines = page.locator(".verdict, .facts");
    assert.deepEqual(await lines.allTextContents(), [verdict, details, "old/runs → new/runs"]);
    await page.keyboard.type("/work");
    assert.equal(
      await page.locator("#matched").textContent(),
      "Matched: 70.0% of the cost before, 85.0% after",
    );
    assert.ok(await showsItsEnd(page.locator("#matched")));
  },
);

browserTest("the SVG breaks a long verdict into lines that fit a narrow window", async (t) => {
  const page = await openSvg(t, "--base before -i before --work 1000000,1000000", NARROW);
  const lines = await page.locator(".verdict, .facts").all();
  assert.ok(lines.length > 3);
  for (const line of lines)
    assert.ok(await line.evaluate((text) => text.getBoundingClientRect().right < 800));
});

browserTest(
  "the SVG of an invalid comparison has the reason and no frames, unless it is of shares",
  async (t) => {
    const page = await openSvg(t, "--base before -i failed");
    assert.match(await page.locator(".verdict").textContent(), /^invalid: the earlier program exited with 0/);
    assert.equal(await page.locator("g, title").count(), 0);
    const shares = await openSvg(t, "--base before -i failed --normalize");
    assert.match(await shares.locator("#details").textContent(), /shares of the total/);
    assert.ok((await shares.locator("#frames svg").count()) > 0);
  },
);
