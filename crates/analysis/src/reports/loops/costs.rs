//! Charges each sample to the loops that contain its instruction, and to those that contain each call above it.

use super::decoded::{LoopCopy, LoopKey, SymbolLoops};
use crate::queries::amounts::WeightedStack;
use crate::queries::scope::Scope;
use crate::queries::select::Selection;
use crate::queries::symbols;
use crate::queries::tally::Tally;
use callsite_profile::{Frame, FrameKind, InstanceId, ModuleKind, Profile, Symbol, SymbolId, Synthetic};
use std::collections::BTreeMap;

/// The name under which a loop's list of calls shows the time in the kernel that no call instruction led to: page
/// faults, interrupts and inline `syscall` instructions.
pub const KERNEL: &str = "[kernel]";

#[derive(Default)]
pub struct Costs {
    /// The cost of each machine loop's instructions, outside its inner loops.
    pub self_costs: Tally<LoopCopy>,
    /// The cost of each source loop, with its inner loops and its calls.
    pub totals: Tally<LoopKey>,
    /// The same totals, split by the instance that holds the loop's statement.
    pub by_instance: Tally<(LoopKey, SymbolId, InstanceId)>,
    /// The cost of the real calls that a loop makes outside its inner loops, by the name of the callee.
    pub calls: Tally<(LoopKey, String)>,
}

impl Costs {
    pub fn of(
        selection: &Selection,
        scope: Option<&Scope>,
        decoded: &BTreeMap<SymbolId, &SymbolLoops>,
    ) -> Self {
        let mut costs = Self::default();
        for weighted in &selection.stacks {
            costs.add(selection.profile, weighted, scope, decoded);
        }
        costs
    }

    fn add(
        &mut self,
        profile: &Profile,
        weighted: &WeightedStack,
        scope: Option<&Scope>,
        decoded: &BTreeMap<SymbolId, &SymbolLoops>,
    ) {
        let Profile { recording, tables } = profile;
        let is_kernel = |symbol: &Symbol| symbol.kind == FrameKind::Kernel;
        let is_wait =
            |symbol: &Symbol| recording.modules[symbol.module].kind == ModuleKind::Synthetic(Synthetic::Wait);
        // Only a narrowed scope looks at the callers.
        let is_narrowed = scope.is_some_and(Scope::is_narrowed);
        let frames = if is_narrowed { Vec::from_iter(profile.frames(weighted.stack)) } else { Vec::new() };
        let mut callers = &frames[..];
        let mut inner = None::<&Symbol>;
        for location in recording.locations_of(weighted.stack) {
            let symbol = tables.resolved[location].symbol;
            let callee = inner;
            inner = Some(&tables.symbols[symbol]);
            if is_narrowed {
                callers = &callers[tables.chain(location).count()..];
            }
            // A conditional jump can be in a loop, but the loop has ended once it is taken.
            if tables.resolved[location].is_tail_call {
                continue;
            }
            let Some(decoded) = decoded.get(&symbol) else { continue };
            let Some(index) = decoded.code.index_at(recording.locations[location].address) else { continue };
            let innermost = decoded.loops.innermost[index];
            for number in decoded.outwards(innermost) {
                if scope.is_some_and(|scope| !is_in_scope(scope, &decoded.names[number].chain, callers)) {
                    continue;
                }
                let key = decoded.key(number);
                self.totals.add(key, weighted);
                self.by_instance.add((key, symbol, decoded.frame(number).instance), weighted);
                if Some(number) != innermost {
                    continue;
                }
                if callee.is_some_and(|callee| is_kernel(callee) && !is_kernel(&tables.symbols[symbol])) {
                    self.calls.add((key, KERNEL.to_owned()), weighted);
                } else if let Some(callee) = callee {
                    // Prefer the call instruction's target. The function that runs may be the end of a chain of PLT
                    // stubs and tail calls.
                    let name = decoded.code.target_name(&decoded.code.instructions[index].instruction);
                    // A thread that waits at a call instruction has not made the call yet.
                    let name = name.filter(|_| !is_wait(callee));
                    let name = name.unwrap_or_else(|| symbols::root(tables, callee).name.clone());
                    self.calls.add((key, name), weighted);
                } else {
                    self.self_costs.add((symbol, number), weighted);
                }
            }
        }
    }
}

/// Whether a loop is in scope. `chain` is the inline chain of the loop's statement, and `callers` are the frames above
/// its symbol.
fn is_in_scope(scope: &Scope, chain: &[Frame], callers: &[Frame]) -> bool {
    chain.iter().enumerate().any(|(depth, frame)| {
        frame.function == scope.function
            && (!scope.is_narrowed() || scope.admits(&[&chain[depth + 1..], callers].concat()))
    })
}
