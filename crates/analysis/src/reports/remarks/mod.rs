//! `remarks`: the compiler's optimisation remarks, ranked by measured cost, and its reasons for the hot calls that it
//! did not inline and the hot loops that it did not vectorise.

mod calls;
mod costs;
mod indirect_calls;
mod remark;
mod scalar_loops;

pub use calls::Call;
pub use indirect_calls::IndirectCall;
pub use remark::{ByLine, Remark, by_line};
pub use scalar_loops::ScalarLoop;

use super::loops::{self, SourceLoop};
use super::{Omitted, Position, Report};
use crate::queries::scope::Scope;
use crate::queries::select::Selection;
use anyhow::Result;
use callsite_profile::{Compiler, FunctionId, RemarkKind, SourceLine, SymbolTables};
use costs::Costs;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;

#[derive(Debug, Serialize)]
pub struct Remarks {
    pub remarks: Vec<Ranked>,
    pub calls_not_inlined: Vec<Call>,
    pub loops_not_vectorised: Vec<ScalarLoop>,
    /// The hot indirect calls that nearly always have one target. Only branch records tell these.
    pub indirect_calls: Vec<IndirectCall>,
    pub omitted: Omitted,
    /// Whether the profile holds any optimisation records.
    pub has_records: bool,
    /// The compiler that built the user's executable.
    pub compiler: Option<Compiler>,
}

/// A remark, with the cost of the line or loop that it is about.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Ranked {
    #[serde(flatten)]
    pub at: Position,
    #[serde(flatten)]
    pub remark: Remark,
    pub cost: u64,
    /// The function and line that the web page leads to from this row.
    #[serde(skip)]
    pub link: (FunctionId, SourceLine),
}

impl Remarks {
    /// Says how to get optimisation records, if the profile has none.
    pub fn advice(&self) -> Option<String> {
        (!self.has_records)
            .then(|| format!("The profile has no remarks. For the reasons, {}", how_to_get(self.compiler)))
    }
}

fn how_to_get(compiler: Option<Compiler>) -> String {
    const RUSTC: &str = "record with `callsite cargo --remarks`";
    const CLANG: &str =
        "build with clang's -fsave-optimization-record and record with `--remarks BUILD_FOLDER`";
    const GCC: &str = "build with gcc's -fopt-info-all=remarks.txt and record with `--remarks remarks.txt`";
    match compiler {
        Some(Compiler::Rustc) => format!("{RUSTC}."),
        Some(Compiler::Clang) => format!("{CLANG}."),
        Some(Compiler::Gcc) => format!("{GCC}."),
        Some(Compiler::Go) | None => format!("{RUSTC}, or {CLANG}, or {GCC}."),
    }
}

/// Reports on one function, or on the whole profile. With `notable_only`, the ranked list has only the optimisations
/// that the compiler missed in own code.
pub fn remarks(
    selection: &Selection,
    function: Option<&str>,
    limit: Option<usize>,
    notable_only: bool,
) -> Result<Report<Remarks>> {
    let (recording, tables) = (&selection.profile.recording, &selection.profile.tables);
    let scope = function.map(|function| Scope::new(selection, function, &[])).transpose()?;
    let costs = Costs::of(selection, scope.as_ref());
    let loops = loops::find(selection, scope.as_ref(), &loops::LoopCache::new(tables)).loops;
    let remarks_by_line = by_line(tables);
    let max_rows = limit.unwrap_or(usize::MAX);

    let mut indirect_calls = indirect_calls::with_one_target(selection, scope.as_ref());
    let mut remarks = ranked(tables, &costs, &loops);
    if !notable_only {
        remarks.extend(indirect_calls.iter().map(IndirectCall::as_remark));
    }
    indirect_calls.truncate(max_rows);
    remarks.sort_by_key(|ranked| (Reverse(ranked.cost), ranked.remark.kind));
    remarks.retain(|ranked| ranked.cost > 0 || scope.is_none());
    let unfiltered = remarks.len();
    remarks.retain(|ranked| !notable_only || is_notable(selection, ranked));
    remarks.truncate(max_rows);
    let mut executables = recording
        .modules
        .iter_enumerated()
        .filter(|(id, module)| module.executable && selection.ownership.may_be_own(*id));
    let body = Remarks {
        omitted: Omitted { rows: unfiltered - remarks.len(), cost: 0 },
        remarks,
        calls_not_inlined: calls::not_inlined(tables, &costs, &remarks_by_line, max_rows),
        loops_not_vectorised: scalar_loops::not_vectorised(
            &loops,
            &remarks_by_line,
            scope.is_none(),
            max_rows,
        ),
        indirect_calls,
        has_records: !tables.remarks.is_empty(),
        compiler: executables.find_map(|(id, _)| tables.modules[id].compiler),
    };
    Ok(Report::new(selection, body))
}

/// Every remark of the compiler, with its cost.
fn ranked(tables: &SymbolTables, costs: &Costs, loops: &[SourceLoop]) -> Vec<Ranked> {
    let loops: FxHashMap<SourceLine, &SourceLoop> = loops.iter().map(|each| (each.link.1, each)).collect();
    Vec::from_iter(tables.remarks.iter().map(|remark| {
        let loop_on_line = loops.get(&remark.at);
        // A remark on a loop is worth the whole loop, and not just its first line.
        let loop_cost = loop_on_line.filter(|_| remark.pass.contains("loop")).map_or(0, |each| each.total);
        let function = costs.functions.get(&remark.at).copied().or(loop_on_line.map(|each| each.link.0));
        Ranked {
            at: Position::of(tables, remark.at),
            remark: remark.into(),
            cost: loop_cost.max(costs.lines.get(&remark.at)),
            link: (function.unwrap_or_default(), remark.at),
        }
    }))
}

/// Whether a remark explains a missed optimisation in own code. The register allocator's remarks are left out.
fn is_notable(selection: &Selection, Ranked { remark, link: (_, at), .. }: &Ranked) -> bool {
    remark.kind == RemarkKind::Missed
        && remark.pass != "regalloc"
        && !remark.gives_no_reason()
        && at.file.is_some_and(|file| selection.ownership.is_own_file(file))
}
