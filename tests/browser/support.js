// A folder to build and record in, and a headless Chromium that fails on any error or network request.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after } from "node:test";
import { chromium } from "playwright-core";

export const ROOT = resolve(import.meta.dirname, "../..");
export const CALLSITE = process.env.CALLSITE ?? join(process.env.CARGO_TARGET_DIR ?? join(ROOT, "target"), "debug/callsite");

export function lab() {
  const folder = mkdtempSync(join(tmpdir(), "callsite-"));
  process.on("exit", () => rmSync(folder, { recursive: true }));
  for (const programs of ["workloads", "tests/programs"]) {
    cpSync(join(ROOT, programs), folder, { recursive: true, filter: (path) => !path.endsWith("/target") });
  }
  const options = { cwd: folder, env: { ...process.env, CALLSITE }, encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 28 };
  const sh = (script) => execFileSync("bash", ["-ec", script], options);
  return { folder, sh, json: (report) => JSON.parse(sh(`$CALLSITE ${report} --json`)) };
}

let browser;
after(async () => (await browser)?.close());

export async function visit(test, url, options = {}) {
  browser ??= chromium.launch({
    executablePath: process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic"],
  });
  const page = await (await browser).newPage({ viewport: { width: 1366, height: 768 }, ...options });
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => ["error", "warning"].includes(message.type()) && faults.push(message.text()));
  page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`));
  page.on("request", (request) => /^(file:|data:|http:\/\/127\.0\.0\.1:)/.test(request.url()) || faults.push(request.url()));
  test.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}
