// Tests the ways from one place of the page to another: links, the address, Back, and the keyboard.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { CALLSITE, breadcrumb, browserTest, eventually, newLab, openFunction, visit } from "./support.js";

const lab = newLab();
const library = Array.from({ length: 12 }, (_, level) => `lib${level}`);
const many = Array.from(
  { length: 200 },
  (_, index) => `main (a.c:2);f${index} (a.c:${index + 50}) ${300 - index}\n`,
);
writeFileSync(
  `${lab.folder}/stacks`,
  `main (a.c:1);${library.join(";")};leaf (a.c:9) 1000\n${many.join("")}`,
);

async function open(t, fragment = "") {
  const page = await visit(t, `${await lab.server(t, "-i", "stacks")}#${fragment}`);
  await page.locator('main[aria-busy="false"]').waitFor();
  return page;
}
const selected = (page) => page.locator("#functions [aria-selected=true] .name").textContent();
const focused = (page) => page.evaluate(() => document.activeElement.id);

browserTest("a click on a caller or a callee selects it, and main is one click away", async (t) => {
  const page = await open(t, "tab=functions&find=leaf");
  await page.getByRole("group", { name: "Callers" }).getByRole("link", { name: "lib11" }).click();
  await eventually(() => selected(page), "lib11");
  await page.getByRole("group", { name: "Callees" }).getByRole("link", { name: "leaf" }).click();
  await eventually(() => selected(page), "leaf");
  await page.getByRole("group", { name: "Own code above it" }).getByRole("link", { name: "main" }).click();
  await eventually(() => page.locator(".details h2").textContent(), "main");
  await page.goBack();
  await eventually(() => selected(page), "leaf");
});

browserTest("the search box, the list and the address agree after a click on the tab", async (t) => {
  const page = await open(t, "tab=functions");
  await page.getByRole("searchbox").fill("f19");
  await page.getByRole("link", { name: "Functions" }).click();
  await eventually(() => page.getByRole("searchbox").inputValue(), "");
  assert.equal(await page.locator("#functions").getAttribute("aria-rowcount"), "215");
  assert.equal(await page.evaluate(() => location.hash), "#tab=functions");
  await page.goBack();
  await eventually(() => page.getByRole("searchbox").inputValue(), "f19");
  assert.equal(await page.locator("#functions .row").count(), 11);
});

browserTest("Back returns to the scroll position and the row, and keeps the theme", async (t) => {
  const page = await open(t, "tab=functions");
  const scrollTop = () => page.locator("#functions").evaluate((list) => list.scrollTop);
  await page.locator("#functions").evaluate((list) => (list.scrollTop = 2000));
  // A locator's click may scroll the list.
  const { x, y } = await page.locator("#functions").getByTitle("f80", { exact: true }).boundingBox();
  await page.mouse.click(x + 5, y + 5);
  await eventually(() => breadcrumb(page), ["f80"]);
  await page.keyboard.press("t");
  await page.goBack();
  await eventually(() => selected(page), "f80");
  await eventually(scrollTop, 2000);
  assert.equal(await page.evaluate(() => document.documentElement.style.colorScheme), "dark");
  assert.match(await page.evaluate(() => location.hash), /theme=dark/);
});

browserTest("Esc closes the help before it zooms out, and keys leave the focus where it was", async (t) => {
  const page = await open(t);
  for (const key of ["ArrowDown", "ArrowDown", "Space"]) await page.locator("#flame").press(key);
  const reset = page.getByRole("button", { name: "Reset zoom" });
  await eventually(() => reset.isEnabled(), true);
  await page.keyboard.press("?");
  await page.locator("#keys").waitFor();
  await page.keyboard.press("Escape");
  await page.locator("#keys").waitFor({ state: "hidden" });
  assert.deepEqual([await reset.isEnabled(), await focused(page)], [true, "flame"]);
  await page.keyboard.press("i");
  await eventually(() => reset.isEnabled(), false);
  assert.equal(await focused(page), "flame");
});

browserTest("a long breadcrumb marks the steps that it leaves out, and has them in a menu", async (t) => {
  const page = await open(t);
  await openFunction(page, "lib0");
  for (const name of library.slice(1, 7)) {
    await page.locator("#source .opener button").click();
    await page.getByRole("menuitem").click();
    await eventually(async () => (await breadcrumb(page)).at(-1), name);
  }
  assert.deepEqual(await page.locator(".breadcrumb > :visible").allTextContents(), [
    "lib0",
    "… 3 steps",
    "lib4",
    "lib5",
    "lib6",
  ]);
  await page.getByRole("button", { name: "3 steps" }).click();
  await page.getByRole("menuitem", { name: "lib2" }).click();
  await eventually(() => breadcrumb(page), ["lib0", "lib1", "lib2"]);
});

browserTest("a server that does not answer, or that has ended, gets a message", async (t) => {
  const server = spawn(CALLSITE, ["view", "--no-open", "-i", "stacks"], { cwd: lab.folder });
  t.after(() => server.kill("SIGKILL"));
  const page = await visit(t, String((await once(server.stdout, "data"))[0]).trim(), {
    expectedErrors: /ERR_|NetworkError/,
  });
  await page.locator(".hot-line").first().waitFor();
  server.kill("SIGSTOP");
  await page.getByRole("link", { name: "Functions" }).click();
  await page.getByRole("alert").getByText("does not answer").waitFor();
  server.kill("SIGCONT");
  await page.locator("#functions .row").first().waitFor();
  await page.getByRole("alert").waitFor({ state: "detached" });
  server.kill();
  await once(server, "exit");
  await page.getByRole("link", { name: "Loops" }).click();
  await page.getByText("is no longer running").waitFor();
});

browserTest("the address drops a selected row that the list no longer has", async (t) => {
  const page = await open(t, "tab=functions");
  await page.locator("#functions").press("ArrowDown");
  assert.match(await page.evaluate(() => location.hash), /pick=/);
  await page.getByRole("searchbox").fill("no such function");
  await eventually(() => page.evaluate(() => location.hash.includes("pick=")), false);
});
