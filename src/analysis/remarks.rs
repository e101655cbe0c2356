//! `remarks`: what the compiler said, ranked by measured cost, and its reasons for the hot calls
//! that it did not inline and the hot loops that it did not vectorise.

use super::loops::{self, SourceLoop};
use super::scope::Scope;
use super::tally::Tally;
use super::{Omitted, Position, Report, Selection};
use crate::code::Code;
use crate::names::{Name, PLT_SUFFIX};
use crate::profile::{self, Compiler, Frame, FunctionId, LocationId, Program, RemarkKind, SourceLine};
use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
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
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Remark {
    pub pass: String,
    pub kind: RemarkKind,
    pub text: String,
    /// How often the compiler said it.
    pub count: u32,
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Ranked {
    #[serde(flatten)]
    pub at: Position,
    #[serde(flatten)]
    pub remark: Remark,
    pub cost: u64,
    #[serde(skip)]
    is_notable: bool,
    #[serde(skip)]
    pub link: (FunctionId, SourceLine),
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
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

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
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

pub fn by_line(program: &Program) -> FxHashMap<SourceLine, Vec<Remark>> {
    let mut lines = FxHashMap::<SourceLine, Vec<Remark>>::default();
    program.remarks.iter().for_each(|remark| lines.entry(remark.at).or_default().push(remark.into()));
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
    pub fn is_about_inlining(&self) -> bool {
        self.pass.contains("inline")
    }

    pub fn gives_no_reason(&self) -> bool {
        ["loop not vectorized", "couldn't vectorize loop"].contains(&self.text.as_str())
    }

    /// These two are worth showing among the lines of a function, the second where a call is left.
    pub fn bears_on_vectors(&self) -> bool {
        self.is_about_vectorising() && !self.gives_no_reason()
    }

    pub fn bears_on_call(&self) -> bool {
        self.is_about_inlining() && self.kind != RemarkKind::Passed
    }

    pub fn is_about_vectorising(&self) -> bool {
        self.pass == "loop-vectorize"
    }
}

/// A call instruction.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Site {
    at: SourceLine,
    /// The nearest own line.
    named: (FunctionId, SourceLine),
    callee: String,
    in_another_module: bool,
    indirect: bool,
}

#[derive(Default)]
struct Costs {
    lines: Tally<SourceLine>,
    /// One that each line is in.
    functions: FxHashMap<SourceLine, FunctionId>,
    callee_selves: Tally<Site>,
    callee_totals: Tally<Site>,
}

fn tally(selection: &Selection, scope: Option<&Scope>) -> Costs {
    let (recording, program) = (&selection.profile.recording, &selection.profile.program);
    let (mut costs, mut code) = (Costs::default(), FxHashMap::default());
    // By the name in the code, since what runs may be the end of a chain of tail calls.
    let mut called_at = |location: LocationId| {
        let symbol = program.places[location].symbol;
        let code = code.entry(symbol).or_insert_with(|| Code::of(&program.symbols[symbol]));
        let instruction =
            &code.instructions[code.index_of(recording.locations[location].address)?].instruction;
        let name = code.target_of(instruction).map(|target| Name::of_symbol(&target.name).short);
        Some((name, instruction.destination().or(instruction.slot()).is_none()))
    };
    let mut targets = FxHashMap::default();
    let defined = program.symbols.iter().flat_map(|symbol| {
        symbol
            .linkage_name
            .iter()
            .chain(&symbol.aliases)
            .map(|name| (symbol.module, Name::of_symbol(name).short))
    });
    let defined: FxHashSet<_> = defined.collect();
    for weighted in &selection.stacks {
        let frames = Vec::from_iter(selection.profile.frames(weighted.stack));
        let chains = Vec::from_iter(frames.split_inclusive(|frame| !frame.inlined));
        for ((depth, chain), location) in
            chains.iter().enumerate().zip(recording.locations_of(weighted.stack))
        {
            // The code of a function includes what is inlined into it.
            let outermost = scope.map_or(Some(chain.len() - 1), |scope| {
                chain.iter().rposition(|frame| frame.function == scope.function)
            });
            let Some(chain) = outermost.map(|outermost| &chain[..=outermost]) else { continue };
            chain.iter().for_each(|frame| costs.lines.add(frame.at, weighted));
            costs.functions.extend(chain.iter().map(|frame| (frame.at, frame.function)));
            let named = chain
                .iter()
                .find(|frame| selection.ownership.is_own(program, frame))
                .or(chain.last().filter(|_| scope.is_some()));
            if let Some((named, callee)) =
                named.zip(chains[..depth].last().and_then(|inner: &&[Frame]| inner.last()))
            {
                let (target, indirect) = targets
                    .entry(location)
                    .or_insert_with(|| called_at(location))
                    .clone()
                    .unwrap_or_default();
                let symbol = &program.symbols[callee.symbol];
                let mut its_names = symbol.linkage_name.iter().chain(&symbol.aliases);
                let passed_on = target.filter(|target| {
                    let names = [target.as_str(), target.trim_end_matches(PLT_SUFFIX)];
                    !its_names.any(|name| names.contains(&Name::of_symbol(name).short.as_str()))
                });
                let name = passed_on.as_ref().unwrap_or(&program.functions[callee.function].name);
                // A library calls its own exported functions through stubs too.
                let (has_left, is_stub) = (callee.module != named.module, name.ends_with(PLT_SUFFIX));
                let name = name.trim_end_matches(PLT_SUFFIX);
                let is_here = passed_on.is_none() && !has_left && !is_stub
                    || defined.contains(&(named.module, name.to_owned())) && (passed_on.is_some() || is_stub);
                // Another library may pick any of its functions to stand for one, as libc does for `memcpy`.
                let is_callees_own = depth == 1 && (passed_on.is_none() || has_left && !is_here);
                let site = Site {
                    at: chain[0].at,
                    named: (named.function, named.at),
                    callee: name.to_owned(),
                    in_another_module: !is_here && (is_stub || has_left),
                    indirect,
                };
                if is_callees_own {
                    costs.callee_selves.add(site.clone(), weighted);
                }
                costs.callee_totals.add(site, weighted);
            }
        }
    }
    costs
}

/// With `notable_only`, the ranked list has just what the compiler did not do in own code.
pub fn remarks(
    selection: &Selection,
    function: Option<&str>,
    limit: Option<usize>,
    notable_only: bool,
) -> Result<Report<Remarks>> {
    let (recording, program) = (&selection.profile.recording, &selection.profile.program);
    let scope = function.map(|function| Scope::new(selection, function, &[])).transpose()?;
    let (costs, said) = (tally(selection, scope.as_ref()), by_line(program));
    let (loops, _) = loops::find(selection, scope.as_ref(), &loops::Decoded::new(program));
    let failures = |at: &SourceLine| {
        said.get(at).into_iter().flatten().filter(|remark| remark.kind != RemarkKind::Passed)
    };

    // A remark on a loop is worth the whole loop, and not just its first line.
    let loop_costs: FxHashMap<SourceLine, u64> = loops.iter().map(|each| (each.link.1, each.total)).collect();
    let loop_functions: FxHashMap<SourceLine, FunctionId> =
        loops.iter().map(|each| (each.link.1, each.link.0)).collect();
    let ranked = program.remarks.iter().filter_map(|stored| {
        let remark = Remark::from(stored);
        let of_loop = loop_costs.get(&stored.at).copied().filter(|_| remark.pass.contains("loop"));
        let cost = of_loop.unwrap_or(0).max(costs.lines.get(&stored.at));
        let is_notable = remark.kind == RemarkKind::Missed
            && remark.pass != "regalloc"
            && !remark.gives_no_reason()
            && stored.at.file.is_some_and(|file| selection.ownership.has_file(file));
        (cost > 0 || scope.is_none()).then(|| Ranked {
            at: Position::of(program, stored.at),
            remark,
            cost,
            is_notable,
            link: (
                costs
                    .functions
                    .get(&stored.at)
                    .or(loop_functions.get(&stored.at))
                    .copied()
                    .unwrap_or_default(),
                stored.at,
            ),
        })
    });
    let mut remarks = Vec::from_iter(ranked);
    remarks.sort_by_key(|ranked| (Reverse(ranked.cost), ranked.remark.kind));
    let all = remarks.len();
    remarks.retain(|ranked| !notable_only || ranked.is_notable);
    remarks.truncate(limit.unwrap_or(all));
    let omitted = Omitted { rows: all - remarks.len(), cost: 0 };

    let mut sites = Vec::from_iter(
        costs.callee_totals.iter().map(|(site, total)| (costs.callee_selves.get(site), total, site)),
    );
    sites.sort_by_key(|&(self_cost, total, site)| (Reverse((self_cost, total)), site));
    let calls = sites.into_iter().take(limit.unwrap_or(usize::MAX)).map(|(self_cost, total, site)| {
        let Site { at, named: (function, named_at), callee, in_another_module, indirect } = site.clone();
        let about_it = failures(&at).filter(|remark| {
            remark.kind == RemarkKind::Missed
                && remark.is_about_inlining()
                && may_be_about(&remark.text, &callee)
        });
        Call {
            function: program.functions[function].name.clone(),
            at: Position::of(program, named_at),
            link: (function, named_at),
            reasons: about_it.map(|remark| remark.text.clone()).collect(),
            callee,
            self_cost,
            total,
            in_another_module,
            indirect,
        }
    });

    let on_vectorising =
        |at: &SourceLine| said.get(at).into_iter().flatten().filter(|remark| remark.is_about_vectorising());
    let success =
        |each: &SourceLoop| on_vectorising(&each.link.1).find(|remark| remark.kind == RemarkKind::Passed);
    // A loop that was not vectorised may still use vectors within one round.
    let is_candidate = |each: &SourceLoop| {
        (each.vector_bits == 0
            || success(each).is_none() && on_vectorising(&each.link.1).any(Remark::gives_no_reason))
            && !each.has_inner_loops
            && each.total > 0
            && (each.own || scope.is_some())
    };
    let mut scalar = Vec::from_iter(loops.iter().filter(|each| is_candidate(each)));
    scalar.sort_by_key(|each| Reverse((each.self_cost, each.total)));
    let scalar = scalar.into_iter().take(limit.unwrap_or(usize::MAX)).map(|each| {
        // LLVM gives a reason at the statement that causes it, and the verdict at the loop.
        let is_free = |at: &&SourceLine| **at == each.link.1 || !loop_costs.contains_key(at);
        let reasons_at = |lines: &mut dyn Iterator<Item = &SourceLine>| {
            let all = lines.filter(is_free).flat_map(on_vectorising);
            let telling = all.filter(|remark| remark.kind != RemarkKind::Passed && !remark.gives_no_reason());
            Vec::from_iter(BTreeSet::from_iter(telling.map(|remark| remark.text.clone())))
        };
        let mut reasons = reasons_at(&mut each.written.iter());
        if let Some(success) = success(each) {
            reasons = vec![format!("the compiler says \"{}\", but most of the work is scalar", success.text)];
        }
        // Every loop over a range or a slice has the same tests, so the body tells more.
        let inlined =
            [reasons_at(&mut each.inlined.difference(&each.tests)), reasons_at(&mut each.tests.iter())];
        let possible = inlined.into_iter().find(|found| reasons.is_empty() && !found.is_empty());
        ScalarLoop { source_loop: each.clone(), possible_reasons: possible.unwrap_or_default(), reasons }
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
