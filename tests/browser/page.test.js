// Tests the flame graph, the tables and the filters, and the requests that the server refuses.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { test } from "node:test";
import {
  CALLSITE,
  breadcrumb,
  browserTest,
  eventually,
  newLab,
  openFunction,
  share,
  visit,
} from "./support.js";

const MARKUP = "</script><img src=x onerror=alert(1)>";

browserTest("the flame graph zooms, searches, inverts and keeps markup as text", async (t) => {
  const lab = newLab();
  writeFileSync(`${lab.folder}/${"<i>"}`, `main;parse;next_[i];next 20\nmain;parse 5\nmain;${MARKUP} 75\n`);
  for (const kind of ["server", "file"]) {
    const page = await visit(t, await lab[kind](t, "-i", kind === "file" ? "'<i>'" : "<i>"));
    const canvas = page.locator("#flame canvas");
    const click = async (share, row) =>
      canvas.click({ position: { x: (await canvas.boundingBox()).width * share, y: row * 19 + 9 } });
    const selected = () => page.locator(".status").textContent();
    await click(0.5, 1);
    await eventually(selected, (text) => text.startsWith(`${MARKUP}75.0%`));
    await page.getByRole("button", { name: "Reset zoom" }).click();
    await click(0.9, 1);
    await eventually(selected, /^parse25.0%/);
    await click(0.1, 2);
    await eventually(selected, /^nextinlined20.0%/);
    await page.goBack();
    await eventually(selected, /^parse25.0%/);
    await page.getByRole("searchbox").fill("nex");
    assert.equal(await page.locator("#matched").textContent(), "20.0% matched");
    await page.getByText("Inverted").click();
    await eventually(selected, /^Click a frame/);
    await click(0.85, 0);
    await eventually(selected, /^next20.0%/);

    await page.getByRole("link", { name: "Functions" }).click();
    await eventually(() => page.locator(".details h2").textContent(), MARKUP);
    await page.getByRole("button", { name: "function", exact: true }).click();
    assert.deepEqual(await page.locator("#functions .name").allTextContents(), [
      MARKUP,
      "main",
      "next",
      "parse",
    ]);
    await page.locator("#functions .row", { hasText: "parse" }).locator(".share").first().click();
    await eventually(
      () => page.locator(".details .link-row").allTextContents(),
      ["25.0%maincall", "20.0%nextinlined"],
    );
    await openFunction(page, "parse");
    assert.match(
      await page.locator(".code").textContent(),
      /There are no lines for this code.*folded stacks, a format without machine code/s,
    );
    assert.equal(await page.locator("h1").textContent(), "<i>");
  }
});

for (const kind of ["server", "file"])
  browserTest(`the ${kind} filters by time, thread and event as the terminal does`, async (t) => {
    const lab = newLab();
    lab.sh(
      "gcc -O2 -g two_parts.c -o program; $CALLSITE record -e cpu-clock -e page-faults -- sh -c './program 100; ./program 40'",
    );
    const page = await visit(t, await lab[kind](t));
    async function assertFiltered(flags) {
      const [lines, top] = [lab.json(`lines ${flags}`), lab.json(`top ${flags}`)];
      await page.getByRole("link", { name: "Overview" }).click();
      await eventually(
        () => page.locator(".hot-line .share").first().textContent(),
        share(lines.lines[0].cost, lines),
      );
      await page.getByRole("link", { name: "Functions" }).click();
      await eventually(
        () => page.locator("#functions .row").first().locator(".share").allTextContents(),
        [top.functions[0].self, top.functions[0].total].map((cost) => share(cost, top)),
      );
      return lines.selected.total / lines.event.total;
    }

    const { x, y, width } = await page.locator("#timeline").boundingBox();
    await page.mouse.move(x + width * 0.2, y + 5);
    await page.mouse.down();
    await page.mouse.move(x + width * 0.6, y + 5, { steps: 4 });
    await page.mouse.up();
    const [from, to] = [await page.locator("#from").inputValue(), await page.locator("#to").inputValue()];
    assert.ok((await assertFiltered(`--time ${from}..${to}`)) < 0.9);
    assert.equal(await page.locator(".filter-notice .tag").textContent(), `from ${from} s to ${to} s`);
    const inRange = lab.json(`top --by thread --time ${from}..${to}`);
    const first = inRange.functions.filter((row) => row.tid === inRange.functions[0].tid);
    assert.equal(
      await page
        .locator(".threads button", { hasText: `${first[0].tid}` })
        .locator(".number")
        .textContent(),
      share(
        first.reduce((sum, row) => sum + row.total, 0),
        inRange,
      ),
    );
    await page.getByRole("button", { name: "Clear filters" }).click();

    const { tid } = lab.json("info").threads[1];
    await page.locator(".threads button", { hasText: `${tid}` }).click();
    assert.ok((await assertFiltered(`--thread ${tid}`)) < 0.5);
    assert.equal(await page.locator(".filter-notice .tag").textContent(), `thread program (${tid})`);
    await openFunction(page, "major");
    const major = lab.json(`annotate major --thread ${tid}`);
    assert.ok((await page.locator(".costs").textContent()).startsWith(share(major.function.total, major)));
    await page.getByRole("button", { name: "Clear filters" }).click();

    await page.getByRole("link", { name: "Functions" }).click();
    await page.getByRole("link", { name: "By module" }).click();
    const modules = lab.json("top --by module");
    await eventually(
      () => page.locator("#modules .row", { hasText: "program" }).locator(".share").allTextContents(),
      ["self", "total"].map((cost) =>
        share(modules.functions.find((row) => row.name.endsWith("/program"))[cost], modules),
      ),
    );
    await page.getByRole("link", { name: "By process" }).click();
    const processes = lab.json("top --by process");
    await eventually(
      () => page.locator("#processes .share").first().textContent(),
      share(processes.functions[0].total, processes),
    );
    await page.getByRole("link", { name: "Keep only this process" }).click();
    await assertFiltered(`--process ${processes.functions[0].pid}`);
    await page.getByRole("button", { name: "Clear filters" }).click();

    await page.getByRole("combobox", { name: "Event" }).selectOption("page-faults");
    await page.getByRole("link", { name: "Functions" }).click();
    const faults = lab.json("top --event page-faults");
    await eventually(
      () => page.locator("#functions .share").first().textContent(),
      share(faults.functions[0].self, faults),
    );
  });

browserTest("an exported file holds its source as text, and can leave it out", async (t) => {
  const lab = newLab();
  lab.sh(
    `sed -i 's|// @line:spin|// ${MARKUP}|' spin.h; gcc -O2 -g two_parts.c -o program; $CALLSITE record -e cpu-clock -e page-faults -- ./program`,
  );
  const embedded = () => JSON.stringify(lab.exported());
  const page = await visit(t, lab.file(t), { colorScheme: "dark" });
  await page.locator(".hot-line", { hasText: MARKUP }).click();
  await page.locator("#source .comment", { hasText: MARKUP }).waitFor();
  assert.ok(embedded().includes("sink += i"));

  const withoutSource = await visit(t, lab.file(t, "--no-source"));
  await withoutSource.locator(".hot-line").first().click();
  await eventually(() => breadcrumb(withoutSource), ["spin"]);
  assert.match(await withoutSource.locator(".source .notice").textContent(), /--no-source/);
  assert.ok((await withoutSource.locator("#assembly .row").count()) > 5 && !embedded().includes("sink += i"));
});

browserTest("a function of 20,000 instructions has elements only for the visible ones", async (t) => {
  const lab = newLab();
  const body = "if (sink & 1) sink += 3; else sink *= 5;\n".repeat(4000);
  writeFileSync(
    `${lab.folder}/huge.c`,
    `#include "spin.h"\nint main(void) {\nwhile (cpu_milliseconds() < 300) for (int i = 0; i < 50; i++) {\n${body}}\n}\n`,
  );
  lab.sh("gcc -O1 -g huge.c -o huge; $CALLSITE record -- ./huge");
  const page = await visit(t, await lab.server(t));
  await openFunction(page, "main");
  const { instructions } = lab.json("annotate main --asm");
  await page.locator("#assembly").press("End");
  assert.equal(
    await page.locator("#assembly [aria-selected=true] .address").textContent(),
    instructions.at(-1).address.toString(16),
  );
  assert.ok(instructions.length > 20_000 && (await page.locator(".row").count()) < 150);
});

test("the server answers only to loopback names, under its secret path", async (t) => {
  const lab = newLab();
  lab.sh("echo 'main 1' >stacks");
  const env = { ...process.env, DISPLAY: "", WAYLAND_DISPLAY: "", BROWSER: "" };
  const server = spawn(CALLSITE, ["view", "-i", "stacks"], { cwd: lab.folder, env });
  t.after(() => server.kill());
  let stderr = "";
  server.stderr.on("data", (text) => (stderr += text));
  const { port, pathname, href } = new URL(String((await once(server.stdout, "data"))[0]));
  const status = async (path, host = `127.0.0.1:${port}`) =>
    (
      await once(get({ host: "127.0.0.1", port, path, headers: { host }, agent: false }), "response")
    )[0].resume().statusCode;
  assert.deepEqual(
    [
      await status(pathname),
      await status(`${pathname}api/about`, "localhost:9000"),
      await status(pathname, "profile.example"),
    ],
    [200, 200, 403],
  );
  for (const path of [
    "/",
    "/api/about",
    `/${"0".repeat(32)}/`,
    `${pathname}stacks`,
    `${pathname}../stacks`,
  ]) {
    assert.equal(await status(path), 404, path);
  }
  for (const path of ["symbol/99", "listing/-1", "inspection/0/1", "lines?from=soon", "lines?event=none"]) {
    assert.equal(await status(`${pathname}api/${path}`), 400, path);
  }
  assert.ok(
    readFileSync("/proc/net/tcp", "utf8").includes(
      `0100007F:${Number(port).toString(16).toUpperCase().padStart(4, "0")} 00000000:0000 0A`,
    ),
  );
  assert.throws(() => lab.sh(`$CALLSITE view -i stacks --port ${port}`), /cannot listen on port/);
  await eventually(
    () => stderr,
    (text) => text.includes(href) && text.includes(`ssh -N -L ${port}:127.0.0.1:${port} `),
  );
  server.kill("SIGINT");
  assert.deepEqual(await once(server, "exit"), [0, null]);
});

for (const kind of ["server", "file"]) {
  browserTest(
    `the ${kind} tells apart two programs of one process, within the command line's filter`,
    async (t) => {
      const lab = newLab();
      lab.sh(`gcc -O2 -g two_parts.c -o parts
      $CALLSITE record -- bash -c 'for ((i = 0; i < 30000; i++)); do :; done; exec ./parts 30'`);
      const rows = lab.json("top --by process");
      const [shell, parts] = ["bash", "parts"].map((name) =>
        rows.functions.find((row) => row.name.startsWith(name)),
      );
      const page = await visit(t, `${await lab[kind](t)}#tab=functions&by=process`);
      await page.locator("#processes .row", { hasText: "bash" }).click();
      await page.getByRole("link", { name: "Keep only this process" }).click();
      await page
        .locator(".filter-notice", { hasText: `process bash (${shell.pid})` })
        .getByText(share(shell.total, rows))
        .waitFor();

      const narrowed = await visit(t, `${await lab[kind](t, "--process", "parts")}#process=${parts.pid}`);
      await narrowed.locator(".filter-notice").getByText(share(parts.total, rows)).waitFor();
    },
  );
}
