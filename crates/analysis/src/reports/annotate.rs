//! `annotate`: the four costs of each line of one function, and what else is known of its lines.

use super::assembly;
use super::assembly::Instruction;
use super::loops;
use super::loops::SourceLoop;
use super::remarks;
use super::remarks::Remark;
use super::{EventTotal, MissingSource, Omitted, Position, Report};
use crate::queries::scope;
use crate::queries::scope::{Kind, Scope};
use crate::queries::select::Selection;
use crate::queries::tally::Tally;
use crate::queries::{find, listing};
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
    /// Functions or `FILE:LINE`s that an instance must be under.
    pub scopes: Vec<String>,
    /// Keeps one line. Its file is the function's own unless the end of another's path is given.
    pub line: Option<(Option<String>, NonZeroU32)>,
    pub assembly: Option<Syntax>,
    /// Keeps this many of the costliest lines, and of the instructions.
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize)]
pub struct Annotation {
    pub function: Summary,
    pub propagate: bool,
    pub scopes: Vec<String>,
    /// The call sites of the function, the costliest first.
    pub instances: Vec<Instance>,
    /// The profile's events after the reported one. Each `other_costs` is in this order.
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

#[derive(Debug, Serialize)]
pub struct Summary {
    pub name: String,
    #[serde(flatten)]
    pub declared: Position,
    #[serde(flatten)]
    pub costs: AllCosts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Costs {
    #[serde(rename = "self")]
    pub self_cost: u64,
    pub inlined: u64,
    pub calls: u64,
    pub total: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct AllCosts {
    #[serde(flatten)]
    pub reported: Costs,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_costs: Vec<Costs>,
    /// Of the totals, where both events were counted.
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
    /// The costliest first.
    pub callees: Vec<Callee>,
    pub remarks: Vec<Remark>,
}

#[derive(Debug, Serialize)]
pub struct Callee {
    pub name: String,
    pub inlined: bool,
    pub total: u64,
    /// With `--line`, the arguments of `annotate` that step into it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub step_in: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Instance {
    pub caller: String,
    #[serde(flatten)]
    pub at: Position,
    pub inlined: bool,
    pub total: u64,
}

#[derive(Default)]
pub(crate) struct Tallies {
    /// The line is `None` for the whole function, and the kind is `None` for the total.
    costs: Tally<(Option<SourceLine>, Option<Kind>)>,
    /// By the calling line, the callee and whether it is inlined.
    pub callees: Tally<(SourceLine, FunctionId, bool)>,
    /// By the caller, its line and whether the function is inlined there.
    pub instances: Tally<(FunctionId, SourceLine, bool)>,
}

impl Tallies {
    pub fn of(selection: &Selection, scope: &Scope, propagate: bool) -> Self {
        let mut tallies = Self::default();
        scope.each_hit(selection, |hit| {
            if !propagate && hit.kind == Kind::Inlined {
                return;
            }
            for line in [Some(hit.frame.at), None] {
                tallies.costs.add((line, Some(hit.kind)), hit.weighted);
                tallies.costs.add((line, None), hit.weighted);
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

    pub fn costly_lines(&self) -> impl Iterator<Item = SourceLine> {
        self.costs.iter().filter_map(|((line, _), _)| *line)
    }

    pub fn costs(&self, line: Option<SourceLine>) -> Costs {
        let kinds = [Some(Kind::SelfCost), Some(Kind::Inlined), Some(Kind::Calls), None];
        let [self_cost, inlined, calls, total] = kinds.map(|kind| self.costs.get(&(line, kind)));
        Costs { self_cost, inlined, calls, total }
    }
}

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
        let instructions_per_cycle = total_of("instructions")
            .zip(total_of("cycles").filter(|cycles| *cycles > 0.0))
            .map(|(done, cycles)| done / cycles);
        AllCosts {
            reported: tallies.costs(line),
            other_costs: by_event[1..].iter().map(|other| other.costs(line)).collect(),
            instructions_per_cycle,
        }
    };

    let costly: BTreeSet<SourceLine> = by_event.iter().flat_map(Tallies::costly_lines).collect();
    let with_code = tables.lines_with_code().filter(|(of, _)| *of == scope.function).map(|(_, at)| at);
    let mut listed = listing::lines_of(tables, scope.function, with_code, &costly);
    let only = options.line.as_ref().map(|line| pick_line(profile, &listed, line, wanted)).transpose()?;
    let keeps = |at: SourceLine| only.is_none_or(|only| only == at);
    listed.retain(|(at, _)| keeps(*at));
    let omitted = Omitted::keep_costliest(
        &mut listed,
        options.limit,
        |(at, _)| tallies.costs(Some(*at)).total,
        |(at, _)| tallies.costs(Some(*at)).self_cost,
    );
    let missing_source = MissingSource::among(tables, listed.iter().map(|(at, _)| *at));

    let mut callees = callees(profile, tallies, only, &options.scopes);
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
        loops: loops::find(selection, Some(&scope), &loops::Decoded::new(tables)).loops,
        omitted_instructions: instructions.as_mut().map(cut).unwrap_or_default(),
        instructions,
        omitted,
        missing_source,
    };
    Ok(Report::new(selection, annotation))
}

/// The function's own file is first in `listed`.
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
        format!(
            "{function} has no line {number}. Without --line, `callsite annotate` shows those that it has"
        )
    })
}

fn callees(
    profile: &Profile,
    tallies: &Tallies,
    stepping_from: Option<SourceLine>,
    scopes: &[String],
) -> FxHashMap<SourceLine, Vec<Callee>> {
    let mut callees = FxHashMap::<SourceLine, Vec<Callee>>::default();
    for (&(at, callee, inlined), total) in tallies.callees.iter() {
        let site =
            stepping_from.filter(|line| *line == at).and_then(|line| scope::way_to_name_site(profile, line));
        let step_in = site.map(|site| {
            let scopes = scopes
                .iter()
                .filter(|scope| **scope != site)
                .chain([&site])
                .flat_map(|scope| ["--scope".to_owned(), scope.clone()]);
            std::iter::once(find::way_to_name(profile, callee)).chain(scopes).collect()
        });
        let name = profile.tables.functions[callee].name.clone();
        callees.entry(at).or_default().push(Callee {
            name,
            inlined,
            total,
            step_in: step_in.unwrap_or_default(),
        });
    }
    callees.values_mut().for_each(|callees| {
        callees.sort_by_cached_key(|callee| (Reverse(callee.total), callee.name.clone(), callee.inlined))
    });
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
