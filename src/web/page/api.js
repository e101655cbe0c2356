// Asking for reports: of the server, or of the answers that an exported file holds.

/** @import { About, Answers, Kept, SourceLine } from "./reports.js" */
import { FILTERS, state } from "./state.js";

const REMEMBERED = 300;

const embedded = document.getElementById("kept")?.textContent;
/** @type {Kept | undefined} */
const kept = embedded ? await unpack(embedded) : undefined;
export const isExported = kept !== undefined;

/** @param {string} base64 */
function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** @type {Map<string, Promise<any>>} */
const remembered = new Map();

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
 * Those that a kind of answer depends on. The timeline always shows every thread and all the time.
 * @param {keyof Answers} kind
 * @returns {typeof FILTERS}
 */
function filtersOf(kind) {
  if (["about", "listing", "colours", "symbol", "changes", "changed"].includes(kind)) return [];
  return kind === "activity" ? ["event"] : FILTERS;
}

/**
 * @template {keyof Answers} Kind
 * @param {Kind} kind
 * @param {(string | number)[]} parts
 * @returns {Promise<Answers[Kind]>}
 */
export async function ask(kind, ...parts) {
  const key = [kind, ...parts].join("/");
  if (kept) {
    if (!Object.hasOwn(kept.answers, key)) throw new Error("This file does not hold that report.");
    return /** @type {Answers[Kind]} */ (kept.answers[key]);
  }
  const filters = filtersOf(kind);
  const url = `api/${key}?${new URLSearchParams(filters.map((name) => [name, state()[name] ?? ""]))}`;
  const answer = remembered.get(url) ?? request(url);
  remembered.set(url, answer);
  answer.catch(() => remembered.delete(url));
  if (remembered.size > REMEMBERED) remembered.delete(remembered.keys().next().value ?? "");
  return answer;
}

/** @type {About} */
export const about = await ask("about");

/**
 * A function, then each call that leads on from it as `FILE.LINE.FUNCTION`.
 * @typedef {string[]} Route
 */

/** @param {SourceLine} at */
export const lineKey = (at) => `${at.file ?? ""}.${at.line ?? ""}`;

/**
 * @param {SourceLine} at
 * @param {number} callee
 */
export const step = (at, callee) => `${lineKey(at)}.${callee}`;

/** @param {string} part of a route */
export const functionOf = (part) => Number(part.split(".").at(-1));

/**
 * An exported file holds each inspection once, whichever routes lead to it.
 * @param {Route} route
 */
export async function inspect(route) {
  if (!kept) return ask("inspection", ...route);
  const key = route.reduce((key, part) => kept.same[`${key}/${part}`] ?? `${key}/${part}`, "inspection");
  return /** @type {Answers["inspection"] | undefined} */ (kept.answers[key]);
}
