//! `lines`: each sample goes to the innermost line of own code in its stack.

use super::listing::Texts;
use super::ownership::Owner;
use super::tally::Tally;
use super::{MissingSource, Omitted, Position, Report, Selection, find};
use crate::profile::{FunctionId, SourceLine};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;

#[derive(Debug, Serialize)]
pub struct Lines {
    pub lines: Vec<Line>,
    pub omitted: Omitted,
    /// The listed files whose source the profile lacks.
    pub missing_source: Vec<MissingSource>,
    /// The cost of samples with no own code in their stack.
    pub outside_own_code: u64,
    /// What counts as own code, where nothing does by default.
    pub assumed_own: Option<String>,
    /// The way to name the first line's function to `annotate`.
    #[serde(skip)]
    pub hottest_function: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Line {
    #[serde(flatten)]
    pub at: Position,
    pub function: String,
    pub cost: u64,
    pub text: Option<String>,
    /// The own line in another function that most of this cost comes through.
    pub caller: Option<Box<Line>>,
    #[serde(skip)]
    pub link: (FunctionId, SourceLine),
}

type Key = (FunctionId, SourceLine);

pub fn lines(selection: &Selection, limit: Option<usize>) -> Report<Lines> {
    let (profile, ownership) = (selection.profile, &selection.ownership);
    let program = &profile.program;
    let mut costs = Tally::<Key>::default();
    let mut calls = Tally::<(Key, Key)>::default();
    let mut outside_own_code = 0;
    for weighted in &selection.stacks {
        match ownership.owner(profile, weighted) {
            Owner::Line(frame, depth) => {
                costs.add((frame.function, frame.at), weighted);
                let mut above = profile.frames(weighted.stack).skip(depth);
                if let Some(caller) =
                    above.find(|above| above.function != frame.function && ownership.is_own(program, above))
                {
                    calls.add(((frame.function, frame.at), (caller.function, caller.at)), weighted);
                }
            }
            Owner::Symbol(frame) => costs.add((frame.function, frame.at), weighted),
            Owner::Nobody => outside_own_code += weighted.amount.total,
        }
    }
    let mut callers = FxHashMap::<Key, (u64, Key)>::default();
    for (&(callee, caller), cost) in calls.iter() {
        let heaviest = callers.entry(callee).or_insert((cost, caller));
        *heaviest = (cost, caller).max(*heaviest);
    }

    let mut rows: Vec<(Key, u64)> = costs.iter().map(|(key, cost)| (*key, cost)).collect();
    rows.sort_by_key(|&((function, at), cost)| {
        (Reverse(cost), program.path(at.file), at.line, &program.functions[function].name)
    });
    let omitted = Omitted::cut(&mut rows, limit, |(_, cost)| *cost);
    let hottest = rows.first().filter(|((_, at), _)| at.file.is_some());
    let hottest_function = hottest.map(|((function, _), _)| find::way_to_name(profile, *function));

    let missing_source = MissingSource::among(program, rows.iter().map(|((_, at), _)| *at));
    let mut texts = Texts::new(program);
    let mut row = |(function, at): Key, cost: u64| Line {
        at: Position::of(program, at),
        function: program.functions[function].name.clone(),
        cost,
        text: texts.line(at).map(str::to_owned),
        caller: None,
        link: (function, at),
    };
    let lines = rows.into_iter().map(|(key, cost)| {
        let caller = callers.get(&key).map(|(cost, caller)| Box::new(row(*caller, *cost)));
        Line { caller, ..row(key, cost) }
    });
    let assumed_own = ownership.assumed.clone();
    Report::new(
        selection,
        Lines {
            lines: lines.collect(),
            omitted,
            missing_source,
            outside_own_code,
            assumed_own,
            hottest_function,
        },
    )
}
