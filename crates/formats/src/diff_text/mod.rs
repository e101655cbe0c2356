//! A pair of costs in words.

pub mod markdown;

use callsite_analysis::EventTotal;
use callsite_analysis::comparisons::diff::{Delta, Overall};
use callsite_profile::text::units;

pub struct Wording<'a> {
    pub event: &'a EventTotal,
    pub overall: Overall,
}

impl Wording<'_> {
    pub fn cost(&self, cost: u64) -> String {
        match self.overall.normalized {
            true => units::percent(cost, self.overall.cost.before),
            false => units::cost(cost, self.event.unit),
        }
    }

    /// `+120 ms`, or for shares `+4.0 points`.
    pub fn difference(&self, shift: Delta) -> String {
        let sign = if shift.after < shift.before { "-" } else { "+" };
        match self.overall.normalized {
            true => format!(
                "{sign}{:.1} points",
                shift.size() as f64 * 100.0 / self.overall.cost.before.max(1) as f64
            ),
            false => format!("{sign}{}", self.cost(shift.size())),
        }
    }

    /// `+12%`, or `new` or `gone`.
    pub fn ratio(shift: Delta) -> String {
        match (shift.before, shift.after) {
            (0, _) => "new".to_owned(),
            (_, 0) => "gone".to_owned(),
            (before, after) => {
                let percent = (after as f64 / before as f64 - 1.0) * 100.0;
                // What is nearly gone must not read as -100%.
                let decimals = usize::from(percent.abs() < 10.0 || percent <= -99.5);
                format!("{percent:+.decimals$}%")
            }
        }
    }

    /// `1.20 s → 900 ms, -300 ms (-25%)`.
    pub fn shift(&self, shift: Delta) -> String {
        let change = match shift.significant {
            true => format!("{} ({})", self.difference(shift), Self::ratio(shift)),
            false => "within the noise".to_owned(),
        };
        format!("{} → {}, {change}", self.cost(shift.before), self.cost(shift.after))
    }

    pub fn headline(&self) -> String {
        let Overall { cost, before_runs, after_runs, normalized } = self.overall;
        let absolute = Self { overall: Overall { normalized: false, ..self.overall }, ..*self };
        let runs = match (before_runs, after_runs) {
            (1, 1) => String::new(),
            _ if before_runs == after_runs => format!(" Each is the mean of {before_runs} runs."),
            _ => format!(
                " These are the means of {before_runs} and of {}.",
                units::count(after_runs as u64, "run")
            ),
        };
        let shares = if normalized { " Functions are compared by their shares." } else { "" };
        format!("{}: {}.{runs}{shares}", self.event.name, absolute.shift(cost))
    }
}

pub const HERE: &str = "before and after include all that a function calls. \"here\" is the change in its own lines, with the library code that they use.";
pub const MOVED_ALIKE: &str = "All functions changed alike, as they do when the machine is busier or the input larger. --normalize compares shares.";
pub const NO_CHANGE: &str = "No function changed beyond the noise.";
