//! Adds up the cost of each line and of each real call. Remarks are ranked by these costs.

use crate::queries::scope::Scope;
use crate::queries::select::Selection;
use crate::queries::symbols;
use crate::queries::tally::Tally;
use crate::reports::loops::LoopCache;
use callsite_profile::names::{Name, PLT_SUFFIX};
use callsite_profile::{
    Frame, FrameKind, FunctionId, LocationId, ModuleId, ModuleKind, Profile, SourceLine, Synthetic,
};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use serde::Serialize;

/// A call instruction, described by its source line and its callee.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallSite {
    /// The innermost line of the call, which is the line that the compiler's remarks name.
    pub at: SourceLine,
    /// The nearest line of own code in the call's inline chain, and its function.
    pub shown_at: (FunctionId, SourceLine),
    pub callee: String,
    pub in_another_module: bool,
    pub indirect: bool,
}

/// What the step from one location of a stack to the next one inwards counts for.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct CallEdge {
    /// The index of the call among all calls.
    pub site: usize,
    /// Whether the inner location is in the callee itself, and not in a function that it has tail-called.
    pub is_callee: bool,
}

#[derive(Default)]
pub struct Costs {
    pub lines: Tally<SourceLine>,
    /// For each line, one of the functions that contain it.
    pub functions: FxHashMap<SourceLine, FunctionId>,
    pub sites: IndexSet<CallSite, FxBuildHasher>,
    /// For each location and the next one inwards, the call that they stand for, if any.
    pub edges: FxHashMap<(LocationId, LocationId), Option<CallEdge>>,
    /// The cost of the callee's own code under each of `sites`.
    pub callee_self_costs: Tally<usize>,
    /// The whole cost under each of `sites`.
    pub callee_totals: Tally<usize>,
}

impl Costs {
    pub fn of<'p>(selection: &Selection<'p>, scope: Option<&Scope>, cache: &LoopCache<'p>) -> Self {
        let Profile { recording, tables } = selection.profile;
        let mut costs = Self::default();
        let resolver = CallResolver::new(selection, cache);
        let mut chain = Vec::new();
        for weighted in &selection.stacks {
            let mut inner = None;
            for (depth, location) in recording.locations_of(weighted.stack).enumerate() {
                let callee = inner.replace(location);
                chain.clear();
                chain.extend(tables.chain(location));
                let Some(chain) = part_in_scope(scope, &chain) else { continue };
                for frame in chain {
                    costs.lines.add(frame.at, weighted);
                    costs.functions.insert(frame.at, frame.function);
                }
                let Some(callee) = callee else { continue };
                let edge = costs.edges.entry((location, callee)).or_insert_with(|| {
                    let own = chain.iter().find(|frame| selection.ownership.is_own(tables, frame));
                    let shown_at = own.or(chain.last().filter(|_| scope.is_some()))?;
                    let (site, is_callee) = resolver.site(location, chain[0].at, shown_at, callee)?;
                    Some(CallEdge { site: costs.sites.insert_full(site).0, is_callee })
                });
                let Some(CallEdge { site, is_callee }) = *edge else { continue };
                if depth == 1 && is_callee {
                    costs.callee_self_costs.add(site, weighted);
                }
                costs.callee_totals.add(site, weighted);
            }
        }
        costs
    }
}

/// The part of a chain that is code of the scope's function, which includes what is inlined into it.
pub(super) fn part_in_scope<'c>(scope: Option<&Scope>, chain: &'c [Frame]) -> Option<&'c [Frame]> {
    let Some(scope) = scope else { return Some(chain) };
    let outermost = chain.iter().rposition(|frame| frame.function == scope.function)?;
    Some(&chain[..=outermost])
}

/// What a call instruction itself says about its callee.
#[derive(Default)]
struct CallTarget {
    name: Option<String>,
    indirect: bool,
}

/// Finds the callee of a call. It goes by the instruction's target, because the function that runs may be the end of a
/// chain of tail calls.
struct CallResolver<'a, 'p> {
    selection: &'a Selection<'p>,
    cache: &'a LoopCache<'p>,
    /// The short names of each module's symbols.
    defined: FxHashSet<(ModuleId, String)>,
}

impl<'a, 'p> CallResolver<'a, 'p> {
    fn new(selection: &'a Selection<'p>, cache: &'a LoopCache<'p>) -> Self {
        let defined = selection.profile.tables.symbols.iter().flat_map(|symbol| {
            symbols::linkage_names(symbol).map(|name| (symbol.module, Name::of_symbol(name).short))
        });
        Self { selection, cache, defined: defined.collect() }
    }

    fn target_at(&self, location: LocationId) -> CallTarget {
        let Profile { recording, tables } = self.selection.profile;
        let code = &self.cache.get(self.selection, tables.resolved[location].symbol).code;
        let Some(index) = code.index_at(recording.locations[location].address) else {
            return CallTarget::default();
        };
        let instruction = &code.instructions[index].instruction;
        let indirect = instruction.destination().or(instruction.slot()).is_none();
        CallTarget { name: code.target_name(instruction), indirect }
    }

    /// Describes the call at `location`, under which the location `inner` runs. It also returns whether that location
    /// counts as the callee itself.
    fn site(
        &self,
        location: LocationId,
        at: SourceLine,
        shown_at: &Frame,
        inner: LocationId,
    ) -> Option<(CallSite, bool)> {
        let Profile { recording, tables } = self.selection.profile;
        let running = tables.chain(inner).last()?;
        // A fault, an interrupt or a `syscall` instruction is not a call that a compiler could inline. Nor is a wait,
        // such as that of a thread that was preempted at this instruction.
        let enters_kernel = running.kind == FrameKind::Kernel && shown_at.module != running.module;
        if enters_kernel || recording.modules[running.module].kind == ModuleKind::Synthetic(Synthetic::Wait) {
            return None;
        }
        // No compiler inlines a call that a script makes.
        if recording.modules[shown_at.module].kind == ModuleKind::Interpreted {
            return None;
        }
        let CallTarget { name, indirect } = self.target_at(location);
        // This is the function that was called, if it has passed the call on to the one that runs by a tail call.
        let forwarder = name.filter(|target| {
            let spellings = [target.as_str(), target.trim_end_matches(PLT_SUFFIX)];
            !symbols::linkage_names(&tables.symbols[running.symbol])
                .any(|name| spellings.contains(&Name::of_symbol(name).short.as_str()))
        });
        let name = forwarder.as_ref().unwrap_or(&tables.functions[running.function].name);
        let (runs_elsewhere, is_stub) = (running.module != shown_at.module, name.ends_with(PLT_SUFFIX));
        let callee = name.trim_end_matches(PLT_SUFFIX).to_owned();
        // A shared library calls even its own exported functions through PLT stubs.
        let is_defined_here = match forwarder.is_some() || is_stub {
            true => self.defined.contains(&(shown_at.module, callee.clone())),
            false => !runs_elsewhere,
        };
        // Another library may choose any of its functions to implement a name, as libc does for `memcpy` with an IFUNC.
        let is_callee = forwarder.is_none() || runs_elsewhere && !is_defined_here;
        let in_another_module = !is_defined_here && (is_stub || runs_elsewhere);
        let shown_at = (shown_at.function, shown_at.at);
        Some((CallSite { at, shown_at, callee, in_another_module, indirect }, is_callee))
    }
}
