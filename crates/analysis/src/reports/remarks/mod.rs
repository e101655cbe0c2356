//! `remarks`: what the compiler said, ranked by measured cost, and its reasons for the hot calls
//! that it did not inline and the hot loops that it did not vectorise.

mod calls;
mod costs;
mod scalar_loops;

pub use calls::Call;
pub use scalar_loops::ScalarLoop;

use super::loops;
use super::loops::SourceLoop;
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
    pub omitted: Omitted,
    /// Whether the profile holds any of the compiler's records.
    pub has_records: bool,
    /// That of the executable.
    pub compiler: Option<Compiler>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Remark {
    pub pass: String,
    pub kind: RemarkKind,
    pub text: String,
    /// How often the compiler said it.
    pub count: u32,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Ranked {
    #[serde(flatten)]
    pub at: Position,
    #[serde(flatten)]
    pub remark: Remark,
    pub cost: u64,
    #[serde(skip)]
    pub link: (FunctionId, SourceLine),
}

impl From<&callsite_profile::Remark> for Remark {
    fn from(remark: &callsite_profile::Remark) -> Self {
        Self { pass: remark.pass.clone(), kind: remark.kind, text: remark.text.clone(), count: remark.count }
    }
}

pub type ByLine = FxHashMap<SourceLine, Vec<Remark>>;

pub fn by_line(tables: &SymbolTables) -> ByLine {
    let mut lines = ByLine::default();
    for remark in &tables.remarks {
        lines.entry(remark.at).or_default().push(remark.into());
    }
    lines
}

impl Remarks {
    /// How to get records, if the profile has none.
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

impl Remark {
    /// Whether it is worth showing among the lines of a function.
    pub fn bears_on_vectors(&self) -> bool {
        self.is_about_vectorising() && !self.gives_no_reason()
    }

    /// Whether it is worth showing on a line where a call is left.
    pub fn bears_on_call(&self) -> bool {
        self.is_about_inlining() && self.kind != RemarkKind::Passed
    }

    fn is_about_inlining(&self) -> bool {
        self.pass.contains("inline")
    }

    fn is_about_vectorising(&self) -> bool {
        self.pass == "loop-vectorize"
    }

    fn gives_no_reason(&self) -> bool {
        ["loop not vectorized", "couldn't vectorize loop"].contains(&self.text.as_str())
    }
}

/// With `notable_only`, the ranked list has just what the compiler did not do in own code.
pub fn remarks(
    selection: &Selection,
    function: Option<&str>,
    limit: Option<usize>,
    notable_only: bool,
) -> Result<Report<Remarks>> {
    let (recording, tables) = (&selection.profile.recording, &selection.profile.tables);
    let scope = function.map(|function| Scope::new(selection, function, &[])).transpose()?;
    let costs = Costs::of(selection, scope.as_ref());
    let loops = loops::find(selection, scope.as_ref(), &loops::Decoded::new(tables)).loops;
    let said = by_line(tables);
    let most = limit.unwrap_or(usize::MAX);

    let mut remarks = ranked(tables, &costs, &loops);
    remarks.retain(|ranked| ranked.cost > 0 || scope.is_none());
    let all = remarks.len();
    remarks.retain(|ranked| !notable_only || is_notable(selection, ranked));
    remarks.truncate(most);
    let mut executables = recording
        .modules
        .iter_enumerated()
        .filter(|(id, module)| module.executable && selection.ownership.may_be_own(*id));
    let body = Remarks {
        omitted: Omitted { rows: all - remarks.len(), cost: 0 },
        remarks,
        calls_not_inlined: calls::not_inlined(tables, &costs, &said, most),
        loops_not_vectorised: scalar_loops::not_vectorised(&loops, &said, scope.is_none(), most),
        has_records: !tables.remarks.is_empty(),
        compiler: executables.find_map(|(id, _)| tables.modules[id].compiler),
    };
    Ok(Report::new(selection, body))
}

/// Every remark, the costliest first.
fn ranked(tables: &SymbolTables, costs: &Costs, loops: &[SourceLoop]) -> Vec<Ranked> {
    let loops: FxHashMap<SourceLine, &SourceLoop> = loops.iter().map(|each| (each.link.1, each)).collect();
    let mut ranked = Vec::from_iter(tables.remarks.iter().map(|remark| {
        let on_line = loops.get(&remark.at);
        // A remark on a loop is worth the whole loop, and not just its first line.
        let of_loop = on_line.filter(|_| remark.pass.contains("loop")).map_or(0, |each| each.total);
        let function = costs.functions.get(&remark.at).copied().or(on_line.map(|each| each.link.0));
        Ranked {
            at: Position::of(tables, remark.at),
            remark: remark.into(),
            cost: of_loop.max(costs.lines.get(&remark.at)),
            link: (function.unwrap_or_default(), remark.at),
        }
    }));
    ranked.sort_by_key(|ranked| (Reverse(ranked.cost), ranked.remark.kind));
    ranked
}

fn is_notable(selection: &Selection, Ranked { remark, link: (_, at), .. }: &Ranked) -> bool {
    remark.kind == RemarkKind::Missed
        && remark.pass != "regalloc"
        && !remark.gives_no_reason()
        && at.file.is_some_and(|file| selection.ownership.is_own_file(file))
}
