// Finds the frames of the instance that a route leads to.

/** @import { SourceLine, StoredFrame, StoredLocation } from "../reports.js" */
/** @import { Route } from "../routes.js" */
/** @import { Profile, Stack } from "./selection.js" */
import { callOf, functionOf } from "../routes.js";
import { framesOf, stepsOf } from "./selection.js";

/**
 * One frame of the route's function in one stack.
 * @typedef {object} Hit
 * @property {Stack} stack
 * @property {StoredFrame} frame
 * @property {StoredLocation} location the instruction whose inline chain holds the frame
 * @property {"self" | "inlined" | "calls"} kind which of the line's costs the stack adds to
 * @property {StoredFrame | undefined} callee
 * @property {StoredFrame | undefined} caller
 *
 * @typedef {{function: number, at: SourceLine, call_column: number | null}} Site
 * @typedef {ReturnType<typeof scopeOf>} Scope
 */

/**
 * @param {Profile} profile
 * @param {Route} route
 */
export function scopeOf(profile, route) {
  const id = functionOf(route.at(-1) ?? "");
  const calls = route
    .slice(1)
    .map((step, index) => ({ caller: functionOf(route[index]), ...callOf(step) }))
    .reverse();

  /**
   * Whether the frame at `depth` is of the function, and the frames above it follow the route as far as they reach.
   * @param {Site[]} frames
   * @param {number} depth
   */
  const follows = (frames, depth) =>
    frames[depth].function === id &&
    calls.every(({ caller, at, column }, step) => {
      const [below, above] = [frames[depth + step], frames[depth + step + 1]];
      if (!above) return true;
      const isAtCall = above.function === caller && above.at.file === at.file && above.at.line === at.line;
      return isAtCall && (column === null || column === below.call_column);
    });

  /** @param {Site[]} frames the frames of a whole stack @param {number} depth */
  const admits = (frames, depth) => depth + calls.length < frames.length && follows(frames, depth);

  // Most stacks do not have the function at all, and one pass over the tree tells which do.
  const inLocation = profile.locations.map(({ frames }) =>
    frames.some((frame) => profile.frames[frame].function === id),
  );
  const inStack = new Uint8Array(profile.stack_callers.length);
  profile.stack_callers.forEach((caller, node) => {
    inStack[node] = inLocation[profile.stack_locations[node]] ? 1 : caller === null ? 0 : inStack[caller];
  });

  /**
   * Calls `visit` for each frame in scope. The frames of one stack come together.
   * @param {Stack[]} stacks
   * @param {(hit: Hit) => void} visit
   */
  function forEachHit(stacks, visit) {
    for (const stack of stacks.filter(({ node }) => inStack[node])) {
      const steps = stepsOf(profile, stack);
      const frames = framesOf(profile, steps);
      let step = 0;
      frames.forEach((frame, depth) => {
        if (admits(frames, depth)) {
          const kind = step > 0 ? "calls" : depth > 0 ? "inlined" : "self";
          visit({
            stack,
            frame,
            location: steps[step].location,
            kind,
            callee: frames[depth - 1],
            caller: frames[depth + 1],
          });
        }
        if (!frame.inlined) step++;
      });
    }
  }

  return { id, follows, admits, forEachHit };
}
