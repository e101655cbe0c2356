// Adds up and orders costs.

/** @import { Breakdown } from "../reports.js" */
/** @import { Stack } from "./selection.js" */

/**
 * The cost of each key. A stack counts once for a key, however often recursion repeats that key in the stack.
 * @template Key, [Row=undefined]
 */
export class Tally {
  /** @type {Map<Key, {key: Key, row: Row, total: number, last?: Stack}>} */
  #entries = new Map();

  /**
   * Returns whether the stack is new for this key. All calls for one stack must be consecutive.
   * @param {Key} key
   * @param {Stack} stack
   * @param {Row} [row] describes the key. The first one is kept
   */
  add(key, stack, row) {
    const entry = getOrInsert(this.#entries, key, () => ({ key, row: /** @type {Row} */ (row), total: 0 }));
    if (entry.last === stack) return false;
    entry.total += stack.total;
    entry.last = stack;
    return true;
  }

  /** @param {Key} key */
  get = (key) => this.#entries.get(key)?.total ?? 0;

  entries = () => [...this.#entries.values()];
}

/**
 * @template Key, Value
 * @param {Map<Key, Value>} map
 * @param {Key} key
 * @param {() => NoInfer<Value>} create
 */
export function getOrInsert(map, key, create) {
  let value = map.get(key);
  if (value === undefined) map.set(key, (value = create()));
  return value;
}

/**
 * Adds a stack's cost to each part of a breakdown that the stack counts for.
 * @param {Breakdown} breakdown
 * @param {Stack} stack
 */
export function addParts(breakdown, { traits, total }) {
  for (const part of /** @type {(keyof Breakdown)[]} */ (Object.keys(traits.parts))) {
    if (traits.parts[part]) breakdown[part] = (breakdown[part] ?? 0) + total;
  }
}

/**
 * Sorts rows in place by a list of keys, in ascending order. null comes first.
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => (number | string | boolean | null)[]} keysOf
 */
export const sortBy = (rows, keysOf) =>
  rows.sort((first, second) => {
    const others = keysOf(second);
    for (const [index, key] of keysOf(first).entries()) {
      const other = others[index];
      if (key !== other) return key === null || (other !== null && key < other) ? -1 : 1;
    }
    return 0;
  });
