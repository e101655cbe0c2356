// Formats numbers, names and source locations in the same way as the terminal reports.

/** @import { EventTotal, SourceLine, Unit } from "./reports.js" */
import { about } from "./api.js";

/** @param {number} number */
export const withSeparators = (number) => number.toLocaleString("en-US");

/** @param {string} noun */
export const pluralOf = (noun) => noun + (noun.endsWith("s") ? "es" : "s");

/**
 * @param {number} number
 * @param {string} noun
 */
export const plural = (number, noun) => `${withSeparators(number)} ${number === 1 ? noun : pluralOf(noun)}`;

/** @param {number} nanoseconds */
export function duration(nanoseconds) {
  const milliseconds = nanoseconds / 1e6;
  if (nanoseconds > 0 && nanoseconds < 999.5) return `${nanoseconds.toFixed(0)} ns`;
  if (nanoseconds > 0 && milliseconds < 0.9995) return `${(milliseconds * 1e3).toFixed(0)} µs`;
  if (milliseconds < 999.5) return `${milliseconds.toFixed(0)} ms`;
  return `${(milliseconds / 1e3).toFixed(milliseconds < 99_995 ? 2 : 0)} s`;
}

/**
 * @param {number} amount
 * @param {Unit} unit
 */
export function formatCost(amount, unit) {
  if (unit === "nanoseconds") return duration(amount);
  if (unit === "occurrences") return withSeparators(amount);
  if (unit === "millionths") return (amount / 1e6).toLocaleString("en-US", { maximumFractionDigits: 6 });
  const power = Math.min(Math.floor(Math.log2(Math.max(amount, 1)) / 10), 4);
  return power === 0 ? `${amount} B` : `${(amount / 1024 ** power).toFixed(1)} ${"KMGT"[power - 1]}iB`;
}

/**
 * Formats a share. Rounding never gives 0.0% or 100.0%: those appear only when they are exact.
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  const share = (part * 100) / Math.max(whole, 1);
  if (part > 0 && share < 0.05) return "<0.1%";
  return part < whole && share >= 99.95 ? ">99.9%" : `${share.toFixed(1)}%`;
}

/**
 * @param {number} amount
 * @param {EventTotal} event
 */
export const shareAndCost = (amount, event) =>
  `${percent(amount, event.total)} (${formatCost(amount, event.unit)})`;

/** @param {number} id */
export const nameOf = (id) => about.functions[id].name;

/**
 * Splits a name at each `::` that is not within template arguments.
 * @param {string} name
 */
function components(name) {
  const parts = [""];
  let depth = 0;
  for (const token of name.split(/(::|<|>)/)) {
    depth = Math.max(depth + Number(token === "<") - Number(token === ">"), 0);
    if (token === "::" && depth === 0) parts.push("");
    else parts[parts.length - 1] += token;
  }
  return parts;
}

/**
 * Returns the last two components of a name, such as `Vec::push`.
 * @param {string} name
 */
export const shortName = (name) =>
  name.includes("::") ? components(name).slice(-2).join("::") : name.replace(/^[\w./-]*\//, "");

/**
 * Returns the last component of a name. A closure keeps two, because its number alone says nothing.
 * @param {string} name
 */
export const baseName = (name) =>
  name.includes("{") ? shortName(name) : (components(shortName(name)).at(-1) ?? name);

/**
 * A place in the source, with its file as a path. The reports of a comparison have these, since two profiles share no IDs.
 * @typedef {{file: string | null, line: number | null}} Position
 */

/**
 * @param {SourceLine} at
 * @returns {Position}
 */
export const positionOf = ({ file, line }) => ({ file: file === null ? null : about.files[file].path, line });

/** @param {Position} position */
export const fullPosition = ({ file, line }) =>
  file === null ? "" : file + (line === null ? "" : `:${line}`);

/**
 * Returns `file:line` without folders. A `mod.rs` or `lib.rs` keeps the folder that identifies it.
 * @param {Position} position
 */
export function shortPosition(position) {
  const parts = fullPosition(position).split("/");
  const last = parts.at(-1) ?? "";
  const partCount = /^(mod|lib)\.rs/.test(last) ? (parts.at(-2) === "src" ? 3 : 2) : 1;
  return parts.slice(-partCount).join("/");
}

/** @param {SourceLine} at */
export const fullLocation = (at) => fullPosition(positionOf(at));

/** @param {SourceLine} at */
export const shortLocation = (at) => shortPosition(positionOf(at));

/**
 * Names the vector width of a loop's costliest copy, and says if a tenth of the cost or more has another.
 * @param {{ vector_bits: number, is_scalable: boolean, total: number, in_other_widths?: number }} loop
 */
export function vectorWidth({ vector_bits, is_scalable, total, in_other_widths = 0 }) {
  const width = is_scalable ? "scalable (SVE)" : vector_bits > 0 ? `${vector_bits}-bit` : "scalar";
  return in_other_widths > total / 10 ? `partly ${width}` : width;
}
