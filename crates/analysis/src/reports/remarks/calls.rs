//! The hot calls that were not inlined, with the compiler's reasons.

use super::costliest;
use super::costs::{CallSite, Costs};
use super::remark::ByLine;
use crate::reports::Position;
use callsite_profile::{FunctionId, RemarkKind, SourceLine, SymbolTables};
use serde::Serialize;

/// A call that was not inlined.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Call {
    pub function: String,
    #[serde(flatten)]
    pub at: Position,
    pub callee: String,
    /// The cost of the callee's own code, which is what inlining would move into the caller.
    #[serde(rename = "self")]
    pub self_cost: u64,
    pub total: u64,
    pub in_another_module: bool,
    /// Whether the call goes through a pointer, as a virtual call does.
    pub indirect: bool,
    pub reasons: Vec<String>,
    /// The function and line that the web page leads to from this row.
    #[serde(skip)]
    pub link: (FunctionId, SourceLine),
    /// The index of the call in `Costs::sites`.
    #[serde(skip)]
    pub(crate) site: usize,
}

/// Lists the costliest real calls, ordered by the self cost of their callees.
pub(super) fn not_inlined(
    tables: &SymbolTables,
    costs: &Costs,
    remarks: &ByLine,
    max_rows: usize,
) -> Vec<Call> {
    let mut sites = Vec::from_iter(0..costs.sites.len());
    sites.sort_by_key(|site| &costs.sites[*site]);
    let costs_of = |site: &usize| (costs.callee_self_costs.get(site), costs.callee_totals.get(site));
    let calls = costliest(sites, max_rows, costs_of).into_iter().map(|site| {
        let (self_cost, total) = costs_of(&site);
        let CallSite { at, shown_at: (function, shown_line), callee, in_another_module, indirect } =
            costs.sites[site].clone();
        let explanations = remarks.get(&at).into_iter().flatten().filter(|remark| {
            remark.kind == RemarkKind::Missed
                && remark.is_about_inlining()
                && may_be_about(&remark.text, &callee)
        });
        Call {
            function: tables.functions[function].name.clone(),
            at: Position::of(tables, shown_line),
            link: (function, shown_line),
            reasons: explanations.map(|remark| remark.text.clone()).collect(),
            callee,
            self_cost,
            total,
            in_another_module,
            indirect,
            site,
        }
    });
    calls.collect()
}

/// Whether a remark may be about the call to `callee`, since a line can have several calls. LLVM names the callee
/// before "into". gcc names it after an arrow, or not at all.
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
