// A folder to build and record in, and a headless Chromium that fails on any error or network request.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after } from "node:test";
import { setTimeout } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { chromium } from "playwright-core";

export const ROOT = resolve(import.meta.dirname, "../..");
export const CALLSITE =
  process.env.CALLSITE ?? join(process.env.CARGO_TARGET_DIR ?? join(ROOT, "target"), "debug/callsite");

export function lab() {
  const folder = mkdtempSync(join(tmpdir(), "callsite-"));
  process.on("exit", () => rmSync(folder, { recursive: true }));
  for (const programs of ["workloads", "tests/programs"]) {
    cpSync(join(ROOT, programs), folder, { recursive: true, filter: (path) => !path.endsWith("/target") });
  }
  const options = {
    cwd: folder,
    env: { ...process.env, CALLSITE },
    encoding: "utf8",
    stdio: "pipe",
    maxBuffer: 1 << 28,
  };
  const sh = (script) => execFileSync("bash", ["-ec", script], options);
  return {
    folder,
    sh,
    json: (report) => JSON.parse(sh(`$CALLSITE ${report} --json`)),
    /** The number of the line that holds a marker. */
    line: (file, marker) =>
      readFileSync(join(folder, file), "utf8")
        .split("\n")
        .findIndex((line) => line.split(/\s/).includes(marker)) + 1,
    async server(test, ...flags) {
      const child = spawn(CALLSITE, ["view", "--no-open", ...flags], {
        cwd: folder,
        stdio: ["ignore", "pipe", "ignore"],
      });
      test.after(() => child.kill());
      const [address] = await Promise.race([once(child.stdout, "data"), once(child, "exit")]);
      return String(address).trim();
    },
    file(test, ...flags) {
      sh(`$CALLSITE export --format html -o page.html ${flags.join(" ")}`);
      return `file://${folder}/page.html`;
    },
  };
}

let browser;
after(async () => (await browser)?.close());

export async function visit(test, url, options = {}) {
  browser ??= chromium.launch({
    executablePath:
      process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic"],
  });
  const page = await (await browser).newPage({ viewport: { width: 1366, height: 768 }, ...options });
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on(
    "console",
    (message) => ["error", "warning"].includes(message.type()) && faults.push(message.text()),
  );
  page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`));
  page.on(
    "request",
    (request) => /^(file:|data:|http:\/\/127\.0\.0\.1:)/.test(request.url()) || faults.push(request.url()),
  );
  test.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

/** Waits until what `read` gives is `expected`, or fits it. */
export async function eventually(read, expected) {
  const fits = (value) =>
    typeof expected === "function"
      ? expected(value)
      : expected instanceof RegExp
        ? expected.test(value)
        : isDeepStrictEqual(value, expected);
  for (const started = Date.now(); ; await setTimeout(20)) {
    const value = await read();
    if (fits(value)) return value;
    assert.ok(Date.now() - started < 30_000, `${JSON.stringify(value)} never became ${expected}`);
  }
}

/** A share as the page words it, by the terminal's report. */
export function share(cost, { event }) {
  const percent = (cost * 100) / event.total;
  return cost === 0
    ? ""
    : percent < 0.05
      ? "<0.1%"
      : percent >= 99.95 && cost < event.total
        ? ">99.9%"
        : `${percent.toFixed(1)}%`;
}

export const sourceLine = (page, number) => page.locator(`#source .row[data-line="${number}"]`);
export const figures = (row) => row.locator(".figure").allTextContents();
export const breadcrumb = (page) => page.locator(".breadcrumb :is(a, h2)").allTextContents();

export async function openFunction(page, name) {
  await page.getByRole("link", { name: "Functions" }).click();
  await page.getByRole("searchbox", { name: "Find a function" }).fill(`^${name}$`);
  await page.locator("#functions a").first().click();
  await page.locator("#source .row").first().waitFor();
}
