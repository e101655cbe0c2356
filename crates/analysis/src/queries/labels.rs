//! The `--label` filter.

use anyhow::{Result, ensure};
use callsite_profile::{Label, LabelSetId, Recording, Sample, Table, Thread, ThreadId};

/// One `--label KEY=VALUE` or `--label KEY`, worked out once for every thread and every set of labels.
pub struct LabelFilter {
    threads: Table<ThreadId, bool>,
    label_sets: Table<LabelSetId, bool>,
}

/// pprof files give a sample's thread as the labels `thread`, `pid` and `tid`, so the filter accepts those keys too.
fn thread_label(thread: &Thread, key: &str) -> Option<String> {
    match key {
        "thread" if !thread.name.is_empty() => Some(thread.name.clone()),
        "pid" if thread.pid != 0 => Some(thread.pid.to_string()),
        "tid" if thread.tid != 0 => Some(thread.tid.to_string()),
        _ => None,
    }
}

impl LabelFilter {
    pub fn new(recording: &Recording, text: &str) -> Result<Self> {
        let (key, wanted) = text.split_once('=').map_or((text, None), |(key, value)| (key, Some(value)));
        ensure!(
            recording.threads.iter().any(|thread| thread_label(thread, key).is_some())
                || recording.label_sets.iter().flatten().any(|label| label.key == key),
            "no sample has the label `{key}`. `callsite info` lists the labels of the profile"
        );
        let is_wanted = |value: &str| wanted.is_none_or(|wanted| wanted == value);
        let thread_matches = |thread| thread_label(thread, key).is_some_and(|value| is_wanted(&value));
        let label_matches = |label: &Label| label.key == key && is_wanted(&label.value);
        Ok(Self {
            threads: recording.threads.iter().map(thread_matches).collect(),
            label_sets: recording.label_sets.iter().map(|labels| labels.iter().any(label_matches)).collect(),
        })
    }

    pub fn keeps(&self, sample: &Sample) -> bool {
        self.threads[sample.thread] || sample.labels.is_some_and(|set| self.label_sets[set])
    }
}
