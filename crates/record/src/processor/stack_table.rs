//! Interning stacks in the recording's tree of stacks.

use crate::events::HeldStack;
use callsite_profile::{Caller, LocationId, Recording, Stack, StackId};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct StackTable {
    ids: FxHashMap<Stack, StackId>,
    /// The stacks that have been given to a sampler.
    held: FxHashMap<StackId, HeldStack>,
}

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
            innermost = *self.ids.entry(stack).or_insert_with(|| recording.stacks.push_and_get_key(stack));
            caller = Caller::Stack(innermost);
        }
        innermost
    }

    /// Returns a reference to this stack that stays valid in later intervals.
    pub fn hold(&mut self, stack: StackId) -> HeldStack {
        self.held.entry(stack).or_insert_with(|| HeldStack::new(stack)).clone()
    }

    /// The stacks that a sampler still refers to.
    pub fn into_held(self) -> impl Iterator<Item = HeldStack> {
        self.held.into_values().filter(HeldStack::is_shared)
    }

    /// Takes over a stack from the table of the interval before. `id` is that of its copy in this table.
    pub fn adopt(&mut self, held: HeldStack, id: StackId) {
        held.set_id(id);
        self.held.insert(id, held);
    }
}
