//! Reusing the outer frames of a very deep stack.
//!
//! A traced thread is stopped while its stack is unwound, and a hundred thousand frames take several sampling periods.
//! The outer frames of such a stack seldom change between two samples, so unwinding ends where it reaches them.

use crate::unwind::Memory;
use callsite_profile::{LocationId, StackId};
use rustc_hash::FxHashSet;

/// A stack with fewer frames than this is quick to unwind, and is always unwound in full.
const MIN_FRAMES: usize = 2048;
/// This many frames in a row must be the same as in the earlier stack.
const MIN_MATCHING_FRAMES: usize = 256;

/// A frame as the unwinder found it.
#[derive(Clone, Copy, PartialEq)]
pub struct PlacedFrame {
    pub location: LocationId,
    pub stack_pointer: u64,
    /// The place in the stack that holds the address at which it continues.
    pub return_slot: Option<u64>,
}

/// A word of the stack that shows whether an outer frame is still there.
struct ReturnSlot {
    /// The index of the frame in `DeepStack::frames`.
    frame: usize,
    address: u64,
    value: Option<u64>,
}

/// The latest deep stack of one thread.
#[derive(Default)]
pub struct DeepStack {
    /// The frames, outermost first, each with the stack that ends in it.
    frames: Vec<(PlacedFrame, StackId)>,
    /// The return address of the outermost frame at each location. A recursion has few locations, and any other path
    /// to it differs in one of these.
    slots: Vec<ReturnSlot>,
    locations_with_slot: FxHashSet<LocationId>,
}

/// Follows the unwinding of one stack, to find where it joins the earlier one.
pub struct Matcher<'a> {
    earlier: Option<&'a DeepStack>,
    matching_frames: usize,
    /// The frames that have been unwound, innermost first.
    pub inner_frames: Vec<PlacedFrame>,
    /// How many of the earlier stack's frames are the callers of `inner_frames`.
    pub reused_frames: usize,
}

impl<'a> Matcher<'a> {
    pub fn new(earlier: Option<&'a DeepStack>) -> Self {
        Self { earlier, matching_frames: 0, inner_frames: Vec::new(), reused_frames: 0 }
    }

    /// Takes the next frame. Returns the stack of its callers, if they are known to be unchanged.
    pub fn callers_of(&mut self, frame: PlacedFrame, memory: &Memory) -> Option<StackId> {
        self.inner_frames.push(frame);
        let earlier = self.earlier?;
        let index = earlier.frames.partition_point(|(outer, _)| outer.stack_pointer > frame.stack_pointer);
        let is_same = earlier.frames.get(index).is_some_and(|(same, _)| *same == frame);
        self.matching_frames = if is_same { self.matching_frames + 1 } else { 0 };
        if self.matching_frames < MIN_MATCHING_FRAMES || index < MIN_FRAMES - MIN_MATCHING_FRAMES {
            return None;
        }
        let mut slots = earlier.slots.iter().take_while(|slot| slot.frame < index);
        if slots.any(|slot| memory.word(slot.address).ok() != slot.value) {
            self.earlier = None;
            return None;
        }
        self.reused_frames = index;
        Some(earlier.frames[index - 1].1)
    }
}

impl DeepStack {
    pub fn outermost_stack_pointer(&self) -> Option<u64> {
        self.frames.first().map(|(frame, _)| frame.stack_pointer)
    }

    pub fn is_worth_keeping(frames: usize) -> bool {
        frames >= MIN_FRAMES
    }

    /// Keeps the outermost `reused_frames`, and replaces the rest with `inner_frames`, which start with the outermost.
    pub fn update(
        &mut self,
        reused_frames: usize,
        inner_frames: impl Iterator<Item = (PlacedFrame, StackId)>,
        memory: &Memory,
    ) {
        while let Some(slot) = self.slots.pop_if(|slot| slot.frame >= reused_frames) {
            self.locations_with_slot.remove(&self.frames[slot.frame].0.location);
        }
        self.frames.truncate(reused_frames);
        for (frame, stack) in inner_frames {
            if let Some(address) = frame.return_slot
                && self.locations_with_slot.insert(frame.location)
            {
                self.slots.push(ReturnSlot {
                    frame: self.frames.len(),
                    address,
                    value: memory.word(address).ok(),
                });
            }
            self.frames.push((frame, stack));
        }
    }
}
