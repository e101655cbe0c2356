//! Finding threads and processes by their names or IDs.

use super::select::Query;
use anyhow::{Result, ensure};
use callsite_profile::{Table, Thread, ThreadId};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// The kernel keeps this many bytes of a thread's name: `TASK_COMM_LEN`, less the final NUL.
const MAX_COMM_LENGTH: usize = 15;
/// An error lists at most this many names.
const MAX_LISTED_NAMES: usize = 12;

/// The ID and the name of a thread, or of its process.
pub type Identity<'p> = (u32, &'p str);

/// The process of each thread. Where the profile has no name for a process, it takes that of its main thread or, if
/// that was never sampled, of its first thread.
pub fn processes(threads: &Table<ThreadId, Thread>) -> Table<ThreadId, Identity<'_>> {
    let mut names = FxHashMap::default();
    for thread in threads {
        if thread.tid == thread.pid || !names.contains_key(&thread.pid) {
            names.insert(thread.pid, &thread.name);
        }
    }
    let identities = threads.iter().map(|thread| {
        let fallback = if thread.tid == thread.pid { &thread.name } else { names[&thread.pid] };
        (thread.pid, thread.process_name.as_ref().unwrap_or(fallback).as_str())
    });
    identities.collect()
}

/// For each thread, whether all the query's filters by process and by thread keep it.
pub fn pick_threads(threads: &Table<ThreadId, Thread>, query: &Query) -> Result<Table<ThreadId, bool>> {
    let identities = threads.iter().map(|thread| (thread.tid, thread.name.as_str())).collect();
    let processes = processes(threads);
    let mut filters = vec![
        pick(&identities, &query.threads, "thread")?,
        pick(&identities, &query.among_threads, "thread")?,
        pick(&processes, &query.processes, "process")?,
    ];
    for word in query.within_process.chunks(1) {
        filters.push(pick(&processes, word, "process")?);
    }
    Ok((0..threads.len()).map(|thread| filters.iter().all(|picked| picked[thread])).collect())
}

fn pick(identities: &Table<ThreadId, Identity>, wanted: &[String], noun: &str) -> Result<Vec<bool>> {
    let mut picked = vec![wanted.is_empty(); identities.len()];
    for word in wanted {
        // Other tools keep whole names, so the kernel's shortened one is tried only if none is the same.
        let is_whole = identities.iter().any(|(_, name)| name == word);
        let length = if is_whole { word.len() } else { word.len().min(MAX_COMM_LENGTH) };
        let kept = String::from_utf8_lossy(&word.as_bytes()[..length]);
        let fits = |&(id, name): &Identity| name == kept || word.parse() == Ok(id);
        ensure!(
            identities.iter().any(fits),
            "no sampled {noun} has the name or ID `{word}`. {}",
            list_names(identities, noun)
        );
        for (is_picked, identity) in picked.iter_mut().zip(identities) {
            *is_picked |= fits(identity);
        }
    }
    Ok(picked)
}

/// A sentence for an error message that lists the names.
fn list_names(identities: &Table<ThreadId, Identity>, noun: &str) -> String {
    let names: BTreeSet<&str> = identities.iter().map(|(_, name)| *name).collect();
    let more = if names.len() > MAX_LISTED_NAMES { " and more" } else { "" };
    match Vec::from_iter(names.into_iter().take(MAX_LISTED_NAMES)).join(", ") {
        listed if listed.is_empty() => "The profile has none".to_owned(),
        listed => format!("Their names are {listed}{more}, and `callsite top --by {noun}` gives their IDs"),
    }
}
