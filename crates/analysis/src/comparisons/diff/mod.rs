//! `diff`: compares two profiles by source function and by line.

mod changes;
pub mod functions;
mod line_map;
pub mod lines;
mod noise;
mod pairing;
mod side;
#[cfg(test)]
mod tests;
pub mod tree;

pub use crate::reports::delta::Delta;

use crate::queries::select::{Query, Selection};
use crate::reports::Report;
use anyhow::{Context, Result, ensure};
use callsite_profile::{Profile, Unit};
use noise::RunCosts;
use pairing::Pairing;
use serde::Serialize;
use side::{AFTER, BEFORE, Side};

/// Two profiles with their functions paired. Every report of `diff` starts from a comparison.
pub struct Comparison<'p> {
    sides: [Side<'p>; 2],
    pairing: Pairing<'p>,
    is_normalized: bool,
}

/// The change in the total cost, and how it was measured.
#[derive(Clone, Copy, Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Overall {
    /// The cost of all that the filters kept. It is never normalized.
    #[serde(flatten)]
    pub cost: Delta,
    pub before_runs: usize,
    pub after_runs: usize,
    /// Whether all other costs are scaled, so that the total of each run is the mean total of the earlier profile.
    pub normalized: bool,
}

impl<'p> Comparison<'p> {
    /// Applies the query to both profiles. With `normalize`, shares are compared instead of costs.
    pub fn new([before, after]: [&'p Profile; 2], query: &Query, normalize: bool) -> Result<Self> {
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
        let pairing = Pairing::new([before.profile, after.profile]);
        let mut sides = [before, after].map(Side::new);
        if normalize {
            let totals = sides.each_ref().map(|side| side.total.mean());
            ensure!(!totals.contains(&0.0), "one of the profiles has no samples, so it has no shares");
            for side in &mut sides {
                side.scale_runs_to(totals[BEFORE]);
            }
        }
        Ok(Self { sides, pairing, is_normalized: normalize })
    }

    pub fn overall(&self) -> Overall {
        let totals = self.sides.each_ref().map(|side| side.total.clone());
        let [before_runs, after_runs] = self.sides.each_ref().map(Side::runs);
        let cost = noise::test_rows(&[&totals], self.periods(|side| side.total.period().unwrap_or(0.0)))[0];
        Overall { cost, before_runs, after_runs, normalized: self.is_normalized }
    }

    fn zero_costs(&self) -> [RunCosts; 2] {
        self.sides.each_ref().map(|side| RunCosts::zero(side.runs()))
    }

    /// Tests the rows of one table for significant changes. The more rows there are, the clearer a change must be.
    fn test_rows<'m>(&self, rows: impl IntoIterator<Item = &'m [RunCosts; 2]>) -> Vec<Delta> {
        noise::test_rows(&Vec::from_iter(rows), self.periods(Side::period))
    }

    /// The sampling period of each side, or `None` if a side lacks the sample counts that would tell it.
    fn periods(&self, period: impl Fn(&Side<'p>) -> f64) -> Option<[f64; 2]> {
        self.sides.iter().all(Side::has_sample_counts).then(|| self.sides.each_ref().map(period))
    }

    /// Says which source of noise could not be tested, if any.
    fn untested_noise_warning(&self) -> Option<String> {
        let runs = self.sides[BEFORE].runs() + self.sides[AFTER].runs();
        let has_t_test = runs > 2;
        let subject = match self.sides.each_ref().map(Side::has_sample_counts) {
            [true, true] if has_t_test => return None,
            [true, true] => {
                return Some(
                    "A profile has only one run, so it is not known how much the runs vary by chance. Record \
                     with --repeat 5 to count that too."
                        .to_owned(),
                );
            }
            [false, false] => "The files have",
            [false, true] => "The earlier file has",
            [true, false] => "The later file has",
        };
        let consequence = if has_t_test {
            "a change is tested only against the variation between runs."
        } else {
            "every difference counts as a change. To test against the variation between runs, merge several \
             files for each side with `callsite import`."
        };
        Some(format!("{subject} no sample counts to estimate noise from, so {consequence}"))
    }

    /// Warns if only one of two recordings includes the time in the kernel.
    fn system_time_warning(&self) -> Option<String> {
        let [old, new] = self.sides.each_ref().map(|side| &side.selection.profile.recording.metadata);
        let are_recordings = old.format.is_none() && new.format.is_none();
        (are_recordings && old.includes_system_time() != new.includes_system_time()).then(|| {
            format!(
                "Only the {} profile includes the time in the kernel, which makes its costs higher. Record both as \
                 the same user, and with the same --sampler and --user-only.",
                if old.includes_system_time() { "earlier" } else { "later" }
            )
        })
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
        warnings.extend(self.system_time_warning());
        let [old, new] = self.sides.each_ref().map(Side::describe_ends);
        if old != new && !old.is_empty() && !new.is_empty() {
            warnings.push(format!(
                "The earlier program {old}, and the later {new}. They may not have done the same work. Check that \
                 both run to their end, and record them again."
            ));
        }
        if self.sides.iter().any(Side::leaves_out_a_run) {
            warnings.push("A run that was cut short is left out.".to_owned());
        }
        warnings.extend(self.untested_noise_warning());
        let event = if self.is_normalized { before.event } else { after.event };
        Report { event, selected: after.selected, missing_system_time: None, warnings, body }
    }
}
