//! Giving each sample to the loops that its instruction, and each call above it, are in.

use super::LoopCopy;
use super::decoded::{Key, Named};
use crate::queries::scope::Scope;
use crate::queries::select::Selection;
use crate::queries::select::WeightedStack;
use crate::queries::symbols;
use crate::queries::tally::Tally;
use callsite_profile::{Frame, InstanceId, Profile, Symbol, SymbolId};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Costs {
    pub selves: Tally<LoopCopy>,
    pub totals: Tally<Key>,
    /// The totals, parted by the instance that has the loop's statement.
    pub by_instance: Tally<(Key, SymbolId, InstanceId)>,
    /// By the name of the callee.
    pub calls: Tally<(Key, String)>,
}

impl Costs {
    pub fn of(selection: &Selection, scope: Option<&Scope>, named: &BTreeMap<SymbolId, &Named>) -> Self {
        let mut costs = Self::default();
        for weighted in &selection.stacks {
            costs.add(selection.profile, weighted, scope, named);
        }
        costs
    }

    fn add(
        &mut self,
        profile: &Profile,
        weighted: &WeightedStack,
        scope: Option<&Scope>,
        named: &BTreeMap<SymbolId, &Named>,
    ) {
        let Profile { recording, tables } = profile;
        // Only a narrowed scope looks at the callers.
        let is_narrowed = scope.is_some_and(Scope::is_narrowed);
        let frames = if is_narrowed { Vec::from_iter(profile.frames(weighted.stack)) } else { Vec::new() };
        let mut callers = &frames[..];
        let mut inner = None::<&Symbol>;
        for location in recording.locations_of(weighted.stack) {
            let symbol = tables.resolved[location].symbol;
            let callee = inner.replace(&tables.symbols[symbol]);
            if is_narrowed {
                callers = &callers[tables.chain(location).count()..];
            }
            let Some(named) = named.get(&symbol) else { continue };
            let Some(index) = named.code.index_at(recording.locations[location].address) else { continue };
            let innermost = named.loops.innermost[index];
            for number in named.outwards(innermost) {
                if scope.is_some_and(|scope| !is_in_scope(scope, &named.names[number].chain, callers)) {
                    continue;
                }
                let key = named.key(number);
                self.totals.add(key, weighted);
                self.by_instance.add((key, symbol, named.frame(number).instance), weighted);
                if Some(number) != innermost {
                    continue;
                }
                if let Some(callee) = callee {
                    // By the name in the code. What runs may be the end of a chain of stubs and tail calls.
                    let name = named.code.target_name(&named.code.instructions[index].instruction);
                    let name = name.unwrap_or_else(|| symbols::root(tables, callee).name.clone());
                    self.calls.add((key, name), weighted);
                } else {
                    self.selves.add((symbol, number), weighted);
                }
            }
        }
    }
}

/// `chain` is that of a loop's statement, and `callers` are the frames above its symbol.
fn is_in_scope(scope: &Scope, chain: &[Frame], callers: &[Frame]) -> bool {
    chain.iter().enumerate().any(|(depth, frame)| {
        frame.function == scope.function
            && (!scope.is_narrowed() || scope.admits(&[&chain[depth + 1..], callers].concat()))
    })
}
