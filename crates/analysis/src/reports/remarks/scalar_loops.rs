//! The hot loops that were not vectorised, with the compiler's reasons.

use super::costliest;
use super::remark::{ByLine, Remark};
use crate::reports::loops::{LoopLines, SourceLoop};
use callsite_profile::{RemarkKind, SourceLine};
use serde::Serialize;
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
    let scalar = loops.iter().filter(|source_loop| {
        (source_loop.vector_bits == 0 || was_refused(source_loop, remarks))
            && is_candidate(source_loop, own_only)
    });
    let scalar = scalar.map(|source_loop| match was_refused(source_loop, remarks) {
        true => source_loop.clone(),
        false => scalar_part(source_loop),
    });
    let scalar =
        costliest(scalar.collect(), max_rows, |source_loop| (source_loop.self_cost, source_loop.total));
    scalar.into_iter().map(|source_loop| explain(&source_loop, remarks)).collect()
}

/// The loop without its vectorised copies, and without their cost.
fn scalar_part(source_loop: &SourceLoop) -> SourceLoop {
    let mut part = source_loop.clone();
    part.copies.retain(|copy| copy.vector_bits == 0);
    part.self_cost = part.copies.iter().map(|copy| copy.self_cost).sum();
    // Recursion can put one stack in several copies.
    part.total = part.total.min(part.copies.iter().map(|copy| copy.total).sum());
    part
}

/// Whether the loop is listed if it turns out to be scalar.
pub(super) fn is_candidate(source_loop: &SourceLoop, own_only: bool) -> bool {
    !source_loop.has_inner_loops && source_loop.total > 0 && (source_loop.own || !own_only)
}

fn vectorisation_remarks(remarks: &ByLine, at: SourceLine) -> impl Iterator<Item = &Remark> {
    remarks.get(&at).into_iter().flatten().filter(|remark| remark.is_about_vectorising())
}

/// The remark in which the compiler says that it vectorised the loop, if there is one.
fn passed_remark<'s>(source_loop: &SourceLoop, remarks: &'s ByLine) -> Option<&'s Remark> {
    vectorisation_remarks(remarks, source_loop.link.1).find(|remark| remark.kind == RemarkKind::Passed)
}

/// Whether the compiler says of any instance of the loop that it could not vectorise it.
fn has_failure(source_loop: &SourceLoop, remarks: &ByLine) -> bool {
    vectorisation_remarks(remarks, source_loop.link.1).any(|remark| remark.kind == RemarkKind::Missed)
}

/// Whether the compiler refused to vectorise the loop everywhere. Such a loop counts as scalar even if it uses vector
/// instructions within one iteration.
pub(super) fn was_refused(source_loop: &SourceLoop, remarks: &ByLine) -> bool {
    passed_remark(source_loop, remarks).is_none()
        && vectorisation_remarks(remarks, source_loop.link.1).any(Remark::gives_no_reason)
}

/// Collects the compiler's reasons for one loop.
pub(super) fn explain(source_loop: &SourceLoop, remarks: &ByLine) -> ScalarLoop {
    // LLVM gives a reason at the statement that causes it, and the verdict at the loop.
    let reasons_at = |lines: &BTreeSet<SourceLine>| {
        let all = lines.iter().flat_map(|at| vectorisation_remarks(remarks, *at));
        let with_reason = all.filter(|remark| remark.kind != RemarkKind::Passed && !remark.gives_no_reason());
        Vec::from_iter(BTreeSet::from_iter(with_reason.map(|remark| remark.text.clone())))
    };
    let LoopLines { written, inlined, tests } = &source_loop.lines;
    // If the compiler vectorised one instance and not another, the reasons are those of the scalar one.
    let reasons = match passed_remark(source_loop, remarks).filter(|_| !has_failure(source_loop, remarks)) {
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
