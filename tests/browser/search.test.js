// Tests the search of the flame graph and of the tables, and the folding of frames.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { browserTest, eventually, newLab, visit } from "./support.js";

const lab = newLab();
writeFileSync(
  `${lab.folder}/stacks`,
  `main (/hidden/app.c:3);load (/hidden/app.c:10);[read] 300
main (/hidden/app.c:4);save (/hidden/app.c:20);[read] 200
main (/hidden/app.c:5);std::operator+ 15
main (/hidden/app.c:5);std::operator== 385
main (/hidden/app.c:6);__x64_sys_write_[k];vfs_write_[k] 100
`,
);
const runtime = Array.from({ length: 40 }, (_, level) => `tokio::poll${level}`).join(";");
writeFileSync(`${lab.folder}/buried`, `${runtime};handle (app.rs:3) 90\nmain (app.rs:9) 10\n`);

const open = async (t, input) => visit(t, await lab.server(t, "-i", input));
const status = (page) => page.locator(".status").textContent();

browserTest("a search is literal, unless its switch for regular expressions is on", async (t) => {
  const page = await open(t, "stacks");
  const matched = async (text) => {
    await page.getByRole("searchbox").fill(text);
    return page.locator("#matched").textContent();
  };
  assert.equal(await matched("[read]"), "50.0% matched");
  assert.equal(await matched("std::operator+"), "1.5% matched");
  await page.getByRole("button", { name: "Regex" }).click();
  assert.equal(await page.locator("#matched").textContent(), "40.0% matched");
  assert.equal(await matched("^(load|save)$"), "50.0% matched");
  assert.equal(await matched("operator("), "This is not a valid regular expression.");
});

browserTest("a search steps through its matches, and says which are outside the zoom", async (t) => {
  const page = await open(t, "stacks");
  await page.getByRole("searchbox").fill("[read]");
  for (const [key, cost] of [
    ["Enter", 30],
    ["Enter", 20],
    ["Enter", 30],
    ["Shift+Enter", 20],
  ]) {
    await page.keyboard.press(key);
    assert.ok((await status(page)).startsWith(`[read]${cost}.0%`));
  }
  assert.equal(await page.locator(".match-position").textContent(), "frame 2 of 2");
  await page.locator("#flame").press("Space");
  await eventually(() => page.locator(".match-outside").textContent(), "30.0% is outside the zoom.");
  await page.getByRole("button", { name: "Next match" }).click();
  assert.ok((await status(page)).startsWith("[read]30.0%"));
  assert.equal(await page.locator(".match-outside").textContent(), "");

  // A match inside another is a step too, although its cost counts once.
  await page.getByRole("searchbox").fill("ad");
  await eventually(() => page.locator(".match-position").textContent(), "in 3 frames");
  assert.equal(await page.locator("#matched").textContent(), "50.0% matched");
});

browserTest("a search says what it would match in folded frames, and unfolds them", async (t) => {
  const page = await open(t, "stacks");
  const folded = () => page.locator(".match-folded").textContent();
  await page.getByRole("searchbox").fill("vfs_write");
  await eventually(folded, "10.0% more is in folded frames. Unfold");
  await page.getByText("Fold libraries").click();
  await page.getByText("Fold kernel").waitFor({ state: "detached" });
  await page.getByRole("searchbox").fill("[read]");
  await eventually(folded, /^50.0% more/);
  await page.getByRole("link", { name: "Unfold" }).click();
  await eventually(() => page.locator("#matched").textContent(), "50.0% matched");
  await page.getByRole("searchbox").fill("vfs_write");
  assert.equal(await page.locator("#matched").textContent(), "10.0% matched");
});

browserTest("a table's search matches only what its rows show", async (t) => {
  const page = await open(t, "stacks");
  await page.getByRole("link", { name: "Functions" }).click();
  for (const [text, count] of [
    ["app.c", 3],
    ["hidden", 0],
    ["[read]", 1],
  ]) {
    await page.getByRole("searchbox", { name: "Find a function" }).fill(text);
    assert.equal(await page.locator("#functions .row").count(), count, text);
  }
});

browserTest("libraries start folded only where they would fill the first screen", async (t) => {
  const foldsLibraries = (page) => page.getByRole("switch", { name: "Fold libraries" }).isChecked();
  assert.ok(!(await foldsLibraries(await open(t, "stacks"))));
  const page = await open(t, "buried");
  assert.ok(await foldsLibraries(page));
  await page.locator("#flame").press("ArrowDown");
  assert.match(await status(page), /^handle/);
  await page.keyboard.press("f");
  await eventually(() => status(page), /^Click a frame/);
  await page.keyboard.press("ArrowDown");
  assert.match(await status(page), /^tokio::poll0/);
});
