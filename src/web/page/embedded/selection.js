// Applies the page's filters to the stored samples, and groups those that remain by stack.

/** @import { Amount, Embedded, ProfileFacts, StackTraits, StoredEvent } from "../reports.js" */

/**
 * @typedef {Embedded & {about: ProfileFacts}} Profile
 * @typedef {Partial<Record<import("../state.js").Filter, string>>} Filters
 * @typedef {{node: number, traits: StackTraits, samples: number, total: number}} Stack
 * @typedef {ReturnType<typeof select>} Selection
 */

const ONLY_TWO_MOMENTS =
  "An exported file has the live memory only at the peak and at the end, so a time range cannot narrow it. " +
  "Clear the filters, or use `callsite view`.";

/**
 * @param {Profile} profile
 * @param {string} [name] the default is the event that the file was exported with
 */
export function eventNamed({ events }, name) {
  const stored = name ? events.find(({ event }) => event.name === name) : events[0];
  if (!stored) throw new Error(`The profile has no event \`${name}\`.`);
  return stored;
}

/**
 * @param {string | undefined} seconds
 * @param {number} absent
 */
function nanoseconds(seconds, absent) {
  if (Number.isNaN(Number(seconds ?? ""))) throw new Error("A time must be a number of seconds.");
  return seconds ? Math.round(Number(seconds) * 1e9) : absent;
}

/** @param {Amount} amount */
const isEmpty = ({ samples, total }) => samples === 0 && total === 0;

/**
 * @param {Profile} profile
 * @param {StoredEvent} stored
 * @param {Filters} filters
 */
export function select(profile, stored, { threads, process, from, to }) {
  if (stored.is_live && (from || to)) throw new Error(ONLY_TWO_MOMENTS);
  const [start, end] = [nanoseconds(from, 0), nanoseconds(to, Infinity)];
  const wanted = new Set(threads?.split(","));
  const keeps = profile.about.threads.map(
    (thread) =>
      (!threads || wanted.has(`${thread.tid}`) || wanted.has(thread.name)) &&
      (!process || [`${thread.pid}`, `${thread.pid}:${thread.process}`].includes(process)),
  );
  /** @type {Stack[]} */
  const stacks = stored.stacks.map((node, index) => ({
    node,
    traits: stored.traits[stored.stack_traits[index]],
    samples: 0,
    total: 0,
  }));
  const byThread = keeps.map((_, thread) => ({ thread, samples: 0, total: 0 }));
  const amount = { samples: 0, total: 0 };
  const { stack, time_step, thread, weight, count } = stored.samples;
  for (let sample = 0, time = 0; sample < stack.length; sample++) {
    time += time_step[sample];
    if (time < start || time >= end || !keeps[thread[sample]]) continue;
    for (const sum of [stacks[stack[sample]], byThread[thread[sample]], amount]) {
      sum.samples += count[sample];
      sum.total += weight[sample];
    }
  }
  return {
    profile,
    stored,
    amount,
    stacks: stacks.filter((each) => !isEmpty(each)),
    threads: byThread.filter((each) => !isEmpty(each)),
    isFiltered: Boolean(threads || process || from || to),
  };
}

/**
 * Applies the same filters to each of the other events that they can apply to.
 * @param {Profile} profile
 * @param {StoredEvent} reported
 * @param {Filters} filters
 */
export const selectOthers = (profile, reported, filters) =>
  profile.events
    .filter((stored) => stored !== reported && !(stored.is_live && (filters.from || filters.to)))
    .sort((a, b) => a.number - b.number)
    .map((stored) => select(profile, stored, filters));

/**
 * Returns the steps of a stack, the innermost first. Each has a location, and the edge that leads from it to its callee.
 * @param {Profile} profile
 * @param {Stack} stack
 */
export function stepsOf({ locations, edges, stack_locations, stack_callers, stack_edges }, stack) {
  const steps = [];
  /** @type {Embedded["edges"][0] | undefined} */
  let edge;
  for (let node = /** @type {number | null} */ (stack.node); node !== null; node = stack_callers[node]) {
    steps.push({ location: locations[stack_locations[node]], edge });
    edge = edges[stack_edges[node]];
  }
  return steps;
}

/**
 * Returns the frames of some steps, inlined ones included, the innermost first.
 * @param {Profile} profile
 * @param {ReturnType<typeof stepsOf>} steps
 */
export function framesOf(profile, steps) {
  const frames = [];
  for (const { location } of steps) for (const frame of location.frames) frames.push(profile.frames[frame]);
  return frames;
}
