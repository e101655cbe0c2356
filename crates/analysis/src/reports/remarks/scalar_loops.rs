//! The hot loops that were not vectorised, with the compiler's reasons.

use super::remark::{ByLine, Remark};
use crate::reports::loops::{LoopLines, SourceLoop};
use callsite_profile::{RemarkKind, SourceLine};
use rustc_hash::FxHashSet;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// An innermost loop that was not vectorised.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct ScalarLoop {
    #[serde(flatten)]
    pub source_loop: SourceLoop,
    pub reasons: Vec<String>,
    /// Reasons that the compiler gave for a line of library code that is inlined into this loop. They may be about
    /// another loop that inlines the same code.
    pub possible_reasons: Vec<String>,
}

/// Lists the scalar innermost loops that have a cost, the costliest first.
pub(super) fn not_vectorised(
    loops: &[SourceLoop],
    remarks: &ByLine,
    own_only: bool,
    max_rows: usize,
) -> Vec<ScalarLoop> {
    let mut scalar = Vec::from_iter(loops.iter().filter(|source_loop| {
        is_scalar(source_loop, remarks)
            && !source_loop.has_inner_loops
            && source_loop.total > 0
            && (source_loop.own || !own_only)
    }));
    scalar.sort_by_key(|source_loop| Reverse((source_loop.self_cost, source_loop.total)));
    let statements = loops.iter().map(|source_loop| source_loop.link.1).collect();
    scalar.into_iter().take(max_rows).map(|source_loop| explain(source_loop, remarks, &statements)).collect()
}

fn vectorisation_remarks(remarks: &ByLine, at: SourceLine) -> impl Iterator<Item = &Remark> {
    remarks.get(&at).into_iter().flatten().filter(|remark| remark.is_about_vectorising())
}

/// The remark in which the compiler says that it vectorised the loop, if there is one.
fn passed_remark<'s>(source_loop: &SourceLoop, remarks: &'s ByLine) -> Option<&'s Remark> {
    vectorisation_remarks(remarks, source_loop.link.1).find(|remark| remark.kind == RemarkKind::Passed)
}

/// Whether the loop counts as not vectorised. A loop that the compiler refused to vectorise counts even if it uses
/// vector instructions within one iteration.
fn is_scalar(source_loop: &SourceLoop, remarks: &ByLine) -> bool {
    source_loop.vector_bits == 0
        || passed_remark(source_loop, remarks).is_none()
            && vectorisation_remarks(remarks, source_loop.link.1).any(Remark::gives_no_reason)
}

/// Collects the compiler's reasons for one loop. `statements` are the lines of all loop statements, and a remark on
/// another loop's statement is not about this loop.
fn explain(source_loop: &SourceLoop, remarks: &ByLine, statements: &FxHashSet<SourceLine>) -> ScalarLoop {
    // LLVM gives a reason at the statement that causes it, and the verdict at the loop.
    let reasons_at = |lines: &BTreeSet<SourceLine>| {
        let lines = lines.iter().filter(|at| **at == source_loop.link.1 || !statements.contains(at));
        let all = lines.flat_map(|at| vectorisation_remarks(remarks, *at));
        let with_reason = all.filter(|remark| remark.kind != RemarkKind::Passed && !remark.gives_no_reason());
        Vec::from_iter(BTreeSet::from_iter(with_reason.map(|remark| remark.text.clone())))
    };
    let LoopLines { written, inlined, tests } = &source_loop.lines;
    let reasons = match passed_remark(source_loop, remarks) {
        Some(passed_remark) => {
            vec![format!("the compiler says \"{}\", but most of the work is scalar", passed_remark.text)]
        }
        None => reasons_at(written),
    };
    let mut possible_reasons = Vec::new();
    if reasons.is_empty() {
        // All loops over a range or a slice inline the same tests, so a remark on the body is more likely to be about
        // this loop.
        let in_body = reasons_at(&(inlined - tests));
        possible_reasons = if in_body.is_empty() { reasons_at(tests) } else { in_body };
    }
    ScalarLoop { source_loop: source_loop.clone(), reasons, possible_reasons }
}
