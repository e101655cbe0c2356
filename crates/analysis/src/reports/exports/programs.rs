//! Prepares the stacks of each program for a continuous profiling store, which has no use for threads and their IDs.

use super::stacks::{StackCosts, Sum};
use crate::queries::select::Selection;
use crate::queries::threads::processes;
use std::collections::BTreeMap;

/// Adds up the samples by stack, separately for each program of a recording of the whole machine. In any other recording, all
/// processes count as the program that was recorded.
pub fn summed_by_program<'p>(selection: &Selection<'p>) -> Vec<(&'p str, StackCosts<'p>)> {
    let (profile, event) = (selection.profile, selection.event);
    let recording = &profile.recording;
    let (ends, processes) = (recording.stack_ends(), processes(&recording.threads));
    let recorded = recording.metadata.command.first().filter(|_| !recording.metadata.is_system_wide);
    let mut programs = BTreeMap::<&str, BTreeMap<_, Sum>>::new();
    for sample in selection.samples() {
        let name =
            recorded.map_or_else(|| of_process(processes[sample.thread].1), |command| of_command(command));
        let row = programs.entry(name).or_default().entry(sample.stack).or_insert_with(|| Sum {
            stack: sample.stack,
            end: ends[sample.stack],
            thread: None,
            labels: None,
            samples: 0,
            unfreed_blocks: 0,
            costs: vec![0],
        });
        row.samples += sample.count;
        row.costs[0] += sample.weight;
    }
    let mean_weight = selection.mean_weight();
    let costs = |rows| StackCosts { profile, events: vec![event], reported: event, mean_weight, rows };
    programs.into_iter().map(|(name, rows)| (name, costs(rows.into_values().collect()))).collect()
}

/// The kernel's threads have a number after a slash, as in `kworker/3:1`.
fn of_process(name: &str) -> &str {
    name.split('/').find(|part| !part.is_empty()).unwrap_or("unknown")
}

/// Servers such as nginx and PostgreSQL overwrite their command lines with a name, a colon and their state.
fn of_command(first_word: &str) -> &str {
    let path = first_word.split_once(": ").map_or(first_word, |(name, _)| name);
    path.rsplit('/').find(|part| !part.is_empty()).unwrap_or("unknown")
}

#[test]
fn a_program_has_one_name_whatever_its_state() {
    let commands = ["./target/release/shop", "nginx: master process /usr/sbin/nginx", "my server", ""];
    assert_eq!(commands.map(of_command), ["shop", "nginx", "my server", "unknown"]);
    assert_eq!(["kworker/3:1", "shop", ""].map(of_process), ["kworker", "shop", "unknown"]);
}
