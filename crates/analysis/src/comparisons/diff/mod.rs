//! `diff`: compares two profiles by source function and by line.

mod changes;
pub mod functions;
mod line_map;
pub mod lines;
mod noise;
mod pairing;
mod run_costs;
mod side;
#[cfg(test)]
mod tests;
mod totals;
pub mod tree;
mod validity;
pub mod verdict;
mod warnings;

pub use crate::reports::delta::Delta;
pub use totals::Totals;

use crate::queries::select::{Query, Selection};
use crate::reports::Report;
use anyhow::{Context, Result, ensure};
use callsite_profile::{Profile, RunId, Unit};
use pairing::Pairing;
use run_costs::RunCosts;
use serde::Serialize;
use side::{BEFORE, Side};
use validity::Invalidity;
use verdict::{DEFAULT_THRESHOLD_PERCENT, Judgement, Verdict};

/// Costs are whole numbers, so they are given for enough units of work that the total is at least this.
const MIN_TOTAL_PER_WORK: f64 = 10_000.0;

/// How two profiles are compared.
#[derive(Clone, Copy, Default)]
pub struct Settings {
    /// Whether shares are compared instead of costs.
    pub normalize: bool,
    /// How much work one run of each side did. The costs are divided by it.
    pub work: Option<[f64; 2]>,
    /// The growth in percent above which a CI gate fails.
    pub gate: Option<f64>,
}

/// Two profiles with their functions paired. Every report of `diff` starts from a comparison.
pub struct Comparison<'p> {
    sides: [Side<'p>; 2],
    pairing: Pairing<'p>,
    settings: Settings,
    /// The totals of the runs that are compared, and the runs that are left out because their totals are outliers.
    totals: Totals,
    outliers: [Vec<RunId>; 2],
    work_units: Option<f64>,
    invalidity: Option<Invalidity>,
}

/// The change in the total cost, and how it was measured.
#[derive(Clone, Copy, Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Overall {
    #[serde(flatten)]
    pub judgement: Judgement,
    /// The cost of all that the filters kept. It is never normalized.
    #[serde(flatten)]
    pub cost: Delta,
    /// Whether `cost` is the user and system time that the kernel measured. Otherwise it is the sum of the samples.
    pub measured: bool,
    /// The sum of the earlier profile's samples in one run, which is the whole that normalized costs are shares of.
    pub sampled_before: u64,
    pub before_runs: usize,
    pub after_runs: usize,
    /// Whether the runs took turns, and are compared round by round.
    pub paired: bool,
    /// Whether all other costs are scaled, so that the total of each run is the mean total of the earlier profile.
    pub normalized: bool,
    /// If the costs are divided by the work, the number of its units that they are given for.
    pub work_units: Option<f64>,
}

/// Applies the query to both profiles, and picks the same event in both if it can.
fn select<'p>(
    [before, after]: [&'p Profile; 2],
    query: &Query,
    normalize: bool,
) -> Result<[Selection<'p>; 2]> {
    let before = Selection::new(before, query).context("in the earlier profile")?;
    let same_event = Query { event: Some(before.event().name.clone()), ..query.clone() };
    let after = Selection::new(after, &same_event)
        .or_else(|_| Selection::new(after, query))
        .context("in the later profile")?;
    let (old, new) = (before.event(), after.event());
    let is_time = |unit| unit == Unit::Nanoseconds;
    ensure!(
        normalize || old.name == new.name || is_time(old.unit) && is_time(new.unit),
        "one profile has {} and the other {}, so their costs cannot be compared. --normalize compares shares",
        old.name,
        new.name
    );
    Ok([before, after])
}

impl Settings {
    /// The gate of a normalized comparison is about shares, and not about the total.
    fn threshold(&self) -> f64 {
        self.gate.filter(|_| !self.normalize).unwrap_or(DEFAULT_THRESHOLD_PERCENT)
    }

    fn length_matters(&self) -> bool {
        !self.normalize && self.work.is_none()
    }
}

impl<'p> Comparison<'p> {
    pub fn new(profiles: [&'p Profile; 2], query: &Query, settings: Settings) -> Result<Self> {
        let [before, after] = select(profiles, query, settings.normalize)?;
        let (totals, mut runs) = Totals::of([&before, &after]);
        // The work is still to be divided by, but the verdict that decides about the outliers needs it.
        let mut per_work = totals.clone();
        per_work.scale(settings.work.unwrap_or([1.0; 2]).map(f64::recip));
        let found = verdict::remove_outliers(&mut per_work, settings.threshold());
        let mut totals = Totals { is_intermittent: per_work.is_intermittent, ..totals.without(&found) };
        let indexes = found.indexes;
        let outliers = [0, 1].map(|side| {
            Vec::from_iter(
                runs[side]
                    .iter()
                    .zip(0..)
                    .filter(|(_, index)| indexes[side].contains(index))
                    .map(|(run, _)| *run),
            )
        });
        runs.iter_mut().zip(&indexes).for_each(|(runs, indexes)| totals::remove_at(runs, indexes));
        let mut sides =
            <[_; 2]>::from(rayon::join(|| Side::new(before, &runs[0]), || Side::new(after, &runs[1])));

        let work_units = settings.work.map(|work| {
            let per_unit =
                totals.means().iter().zip(work).map(|(total, work)| total / work).fold(0.0, f64::max);
            let units = if per_unit > 0.0 {
                10_f64.powf((MIN_TOTAL_PER_WORK / per_unit).log10().ceil().max(0.0))
            } else {
                1.0
            };
            totals.scale(work.map(|work| units / work));
            sides.iter_mut().zip(work).for_each(|(side, work)| side.scale(units / work));
            units
        });
        let sampled = sides.each_ref().map(|side| side.total.mean());
        if settings.normalize && !sampled.contains(&0.0) {
            sides.iter_mut().for_each(|side| side.scale_runs_to(sampled[BEFORE]));
        }
        let invalidity = validity::check(&sides, &settings);
        Ok(Self {
            sides,
            pairing: Pairing::new(profiles),
            settings,
            totals,
            outliers,
            work_units,
            invalidity,
        })
    }

    /// Returns the totals of one round of `compare`, and whether its runs make the comparison invalid. A run that is merely
    /// too short for a sample does not.
    pub fn of_round(profiles: [&Profile; 2], query: &Query, settings: Settings) -> Result<(Totals, bool)> {
        let [before, after] = select(profiles, query, settings.normalize)?;
        let (mut totals, runs) = Totals::of([&before, &after]);
        totals.scale(settings.work.unwrap_or([1.0; 2]).map(f64::recip));
        let sides = [Side::new(before, &runs[0]), Side::new(after, &runs[1])];
        let invalidity = validity::check(&sides, &settings);
        Ok((
            totals,
            !matches!(invalidity, None | Some(Invalidity::Empty(_) | Invalidity::NothingSelected(_))),
        ))
    }

    pub fn overall(&self) -> Overall {
        let [before, after] = self.totals.means().map(|mean| mean.round() as u64);
        let [before_runs, after_runs] = self.sides.each_ref().map(Side::runs);
        let judgement = self.judge();
        Overall {
            judgement,
            cost: Delta { before, after, significant: judgement.is_significant() },
            measured: self.totals.are_measured,
            sampled_before: self.sides[BEFORE].total.mean().round() as u64,
            before_runs,
            after_runs,
            paired: self.totals.are_paired,
            // A side without samples has no shares.
            normalized: self.settings.normalize && self.sides.iter().all(|side| side.total.mean() > 0.0),
            work_units: self.work_units,
        }
    }

    fn judge(&self) -> Judgement {
        let threshold = self.settings.threshold();
        if let Some(reason) = self.invalidity {
            return Judgement::invalid(reason, threshold);
        }
        let judgement = Judgement::of(&self.totals, threshold).unwrap_or_else(|| {
            // One side has no cost, so only the other's number of samples can tell.
            let totals = self.sides.each_ref().map(|side| side.total.clone());
            let periods = self.periods(|side| side.total.period().unwrap_or(0.0));
            let verdict = match noise::test_rows(&[&totals], periods, self.totals.are_paired)[0] {
                _ if self.totals.are_counted && self.totals.means() == [0.0; 2] => Verdict::Same,
                Delta { significant: false, .. } => Verdict::Unclear,
                Delta { before: 0, .. } => Verdict::Slower,
                Delta { .. } => Verdict::Faster,
            };
            Judgement::without_interval(verdict, threshold)
        });
        // If only the later program had to be stopped, its cost is a lower bound. It may even hang.
        let is_lower_bound =
            self.settings.length_matters() && self.sides.each_ref().map(Side::was_stopped) == [false, true];
        if is_lower_bound && judgement.verdict != Verdict::Slower {
            return Judgement { verdict: Verdict::Unclear, runs_needed: None, ..judgement };
        }
        judgement
    }

    fn zero_costs(&self) -> [RunCosts; 2] {
        self.sides.each_ref().map(|side| RunCosts::zero(side.runs()))
    }

    /// Tests the rows of one table for significant changes. The more rows there are, the clearer a change must be.
    fn test_rows<'m>(&self, rows: impl IntoIterator<Item = &'m [RunCosts; 2]>) -> Vec<Delta> {
        noise::test_rows(&Vec::from_iter(rows), self.periods(Side::period), self.totals.are_paired)
    }

    /// The sampling period of each side, or `None` if a side lacks the sample counts that would tell it.
    fn periods(&self, period: impl Fn(&Side<'p>) -> f64) -> Option<[f64; 2]> {
        self.sides.iter().all(Side::has_sample_counts).then(|| self.sides.each_ref().map(period))
    }

    /// Wraps a body in a report, with the warnings of both profiles and those about the comparison itself.
    fn report<Body>(&self, body: Body) -> Report<Body> {
        let [before, after] = self.sides.each_ref().map(|side| Report::new(&side.selection, ()));
        let only_in = |name: &str, one: &Report<()>, other: &Report<()>| {
            let unique = one.warnings.iter().filter(|warning| !other.warnings.contains(warning));
            Vec::from_iter(unique.map(|warning| format!("{name}: {warning}")))
        };
        let mut warnings = Vec::from_iter(
            before.warnings.iter().filter(|warning| after.warnings.contains(warning)).cloned(),
        );
        warnings.extend([only_in("Before", &before, &after), only_in("After", &after, &before)].concat());
        if before.event.name != after.event.name {
            warnings.push(format!(
                "This compares {} with {}, because the later profile lacks the first of these events. Record both \
                 with the same -e.",
                before.event.name, after.event.name
            ));
        }
        warnings.extend(self.own_warnings());
        let event = if self.settings.normalize { before.event } else { after.event };
        Report { event, selected: after.selected, missing_system_time: None, summed_runs: 1, warnings, body }
    }
}
