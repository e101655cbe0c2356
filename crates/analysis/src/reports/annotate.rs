//! `annotate`: the four costs of each line of one function, with the callees, loops and remarks of those lines.

use super::assembly::{self, Instruction};
use super::loops::{self, SourceLoop};
use super::remarks::{self, Remark};
use super::{MissingSource, Omitted, Position, Report};
use crate::queries::amounts::EventTotal;
use crate::queries::breakdown::{Breakdown, BreakdownTally};
use crate::queries::scope::{self, CostKind, Scope};
use crate::queries::select::Selection;
use crate::queries::tally::Tally;
use crate::queries::{by_name, listing};
use anyhow::{Context, Result};
use callsite_binary::arch::Syntax;
use callsite_profile::{FunctionId, Profile, SourceLine};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::num::NonZeroU32;

#[derive(Clone, Default)]
pub struct Options {
    /// Whether the cost of inlined code shows on the line that calls it.
    pub propagate: bool,
    /// The functions or `FILE:LINE` call sites that an instance must be under.
    pub scopes: Vec<String>,
    /// Keeps only this line. The line is in the function's own file, unless the end of another file's path is given.
    pub line: Option<(Option<String>, NonZeroU32)>,
    /// Lists the instructions too, in this syntax.
    pub assembly: Option<Syntax>,
    /// Keeps at most this many lines and this many instructions, the costliest.
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize)]
pub struct Annotation {
    pub function: Summary,
    pub propagate: bool,
    pub scopes: Vec<String>,
    /// The call sites of the function, the costliest first.
    pub instances: Vec<Instance>,
    /// The profile's events other than the reported one. Each `other_costs` list is in this order.
    pub other_events: Vec<EventTotal>,
    pub lines: Vec<Line>,
    pub loops: Vec<SourceLoop>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<Vec<Instruction>>,
    pub omitted: Omitted,
    pub omitted_instructions: Omitted,
    /// The listed files whose source the profile lacks.
    pub missing_source: Vec<MissingSource>,
}

/// The annotated function as a whole.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub name: String,
    #[serde(flatten)]
    pub declared: Position,
    #[serde(flatten)]
    pub costs: AllCosts,
}

/// The four costs of a line or function, for one event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Costs {
    /// The cost of its own instructions.
    #[serde(rename = "self")]
    pub self_cost: u64,
    /// The cost of the code that is inlined into it, at any depth.
    pub inlined: u64,
    /// The cost of the real calls that it makes, or that the code inlined into it makes.
    pub calls: u64,
    /// The cost of all samples that count for any of the other three. Each sample counts once, even under recursion.
    pub total: u64,
    /// The parts of `total`.
    #[serde(flatten)]
    pub breakdown: Breakdown,
}

/// The costs of a line or function, for every event.
#[derive(Clone, Debug, Default, Serialize)]
pub struct AllCosts {
    #[serde(flatten)]
    pub reported: Costs,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_costs: Vec<Costs>,
    /// The total of `instructions` divided by that of `cycles`, if both events were recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions_per_cycle: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Line {
    #[serde(flatten)]
    pub at: Position,
    pub text: Option<String>,
    #[serde(flatten)]
    pub costs: AllCosts,
    /// The functions that the line calls, the costliest first.
    pub callees: Vec<Callee>,
    pub remarks: Vec<Remark>,
}

#[derive(Debug, Serialize)]
pub struct Callee {
    pub name: String,
    pub inlined: bool,
    pub total: u64,
    /// The arguments of `annotate` that step into this callee. They are given only with `--line`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub step_in: Vec<String>,
}

/// A call site of the annotated function.
#[derive(Debug, Serialize)]
pub struct Instance {
    pub caller: String,
    #[serde(flatten)]
    pub at: Position,
    pub inlined: bool,
    pub total: u64,
}

/// The costs of one function, for one event.
pub(crate) struct Tallies {
    /// The costs by line and kind. The line is `None` for the whole function, and the kind is `None` for the total.
    costs: Tally<(Option<SourceLine>, Option<CostKind>)>,
    /// The parts of the total, by line.
    breakdowns: BreakdownTally<Option<SourceLine>>,
    /// The cost of each call, keyed by the calling line, the callee and whether the callee is inlined.
    pub callees: Tally<(SourceLine, FunctionId, bool)>,
    /// The cost under each call site, keyed by the caller, its line and whether the function is inlined there.
    pub instances: Tally<(FunctionId, SourceLine, bool)>,
}

impl Tallies {
    pub fn of(selection: &Selection, scope: &Scope, propagate: bool) -> Self {
        let mut tallies = Self {
            costs: Tally::default(),
            breakdowns: BreakdownTally::new(selection),
            callees: Tally::default(),
            instances: Tally::default(),
        };
        scope.for_each_hit(selection, |hit| {
            if !propagate && hit.kind == CostKind::Inlined {
                return;
            }
            for line in [Some(hit.frame.at), None] {
                tallies.costs.add((line, Some(hit.kind)), hit.weighted);
                tallies.costs.add((line, None), hit.weighted);
                tallies.breakdowns.add(&selection.profile.recording, line, hit.weighted);
            }
            if let Some(callee) = hit.callee {
                tallies.callees.add((hit.frame.at, callee.function, callee.is_inlined()), hit.weighted);
            }
            if let Some(caller) = hit.callers.first() {
                tallies.instances.add((caller.function, caller.at, hit.frame.is_inlined()), hit.weighted);
            }
        });
        tallies
    }

    /// The lines that have a cost. A line may appear more than once.
    pub fn costly_lines(&self) -> impl Iterator<Item = SourceLine> {
        self.costs.iter().filter_map(|((line, _), _)| *line)
    }

    /// The costs of a line, or of the whole function if `line` is `None`.
    pub fn costs(&self, line: Option<SourceLine>) -> Costs {
        let kinds = [Some(CostKind::SelfCost), Some(CostKind::Inlined), Some(CostKind::Calls), None];
        let [self_cost, inlined, calls, total] = kinds.map(|kind| self.costs.get(&(line, kind)));
        Costs { self_cost, inlined, calls, total, breakdown: self.breakdowns.get(line) }
    }
}

/// Annotates the function that the user's text `wanted` names.
pub fn annotate(selection: &Selection, wanted: &str, options: &Options) -> Result<Report<Annotation>> {
    let (profile, tables) = (selection.profile, &selection.profile.tables);
    let scope = Scope::new(selection, wanted, &options.scopes)?;
    let others = selection.other_events();
    let selections = Vec::from_iter(std::iter::once(selection).chain(&others));
    let by_event =
        Vec::from_iter(selections.iter().map(|selection| Tallies::of(selection, &scope, options.propagate)));
    let tallies = &by_event[0];
    let costs = |line: Option<SourceLine>| {
        let total_of = |name| {
            let event = selections.iter().position(|each| each.event().name == name)?;
            Some(by_event[event].costs(line).total as f64)
        };
        let instructions_per_cycle = match (total_of("instructions"), total_of("cycles")) {
            (Some(instructions), Some(cycles)) if cycles > 0.0 => Some(instructions / cycles),
            _ => None,
        };
        AllCosts {
            reported: tallies.costs(line),
            other_costs: by_event[1..].iter().map(|other| other.costs(line)).collect(),
            instructions_per_cycle,
        }
    };

    let costly_lines: BTreeSet<SourceLine> = by_event.iter().flat_map(Tallies::costly_lines).collect();
    let with_code = tables.lines_with_code().filter(|(of, _)| *of == scope.function).map(|(_, at)| at);
    let mut listed =
        listing::lines_of(&mut listing::SourceCache::new(tables), scope.function, with_code, &costly_lines);
    let only_line =
        options.line.as_ref().map(|line| pick_line(profile, &listed, line, wanted)).transpose()?;
    let keeps = |at: SourceLine| only_line.is_none_or(|only_line| only_line == at);
    listed.retain(|(at, _)| keeps(*at));
    let omitted = Omitted::keep_costliest(
        &mut listed,
        options.limit,
        |(at, _)| tallies.costs(Some(*at)).total,
        |(at, _)| tallies.costs(Some(*at)).self_cost,
    );
    let missing_source = MissingSource::among(tables, listed.iter().map(|(at, _)| *at));

    let mut callees = callees(profile, tallies, only_line, &options.scopes);
    let mut remarks = remarks::by_line(tables);
    let lines = listed.into_iter().map(|(at, text)| Line {
        at: Position::of(tables, at),
        text,
        costs: costs(Some(at)),
        callees: callees.remove(&at).unwrap_or_default(),
        remarks: remarks.remove(&at).unwrap_or_default(),
    });
    let mut instructions = options.assembly.map(|syntax| {
        assembly::instructions(
            selection,
            &others,
            &scope,
            &assembly::Options { propagate: options.propagate, syntax, keeps: &keeps },
        )
    });
    let cut = |rows: &mut Vec<Instruction>| {
        Omitted::keep_costliest(rows, options.limit, |row| row.cost.max(row.calls), |row| row.cost)
    };
    let function = &tables.functions[scope.function];
    let annotation = Annotation {
        function: Summary {
            name: function.name.clone(),
            declared: Position::of(tables, function.declared),
            costs: costs(None),
        },
        propagate: options.propagate,
        scopes: options.scopes.clone(),
        instances: instances(profile, tallies),
        other_events: others.iter().map(|other| other.event().clone()).collect(),
        lines: lines.collect(),
        loops: loops::find(selection, Some(&scope), &loops::LoopCache::new(tables)).loops,
        omitted_instructions: instructions.as_mut().map(cut).unwrap_or_default(),
        instructions,
        omitted,
        missing_source,
    };
    let mut report = Report::new(selection, annotation);
    report.warnings.extend(Scope::hidden_branches(Some(&scope), selection));
    Ok(report)
}

/// Finds the line that `--line` names. Without a file name, the function's own file wins, since it is first in
/// `listed`.
fn pick_line(
    profile: &Profile,
    listed: &[(SourceLine, Option<String>)],
    (file, number): &(Option<String>, NonZeroU32),
    function: &str,
) -> Result<SourceLine> {
    let files = file.as_ref().map(|file| scope::files_named(profile, file));
    let mut lines = listed
        .iter()
        .map(|(at, _)| *at)
        .filter(|at| files.as_ref().is_none_or(|files| at.file.is_some_and(|file| files.contains(&file))));
    lines.find(|at| at.line == Some(*number)).with_context(|| {
        format!("{function} has no line {number}. Without --line, `callsite annotate` shows all its lines")
    })
}

/// The callees of each line. Those of `selected_line` get the arguments that step into them.
fn callees(
    profile: &Profile,
    tallies: &Tallies,
    selected_line: Option<SourceLine>,
    scopes: &[String],
) -> FxHashMap<SourceLine, Vec<Callee>> {
    let mut callees = FxHashMap::<SourceLine, Vec<Callee>>::default();
    for (&(at, callee, inlined), total) in tallies.callees.iter() {
        let mut step_in = Vec::new();
        if selected_line == Some(at)
            && let Some(site) = scope::argument_for_line(profile, at)
        {
            step_in.push(by_name::argument_for(profile, callee));
            for scope in scopes.iter().filter(|scope| **scope != site).chain([&site]) {
                step_in.extend(["--scope".to_owned(), scope.clone()]);
            }
        }
        let name = profile.tables.functions[callee].name.clone();
        callees.entry(at).or_default().push(Callee { name, inlined, total, step_in });
    }
    for of_line in callees.values_mut() {
        of_line.sort_by_cached_key(|callee| (Reverse(callee.total), callee.name.clone(), callee.inlined));
    }
    callees
}

fn instances(Profile { tables, .. }: &Profile, tallies: &Tallies) -> Vec<Instance> {
    let mut sites = Vec::from_iter(tallies.instances.iter());
    sites.sort_by_key(|(site, total)| (Reverse(*total), **site));
    let instance = |(&(caller, at, inlined), total): (&(FunctionId, SourceLine, bool), u64)| Instance {
        caller: tables.functions[caller].name.clone(),
        at: Position::of(tables, at),
        inlined,
        total,
    };
    sites.into_iter().map(instance).collect()
}
