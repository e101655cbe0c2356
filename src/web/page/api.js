// Fetches reports: from the server, or from the responses that an exported file embeds.

/** @import { ProfileFacts, Responses, Embedded, SourceLine } from "./reports.js" */
import { FILTERS, state } from "./state.js";

const MAX_CACHED = 300;

const embeddedBase64 = document.getElementById("embedded")?.textContent;
/** @type {Embedded | undefined} */
const embedded = embeddedBase64 ? await unpack(embeddedBase64) : undefined;
export const isExported = embedded !== undefined;

/** @param {string} base64 */
function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** @type {Map<string, Promise<any>>} */
const cache = new Map();

/** @param {string} url */
async function request(url) {
  const response = await fetch(url).catch(() => {
    throw new Error(
      "callsite view is no longer running. Start it again, and open the address that it prints.",
    );
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/**
 * Returns the filters that a kind of report depends on. The timeline always shows every thread and all the time.
 * @param {keyof Responses} kind
 * @returns {typeof FILTERS}
 */
function filtersOf(kind) {
  if (["about", "listing", "symbol", "changes", "changed"].includes(kind)) return [];
  return kind === "activity" ? ["event"] : FILTERS;
}

/**
 * @template {keyof Responses} Kind
 * @param {Kind} kind
 * @param {(string | number)[]} parts
 * @returns {Promise<Responses[Kind]>}
 */
export async function fetchReport(kind, ...parts) {
  const key = [kind, ...parts].join("/");
  if (embedded) {
    if (!Object.hasOwn(embedded.responses, key)) throw new Error("This file does not hold that report.");
    return /** @type {Responses[Kind]} */ (embedded.responses[key]);
  }
  const filters = filtersOf(kind);
  const url = `api/${key}?${new URLSearchParams(filters.map((name) => [name, state()[name] ?? ""]))}`;
  const report = cache.get(url) ?? request(url);
  cache.set(url, report);
  report.catch(() => cache.delete(url));
  if (cache.size > MAX_CACHED) cache.delete(cache.keys().next().value ?? "");
  return report;
}

/** @type {ProfileFacts} */
export const about = await fetchReport("about");

/**
 * A route names one instance of a function: a function's ID, then each call from there as `FILE.LINE.FUNCTION`.
 * @typedef {string[]} Route
 */

/** @param {SourceLine} at */
export const lineKey = (at) => `${at.file ?? ""}.${at.line ?? ""}`;

/**
 * @param {SourceLine} at
 * @param {number} callee
 */
export const routeStep = (at, callee) => `${lineKey(at)}.${callee}`;

/** @param {string} part one element of a route */
export const functionOf = (part) => Number(part.split(".").at(-1));

/**
 * Fetches the costs of the instance at the end of a route. Returns undefined if an exported file lacks them.
 * Such a file stores each inspection once, and maps the other routes that lead to it through `aliases`.
 * @param {Route} route
 */
export async function inspect(route) {
  if (!embedded) return fetchReport("inspection", ...route);
  const key = route.reduce(
    (key, part) => embedded.aliases[`${key}/${part}`] ?? `${key}/${part}`,
    "inspection",
  );
  return /** @type {Responses["inspection"] | undefined} */ (embedded.responses[key]);
}
