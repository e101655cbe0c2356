//! The wording of a comparison, which the terminal, the web page, Markdown and flame graphs share.

pub mod markdown;

use callsite_analysis::EventTotal;
use callsite_analysis::comparisons::diff::{Delta, Overall};
use callsite_profile::text::units;

/// Formats the costs of one comparison: in the event's unit, or as shares under `--normalize`.
pub struct CostFormatter<'a> {
    pub event: &'a EventTotal,
    pub overall: Overall,
}

impl CostFormatter<'_> {
    pub fn cost(&self, cost: u64) -> String {
        match self.overall.normalized {
            true => units::percent(cost, self.overall.cost.before),
            false => units::cost(cost, self.event.unit),
        }
    }

    /// Formats the absolute change: `+120 ms`, or `+4.0 points` for shares.
    pub fn difference(&self, delta: Delta) -> String {
        let sign = if delta.after < delta.before { "-" } else { "+" };
        match self.overall.normalized {
            true => format!(
                "{sign}{:.1} points",
                delta.size() as f64 * 100.0 / self.overall.cost.before.max(1) as f64
            ),
            false => format!("{sign}{}", self.cost(delta.size())),
        }
    }

    /// Formats the relative change: `+12%`, `new` or `gone`.
    pub fn ratio(delta: Delta) -> String {
        match (delta.before, delta.after) {
            (0, _) => "new".to_owned(),
            (_, 0) => "gone".to_owned(),
            (before, after) => {
                let percent = (after as f64 / before as f64 - 1.0) * 100.0;
                // A cost that is nearly gone must not read as -100%.
                let decimals = usize::from(percent.abs() < 10.0 || percent <= -99.5);
                format!("{percent:+.decimals$}%")
            }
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

    /// Returns the sentences that open a comparison: the change in the total cost, and how it was measured.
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
        format!("{}: {}.{runs}{shares}", self.event.name, absolute.describe(cost))
    }
}

/// Explains the columns of the table of functions.
pub const HERE: &str = "The costs before and after include everything that a function calls. \"here\" is the change in the function's own lines, including the library code that they call.";
/// The note for a comparison in which all functions changed by about the same factor.
pub const MOVED_ALIKE: &str = "All functions changed by a similar factor, which happens when the machine is busier or the input is larger. Add --normalize to compare their shares instead.";
pub const NO_CHANGE: &str = "No function changed beyond the noise.";
