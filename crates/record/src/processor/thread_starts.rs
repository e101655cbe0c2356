//! Completing a chain of frame pointers that has reached the C library's start-up code.
//!
//! That code keeps no frame pointer, so the chain ends there. Its frames are the same in every stack of a process.

use super::locations::ProcessCode;
use crate::unwind::Frame;
use callsite_profile::LocationId;
use rustc_hash::FxHashMap;

/// The start-up code calls `main` or a thread's function at most this many calls away from the outermost frame.
const MAX_DEPTH: usize = 2;

#[derive(Default)]
pub struct ThreadStarts {
    /// The callers of each location that has been seen near the outermost frame, innermost first.
    callers: FxHashMap<LocationId, Vec<LocationId>>,
    /// Whether each of those locations that a chain has ended at is in start-up code.
    is_start_up: FxHashMap<LocationId, bool>,
}

impl ThreadStarts {
    /// `frames` must reach the outermost frame of a thread.
    pub fn learn(&mut self, frames: &[Frame]) {
        // One more frame is kept for `main`, which may have no frame pointer either.
        for index in frames.len().saturating_sub(MAX_DEPTH + 2)..frames.len().saturating_sub(1) {
            let callers = || frames[index + 1..].iter().map(|frame| frame.location).collect();
            self.callers.entry(frames[index].location).or_insert_with(callers);
        }
    }

    /// Adds the outermost frames if the last of `frames` is in start-up code, and returns whether it has done so.
    pub fn complete(&mut self, frames: &mut Vec<Frame>, code: &ProcessCode) -> bool {
        let Some((&last, callers)) =
            frames.last().and_then(|frame| self.callers.get_key_value(&frame.location))
        else {
            return false;
        };
        let calls_thread_function =
            || code.in_binary(last).is_some_and(|(binary, address)| binary.could_start_thread(address));
        let check =
            || code.is_near_thread_start(last) || callers.len() <= MAX_DEPTH && calls_thread_function();
        let is_start_up = *self.is_start_up.entry(last).or_insert_with(check);
        if is_start_up {
            frames.extend(callers.iter().copied().map(Frame::at));
        }
        is_start_up
    }
}
