//! The warnings about a comparison itself: how the two recordings differ, and what was left out or could not be tested.

use super::side::{AFTER, BEFORE, Side};
use super::{Comparison, validity};
use callsite_profile::text::units;
use callsite_profile::{Metadata, RunEnd};

impl Comparison<'_> {
    pub(super) fn own_warnings(&self) -> Vec<String> {
        let [old, new] = self.sides.each_ref().map(Side::metadata);
        let mut warnings = Vec::new();
        if old.format.is_none() && new.format.is_none() {
            warnings.extend(different_circumstances(old, new, self.totals.are_paired));
        }
        if self.invalidity.is_none() {
            if let [status @ 1..=u8::MAX] = validity::statuses(&self.sides[AFTER])[..] {
                warnings
                    .push(format!("The program exited with status {status}. Check that it did its work."));
            }
            warnings.extend(self.left_out_runs());
            warnings.extend(self.untested_noise());
        }
        warnings
    }

    fn left_out_runs(&self) -> Vec<String> {
        let is_cut_short = |side: &Side| side.metadata().runs.iter().any(|run| run.is_cut_short);
        let has_whole_run = |side: &Side| side.metadata().runs.iter().any(|run| !run.is_cut_short);
        let mut warnings = Vec::new();
        if self.sides.iter().any(|side| is_cut_short(side) && has_whole_run(side)) {
            warnings.push("A run that was cut short is left out.".to_owned());
        }
        if self.totals.is_intermittent {
            warnings.push("Several runs of the later program cost far more than its others, so it may be slow only at times.".to_owned());
        }
        let numbers = |side: usize| {
            let numbers = Vec::from_iter(self.outliers[side].iter().map(|run| (run.0 + 1).to_string()));
            (!numbers.is_empty()).then(|| (if numbers.len() == 1 { "" } else { "s" }, numbers.join(", ")))
        };
        if self.totals.are_paired {
            warnings.extend(numbers(BEFORE).map(|(plural, numbers)| {
                format!("The comparison leaves out round{plural} {numbers}, whose ratio of costs is far from that of the others.")
            }));
        } else {
            for (side, name) in [(BEFORE, "earlier"), (AFTER, "later")] {
                warnings.extend(numbers(side).map(|(plural, numbers)| {
                    format!("The comparison leaves out run{plural} {numbers} of the {name} profile, whose cost is far from that of the others.")
                }));
            }
        }
        warnings
    }

    /// Says which source of noise could not be tested, if any.
    fn untested_noise(&self) -> Option<String> {
        let has_t_test = self.sides[BEFORE].runs() + self.sides[AFTER].runs() > 2;
        let subject = match self.sides.each_ref().map(Side::has_sample_counts) {
            [true, true] if has_t_test => return None,
            [true, true] => {
                return Some(
                    "A profile has only one run, so it is not known how much the runs vary by chance. Use `callsite \
                     compare`, or record with --repeat 5, to count that too."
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
}

/// `compare` is given two commands on purpose, so their difference is not mentioned if the runs `are_paired`.
fn different_circumstances(old: &Metadata, new: &Metadata, are_paired: bool) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some((old, new)) = old.machine.as_ref().zip(new.machine.as_ref()) {
        if old.description != new.description {
            warnings.push(format!(
                "The profiles are from different machines, which changes their costs: {}, and then {}.",
                old.description, new.description
            ));
        } else if old.boot_id != new.boot_id {
            warnings.push("The profiles are from different machines of the same kind, or the machine was restarted between them.".to_owned());
        }
    }
    if old.is_traced != new.is_traced {
        let [old, new] = [old, new].map(|metadata| if metadata.is_traced { "ptrace" } else { "perf events" });
        warnings.push(format!(
            "The earlier profile was sampled with {old} and the later with {new}, which slow a program by different \
             amounts. Record both with the same --sampler."
        ));
    }
    if old.includes_system_time() != new.includes_system_time() && !are_paired {
        warnings.push(format!(
            "Only the {} profile includes the time in the kernel, which makes the costs of its functions higher. Record \
             both as the same user, and with the same --sampler and --user-only.",
            if old.includes_system_time() { "earlier" } else { "later" }
        ));
    }
    if old.command != new.command && !are_paired {
        let [old, new] = [old, new].map(|metadata| metadata.command.join(" ").replace('`', "'"));
        warnings.push(format!("The commands differ: `{old}`, and then `{new}`."));
    }
    let stopped_runs = |metadata: &Metadata| {
        metadata.runs.iter().filter(|run| run.end == Some(RunEnd::Stopped) && !run.is_cut_short).count()
    };
    if let Some((name, count)) = [("earlier", stopped_runs(old)), ("later", stopped_runs(new))]
        .into_iter()
        .find(|(_, count)| *count > 0)
    {
        let subject = match stopped_runs(old) > 0 && stopped_runs(new) > 0 {
            true => "both programs".to_owned(),
            false => format!("{} of the {name} program", units::count(count as u64, "run")),
        };
        warnings.push(format!(
            "callsite stopped {subject} before the end, so they may not have done the same work. --work divides each \
             side by the work that it did."
        ));
    }
    warnings
}
