//! `remarks`: the compiler's optimisation remarks, ranked by measured cost, and its reasons for the hot calls that it
//! did not inline and the hot loops that it did not vectorise.

mod calls;
pub(crate) mod candidates;
mod costs;
mod indirect_calls;
mod remark;
mod scalar_loops;

pub use calls::Call;
pub(crate) use costs::CallEdge;
pub use indirect_calls::IndirectCall;
pub use remark::{ByLine, Remark, by_line};
pub use scalar_loops::ScalarLoop;

use super::loops::{self, SourceLoop};
use super::{Omitted, Position, Report};
use crate::diagnostics::machine_code;
use crate::queries::scope::Scope;
use crate::queries::select::Selection;
use anyhow::Result;
use callsite_profile::{Compiler, Function, FunctionId, Profile, RemarkKind, SourceLine, SymbolTables};
use costs::Costs;
use rustc_hash::{FxHashMap, FxHashSet};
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
    /// Why the profile lacks machine code in which loops would be found, if it lacks much.
    #[serde(skip)]
    pub missing_code: Option<String>,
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
    pub fn advice(&self) -> Option<String> {
        advice(self.has_records, self.compiler, self.missing_code.clone())
    }
}

/// Says what the profile lacks for this report, and how to get it. Without machine code, nothing may tell which compiler
/// built the program, if any did.
fn advice(has_records: bool, compiler: Option<Compiler>, missing_code: Option<String>) -> Option<String> {
    let is_compiled = compiler.is_some() || missing_code.is_none();
    let for_records = (!has_records && is_compiled).then(|| how_to_get(compiler));
    missing_code.into_iter().chain(for_records).reduce(|first, second| format!("{first} {second}"))
}

fn how_to_get(compiler: Option<Compiler>) -> String {
    const RUSTC: &str = "record with `callsite cargo --remarks`";
    const CLANG: &str =
        "build with clang's -fsave-optimization-record and record with `--remarks BUILD_FOLDER`";
    const GCC: &str = "build with gcc's -fopt-info-all=remarks.txt and record with `--remarks remarks.txt`";
    let advice = match compiler {
        Some(Compiler::Rustc) => RUSTC,
        Some(Compiler::Clang) => CLANG,
        Some(Compiler::Gcc) => GCC,
        Some(Compiler::Go) => {
            "build with `go build -gcflags=-m=2`, which prints them. Go's compiler does not vectorise loops"
        }
        None => &format!("{RUSTC}, or {CLANG}, or {GCC}"),
    };
    format!("The profile has no remarks from the compiler. For the reasons, {advice}.")
}

/// The compiler that built the user's executable. Go's own profiles do not say, but they have the frames of its runtime.
fn compiler(selection: &Selection) -> Option<Compiler> {
    let Profile { recording, tables } = selection.profile;
    let mut executables = (recording.modules.iter_enumerated())
        .filter(|(id, module)| module.executable && selection.ownership.may_be_own(*id));
    let is_of_go =
        |function: &Function| tables.path(function.declared.file).is_some_and(|path| path.ends_with(".go"));
    executables
        .find_map(|(id, _)| tables.modules[id].compiler)
        .or_else(|| tables.functions.iter().any(is_of_go).then_some(Compiler::Go))
}

/// Keeps `max_rows` rows, ordered by self cost. They are taken in turn from the top by self cost and by total cost, since
/// a call or a loop whose cost is all in its callees is hot too.
fn costliest<Row>(
    mut rows: Vec<Row>,
    max_rows: usize,
    self_and_total: impl Fn(&Row) -> (u64, u64),
) -> Vec<Row> {
    rows.sort_by_key(|row| Reverse(self_and_total(row)));
    let mut by_total = Vec::from_iter(0..rows.len());
    by_total.sort_by_key(|index| Reverse(self_and_total(&rows[*index]).1));
    let mut kept = FxHashSet::default();
    for index in by_total.into_iter().enumerate().flat_map(|(by_self, by_total)| [by_self, by_total]) {
        if kept.len() < max_rows {
            kept.insert(index);
        }
    }
    rows.into_iter().enumerate().filter(|(index, _)| kept.contains(index)).map(|(_, row)| row).collect()
}

/// Reports on one function, or on the whole profile. With `notable_only`, the ranked list has only the optimisations
/// that the compiler missed in own code.
pub fn remarks(
    selection: &Selection,
    function: Option<&str>,
    limit: Option<usize>,
    notable_only: bool,
) -> Result<Report<Remarks>> {
    let tables = &selection.profile.tables;
    let scope = function.map(|function| Scope::new(selection, function, &[])).transpose()?;
    let cache = loops::LoopCache::new(tables);
    let loops = loops::find(selection, scope.as_ref(), &cache).loops;
    let costs = Costs::of(selection, scope.as_ref(), &cache);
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
        compiler: compiler(selection),
        missing_code: machine_code::missing(selection),
    };
    Ok(Report::new(selection, body))
}

/// Every remark of the compiler, with its cost.
fn ranked(tables: &SymbolTables, costs: &Costs, loops: &[SourceLoop]) -> Vec<Ranked> {
    let mut loops = Vec::from_iter(loops);
    loops.sort_by_key(|each| each.total);
    let costliest_loops = FxHashMap::from_iter(loops.into_iter().map(|each| (each.link.1, each)));
    Vec::from_iter(remark::conclusive(tables).map(|remark| {
        let (at, remark) = (remark.at, Remark::from(remark));
        let loop_on_line = costliest_loops.get(&at);
        // A remark on a loop is worth the whole loop, and not just its first line.
        let loop_cost = loop_on_line.filter(|_| remark.is_about_loop()).map_or(0, |each| each.total);
        let function = costs.functions.get(&at).copied().or(loop_on_line.map(|each| each.link.0));
        Ranked {
            at: Position::of(tables, at),
            remark,
            cost: loop_cost.max(costs.lines.get(&at)),
            link: (function.unwrap_or_default(), at),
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
