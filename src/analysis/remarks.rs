//! `remarks`: what the compiler said, ranked by measured cost, and its reasons for the hot calls
//! that it did not inline and the hot loops that it did not vectorise.

use super::loops::{self, SourceLoop};
use super::scope::Scope;
use super::tally::Tally;
use super::{Omitted, Position, Report, Selection};
use crate::profile::{self, Compiler, Frame, FunctionId, Program, RemarkKind, SourceLine};
use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeSet;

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
pub struct Remark {
    pub pass: String,
    pub kind: RemarkKind,
    pub text: String,
    /// How often the compiler said it.
    pub count: u32,
}

#[derive(Debug, Serialize)]
pub struct Ranked {
    #[serde(flatten)]
    pub at: Position,
    #[serde(flatten)]
    pub remark: Remark,
    pub cost: u64,
}

#[derive(Debug, Serialize)]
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
    pub reasons: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct ScalarLoop {
    #[serde(flatten)]
    pub source_loop: SourceLoop,
    pub reasons: Vec<String>,
    /// Given for a line of library code that is inlined into this loop, and into others too.
    pub possible_reasons: Vec<String>,
}

impl From<&profile::Remark> for Remark {
    fn from(remark: &profile::Remark) -> Self {
        Self { pass: remark.pass.clone(), kind: remark.kind, text: remark.text.clone(), count: remark.count }
    }
}

pub(super) fn by_line(program: &Program) -> FxHashMap<SourceLine, Vec<Remark>> {
    let mut lines = FxHashMap::<SourceLine, Vec<Remark>>::default();
    program.remarks.iter().for_each(|remark| lines.entry(remark.at).or_default().push(remark.into()));
    lines
}

impl Remark {
    pub fn is_about_inlining(&self) -> bool {
        self.pass.contains("inline")
    }

    pub fn gives_no_reason(&self) -> bool {
        ["loop not vectorized", "couldn't vectorize loop"].contains(&self.text.as_str())
    }

    pub fn is_about_vectorising(&self) -> bool {
        self.pass == "loop-vectorize"
    }
}

/// A call instruction: the line that it is on, the nearest own line, and the callee.
type Site = (SourceLine, (FunctionId, SourceLine), FunctionId, bool);

#[derive(Default)]
struct Costs {
    lines: Tally<SourceLine>,
    callee_selves: Tally<Site>,
    callee_totals: Tally<Site>,
}

fn tally(selection: &Selection, scope: Option<&Scope>) -> Costs {
    let (program, mut costs) = (&selection.profile.program, Costs::default());
    for weighted in &selection.stacks {
        let frames = Vec::from_iter(selection.profile.frames(weighted.stack));
        let chains = Vec::from_iter(frames.split_inclusive(|frame| !frame.inlined));
        for (depth, chain) in chains.iter().enumerate() {
            // The code of a function includes what is inlined into it.
            let outermost = scope.map_or(Some(chain.len() - 1), |scope| {
                chain.iter().rposition(|frame| frame.function == scope.function)
            });
            let Some(chain) = outermost.map(|outermost| &chain[..=outermost]) else { continue };
            chain.iter().for_each(|frame| costs.lines.add(frame.at, weighted));
            let named = chain
                .iter()
                .find(|frame| selection.ownership.is_own(program, frame))
                .or(chain.last().filter(|_| scope.is_some()));
            if let Some((named, callee)) =
                named.zip(chains[..depth].last().and_then(|inner: &&[Frame]| inner.last()))
            {
                let site =
                    (chain[0].at, (named.function, named.at), callee.function, callee.module != named.module);
                costs.callee_totals.add(site, weighted);
                if depth == 1 {
                    costs.callee_selves.add(site, weighted);
                }
            }
        }
    }
    costs
}

pub fn remarks(
    selection: &Selection,
    function: Option<&str>,
    limit: Option<usize>,
) -> Result<Report<Remarks>> {
    let (recording, program) = (&selection.profile.recording, &selection.profile.program);
    let scope = function.map(|function| Scope::new(selection, function, &[])).transpose()?;
    let (costs, said) = (tally(selection, scope.as_ref()), by_line(program));
    let (loops, _) = loops::find(selection, scope.as_ref());
    let failures = |at: &SourceLine| {
        said.get(at).into_iter().flatten().filter(|remark| remark.kind != RemarkKind::Passed)
    };

    // A remark on a loop is worth the whole loop, and not just its first line.
    let loop_costs: FxHashMap<SourceLine, u64> =
        loops.iter().map(|each| (each.named_at, each.total)).collect();
    let ranked = program.remarks.iter().filter_map(|stored| {
        let remark = Remark::from(stored);
        let of_loop = loop_costs.get(&stored.at).copied().filter(|_| remark.pass.contains("loop"));
        let cost = of_loop.unwrap_or(0).max(costs.lines.get(&stored.at));
        (cost > 0 || scope.is_none()).then(|| Ranked { at: Position::of(program, stored.at), remark, cost })
    });
    let mut remarks = Vec::from_iter(ranked);
    remarks.sort_by_key(|ranked| (Reverse(ranked.cost), ranked.remark.kind));
    let omitted = Omitted::cut(&mut remarks, limit, |_| 0);

    let mut sites = Vec::from_iter(
        costs.callee_totals.iter().map(|(site, total)| (costs.callee_selves.get(site), total, *site)),
    );
    sites.sort_by_key(|&(self_cost, total, site)| (Reverse((self_cost, total)), site));
    let calls = sites.into_iter().take(limit.unwrap_or(usize::MAX)).map(
        |(self_cost, total, (at, (function, named_at), callee, in_another_module))| {
            let callee = program.functions[callee].name.clone();
            let about_it = failures(&at)
                .filter(|remark| remark.is_about_inlining() && names_callee(&remark.text, &callee));
            let (function, reasons) = (
                program.functions[function].name.clone(),
                about_it.map(|remark| remark.text.clone()).collect(),
            );
            Call {
                function,
                at: Position::of(program, named_at),
                callee,
                self_cost,
                total,
                in_another_module,
                reasons,
            }
        },
    );

    let is_candidate = |each: &SourceLoop| {
        each.vector_bits == 0 && !each.has_inner_loops && each.total > 0 && (each.own || scope.is_some())
    };
    let mut scalar = Vec::from_iter(loops.iter().filter(|each| is_candidate(each)));
    scalar.sort_by_key(|each| Reverse((each.self_cost, each.total)));
    let scalar = scalar.into_iter().take(limit.unwrap_or(usize::MAX)).map(|each| {
        let reasons_at =
            |at: &SourceLine| failures(at).filter(|remark| remark.is_about_vectorising()).collect::<Vec<_>>();
        let reasons = telling(reasons_at(&each.named_at));
        let elsewhere = each.lines.iter().filter(|at| reasons.is_empty() && !loop_costs.contains_key(at));
        ScalarLoop {
            source_loop: each.clone(),
            possible_reasons: telling(elsewhere.flat_map(reasons_at).collect()),
            reasons,
        }
    });

    let mut executables = recording
        .modules
        .iter_enumerated()
        .filter(|(id, module)| module.executable && selection.ownership.may_be_own(*id));
    let compiler = executables.find_map(|(id, _)| program.modules[id].compiler);
    let (calls_not_inlined, loops_not_vectorised) = (calls.collect(), scalar.collect());
    Ok(Report::new(
        selection,
        Remarks {
            remarks,
            calls_not_inlined,
            loops_not_vectorised,
            omitted,
            has_records: !program.remarks.is_empty(),
            compiler,
        },
    ))
}

/// A line can have several calls. LLVM names the callee first, and gcc after an arrow.
fn names_callee(text: &str, callee: &str) -> bool {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let part =
        text.split_once("->").map_or_else(|| text.split(" into ").next().unwrap_or(text), |(_, after)| after);
    let last = callee
        .trim_end_matches(crate::names::PLT_SUFFIX)
        .rsplit("::")
        .find(|part| !part.starts_with('{'))
        .unwrap_or(callee);
    let last = last.split(|c| !is_name(c)).next().unwrap_or(last);
    part.split(|c| !is_name(c)).any(|word| word == last)
}

/// Without the remarks that only say that it failed, if any says why.
fn telling(mut remarks: Vec<&Remark>) -> Vec<String> {
    if !remarks.iter().all(|remark| remark.gives_no_reason()) {
        remarks.retain(|remark| !remark.gives_no_reason());
    }
    BTreeSet::from_iter(remarks.into_iter().map(|remark| remark.text.clone())).into_iter().collect()
}
