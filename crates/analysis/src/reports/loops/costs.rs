//! Charges each sample to the loops that contain its instruction, and to those that contain each call above it.

use super::decoded::{LoopCopy, LoopKey, SymbolLoops};
use crate::queries::call_tree::{Path, Totals};
use crate::queries::scope::Scope;
use crate::queries::select::Selection;
use crate::queries::symbols;
use crate::queries::tally::Tally;
use callsite_profile::{
    Frame, FrameKind, InstanceId, LocationId, ModuleKind, Profile, SymbolId, Synthetic, Table,
};
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::collections::BTreeMap;

/// The name under which a loop's list of calls shows the time in the kernel that no call instruction led to: page
/// faults, interrupts and inline `syscall` instructions.
pub const KERNEL: &str = "[kernel]";

#[derive(Default)]
pub struct Costs {
    /// The cost of each machine loop's instructions, outside its inner loops.
    pub self_costs: Tally<LoopCopy>,
    /// The same, with the calls of those instructions.
    pub copy_totals: Totals<LoopCopy>,
    /// The cost of each source loop, with its inner loops and its calls.
    pub totals: Totals<LoopKey>,
    /// The same totals, split by the instance that holds the loop's statement.
    pub by_instance: Totals<(LoopKey, SymbolId, InstanceId)>,
    /// The cost of the real calls that each loop makes outside its inner loops, by the name of the callee.
    pub calls: FxHashMap<LoopKey, Totals<String>>,
}

/// A machine loop that is running at some location.
struct Running<'a> {
    decoded: &'a SymbolLoops<'a>,
    copy: LoopCopy,
    key: LoopKey,
}

impl Costs {
    pub fn of(
        selection: &Selection,
        scope: Option<&Scope>,
        decoded: &BTreeMap<SymbolId, &SymbolLoops>,
    ) -> Self {
        let (profile, tree) = (selection.profile, selection.call_tree());
        // These are the loops of each location, innermost first.
        let running: Table<LocationId, OnceCell<Vec<Running>>> =
            profile.recording.locations.iter().map(|_| OnceCell::new()).collect();
        let running_at = |location: LocationId| {
            running[location].get_or_init(|| running_loops(profile, decoded, location))
        };
        let (mut costs, mut names) = (Self::default(), FxHashMap::default());
        // Each node has its location, and its innermost loop if that is in scope.
        let mut path = Path::<(LocationId, Option<&Running>)>::default();
        for node in &tree.nodes {
            if let Some((call, Some(looping))) = path.callers_of(node).last().copied() {
                let name = names.entry((call, profile.tables.resolved[node.location].symbol));
                let name = name.or_insert_with(|| callee_name(profile, looping.decoded, call, node.location));
                costs.calls.entry(looping.key).or_default().add(name, tree, node);
            }
            let mut innermost = None;
            for (level, looping) in running_at(node.location).iter().enumerate() {
                let Running { decoded, copy: copy @ (symbol, number), key } = *looping;
                let callers = || {
                    path.callers_of(node)
                        .iter()
                        .rev()
                        .flat_map(|(call, _)| profile.tables.chain(*call))
                        .collect()
                };
                if scope.is_some_and(|scope| !is_in_scope(scope, &decoded.names[number].chain, callers)) {
                    continue;
                }
                costs.totals.add(&key, tree, node);
                costs.by_instance.add(&(key, symbol, decoded.frame(number).instance), tree, node);
                if level == 0 {
                    costs.copy_totals.add(&copy, tree, node);
                    innermost = Some(looping);
                }
            }
            if let Some((looping, index)) = innermost.zip(tree.stack_ending_in(node)) {
                costs.self_costs.add(looping.copy, &selection.stacks[index]);
            }
            path.enter(node, |_| (node.location, innermost));
        }
        costs
    }
}

fn running_loops<'a>(
    profile: &Profile,
    decoded: &BTreeMap<SymbolId, &'a SymbolLoops>,
    location: LocationId,
) -> Vec<Running<'a>> {
    let symbol = profile.tables.resolved[location].symbol;
    let Some(&decoded) = decoded.get(&symbol) else { return Vec::new() };
    let numbers = decoded.outwards(decoded.loop_at(profile, location));
    numbers.map(|number| Running { decoded, copy: (symbol, number), key: decoded.key(number) }).collect()
}

/// The name under which a loop lists the cost of `callee`, which is the next location inwards from `call`.
pub fn callee_name(profile: &Profile, decoded: &SymbolLoops, call: LocationId, callee: LocationId) -> String {
    let Profile { recording, tables } = profile;
    let callee = &tables.symbols[tables.resolved[callee].symbol];
    if callee.kind == FrameKind::Kernel && decoded.code.symbol.kind != FrameKind::Kernel {
        return KERNEL.to_owned();
    }
    // A thread that waits at a call instruction has not made the call yet.
    let is_wait = recording.modules[callee.module].kind == ModuleKind::Synthetic(Synthetic::Wait);
    let index = decoded.code.index_at(recording.locations[call].address).filter(|_| !is_wait);
    // Prefer the call instruction's target. The function that runs may be the end of a chain of PLT stubs and tail calls.
    let target =
        index.and_then(|index| decoded.code.target_name(&decoded.code.instructions[index].instruction));
    target.unwrap_or_else(|| symbols::root(tables, callee).name.clone())
}

/// Whether a loop is in scope. `chain` is the inline chain of the loop's statement, and `callers` gives the frames above
/// its symbol.
fn is_in_scope(scope: &Scope, chain: &[Frame], callers: impl Fn() -> Vec<Frame>) -> bool {
    chain.iter().enumerate().any(|(depth, frame)| {
        frame.function == scope.function
            && (!scope.is_narrowed() || scope.admits(&[&chain[depth..], &callers()].concat()))
    })
}
