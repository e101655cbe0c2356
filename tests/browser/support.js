// Helpers for the browser tests: a temporary folder to build and record in, and headless browsers.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { gunzipSync } from "node:zlib";
import { chromium, firefox } from "playwright-core";

export const ROOT = resolve(import.meta.dirname, "../..");
export const CALLSITE =
  process.env.CALLSITE ?? join(process.env.CARGO_TARGET_DIR ?? join(ROOT, "target"), "debug/callsite");

const labs = [];
process.on("exit", () => labs.forEach((folder) => rmSync(folder, { recursive: true })));

/** Creates a temporary folder with copies of the test programs, and returns functions that work in it. */
export function newLab() {
  const folder = mkdtempSync(join(tmpdir(), "callsite-"));
  labs.push(folder);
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
    /** Returns everything that the last exported page holds, by path. */
    exported() {
      const chunks = readFileSync(`${folder}/page.html`, "utf8").matchAll(/data-paths="[^"]*">([^<]*)/g);
      return Object.assign(
        {},
        ...[...chunks].map(([, base64]) => JSON.parse(gunzipSync(Buffer.from(base64, "base64")))),
      );
    },
  };
}

const onPath = (command) => execFileSync("sh", ["-c", `command -v ${command}`], { encoding: "utf8" }).trim();
const LAUNCHERS = {
  Chromium: () =>
    chromium.launch({
      executablePath: process.env.CHROMIUM ?? onPath("chromium"),
      args: ["--disable-gpu", "--disable-quic"],
    }),
  // This channel drives an unpatched Firefox, by WebDriver BiDi. package.json pins Playwright, because later
  // versions send a command that Firefox ESR does not know: `emulation.setMediaFeaturesOverride`.
  Firefox: () =>
    firefox.launch({ channel: "moz-firefox", executablePath: process.env.FIREFOX ?? onPath("firefox-esr") }),
};
const browsers = {};
after(() => Promise.all(Object.values(browsers).map(async (browser) => (await browser).close())));

/** Declares a test that runs once in each browser. */
export function browserTest(title, check) {
  for (const browser of Object.keys(LAUNCHERS))
    test(`${title}, in ${browser}`, (t) => check(Object.assign(t, { browser })));
}

/**
 * Opens a page. The test fails if the page logs an error, opens a dialog or requests anything from the network.
 * `expectedErrors` matches the errors that the test provokes.
 */
export async function visit(test, url, { expectedErrors = /^$/, ...options } = {}) {
  browsers[test.browser] ??= LAUNCHERS[test.browser]();
  const page = await (
    await browsers[test.browser]
  ).newPage({ viewport: { width: 1366, height: 768 }, ...options });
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
    assert.deepEqual(
      errors.filter((error) => !expectedErrors.test(error)),
      [],
    );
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
  await page.getByRole("searchbox", { name: "Find a function" }).fill(name);
  await page.locator("#functions").getByTitle(name, { exact: true }).first().click();
  await page.locator("#source .row").first().waitFor();
}

/** Whether the last character of an element's text is drawn inside the window, and is not cut off or covered. */
export const showsItsEnd = (locator) =>
  locator.evaluate((element) => {
    element.scrollIntoView({ block: "center" });
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    while (walker.nextNode());
    const [text, range] = [walker.currentNode, new Range()];
    range.setStart(text, text.length - 1);
    range.setEnd(text, text.length);
    const { x, y, width, height } = range.getBoundingClientRect();
    return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
  });
