//! Every row that the report can have under any narrower filter. An exported page keeps these, and adds up their costs.

use super::costs::{CallEdge, Costs};
use super::{Call, IndirectCall, Ranked, ScalarLoop, by_line, calls, indirect_calls, scalar_loops};
use crate::diagnostics::machine_code;
use crate::queries::select::Selection;
use crate::reports::loops::{LoopCache, SourceLoop};
use callsite_profile::LocationId;
use rustc_hash::FxHashMap;

pub struct Candidates {
    pub remarks: Vec<Ranked>,
    /// The calls, in the order in which a [`CallEdge`] counts them.
    pub calls: Vec<Call>,
    pub edges: FxHashMap<(LocationId, LocationId), Option<CallEdge>>,
    /// The loops that are listed if their costliest copy is scalar, each with whether it is listed in any case.
    pub loops: Vec<(ScalarLoop, bool)>,
    pub advice: Option<String>,
}

/// `loops` are all loops that have a cost in the selection.
pub fn candidates<'p>(selection: &Selection<'p>, loops: &[SourceLoop], cache: &LoopCache<'p>) -> Candidates {
    let tables = &selection.profile.tables;
    let (costs, by_line) = (Costs::of(selection, None, cache), by_line(tables));
    let mut calls = calls::not_inlined(tables, &costs, &by_line, usize::MAX);
    calls.sort_by_key(|call| call.site);
    let explained = loops
        .iter()
        .filter(|each| scalar_loops::is_candidate(each, true))
        .map(|each| (scalar_loops::explain(each, &by_line), scalar_loops::was_refused(each, &by_line)));
    Candidates {
        remarks: super::ranked(tables, &costs, loops).into_iter().filter(|ranked| ranked.cost > 0).collect(),
        calls,
        loops: explained.collect(),
        edges: costs.edges,
        advice: super::advice(
            !tables.remarks.is_empty(),
            super::compiler(selection),
            machine_code::missing(selection),
        ),
    }
}

/// The remarks that come from the branch records. They hold only for the selection as a whole.
pub fn branch_remarks(selection: &Selection) -> Vec<Ranked> {
    indirect_calls::with_one_target(selection, None).iter().map(IndirectCall::as_remark).collect()
}
