//! The API of the page: it turns a path such as `flame/down/all/folded`, and the page's filters, into a report as JSON.
//! An exported file answers the same paths with the modules in `page/embedded`.

use super::changes::Changes;
use super::filters::Filters;
use super::listing::Listing;
use super::responses::*;
use anyhow::{Context, Result, bail};
use callsite_analysis::comparisons::diff::Comparison;
use callsite_analysis::reports::lines::lines;
use callsite_analysis::reports::loops::loops;
use callsite_analysis::reports::page::activity::activity;
use callsite_analysis::reports::page::catalogue::catalogue;
use callsite_analysis::reports::page::inspect::{InspectionIndex, Route, RouteStep};
use callsite_analysis::reports::page::links::{linked, linked_loops};
use callsite_analysis::reports::page::machine_code::{Callees, machine_code};
use callsite_analysis::reports::page::totals;
use callsite_analysis::reports::{remarks, tree};
use callsite_analysis::{Query, Report, Selection};
use callsite_profile::{FileId, Profile, SourceLine, Table};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

/// Selecting samples takes a pass over the profile, so the selections for this many recent filters are cached.
const MAX_CACHED_FILTERS: usize = 6;

const NOT_IN_PROFILE: &str = "This address names code that the profile does not have.";

/// What the command line asked to see.
pub struct PageInput<'p> {
    pub profile: &'p Profile,
    pub query: Query,
    pub title: String,
    /// The filters in `query`, written as command-line flags for display.
    pub flags: String,
    /// The comparison with the earlier profile that `--base` names.
    pub base: Option<Comparison<'p>>,
    /// The earlier and the later profile of that comparison, each with the name of its file.
    pub compared: Option<[(String, &'p Profile); 2]>,
}

/// The selected samples of each event. The event that the reports are about comes first.
type Selections<'p> = Arc<Vec<Selection<'p>>>;

pub struct Api<'p> {
    page_input: PageInput<'p>,
    pub(super) inspector: InspectionIndex<'p>,
    callees: Callees<'p>,
    remarks: remarks::ByLine,
    /// The newest entry comes first.
    selection_cache: Mutex<VecDeque<(Filters, Selections<'p>)>>,
    changes: OnceLock<Changes>,
}

fn json(response: impl Serialize) -> Result<Box<RawValue>> {
    Ok(to_raw_value(&response)?)
}

/// Parses a component of a path as the index of a row in `table`.
fn parse_id<Id: From<usize>, Row>(table: &Table<Id, Row>, text: &str) -> Result<Id> {
    text.parse().ok().filter(|index| *index < table.len()).map(Id::from).context(NOT_IN_PROFILE)
}

impl<'p> Api<'p> {
    /// Fails if the filters of the command line do not fit the profile, such as an event that it lacks.
    pub fn new(page_input: PageInput<'p>) -> Result<Self> {
        let profile = page_input.profile;
        let api = Self {
            page_input,
            inspector: InspectionIndex::new(profile),
            callees: Callees::new(&profile.tables),
            remarks: remarks::by_line(&profile.tables),
            selection_cache: Mutex::default(),
            changes: OnceLock::new(),
        };
        api.select(&Filters::default())?;
        Ok(api)
    }

    pub(super) fn select(&self, filters: &Filters) -> Result<Selections<'p>> {
        let mut cache = self.selection_cache.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, selections)) = cache.iter().find(|(known, _)| known == filters) {
            return Ok(selections.clone());
        }
        let query = filters.narrow(self.page_input.query.clone())?;
        let reported = Selection::new(self.page_input.profile, &query)?;
        let others = reported.other_events();
        let selections = Arc::new(Vec::from_iter([reported].into_iter().chain(others)));
        cache.truncate(MAX_CACHED_FILTERS - 1);
        cache.push_front((filters.clone(), selections.clone()));
        Ok(selections)
    }

    /// `left_out` says what an exported file lacks.
    pub(super) fn about(&self, left_out: Option<String>) -> Result<Box<RawValue>> {
        let PageInput { title, flags, profile, base, compared, .. } = &self.page_input;
        let metadata = &profile.recording.metadata;
        json(ProfileFacts {
            title: title.clone(),
            wall_seconds: metadata.usage().wall_nanoseconds as f64 / 1e9,
            events: metadata.events.iter().map(|event| event.name.clone()).collect(),
            flags: flags.clone(),
            runs: metadata.runs.len(),
            compared: compared.clone().map(|both| both.map(ComparedProfile::from)),
            has_work: base.as_ref().is_some_and(|base| base.overall().work_units.is_some()),
            left_out,
            catalogue: catalogue(&self.select(&Filters::default())?[0]),
        })
    }

    pub(super) fn profile(&self) -> &'p Profile {
        self.page_input.profile
    }

    pub(super) fn changes(&self) -> Result<(&Comparison<'p>, &Changes)> {
        let comparison =
            self.page_input.base.as_ref().context("There is no earlier profile. Name one with --base.")?;
        Ok((comparison, self.changes.get_or_init(|| Changes::new(comparison))))
    }

    /// Computes the response for `path`. An error is a sentence for the page to show.
    pub fn get(&self, path: &str, filters: &Filters) -> Result<Box<RawValue>> {
        let (tables, selections) = (&self.page_input.profile.tables, self.select(filters)?);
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
            [
                "flame",
                direction @ ("down" | "up"),
                code @ ("all" | "own"),
                kernel @ ("folded" | "unfolded"),
            ] => {
                let options = tree::Options {
                    callers: direction == "up",
                    own_only: code == "own",
                    folds_kernel: kernel == "folded",
                    limit: Some(MAX_FRAMES),
                    min_share: 0.0,
                };
                json(Flame::from(tree::tree(selection, options).body))
            }
            ["functions"] => json(totals::functions(selection)),
            ["modules"] => json(totals::modules(selection)),
            ["processes"] => json(totals::processes(selection)),
            ["threads"] => json(totals::threads(selection)),
            ["loops"] => {
                let report = loops(selection, None, &[], None)?.body;
                let loops = linked_loops(report.loops, |row| row);
                json(Loops { loops, incomplete: report.incomplete, missing_code: report.missing_code })
            }
            ["remarks"] => {
                let mut report = remarks::remarks(selection, None, None, false)?.body;
                report.remarks.retain(|ranked| ranked.cost > 0);
                json(Remarks {
                    advice: report.advice(),
                    remarks: linked(report.remarks, |row| row.link),
                    calls_not_inlined: linked(report.calls_not_inlined, |row| row.link),
                    loops_not_vectorised: linked_loops(report.loops_not_vectorised, |row| &row.source_loop),
                })
            }
            ["inspection", start, ref steps @ ..] => {
                let steps = steps.iter().map(|step| self.parse_step(step)).collect::<Result<_>>()?;
                let route = Route { start: parse_id(&tables.functions, start)?, steps };
                json(self.inspector.inspect(&selections, &route))
            }
            ["changes"] => json(self.changes()?.1),
            ["changed", id] => {
                let (comparison, changes) = self.changes()?;
                json(changes.lines(comparison, id)?)
            }
            ["listing", function] => {
                let function = parse_id(&tables.functions, function)?;
                json(Listing::new(
                    self.inspector.listing(function),
                    self.inspector.full_names(function),
                    tables,
                    &self.remarks,
                ))
            }
            ["symbol", symbol] => {
                let unfiltered = &self.select(&Filters::default())?[0];
                json(machine_code(
                    unfiltered,
                    parse_id(&tables.symbols, symbol)?,
                    &self.inspector,
                    &self.callees,
                ))
            }
            _ => bail!("There is no such report."),
        }
    }

    /// Parses one call of a route, written as `FILE.LINE.CALLEE` or `FILE.LINE.COLUMN.CALLEE`. The file and the line may
    /// be empty.
    fn parse_step(&self, text: &str) -> Result<RouteStep> {
        let [file, line, ref column @ .., callee] = Vec::from_iter(text.split('.'))[..] else {
            bail!(NOT_IN_PROFILE)
        };
        Ok(RouteStep {
            at: SourceLine { file: file.parse().ok().map(FileId), line: line.parse().ok() },
            column: column.first().and_then(|column| column.parse().ok()),
            callee: parse_id(&self.page_input.profile.tables.functions, callee)?,
        })
    }
}
