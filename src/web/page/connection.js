// Requests reports from `callsite view`, and says so when it does not answer.

import { make, withInlineCode } from "./dom.js";

/** A report may take any time, but a running server answers a ping within this many milliseconds. */
const PATIENCE = 3000;

const STOPPED = "`callsite view` is no longer running. Start it again, and open the address that it prints.";
const SILENT =
  "`callsite view` does not answer. It may be suspended, or its SSH tunnel may be down. The page keeps waiting.";

const banner = make("p", { class: "notice banner", role: "alert" }, ...withInlineCode(SILENT));
let pending = 0;
let isWatching = false;

/** Pings the server for as long as any request is waiting. */
async function watch() {
  isWatching = true;
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, PATIENCE));
    if (pending === 0) break;
    await fetch("ping", { signal: AbortSignal.timeout(PATIENCE) }).then(
      () => banner.remove(),
      () => pending > 0 && document.body.append(banner),
    );
  }
  isWatching = false;
}

/**
 * @param {string} url
 * @returns {Promise<unknown>}
 */
export async function request(url) {
  pending++;
  if (!isWatching) watch();
  try {
    const response = await fetch(url).catch(() => Promise.reject(new Error(STOPPED)));
    if (!response.ok) throw new Error(await response.text());
    return await response.json();
  } finally {
    pending--;
    banner.remove();
  }
}
