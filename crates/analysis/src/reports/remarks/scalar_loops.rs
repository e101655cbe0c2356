//! The hot loops that were not vectorised, with the compiler's reasons.

use super::{ByLine, Remark};
use crate::reports::loops::{LoopLines, SourceLoop};
use callsite_profile::{RemarkKind, SourceLine};
use rustc_hash::FxHashSet;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeSet;

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct ScalarLoop {
    #[serde(flatten)]
    pub source_loop: SourceLoop,
    pub reasons: Vec<String>,
    /// Given for a line of library code that is inlined into this loop, and into others too.
    pub possible_reasons: Vec<String>,
}

/// The costliest first.
pub(super) fn not_vectorised(
    loops: &[SourceLoop],
    said: &ByLine,
    own_only: bool,
    most: usize,
) -> Vec<ScalarLoop> {
    let mut scalar = Vec::from_iter(loops.iter().filter(|each| {
        is_scalar(each, said) && !each.has_inner_loops && each.total > 0 && (each.own || !own_only)
    }));
    scalar.sort_by_key(|each| Reverse((each.self_cost, each.total)));
    let statements = loops.iter().map(|each| each.link.1).collect();
    scalar.into_iter().take(most).map(|each| explain(each, said, &statements)).collect()
}

fn on_vectorising(said: &ByLine, at: SourceLine) -> impl Iterator<Item = &Remark> {
    said.get(&at).into_iter().flatten().filter(|remark| remark.is_about_vectorising())
}

fn success<'s>(each: &SourceLoop, said: &'s ByLine) -> Option<&'s Remark> {
    on_vectorising(said, each.link.1).find(|remark| remark.kind == RemarkKind::Passed)
}

/// A loop that the compiler refused may still use vectors within one round.
fn is_scalar(each: &SourceLoop, said: &ByLine) -> bool {
    each.vector_bits == 0
        || success(each, said).is_none() && on_vectorising(said, each.link.1).any(Remark::gives_no_reason)
}

/// `statements` are the lines of all loops. What is said at that of another is not about this one.
fn explain(each: &SourceLoop, said: &ByLine, statements: &FxHashSet<SourceLine>) -> ScalarLoop {
    // LLVM gives a reason at the statement that causes it, and the verdict at the loop.
    let reasons_at = |lines: &BTreeSet<SourceLine>| {
        let lines = lines.iter().filter(|at| **at == each.link.1 || !statements.contains(at));
        let all = lines.flat_map(|at| on_vectorising(said, *at));
        let telling = all.filter(|remark| remark.kind != RemarkKind::Passed && !remark.gives_no_reason());
        Vec::from_iter(BTreeSet::from_iter(telling.map(|remark| remark.text.clone())))
    };
    let LoopLines { written, inlined, tests } = &each.lines;
    let reasons = match success(each, said) {
        Some(success) => {
            vec![format!("the compiler says \"{}\", but most of the work is scalar", success.text)]
        }
        None => reasons_at(written),
    };
    let mut possible_reasons = Vec::new();
    if reasons.is_empty() {
        // Every loop over a range or a slice has the same tests, so the body tells more.
        let in_body = reasons_at(&(inlined - tests));
        possible_reasons = if in_body.is_empty() { reasons_at(tests) } else { in_body };
    }
    ScalarLoop { source_loop: each.clone(), reasons, possible_reasons }
}
