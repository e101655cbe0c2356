//! Recovering the frame pointer of a blocked thread.
//!
//! `/proc/PID/syscall` shows a blocked thread's stack pointer, but not its frame pointer. At most instructions the
//! distance between the two is fixed, so it can be learnt from the stacks whose registers are all known.

use callsite_binary::arch::Registers;
use callsite_binary::{Cfa, Step};
use callsite_profile::LocationId;
use rustc_hash::FxHashMap;

/// The distance from the stack pointer up to the frame pointer at each location. It is `None` if it has been seen to
/// vary, as it does after `alloca`.
#[derive(Default)]
pub struct FrameSizes(FxHashMap<LocationId, Option<u64>>);

impl FrameSizes {
    /// Notes the size of the frame if the frame pointer is known. Otherwise sets the frame pointer from the noted size.
    pub fn observe_or_restore(&mut self, location: LocationId, step: &Step, registers: &mut Registers) {
        let number = registers.roles().frame_pointer;
        let is_needed = matches!(step.cfa, Cfa::Offset(base, _) if base == number);
        let Some(stack_pointer) = registers.stack_pointer().filter(|_| is_needed) else { return };
        if let Some(frame_pointer) = registers.frame_pointer() {
            let size = Some(frame_pointer.wrapping_sub(stack_pointer));
            let known = self.0.entry(location).or_insert(size);
            if *known != size {
                *known = None;
            }
        } else if let Some(Some(size)) = self.0.get(&location) {
            registers.set(number, Some(stack_pointer.wrapping_add(*size)));
        }
    }
}
