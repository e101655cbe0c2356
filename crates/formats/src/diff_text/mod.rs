//! The wording of a comparison, which the terminal, the web page, Markdown and flame graphs share.

pub mod markdown;

use callsite_analysis::EventTotal;
use callsite_analysis::comparisons::diff::verdict::{Judgement, MAX_RUNS_NEEDED, Verdict};
use callsite_analysis::comparisons::diff::{Delta, Overall};
use callsite_profile::HeapEvent;
use callsite_profile::text::units;

/// Formats the costs of one comparison: in the event's unit, or as shares under `--normalize`.
pub struct CostFormatter<'a> {
    pub event: &'a EventTotal,
    pub overall: Overall,
}

impl CostFormatter<'_> {
    pub fn cost(&self, cost: u64) -> String {
        match self.overall.normalized {
            true => units::percent(cost, self.overall.sampled_before),
            false => units::cost(cost, self.event.unit),
        }
    }

    /// Formats the absolute change: `+120 ms`, or `+4.0 points` for shares.
    pub fn difference(&self, delta: Delta) -> String {
        let sign = if delta.after < delta.before { "-" } else { "+" };
        match self.overall.normalized {
            true => format!(
                "{sign}{:.1} points",
                delta.size() as f64 * 100.0 / self.overall.sampled_before.max(1) as f64
            ),
            false => format!("{sign}{}", self.cost(delta.size())),
        }
    }

    /// Formats the relative change: `+12%`, `new` or `gone`.
    pub fn ratio(delta: Delta) -> String {
        match (delta.before, delta.after) {
            (0, _) => "new".to_owned(),
            (_, 0) => "gone".to_owned(),
            (before, after) => format_change(after as f64 / before as f64),
        }
    }

    /// Formats both costs and the change: `1.20 s → 900 ms, -300 ms (-25%)`.
    pub fn describe(&self, delta: Delta) -> String {
        let change = match delta.significant {
            true => format!("{} ({})", self.difference(delta), Self::ratio(delta)),
            false => "within the noise".to_owned(),
        };
        format!("{} → {}, {change}", self.cost(delta.before), self.cost(delta.after))
    }

    /// Returns the verdict with its interval, as in `slower: +30% (+27% to +33%)`.
    pub fn verdict(&self) -> String {
        let Judgement { verdict, ratio, low, high, threshold, reason, .. } = self.overall.judgement;
        let name = format!("{verdict:?}").to_lowercase();
        match (reason, ratio, low.zip(high)) {
            (Some(reason), ..) => format!("{name}: {reason}"),
            (_, Some(ratio), Some((low, high))) => {
                let interval = if low < high {
                    format!(" ({} to {})", format_change(low), format_change(high))
                } else {
                    String::new()
                };
                let within = if verdict == Verdict::Same {
                    format!(", which is within {threshold}%")
                } else {
                    String::new()
                };
                format!("{name}: {}{interval}{within}", format_change(ratio))
            }
            _ if verdict == Verdict::Same => format!("{name}: neither side has any cost"),
            _ if self.overall.cost.before == 0 => format!("{name}: the cost is new"),
            _ => format!("{name}: the cost is gone"),
        }
    }

    /// Returns the sentences that follow the verdict: the total costs, how they were measured, and what would decide.
    pub fn details(&self) -> String {
        let Overall {
            judgement,
            cost,
            measured,
            before_runs,
            after_runs,
            paired,
            normalized,
            work_units,
            ..
        } = self.overall;
        let shares = if normalized { " Functions are compared by their shares." } else { "" };
        if judgement.verdict == Verdict::Invalid {
            let subject =
                if HeapEvent::named(&self.event.name).is_some() { "use of memory" } else { "speed" };
            return format!("The costs of these profiles say nothing about the program's {subject}.{shares}");
        }
        let name = if measured { "CPU time (user and system)" } else { &self.event.name };
        let per_work = match work_units {
            None => String::new(),
            Some(1.0) => " for each unit of work".to_owned(),
            Some(count) => format!(" for {} units of work", units::grouped(count as u64)),
        };
        let [before, after] = [cost.before, cost.after].map(|cost| units::cost(cost, self.event.unit));
        let runs = match (before_runs, after_runs) {
            (1, 1) => String::new(),
            _ if paired => format!(" Each cost is the mean of {before_runs} runs, which took turns."),
            _ if before_runs == after_runs => format!(" Each cost is the mean of {before_runs} runs."),
            _ => format!(
                " The costs are the means of {before_runs} and of {}.",
                units::count(after_runs as u64, "run")
            ),
        };
        let needed = match judgement.runs_needed {
            None => String::new(),
            Some(MAX_RUNS_NEEDED) => {
                format!(" Even {} runs of each might not decide.", units::grouped(MAX_RUNS_NEEDED as u64))
            }
            Some(runs) => format!(
                " About {runs} runs of each would decide, as with `callsite compare --repeat {runs}`."
            ),
        };
        format!("{name}: {before} → {after}{per_work}.{runs}{shares}{needed}")
    }

    /// Whether to show the table of functions. An invalid comparison has one only if it compares shares.
    pub fn has_table(&self) -> bool {
        self.overall.judgement.verdict != Verdict::Invalid || self.overall.normalized
    }
}

pub fn renamed_from(before_name: &str) -> String {
    format!("renamed from {before_name}")
}

/// Formats a ratio as a change in percent.
fn format_change(ratio: f64) -> String {
    let percent = (ratio - 1.0) * 100.0;
    // A cost that is nearly gone must not read as -100%.
    let decimals = usize::from(percent.abs() < 10.0 || percent <= -99.5);
    format!("{percent:+.decimals$}%").replace("-0.0%", "+0.0%")
}

/// The titles of the columns of the table of functions. A total includes everything that the function calls.
pub const OWN_LINES_TITLE: &str = "change in its lines";
pub const TOTAL_TITLES: [&str; 3] = ["total before", "total after", "total change"];
/// The note for a comparison in which all functions changed by about the same factor.
pub const MOVED_ALIKE: &str = "All functions changed by a similar factor, which happens when the machine is busier or the input is larger. Add --normalize to compare their shares instead.";
pub const NO_CHANGE: &str = "No function changed beyond the noise.";
