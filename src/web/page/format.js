// Numbers and places as people read them. They are worded as in the terminal.

/** @import { EventTotal, SourceLine, Unit } from "./reports.js" */
import { about } from "./data.js";

/** @param {number} number */
export const grouped = (number) => number.toLocaleString("en-US");

/**
 * @param {number} number
 * @param {string} noun
 */
export const count = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} nanoseconds */
export function duration(nanoseconds) {
  const milliseconds = nanoseconds / 1e6;
  if (nanoseconds > 0 && milliseconds < 0.9995) return `${(milliseconds * 1e3).toFixed(0)} µs`;
  if (milliseconds < 999.5) return `${milliseconds.toFixed(0)} ms`;
  return `${(milliseconds / 1e3).toFixed(milliseconds < 99_995 ? 2 : 0)} s`;
}

/**
 * @param {number} amount
 * @param {Unit} unit
 */
export function cost(amount, unit) {
  if (unit === "nanoseconds") return duration(amount);
  if (unit === "occurrences") return grouped(amount);
  if (unit === "millionths") return (amount / 1e6).toLocaleString("en-US", { maximumFractionDigits: 6 });
  const power = Math.min(Math.floor(Math.log2(Math.max(amount, 1)) / 10), 4);
  return power === 0 ? `${amount} B` : `${(amount / 1024 ** power).toFixed(1)} ${"KMGT"[power - 1]}iB`;
}

/**
 * Only nothing is 0.0%, and only the whole is 100.0%.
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
  `${percent(amount, event.total)} (${cost(amount, event.unit)})`;

/** @param {number} id */
export const nameOf = (id) => about.functions[id].name;

/**
 * A name's last two parts, for where there is little room.
 * @param {string} name
 */
export const tail = (name) =>
  name.includes("::") ? name.split("::").slice(-2).join("::") : name.replace(/^[\w./-]*\//, "");

/**
 * Its last part, unless that is only the number of a closure.
 * @param {string} name
 */
export const bare = (name) => (name.includes("{") ? tail(name) : (tail(name).split("::").at(-1) ?? name));

/** @param {SourceLine} at */
export function fullPlace({ file, line }) {
  return file === null ? "" : about.files[file].path + (line === null ? "" : `:${line}`);
}

/**
 * Without its folders, but for one that tells a `mod.rs` from the others.
 * @param {SourceLine} at
 */
export function place(at) {
  const parts = fullPlace(at).split("/");
  const last = parts.at(-1) ?? "";
  const kept = /^(mod|lib)\.rs/.test(last) ? (parts.at(-2) === "src" ? 3 : 2) : 1;
  return parts.slice(-kept).join("/");
}

/** @param {number} bits */
export const width = (bits) => (bits > 0 ? `${bits}-bit` : "scalar");

/**
 * Text that is no regular expression, such as `operator(`, is looked for as it is.
 * @param {string} text
 * @returns {(name: string) => boolean}
 */
export function matcher(text) {
  const plain = text.toLowerCase();
  try {
    const pattern = new RegExp(text, "i");
    return (name) => pattern.test(name) || name.toLowerCase().includes(plain);
  } catch {
    return (name) => name.toLowerCase().includes(plain);
  }
}
