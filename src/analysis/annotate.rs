//! `annotate`: the four costs of each line of one function, summed over all its instances.

use super::tally::Tally;
use super::{MissingSource, Omitted, Position, Report, Selection, find, listing};
use crate::profile::{FunctionId, SourceLine};
use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeSet;

#[derive(Clone, Copy)]
pub struct Options {
    /// Whether the cost of inlined code shows on the line that calls it.
    pub propagate: bool,
    /// Keeps this many of the costliest lines.
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize)]
pub struct Annotation {
    pub function: Summary,
    pub propagate: bool,
    pub lines: Vec<Line>,
    pub omitted: Omitted,
    /// The listed files whose source the profile lacks.
    pub missing_source: Vec<MissingSource>,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub name: String,
    #[serde(flatten)]
    pub declared: Position,
    #[serde(flatten)]
    pub costs: Costs,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Costs {
    #[serde(rename = "self")]
    pub self_cost: u64,
    pub inlined: u64,
    pub calls: u64,
    pub total: u64,
}

#[derive(Debug, Serialize)]
pub struct Line {
    #[serde(flatten)]
    pub at: Position,
    pub text: Option<String>,
    #[serde(flatten)]
    pub costs: Costs,
    /// The costliest first.
    pub callees: Vec<Callee>,
}

#[derive(Debug, Serialize)]
pub struct Callee {
    pub name: String,
    pub inlined: bool,
    pub total: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    SelfCost,
    Inlined,
    Calls,
    Total,
}

#[derive(Default)]
struct Tallies {
    /// `None` is the whole function.
    costs: Tally<(Option<SourceLine>, Kind)>,
    callees: Tally<(SourceLine, FunctionId, bool)>,
}

impl Tallies {
    fn of(selection: &Selection, function: FunctionId, propagate: bool) -> Self {
        let mut tallies = Self::default();
        for weighted in &selection.stacks {
            let mut kind = Kind::SelfCost;
            let mut callee = None;
            for frame in selection.profile.frames(weighted.stack) {
                if frame.function == function && (propagate || kind != Kind::Inlined) {
                    for line in [Some(frame.at), None] {
                        tallies.costs.add((line, kind), weighted);
                        tallies.costs.add((line, Kind::Total), weighted);
                    }
                    if let Some((callee, inlined)) = callee {
                        tallies.callees.add((frame.at, callee, inlined), weighted);
                    }
                }
                // Once a real call has been passed, every frame above is waiting for it.
                kind = if frame.inlined && kind != Kind::Calls { Kind::Inlined } else { Kind::Calls };
                callee = Some((frame.function, frame.inlined));
            }
        }
        tallies
    }

    fn costs(&self, line: Option<SourceLine>) -> Costs {
        let [self_cost, inlined, calls, total] = [Kind::SelfCost, Kind::Inlined, Kind::Calls, Kind::Total]
            .map(|kind| self.costs.get(&(line, kind)));
        Costs { self_cost, inlined, calls, total }
    }
}

pub fn annotate(selection: &Selection, wanted: &str, options: Options) -> Result<Report<Annotation>> {
    let program = &selection.profile.program;
    let function = find::function(selection.profile, wanted)?;
    let tallies = Tallies::of(selection, function, options.propagate);

    let mut callees = FxHashMap::<SourceLine, Vec<Callee>>::default();
    for (&(at, callee, inlined), total) in tallies.callees.iter() {
        callees.entry(at).or_default().push(Callee {
            name: program.functions[callee].name.clone(),
            inlined,
            total,
        });
    }
    let costly: BTreeSet<SourceLine> = tallies.costs.iter().filter_map(|((line, _), _)| *line).collect();
    let mut listed = Vec::from_iter(listing::lines_of(program, function, &costly).into_iter().enumerate());
    listed.sort_by_key(|(_, (at, _))| Reverse(tallies.costs(Some(*at)).total));
    let omitted = Omitted::cut(&mut listed, options.limit, |(_, (at, _))| tallies.costs(Some(*at)).self_cost);
    listed.sort_by_key(|(order, _)| *order);

    let missing_source = MissingSource::among(program, listed.iter().map(|(_, (at, _))| *at));
    let lines = listed.into_iter().map(|(_, (at, text))| {
        let mut callees = callees.remove(&at).unwrap_or_default();
        callees.sort_by(|a, b| (b.total, &a.name, a.inlined).cmp(&(a.total, &b.name, b.inlined)));
        Line { at: Position::of(program, at), text, costs: tallies.costs(Some(at)), callees }
    });
    let function = &program.functions[function];
    let function = Summary {
        name: function.name.clone(),
        declared: Position::of(program, function.declared),
        costs: tallies.costs(None),
    };
    let lines = lines.collect();
    Ok(Report::new(
        selection,
        Annotation { function, propagate: options.propagate, lines, omitted, missing_source },
    ))
}
