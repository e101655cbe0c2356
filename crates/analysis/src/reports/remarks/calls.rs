//! The hot calls that were not inlined, with the compiler's reasons.

use super::ByLine;
use super::costs::{Costs, Site};
use crate::reports::Position;
use callsite_profile::{FunctionId, RemarkKind, SourceLine, SymbolTables};
use serde::Serialize;
use std::cmp::Reverse;

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Call {
    pub function: String,
    #[serde(flatten)]
    pub at: Position,
    pub callee: String,
    /// In the callee's own code, which is what inlining would bring to the caller.
    #[serde(rename = "self")]
    pub self_cost: u64,
    pub total: u64,
    pub in_another_module: bool,
    /// Through a pointer, as a virtual call is.
    pub indirect: bool,
    pub reasons: Vec<String>,
    #[serde(skip)]
    pub link: (FunctionId, SourceLine),
}

/// The costliest first.
pub(super) fn not_inlined(tables: &SymbolTables, costs: &Costs, said: &ByLine, most: usize) -> Vec<Call> {
    let mut sites = Vec::from_iter(
        costs.callee_totals.iter().map(|(site, total)| (costs.callee_selves.get(site), total, site)),
    );
    sites.sort_by_key(|&(self_cost, total, site)| (Reverse((self_cost, total)), site));
    let calls = sites.into_iter().take(most).map(|(self_cost, total, site)| {
        let Site { at, named: (function, named_at), callee, in_another_module, indirect } = site.clone();
        let about_it = said.get(&at).into_iter().flatten().filter(|remark| {
            remark.kind == RemarkKind::Missed
                && remark.is_about_inlining()
                && may_be_about(&remark.text, &callee)
        });
        Call {
            function: tables.functions[function].name.clone(),
            at: Position::of(tables, named_at),
            link: (function, named_at),
            reasons: about_it.map(|remark| remark.text.clone()).collect(),
            callee,
            self_cost,
            total,
            in_another_module,
            indirect,
        }
    });
    calls.collect()
}

/// A line can have several calls. LLVM names the callee first, and gcc after an arrow or not at all.
fn may_be_about(text: &str, callee: &str) -> bool {
    if !text.contains("->") && !text.contains(" into ") {
        return true;
    }
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let part =
        text.split_once("->").map_or_else(|| text.split(" into ").next().unwrap_or(text), |(_, after)| after);
    let last = callee.rsplit("::").find(|part| !part.starts_with('{')).unwrap_or(callee);
    let last = last.split(|c| !is_name(c)).next().unwrap_or(last);
    part.split(|c| !is_name(c)).any(|word| word == last)
}
