// Fetches reports: from the server, or from the data that an exported file embeds.

/** @import { ProfileFacts, Responses } from "./reports.js" */
import { request } from "./connection.js";
import { notice, setChildren } from "./dom.js";
import { answerer } from "./embedded/answers.js";
import { holds, read } from "./embedded/chunks.js";
import { FILTERS, state } from "./state.js";

const MAX_CACHED = 300;

export const isExported = holds("about");
const answer = isExported ? await answerer(read) : undefined;

/** @type {Map<string, Promise<any>>} */
const cache = new Map();

/**
 * Returns the filters that a kind of report depends on. The timeline always draws every thread and all the time, and the
 * shares of its threads depend on every filter but that by thread.
 * @param {keyof Responses} kind
 * @returns {typeof FILTERS}
 */
function filtersOf(kind) {
  if (["about", "listing", "symbol", "changes", "changed"].includes(kind)) return [];
  if (kind === "threads") return FILTERS.filter((name) => name !== "threads");
  return kind === "activity" ? ["event"] : FILTERS;
}

/**
 * @template {keyof Responses} Kind
 * @param {Kind} kind
 * @param {(string | number)[]} parts
 * @returns {Promise<Responses[Kind]>}
 */
export async function fetchReport(kind, ...parts) {
  const path = [kind, ...parts].join("/");
  const filters = Object.fromEntries(filtersOf(kind).map((name) => [name, state()[name] ?? ""]));
  const url = `api/${path}?${new URLSearchParams(filters)}`;
  const report = cache.get(url) ?? answer?.(path, filters) ?? request(url);
  cache.set(url, report);
  report.catch(() => cache.delete(url));
  if (cache.size > MAX_CACHED) cache.delete(cache.keys().next().value ?? "");
  return report;
}

/**
 * Fetches source or assembly. Returns undefined if an exported file leaves it out.
 * @template {"listing" | "symbol"} Kind
 * @param {Kind} kind
 * @param {number} id
 */
export const fetchCode = async (kind, id) =>
  isExported && !holds(`${kind}/${id}`) ? undefined : fetchReport(kind, id);

/** @type {ProfileFacts} */
export const about = await fetchReport("about").catch((error) => {
  setChildren(document.body, notice(error.message));
  throw error;
});
