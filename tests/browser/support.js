// Helpers for the browser tests: a temporary folder to build and record in, and a headless Chromium.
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

/** Creates a temporary folder with copies of the test programs, and returns functions that work in it. */
export function newLab() {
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
    /** Returns the number of the line that holds a marker. */
    line: (file, marker) =>
      readFileSync(join(folder, file), "utf8")
        .split("\n")
        .findIndex((line) => line.split(/\s/).includes(marker)) + 1,
    /** Starts `callsite view` for the length of the test, and returns its URL. */
    async server(test, ...flags) {
      const child = spawn(CALLSITE, ["view", "--no-open", ...flags], {
        cwd: folder,
        stdio: ["ignore", "pipe", "ignore"],
      });
      test.after(() => child.kill());
      const [address] = await Promise.race([once(child.stdout, "data"), once(child, "exit")]);
      return String(address).trim();
    },
    /** Exports the page, and returns its URL. It takes the same arguments as `server`. */
    file(test, ...flags) {
      sh(`$CALLSITE export --format html -o page.html ${flags.join(" ")}`);
      return `file://${folder}/page.html`;
    },
  };
}

let browser;
after(async () => (await browser)?.close());

/** Opens a page. The test fails if the page logs an error, opens a dialog or requests anything from the network. */
export async function visit(test, url, options = {}) {
  browser ??= chromium.launch({
    executablePath:
      process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic"],
  });
  const page = await (await browser).newPage({ viewport: { width: 1366, height: 768 }, ...options });
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.stack));
  page.on(
    "console",
    (message) => ["error", "warning"].includes(message.type()) && errors.push(message.text()),
  );
  page.on("dialog", (dialog) => errors.push(`dialog: ${dialog.message()}`));
  page.on(
    "request",
    (request) => /^(file:|data:|http:\/\/127\.0\.0\.1:)/.test(request.url()) || errors.push(request.url()),
  );
  test.after(async () => {
    await page.close();
    assert.deepEqual(errors, []);
  });
  await page.goto(url);
  return page;
}

/** Waits until the result of `read` matches `expected`, which is a value, a regular expression or a predicate. */
export async function eventually(read, expected) {
  const matches = (value) =>
    typeof expected === "function"
      ? expected(value)
      : expected instanceof RegExp
        ? expected.test(value)
        : isDeepStrictEqual(value, expected);
  for (const started = Date.now(); ; await setTimeout(20)) {
    const value = await read();
    if (matches(value)) return value;
    assert.ok(Date.now() - started < 30_000, `${JSON.stringify(value)} never became ${expected}`);
  }
}

/** Formats a cost from a JSON report as the page formats its share of the event. */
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
/** The costs of a row. The parts of its total are left out, since their columns come and go with the samples. */
export const figures = (row) => row.locator(".figure:not(.part)").allTextContents();
export const breadcrumb = (page) => page.locator(".breadcrumb :is(a, h2)").allTextContents();

export async function openFunction(page, name) {
  await page.getByRole("link", { name: "Functions" }).click();
  await page.getByRole("searchbox", { name: "Find a function" }).fill(`^${name}$`);
  await page.locator("#functions a").first().click();
  await page.locator("#source .row").first().waitFor();
}
