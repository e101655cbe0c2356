//! The cost of each line and of each real call, which is what remarks are ranked by.

use crate::queries::scope::Scope;
use crate::queries::select::Selection;
use crate::queries::symbols;
use crate::queries::tally::Tally;
use callsite_binary::disassembly::Code;
use callsite_profile::names::{Name, PLT_SUFFIX};
use callsite_profile::{Frame, FunctionId, LocationId, ModuleId, Profile, SourceLine, SymbolId};
use rustc_hash::{FxHashMap, FxHashSet};

/// A call instruction.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    pub at: SourceLine,
    /// The nearest own line.
    pub named: (FunctionId, SourceLine),
    pub callee: String,
    pub in_another_module: bool,
    pub indirect: bool,
}

#[derive(Default)]
pub struct Costs {
    pub lines: Tally<SourceLine>,
    /// One that each line is in.
    pub functions: FxHashMap<SourceLine, FunctionId>,
    pub callee_selves: Tally<Site>,
    pub callee_totals: Tally<Site>,
}

impl Costs {
    pub fn of(selection: &Selection, scope: Option<&Scope>) -> Self {
        let Profile { recording, tables } = selection.profile;
        let mut costs = Self::default();
        let mut sites = Sites::new(selection.profile);
        for weighted in &selection.stacks {
            let frames = Vec::from_iter(selection.profile.frames(weighted.stack));
            let chains = Vec::from_iter(frames.split_inclusive(|frame| !frame.is_inlined()));
            for (depth, (chain, location)) in
                chains.iter().zip(recording.locations_of(weighted.stack)).enumerate()
            {
                let Some(chain) = within(scope, chain) else { continue };
                for frame in chain {
                    costs.lines.add(frame.at, weighted);
                    costs.functions.insert(frame.at, frame.function);
                }
                let own = chain.iter().find(|frame| selection.ownership.is_own(tables, frame));
                let Some(named) = own.or(chain.last().filter(|_| scope.is_some())) else { continue };
                let Some(running) = chains[..depth].last().and_then(|inner| inner.last()) else { continue };
                let (site, is_callee) = sites.site(location, chain[0].at, named, running);
                if depth == 1 && is_callee {
                    costs.callee_selves.add(site.clone(), weighted);
                }
                costs.callee_totals.add(site, weighted);
            }
        }
        costs
    }
}

/// The part of a chain that is code of the scope's function, which includes what is inlined into it.
fn within<'c>(scope: Option<&Scope>, chain: &'c [Frame]) -> Option<&'c [Frame]> {
    let Some(scope) = scope else { return Some(chain) };
    let outermost = chain.iter().rposition(|frame| frame.function == scope.function)?;
    Some(&chain[..=outermost])
}

/// What a call instruction says of its callee.
#[derive(Clone, Default)]
struct Called {
    name: Option<String>,
    indirect: bool,
}

/// Tells what a call is to. That goes by the name in the code, since what runs may be the end of a
/// chain of tail calls.
struct Sites<'p> {
    profile: &'p Profile,
    code: FxHashMap<SymbolId, Code<'p>>,
    called: FxHashMap<LocationId, Called>,
    /// The short names of each module's symbols.
    defined: FxHashSet<(ModuleId, String)>,
}

impl<'p> Sites<'p> {
    fn new(profile: &'p Profile) -> Self {
        let defined = profile.tables.symbols.iter().flat_map(|symbol| {
            symbols::linkage_names(symbol).map(|name| (symbol.module, Name::of_symbol(name).short))
        });
        Self { profile, code: FxHashMap::default(), called: FxHashMap::default(), defined: defined.collect() }
    }

    fn called_at(&mut self, location: LocationId) -> Called {
        let Profile { recording, tables } = self.profile;
        let decode = || {
            let symbol = tables.resolved[location].symbol;
            let code = self.code.entry(symbol).or_insert_with(|| Code::of(&tables.symbols[symbol]));
            let Some(index) = code.index_at(recording.locations[location].address) else {
                return Called::default();
            };
            let instruction = &code.instructions[index].instruction;
            let indirect = instruction.destination().or(instruction.slot()).is_none();
            Called { name: code.target_name(instruction), indirect }
        };
        self.called.entry(location).or_insert_with(decode).clone()
    }

    /// The call that `running` is under, and whether that frame counts as the callee itself.
    fn site(&mut self, location: LocationId, at: SourceLine, named: &Frame, running: &Frame) -> (Site, bool) {
        let tables = &self.profile.tables;
        let Called { name, indirect } = self.called_at(location);
        // The function that was called, if it has passed the call on to the one that runs.
        let passed_on = name.filter(|target| {
            let spellings = [target.as_str(), target.trim_end_matches(PLT_SUFFIX)];
            !symbols::linkage_names(&tables.symbols[running.symbol])
                .any(|name| spellings.contains(&Name::of_symbol(name).short.as_str()))
        });
        let name = passed_on.as_ref().unwrap_or(&tables.functions[running.function].name);
        let (has_left, is_stub) = (running.module != named.module, name.ends_with(PLT_SUFFIX));
        let callee = name.trim_end_matches(PLT_SUFFIX).to_owned();
        // A library calls its own exported functions through stubs too.
        let is_here = match passed_on.is_some() || is_stub {
            true => self.defined.contains(&(named.module, callee.clone())),
            false => !has_left,
        };
        // Another library may pick any of its functions to stand for one, as libc does for `memcpy`.
        let is_callee = passed_on.is_none() || has_left && !is_here;
        let in_another_module = !is_here && (is_stub || has_left);
        (Site { at, named: (named.function, named.at), callee, in_another_module, indirect }, is_callee)
    }
}
