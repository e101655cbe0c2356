//! The distinct stacks, for exports: by the names of their functions, or as the chain of each address.

use super::{Position, Report, Selection};
use crate::profile::Unit;
use serde::Serialize;
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

/// Names from the root down, with the number of samples for a clock and otherwise the cost.
pub type NamedStacks<'p> = BTreeMap<Vec<Cow<'p, str>>, u64>;

pub fn named<'p>(selection: &Selection<'p>) -> Report<NamedStacks<'p>> {
    let profile = selection.profile;
    let mut stacks = NamedStacks::new();
    for weighted in &selection.stacks {
        let names = profile
            .frames(weighted.stack)
            .map(|frame| Cow::from(&profile.program.functions[frame.function].name));
        let mut names: Vec<_> = names.chain(weighted.end.label().map(Cow::from)).collect();
        names.reverse();
        *stacks.entry(names).or_default() += match selection.event().unit {
            Unit::Nanoseconds => weighted.amount.samples,
            Unit::Occurrences => weighted.amount.total,
        };
    }
    Report::new(selection, stacks)
}

#[derive(Serialize)]
pub struct Address<'p> {
    pub module: &'p str,
    pub address: u64,
    /// Every name that the symbol table has for its symbol.
    pub symbols: Vec<&'p str>,
    /// Innermost first.
    pub chain: Vec<ChainStep<'p>>,
}

#[derive(Serialize)]
pub struct ChainStep<'p> {
    pub function: &'p str,
    pub linkage_name: Option<&'p str>,
    #[serde(flatten)]
    pub at: Position,
}

pub fn addresses<'p>(selection: &Selection<'p>) -> Report<Vec<Address<'p>>> {
    let (recording, program) = (&selection.profile.recording, &selection.profile.program);
    let locations: BTreeSet<_> =
        selection.stacks.iter().flat_map(|weighted| recording.locations_of(weighted.stack)).collect();
    let addresses = locations.into_iter().map(|id| {
        let (location, symbol) = (recording.locations[id], &program.symbols[program.places[id].symbol]);
        let chain = program.chain(id).map(|frame| ChainStep {
            function: &program.functions[frame.function].name,
            linkage_name: program.instantiations[frame.instantiation].linkage_name.as_deref(),
            at: Position::of(program, frame.at),
        });
        Address {
            module: &recording.modules[location.module].path,
            address: location.address,
            symbols: symbol.linkage_name.iter().chain(&symbol.aliases).map(String::as_str).collect(),
            chain: chain.collect(),
        }
    });
    Report::new(selection, addresses.collect())
}
