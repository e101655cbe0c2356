//! Adds up the cost of each line and of each real call. Remarks are ranked by these costs.

use crate::queries::scope::Scope;
use crate::queries::select::Selection;
use crate::queries::symbols;
use crate::queries::tally::Tally;
use callsite_binary::disassembly::Code;
use callsite_profile::names::{Name, PLT_SUFFIX};
use callsite_profile::{Frame, FrameKind, FunctionId, LocationId, ModuleId, Profile, SourceLine, SymbolId};
use rustc_hash::{FxHashMap, FxHashSet};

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

#[derive(Default)]
pub struct Costs {
    pub lines: Tally<SourceLine>,
    /// For each line, one of the functions that contain it.
    pub functions: FxHashMap<SourceLine, FunctionId>,
    /// The cost of the callee's own code under each call.
    pub callee_self_costs: Tally<CallSite>,
    /// The whole cost under each call.
    pub callee_totals: Tally<CallSite>,
}

impl Costs {
    pub fn of(selection: &Selection, scope: Option<&Scope>) -> Self {
        let Profile { recording, tables } = selection.profile;
        let mut costs = Self::default();
        let mut resolver = CallResolver::new(selection.profile);
        for weighted in &selection.stacks {
            let frames = Vec::from_iter(selection.profile.frames(weighted.stack));
            let chains = Vec::from_iter(frames.split_inclusive(|frame| !frame.is_inlined()));
            for (depth, (chain, location)) in
                chains.iter().zip(recording.locations_of(weighted.stack)).enumerate()
            {
                let Some(chain) = part_in_scope(scope, chain) else { continue };
                for frame in chain {
                    costs.lines.add(frame.at, weighted);
                    costs.functions.insert(frame.at, frame.function);
                }
                let own = chain.iter().find(|frame| selection.ownership.is_own(tables, frame));
                let Some(shown_at) = own.or(chain.last().filter(|_| scope.is_some())) else { continue };
                let Some(running) = chains[..depth].last().and_then(|inner| inner.last()) else { continue };
                // A fault, an interrupt or a `syscall` instruction is not a call that a compiler could inline.
                if running.kind == FrameKind::Kernel && shown_at.module != running.module {
                    continue;
                }
                // Nor is a wait, such as that of a thread that was preempted at this instruction.
                if depth == 1 && recording.is_waiting(weighted.stack) {
                    continue;
                }
                let (site, is_callee) = resolver.site(location, chain[0].at, shown_at, running);
                if depth == 1 && is_callee {
                    costs.callee_self_costs.add(site.clone(), weighted);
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
#[derive(Clone, Default)]
struct CallTarget {
    name: Option<String>,
    indirect: bool,
}

/// Finds the callee of a call. It goes by the instruction's target, because the function that runs may be the end of a
/// chain of tail calls.
struct CallResolver<'p> {
    profile: &'p Profile,
    code: FxHashMap<SymbolId, Code<'p>>,
    targets: FxHashMap<LocationId, CallTarget>,
    /// The short names of each module's symbols.
    defined: FxHashSet<(ModuleId, String)>,
}

impl<'p> CallResolver<'p> {
    fn new(profile: &'p Profile) -> Self {
        let defined = profile.tables.symbols.iter().flat_map(|symbol| {
            symbols::linkage_names(symbol).map(|name| (symbol.module, Name::of_symbol(name).short))
        });
        Self {
            profile,
            code: FxHashMap::default(),
            targets: FxHashMap::default(),
            defined: defined.collect(),
        }
    }

    fn target_at(&mut self, location: LocationId) -> CallTarget {
        let Profile { recording, tables } = self.profile;
        let decode = || {
            let symbol = tables.resolved[location].symbol;
            let code =
                self.code.entry(symbol).or_insert_with(|| Code::of(recording, &tables.symbols[symbol]));
            let Some(index) = code.index_at(recording.locations[location].address) else {
                return CallTarget::default();
            };
            let instruction = &code.instructions[index].instruction;
            let indirect = instruction.destination().or(instruction.slot()).is_none();
            CallTarget { name: code.target_name(instruction), indirect }
        };
        self.targets.entry(location).or_insert_with(decode).clone()
    }

    /// Describes the call at `location`, under which the frame `running` runs. It also returns whether that frame
    /// counts as the callee itself.
    fn site(
        &mut self,
        location: LocationId,
        at: SourceLine,
        shown_at: &Frame,
        running: &Frame,
    ) -> (CallSite, bool) {
        let tables = &self.profile.tables;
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
        (
            CallSite { at, shown_at: (shown_at.function, shown_at.at), callee, in_another_module, indirect },
            is_callee,
        )
    }
}
