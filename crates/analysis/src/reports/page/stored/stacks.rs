//! The tree of the selected stacks, with the frames, the instruction and the loop of each location.

use crate::queries::kernel;
use crate::queries::select::Selection;
use crate::reports::loops::{self, LoopCache, LoopCopy, SourceLoop};
use crate::reports::remarks::CallEdge;
use callsite_profile::{
    Caller, Frame, FunctionId, InstantiationId, LocationId, ModuleId, SourceLine, StackId, SymbolId,
};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use serde::Serialize;
use std::num::NonZeroU32;

/// A table in which each distinct row has one index.
pub type Distinct<Row> = IndexSet<Row, FxBuildHasher>;

/// The rows of these tables refer to one another by index.
#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct StackTables {
    frames: Vec<StoredFrame>,
    locations: Vec<StoredLocation>,
    machine_loops: Vec<StoredLoop>,
    edges: Vec<StoredEdge>,
    /// This column and the next two have a row for each node of the tree. A node comes after its caller.
    stack_locations: Vec<usize>,
    stack_callers: Vec<Option<usize>>,
    /// What the step from the caller to this node counts for.
    stack_edges: Vec<usize>,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
struct StoredFrame {
    function: FunctionId,
    instantiation: InstantiationId,
    at: SourceLine,
    call_column: Option<NonZeroU32>,
    inlined: bool,
    tail_call: bool,
    kernel: bool,
    own: bool,
    /// Whether the frame is in one of the user's binaries, and no debug information tells whose code it is.
    may_be_own: bool,
}

#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
struct StoredLocation {
    /// The inline chain, the innermost frame first.
    frames: Vec<usize>,
    module: ModuleId,
    symbol: SymbolId,
    /// The index of the instruction in its symbol.
    instruction: Option<usize>,
    /// The innermost loop that is running.
    machine_loop: Option<usize>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
struct StoredLoop {
    source_loop: usize,
    /// The index of this loop among the copies of its source loop.
    copy: usize,
    parent: Option<usize>,
    symbol: SymbolId,
    /// The inline chain of the loop's statement.
    frames: Vec<usize>,
}

#[derive(Default, PartialEq, Eq, Hash, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
struct StoredEdge {
    /// The call that was not inlined, if the caller has own code.
    call: Option<CallEdge>,
    /// The name under which the caller's loop lists the call, if the caller is in a loop.
    name_in_loop: Option<String>,
}

impl StoredFrame {
    fn new(selection: &Selection, frame: &Frame) -> Self {
        Self {
            function: frame.function,
            instantiation: frame.instantiation,
            at: frame.at,
            call_column: frame.call_column,
            inlined: frame.is_inlined(),
            tail_call: frame.is_tail_call(),
            kernel: kernel::is_kernel(selection.profile, frame),
            own: selection.ownership.is_own(&selection.profile.tables, frame),
            may_be_own: selection.ownership.lacks_line_and_may_be_own(frame),
        }
    }
}

/// The selected stacks and those of all their callers, each after its caller.
fn with_callers(selection: &Selection) -> Distinct<StackId> {
    let mut seen = FxHashSet::default();
    for weighted in &selection.stacks {
        selection.profile.recording.stacks_from(weighted.stack).find(|stack| !seen.insert(*stack));
    }
    let mut stacks = Distinct::from_iter(seen);
    stacks.sort_unstable();
    stacks
}

impl StackTables {
    /// Also returns the IDs of the stored stacks, in their order. `source_loops` are all loops that have a cost, and `calls`
    /// has an entry for every step of every stack.
    pub fn new<'p>(
        selection: &Selection<'p>,
        cache: &LoopCache<'p>,
        source_loops: &[SourceLoop],
        calls: &FxHashMap<(LocationId, LocationId), Option<CallEdge>>,
    ) -> (Self, Distinct<StackId>) {
        let profile = selection.profile;
        let (recording, tables) = (&profile.recording, &profile.tables);
        let decoded_at = |location: LocationId| cache.get(selection, tables.resolved[location].symbol);
        let mut frames = Distinct::default();
        let mut store_frame = |frame: Frame| frames.insert_full(StoredFrame::new(selection, &frame)).0;

        let copies = source_loops.iter().flat_map(|each| &each.copies).map(|copy| (copy.symbol, copy.number));
        let copies = Distinct::<LoopCopy>::from_iter(copies);
        let mut machine_loops = Vec::new();
        for (source_loop, each) in source_loops.iter().enumerate() {
            for (copy, &loops::MachineLoop { symbol, number, .. }) in each.copies.iter().enumerate() {
                let decoded = cache.get(selection, symbol);
                let parent = decoded.loops.loops[number]
                    .parent
                    .and_then(|parent| copies.get_index_of(&(symbol, parent)));
                let frames = decoded.names[number].chain.iter().copied().map(&mut store_frame).collect();
                machine_loops.push(StoredLoop { source_loop, copy, parent, symbol, frames });
            }
        }

        let stacks = with_callers(selection);
        let (mut locations, mut edges) = (Distinct::default(), Distinct::default());
        let (mut stack_locations, mut stack_callers, mut stack_edges) = (Vec::new(), Vec::new(), Vec::new());
        for stack in stacks.iter().map(|id| recording.stacks[*id]) {
            let caller = if let Caller::Stack(caller) = stack.caller { Some(caller) } else { None };
            let edge = caller.map(|caller| recording.stacks[caller].location).map(|call| StoredEdge {
                call: calls.get(&(call, stack.location)).copied().flatten(),
                name_in_loop: (decoded_at(call).loop_at(profile, call))
                    .map(|_| loops::callee_name(profile, decoded_at(call), call, stack.location)),
            });
            stack_locations.push(locations.insert_full(stack.location).0);
            stack_callers.push(caller.and_then(|caller| stacks.get_index_of(&caller)));
            stack_edges.push(edges.insert_full(edge.unwrap_or_default()).0);
        }

        let locations = Vec::from_iter(locations.into_iter().map(|location| {
            let (symbol, decoded) = (tables.resolved[location].symbol, decoded_at(location));
            StoredLocation {
                frames: tables.chain(location).map(&mut store_frame).collect(),
                module: tables.symbols[symbol].module,
                symbol,
                instruction: decoded.code.index_at(recording.locations[location].address),
                machine_loop: decoded
                    .loop_at(profile, location)
                    .and_then(|number| copies.get_index_of(&(symbol, number))),
            }
        }));
        let (frames, edges) = (Vec::from_iter(frames), Vec::from_iter(edges));
        (
            Self { frames, locations, machine_loops, edges, stack_locations, stack_callers, stack_edges },
            stacks,
        )
    }
}
