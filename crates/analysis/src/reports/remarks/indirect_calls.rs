//! The hot indirect calls that nearly always go to one function, according to the branch records.

use super::costs::part_in_scope;
use super::{Ranked, Remark};
use crate::diagnostics::thresholds::reaches;
use crate::queries::scope::Scope;
use crate::queries::select::Selection;
use crate::queries::symbols;
use crate::queries::tally::Tally;
use crate::reports::Position;
use crate::reports::branches::Outcomes;
use callsite_binary::arch::Flow;
use callsite_binary::disassembly::Code;
use callsite_profile::{FunctionId, LocationId, Profile, RemarkKind, SourceLine, SymbolId};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A call is hot if this percentage of the cost is under it.
const MIN_COST_PERCENT: u64 = 1;
/// One target must have this share of the calls.
const MIN_TARGET_SHARE: f64 = 0.9;

#[derive(Debug, Serialize)]
pub struct IndirectCall {
    pub function: String,
    #[serde(flatten)]
    pub at: Position,
    /// The function that the call nearly always goes to.
    pub target: String,
    /// The share of the calls that go there, from 0 to 1.
    pub share: f64,
    /// The cost of the target's own code under this call, which is what inlining would move into the caller. Like `total`,
    /// it leaves out the call's other targets.
    #[serde(rename = "self")]
    pub self_cost: u64,
    pub total: u64,
    #[serde(skip)]
    link: (FunctionId, SourceLine),
}

impl IndirectCall {
    /// The same finding as a row among the compiler's remarks.
    pub(super) fn as_remark(&self) -> Ranked {
        let text = format!(
            "the indirect call goes to {} in {:.1}% of its executions",
            self.target,
            100.0 * self.share
        );
        let remark = Remark { pass: "branch-records".to_owned(), kind: RemarkKind::Analysis, text, count: 1 };
        Ranked { at: self.at.clone(), remark, cost: self.total, link: self.link }
    }
}

/// Lists such calls, the costliest first.
pub(super) fn with_one_target(selection: &Selection, scope: Option<&Scope>) -> Vec<IndirectCall> {
    let Profile { recording, tables } = selection.profile;
    let Some(branches) = selection.branches() else { return Vec::new() };
    // The first two are kept by the call and by the symbol that it went to.
    let (mut self_costs, mut callee_totals) = (Tally::<(LocationId, SymbolId)>::default(), Tally::default());
    let mut totals = Tally::<LocationId>::default();
    for weighted in &selection.stacks {
        let locations = || recording.locations_of(weighted.stack);
        let edges = locations().skip(1).zip(locations().map(|callee| tables.resolved[callee].symbol));
        let mut real_calls = edges.filter(|(call, _)| !tables.resolved[*call].is_tail_call).peekable();
        if let Some(innermost) = real_calls.peek() {
            self_costs.add(*innermost, weighted);
        }
        for (call, callee) in real_calls {
            totals.add(call, weighted);
            callee_totals.add((call, callee), weighted);
        }
    }
    let mut hot_calls = BTreeMap::<SymbolId, Vec<LocationId>>::new();
    for (&location, _) in
        totals.iter().filter(|(_, cost)| reaches(*cost, MIN_COST_PERCENT, selection.event().total))
    {
        hot_calls.entry(tables.resolved[location].symbol).or_default().push(location);
    }

    let mut calls = Vec::new();
    for (symbol, locations) in hot_calls {
        let code = Code::of(recording, &tables.symbols[symbol]);
        let counts = branches.counts(selection.profile, symbol, &code);
        calls.extend(locations.into_iter().filter_map(|location| {
            let index = code.index_at(recording.locations[location].address)?;
            let outcomes = Outcomes::of(selection.profile, &code, &counts, index).filter(|outcomes| {
                !outcomes.is_rough && code.instructions[index].instruction.flow() == Flow::Call
            })?;
            let target = outcomes.targets?.into_iter().find(|target| target.share >= MIN_TARGET_SHARE)?;
            let chain = Vec::from_iter(tables.chain(location));
            let chain = part_in_scope(scope, &chain)?;
            let own = chain.iter().find(|frame| selection.ownership.is_own(tables, frame));
            let frame = own.or(chain.last().filter(|_| scope.is_some()))?;
            let of_target = |costs: &Tally<(LocationId, SymbolId)>| {
                let is_target =
                    |callee: SymbolId| symbols::root(tables, &tables.symbols[callee]).name == target.name;
                costs
                    .iter()
                    .filter(|((call, callee), _)| *call == location && is_target(*callee))
                    .map(|(_, cost)| cost)
                    .sum()
            };
            let (self_cost, total) = (of_target(&self_costs), of_target(&callee_totals));
            Some(IndirectCall {
                function: tables.functions[frame.function].name.clone(),
                at: Position::of(tables, frame.at),
                target: target.name,
                share: target.share,
                self_cost,
                total,
                link: (frame.function, frame.at),
            })
        }));
    }
    calls.sort_by_key(|call| (Reverse(call.total), call.link));
    calls
}
