//! Interning stacks in the recording's tree of stacks.

use callsite_profile::{Caller, LocationId, Recording, Stack, StackId};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct StackTable(FxHashMap<Stack, StackId>);

impl StackTable {
    /// Interns the stack of these locations, as called from `caller`. They start with the innermost, and there is at least
    /// one.
    pub fn intern(
        &mut self,
        recording: &mut Recording,
        locations: impl DoubleEndedIterator<Item = LocationId>,
        mut caller: Caller,
    ) -> StackId {
        let mut innermost = StackId::default();
        for location in locations.rev() {
            let stack = Stack { location, caller };
            innermost = *self.0.entry(stack).or_insert_with(|| recording.stacks.push_and_get_key(stack));
            caller = Caller::Stack(innermost);
        }
        innermost
    }
}
