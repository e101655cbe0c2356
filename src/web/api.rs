//! From the path that the page asks for, and its filters, to a report as JSON.

use super::answers::*;
use super::changes::Changes;
use crate::highlight::untabbed;
use anyhow::{Context, Result, bail};
use callsite_analysis::comparisons::diff::Comparison;
use callsite_analysis::reports::lines::lines;
use callsite_analysis::reports::loops::loops;
use callsite_analysis::reports::page::activity::activity;
use callsite_analysis::reports::page::catalogue::{Callees, catalogue, machine};
use callsite_analysis::reports::page::inspect::{Inspector, Route};
use callsite_analysis::reports::{remarks, top, tree};
use callsite_analysis::{Query, Report, Selection};
use callsite_profile::{FileId, FunctionId, Profile, SourceLine, Table};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

const SELECTIONS_KEPT: usize = 4;

/// What the command line asked to see.
pub struct Subject<'p> {
    pub profile: &'p Profile,
    pub query: Query,
    pub title: String,
    pub flags: String,
    /// With an earlier profile.
    pub base: Option<Comparison<'p>>,
}

/// Each is empty where the page has none. They narrow those of the command line.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Filters {
    event: String,
    threads: String,
    from: String,
    to: String,
}

impl Filters {
    fn narrow(&self, mut query: Query) -> Result<Query> {
        if !self.event.is_empty() {
            query.event = Some(self.event.clone());
        }
        if !self.threads.is_empty() {
            query.threads = self.threads.split(',').map(str::to_owned).collect();
        }
        let (from, to) = (nanoseconds(&self.from)?, nanoseconds(&self.to)?);
        if from.or(to).is_some() {
            let all = query.time.unwrap_or(0..u64::MAX);
            query.time = Some(all.start.max(from.unwrap_or(0))..all.end.min(to.unwrap_or(u64::MAX)));
        }
        Ok(query)
    }
}

fn nanoseconds(seconds: &str) -> Result<Option<u64>> {
    if seconds.is_empty() {
        return Ok(None);
    }
    let seconds: f64 = seconds.parse().ok().context("A time must be a number of seconds.")?;
    Ok(Some((seconds * 1e9).round() as u64))
}

/// One for each event, the reported one first.
type Selections<'p> = Arc<Vec<Selection<'p>>>;

pub struct Answerer<'p> {
    subject: Subject<'p>,
    pub(super) inspector: Inspector<'p>,
    callees: Callees<'p>,
    remarks: remarks::ByLine,
    selections: Mutex<VecDeque<(Filters, Selections<'p>)>>,
    changes: OnceLock<Changes>,
}

fn json(answer: impl Serialize) -> Result<Box<RawValue>> {
    Ok(to_raw_value(&answer)?)
}

fn id_in<Id: From<usize>, Row>(table: &Table<Id, Row>, text: &str) -> Result<Id> {
    text.parse()
        .ok()
        .filter(|index| *index < table.len())
        .map(Id::from)
        .context("The profile has no such place.")
}

pub fn path_of(route: &Route) -> String {
    let number = |number: Option<u32>| number.map(|number| number.to_string()).unwrap_or_default();
    let steps = route.steps.iter().map(|(at, callee)| {
        format!("/{}.{}.{}", number(at.file.map(|file| file.0)), number(at.line.map(u32::from)), callee.0)
    });
    format!("inspection/{}{}", route.start.0, String::from_iter(steps))
}

impl<'p> Answerer<'p> {
    /// Fails if the filters of the command line do.
    pub fn new(subject: Subject<'p>) -> Result<Self> {
        let profile = subject.profile;
        let answerer = Self {
            subject,
            inspector: Inspector::new(profile),
            callees: Callees::new(&profile.tables),
            remarks: remarks::by_line(&profile.tables),
            selections: Mutex::default(),
            changes: OnceLock::new(),
        };
        answerer.select(&Filters::default())?;
        Ok(answerer)
    }

    pub(super) fn select(&self, filters: &Filters) -> Result<Selections<'p>> {
        let mut kept = self.selections.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, selections)) = kept.iter().find(|(known, _)| known == filters) {
            return Ok(selections.clone());
        }
        let query = filters.narrow(self.subject.query.clone())?;
        let reported = Selection::new(self.subject.profile, &query)?;
        let others = reported.other_events();
        let selections = Arc::new(Vec::from_iter([reported].into_iter().chain(others)));
        kept.truncate(SELECTIONS_KEPT - 1);
        kept.push_front((filters.clone(), selections.clone()));
        Ok(selections)
    }

    pub(super) fn about(&self, left_out: Option<String>) -> Result<Box<RawValue>> {
        let (Subject { title, flags, .. }, about) = (&self.subject, &self.subject.profile.recording.metadata);
        json(About {
            title: title.clone(),
            wall_seconds: about.usage().wall_nanoseconds as f64 / 1e9,
            events: about.events.iter().map(|event| event.name.clone()).collect(),
            flags: flags.clone(),
            has_base: self.subject.base.is_some(),
            left_out,
            catalogue: catalogue(&self.select(&Filters::default())?[0]),
        })
    }

    pub(super) fn has_source(&self) -> bool {
        self.subject.profile.tables.files.iter().any(|file| file.lines().is_some())
    }

    pub(super) fn changes(&self) -> Result<(&Comparison<'p>, &Changes)> {
        let comparison =
            self.subject.base.as_ref().context("There is no earlier profile. Name one with --base.")?;
        Ok((comparison, self.changes.get_or_init(|| Changes::new(comparison))))
    }

    pub fn answer(&self, path: &str, filters: &Filters) -> Result<Box<RawValue>> {
        let (tables, selections) = (&self.subject.profile.tables, self.select(filters)?);
        let selection = &selections[0];
        match Vec::from_iter(path.split('/'))[..] {
            ["about"] => self.about(None),
            ["summary"] => {
                let Report { event, selected, warnings, .. } = Report::new(selection, ());
                json(Summary { event, selected, warnings })
            }
            ["activity"] => json(activity(selection)),
            ["lines"] => {
                let report = lines(selection, None).body;
                let lines = report.lines.into_iter().map(HotLine::from).collect();
                json(HotLines {
                    lines,
                    outside_own_code: report.outside_own_code,
                    assumed_own: report.assumed_own,
                    modules: report.modules,
                })
            }
            ["flame", way @ ("down" | "up"), code @ ("all" | "own")] => {
                let options = tree::Options {
                    callers: way == "up",
                    own_only: code == "own",
                    limit: Some(MAX_FRAMES),
                    min_share: 0.0,
                };
                json(Flame::from(tree::tree(selection, options).body))
            }
            ["functions"] => {
                json(linked(top::top(selection, top::Options::default()).body.functions, |row| row.link))
            }
            ["loops"] => {
                let report = loops(selection, None, &[], None)?.body;
                json(Loops { loops: linked(report.loops, |row| row.link), incomplete: report.incomplete })
            }
            ["remarks"] => {
                let mut report = remarks::remarks(selection, None, None, false)?.body;
                report.remarks.retain(|ranked| ranked.cost > 0);
                json(Remarks {
                    advice: report.advice(),
                    remarks: linked(report.remarks, |row| row.link),
                    calls_not_inlined: linked(report.calls_not_inlined, |row| row.link),
                    loops_not_vectorised: linked(report.loops_not_vectorised, |row| row.source_loop.link),
                })
            }
            ["inspection", start, ref steps @ ..] => {
                let steps = steps.iter().map(|step| self.step(step)).collect::<Result<_>>()?;
                let route = Route { start: id_in(&tables.functions, start)?, steps };
                json(self.inspector.inspect(&selections, &route))
            }
            ["changes"] => json(self.changes()?.1),
            ["changed", id] => {
                self.changes().and_then(|(comparison, changes)| json(changes.lines(comparison, id)?))
            }
            ["listing", function] => json(self.listing(id_in(&tables.functions, function)?)),
            ["colours", function] => json(self.listing(id_in(&tables.functions, function)?).colours(tables)),
            ["symbol", symbol] => json(machine(tables, id_in(&tables.symbols, symbol)?, &self.callees)),
            _ => bail!("There is no such report."),
        }
    }

    /// `FILE.LINE.CALLEE`, where the first two may be empty.
    fn step(&self, text: &str) -> Result<(SourceLine, FunctionId)> {
        let [file, line, callee] = Vec::from_iter(text.split('.'))[..] else {
            bail!("The profile has no such place.")
        };
        let at = SourceLine { file: file.parse().ok().map(FileId), line: line.parse().ok() };
        Ok((at, id_in(&self.subject.profile.tables.functions, callee)?))
    }

    fn listing(&self, function: FunctionId) -> Listing {
        let remark = |remark: &remarks::Remark| ListedRemark {
            on_vectors: remark.bears_on_vectors(),
            on_call: remark.bears_on_call(),
            remark: remark.clone(),
        };
        let lines = self.inspector.listing(function).into_iter().map(|(at, text)| ListedLine {
            at,
            text: text.as_deref().map(untabbed),
            remarks: self.remarks.get(&at).into_iter().flatten().map(remark).collect(),
        });
        Listing { lines: lines.collect() }
    }
}
