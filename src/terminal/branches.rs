//! Words what the branch records say, for the listings and for `info`.

use super::page::Page;
use super::text::{BOLD, PLAIN, Text};
use callsite_analysis::reports::branches::{BranchSummary, Outcomes};
use callsite_profile::text::units;

const TARGETS_NAMED: usize = 3;

/// Formats a share between 0 and 1.
pub fn percent(share: f64) -> String {
    const WHOLE: u64 = 1 << 40;
    units::percent((share * WHOLE as f64) as u64, WHOLE)
}

/// Formats how often a branch was taken, or where it went.
pub fn outcomes(outcomes: &Outcomes) -> String {
    let share = |share: f64| match outcomes.is_rough {
        true => format!("{:.0} of {}", share * outcomes.observed as f64, outcomes.observed),
        false => percent(share),
    };
    let targets =
        outcomes.targets.iter().flatten().map(|target| format!("{} {}", target.name, share(target.share)));
    match outcomes.taken {
        Some(taken) => format!("taken {}", share(taken)),
        None => format!("→ {}", units::listed(targets, TARGETS_NAMED).unwrap_or_default()),
    }
}

/// Formats an average trip count with about three digits.
pub fn trip_count(count: f64) -> String {
    if count < 99.95 { format!("{count:.1}") } else { units::grouped(count.round() as u64) }
}

/// Prints the paragraph on branch records that ends the summary of a recording.
pub fn branch_summary(page: &mut Page, branches: &BranchSummary) {
    page.start_with_blank_line();
    page.paragraph(Text::new(BOLD, "Branches: ").and(PLAIN, summary(branches)));
}

/// Says how many branch records there are, and whether that is enough for PGO.
pub fn summary(summary: &BranchSummary) -> String {
    let sampling = summary.sampling;
    let sources = [(sampling.branch_stacks, "branch stack"), (sampling.bursts, "emulated burst")];
    let sources = sources
        .into_iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, noun)| units::count(number, noun));
    let Some(sources) = units::listed(sources, usize::MAX).filter(|_| summary.taken_branches > 0) else {
        return summary.advice().unwrap_or_default();
    };
    let cut = match sampling.cut_bursts {
        0 => String::new(),
        cut => format!(", of which {} ended early", units::grouped(cut)),
    };
    let verdict = summary.advice().unwrap_or_else(|| "That is enough for PGO.".to_owned());
    format!("{} taken branches in {sources}{cut}. {verdict}", units::grouped(summary.taken_branches))
}
