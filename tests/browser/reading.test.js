// Tests that source, loops and remarks can be read, and that each link opens the right code.
import assert from "node:assert/strict";
import {
  browserTest,
  breadcrumb,
  eventually,
  newLab,
  openFunction,
  share,
  showsItsEnd,
  sourceLine,
  visit,
} from "./support.js";

const lab = newLab();
lab.sh(`sed -i 's/400000000L/60000000L/' loop_forms.c; gcc -O2 -g loop_forms.c -o forms; strip forms -o stripped
  $CALLSITE record -o forms.callsite ./forms; $CALLSITE record -o stripped.callsite ./stripped
  sed -i 's/r < 60000/r < 20000/' two_instances.c; gcc -O3 -g -fopt-info-all=two.txt two_instances.c -o two
  $CALLSITE record -o two.callsite --remarks two.txt ./two
  sed -i 's/c, 30000/c, 10000/; s/fib(38/fib(30/; s/(500000)/(200000)/; s/ 5000)/ 500)/; s/ 200000;/ 20000;/' page.cpp
  g++ -O3 -g -fopt-info-all=page.txt page.cpp page_extern.cpp -o page; $CALLSITE record -o page.callsite --remarks page.txt ./page
  ./build.sh . dispatch; $CALLSITE record -o dispatch.callsite ./dispatch`);

const open = async (t, name, kind = "server") =>
  visit(t, await lab[kind](t, "-i", `${name}.callsite`), { viewport: { width: 1280, height: 900 } });
const lineOf = (file, text) => Number(lab.sh(`grep -n -F -m 1 '${text}' ${file} | cut -d : -f 1`));

for (const [name, kind] of [
  ["forms", "server"],
  ["stripped", "file"],
]) {
  browserTest(`each loop of ${name} opens at its own instructions`, async (t) => {
    const page = await open(t, name, kind);
    const loops = lab.json(`loops -i ${name}.callsite`).loops.slice(0, 3);
    assert.ok(loops.every((loop) => loop.copies.length === 1) && loops.length === 3);
    for (const [
      index,
      {
        copies: [{ address, instructions }],
      },
    ] of loops.entries()) {
      await page.getByRole("link", { name: "Loops" }).click();
      await page.locator("#loops .row").nth(index).locator(".share").first().click();
      await page.getByRole("link", { name: "Source and assembly" }).click();
      await eventually(
        () => page.locator("#assembly .highlighted .address").allTextContents(),
        (lit) => lit.length === instructions && lit.includes(address.toString(16)),
      );
      assert.match(await page.locator("#source [aria-selected=true]").textContent(), /^loop /);
    }
  });
}

browserTest(
  "tags do not cover code, a comment does not end a bracket, and the costs stay in sight",
  async (t) => {
    const page = await open(t, "page");
    await openFunction(page, "pipeline");
    await page.locator("#source").evaluate((list) => (list.scrollTop = 0));
    await page.locator("#source .tag.loop").first().waitFor();
    assert.equal(await page.locator("#source .row:has(.tag.loop):has(code)").count(), 0);
    const row = sourceLine(page, lineOf("page.cpp", "pa[i - 1]"));
    await page.locator("#source").evaluate((list) => (list.scrollLeft = 300));
    const [pane, cost] = [
      await page.locator("#source").boundingBox(),
      await row.locator(".total").boundingBox(),
    ];
    assert.ok((await row.locator("code").boundingBox()).x < pane.x + 100 && Math.abs(cost.x - pane.x) < 1);

    await page.locator("#source").evaluate((list) => list.scrollTo(0, 400));
    for (const text of ["(c[j] * 7", "comment at column zero", "c[j] ^= 5"]) {
      await eventually(
        () => sourceLine(page, lineOf("page.cpp", text)).locator(".brackets i:not(.opens, .closes)").count(),
        2,
      );
    }
  },
);

browserTest("a remark starts with its reason, and a line says if it has more", async (t) => {
  const page = await open(t, "page");
  await openFunction(page, "pipeline");
  const call = lab
    .json("annotate pipeline -i page.callsite")
    .lines.find((line) => line.text?.includes("external_gain"));
  assert.ok(call.remarks.some((remark) => remark.text.startsWith("not inlinable")));
  await page.locator("#source").evaluate((list) => (list.scrollTop = 100));
  await page
    .locator("#source .remark", { hasText: /^missed function body not available/ })
    .first()
    .waitFor();

  await page.route(/api\/listing/, async (route) => {
    const json = await (await fetch(route.request().url())).json();
    const remark = (number) => ({
      on_vectors: true,
      pass: "loop-vectorize",
      kind: "missed",
      text: `why ${number}`,
      reason: `why ${number}`,
      count: 1,
    });
    json.lines.find((line) => line.text?.includes("pa[i - 1]")).remarks = [1, 2, 3, 4, 5].map(remark);
    await route.fulfill({ json });
  });
  await page.reload();
  await page.locator("#source").evaluate((list) => (list.scrollTop = 0));
  const more = page.locator("#source .remark", { hasText: "and 3 more remarks" });
  assert.ok(await showsItsEnd(more));
  await more.click();
  assert.equal(await page.getByRole("region", { name: "Selected lines" }).locator(".remark").count(), 5);
});

browserTest(
  "the Remarks view has the reason for the scalar instance, and the calls without self cost",
  async (t) => {
    const two = await open(t, "two", "file");
    await two.getByRole("link", { name: "Remarks" }).click();
    await two.getByText("a loop in axpy is not vectorised").click();
    await eventually(() => two.locator(".details").textContent(), /Whynot vectorized: /);
    // The vectorised instance is no part of that row's cost.
    const { copies } = lab.json("loops axpy -i two.callsite").loops[0];
    const sum = (rows) => rows.reduce((sum, copy) => sum + copy.self, 0);
    const remarks = lab.json("remarks -i two.callsite");
    const scalar = sum(copies.filter((copy) => copy.vector_bits === 0));
    assert.ok(scalar < sum(copies));
    assert.equal(remarks.loops_not_vectorised.find((row) => row.function === "axpy").self, scalar);
    assert.equal(
      await two.locator("#remarks [aria-selected=true] .share").first().textContent(),
      share(scalar, remarks),
    );

    const page = await open(t, "page");
    await page.getByRole("link", { name: "Remarks" }).click();
    await page.getByRole("searchbox", { name: "Find a remark" }).fill("copies is not inlined into main");
    assert.equal(await page.locator("#remarks .row").count(), 1);
    await page.getByRole("searchbox").fill("early inline");
    assert.equal(await page.locator("#remarks .row").count(), 0);
  },
);

for (const kind of ["server", "file"]) {
  browserTest(
    `the ${kind} tells apart two calls on one line, and lists an inlined function to its end`,
    async (t) => {
      const page = await open(t, "two", kind);
      await openFunction(page, "main");
      await sourceLine(page, lineOf("two_instances.c", "churn(c, 1")).getByRole("button").click();
      const items = page.getByRole("menuitem").filter({ hasText: "churn" });
      assert.deepEqual(await items.locator(".tag").allTextContents(), [
        "inlined at column 21",
        "inlined at column 48",
      ]);
      const costs = await items.locator(".number").allTextContents();
      await items.last().click();
      await eventually(
        () => page.locator(".costs").textContent(),
        (text) => text.startsWith(costs[1]),
      );
      assert.ok(parseFloat(costs[0]) > 1.5 * parseFloat(costs[1]));
      assert.deepEqual((await page.locator("#source code").allTextContents()).slice(-2), [
        "    return s;",
        "}",
      ]);
    },
  );
}

browserTest("without propagation, the function's total and its file tabs are not propagated", async (t) => {
  const page = await open(t, "dispatch");
  await openFunction(page, "dispatch");
  await page.getByRole("switch", { name: "Propagate inlines" }).click();
  const report = lab.json("annotate dispatch --no-propagate -i dispatch.callsite");
  assert.ok(report.function.total < lab.json("annotate dispatch -i dispatch.callsite").function.total * 0.9);
  const shown = (cost) => share(cost, report) || "0.0%";
  await eventually(
    () => page.locator(".costs b").textContent(),
    (text) => text.startsWith(shown(report.function.total)),
  );
  const included = report.lines
    .filter((row) => row.file?.endsWith(".inc"))
    .reduce((sum, row) => sum + row.total, 0);
  assert.equal(
    await page.locator(".source .bar button").last().textContent(),
    `dispatch_tail.inc ${shown(included)}`,
  );
});

browserTest("a range of assembly that starts on a heading stays when the unit changes", async (t) => {
  const page = await open(t, "two");
  await openFunction(page, "axpy");
  await eventually(() => breadcrumb(page), ["axpy"]);
  for (const key of ["Home", "Shift+ArrowDown", "Shift+ArrowDown", "Shift+ArrowDown"])
    await page.locator("#assembly").press(key);
  const selection = () =>
    page.locator("#assembly [aria-selected=true]").evaluateAll((rows) => rows.map((row) => row.id));
  const before = await selection();
  await page.getByRole("combobox", { name: "Show costs as" }).selectOption("cost");
  await eventually(() => page.locator("#source .total:not(:empty)").last().textContent(), /s$/);
  assert.deepEqual([await selection(), before.length], [before, 4]);
});
