//! Building a profile from a pprof file. Each sample type becomes an event.

use super::limits::decode;
use super::sample_types::SampleTypes;
use super::stacks::StackReader;
use super::{PID_LABEL, THREAD_LABEL, TID_LABEL, differences, messages as pb};
use anyhow::{Context, Result};
use callsite_profile::{Builder, Label, LabelSetId, Profile, Sample, Thread, ThreadId};
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;

/// Reads a pprof file that is not compressed.
pub fn read(bytes: &[u8]) -> Result<Profile> {
    let mut file = decode(bytes)?;
    differences::cancel_out(&mut file)?;
    let (types, metadata) = SampleTypes::read(&file)?;
    let mut builder = Builder::default();
    builder.profile.recording.metadata = metadata;
    let mut reader = StackReader::new(&file, builder)?;
    let mut known_labels = FxHashMap::default();
    for row in &file.samples {
        file.check(row)?;
        let stack = reader.stack(row)?;
        let (thread, labels) = match known_labels.entry(&row.labels) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => *new.insert(thread_and_labels(&file, &row.labels, &mut reader.builder)?),
        };
        let count = types.sample_count(row);
        for ((value, scale), column) in row.values.iter().zip(&types.scales).zip(&types.columns) {
            let event = match value.signum() {
                0 => continue,
                1 => column.positive,
                _ => column.negative,
            };
            let weight = value.unsigned_abs().checked_mul(*scale).context("its costs overflow")?;
            let sample = Sample { stack, thread, labels, event, weight, count, ..Sample::default() };
            reader.builder.profile.recording.samples.push(sample);
        }
    }
    Ok(reader.builder.profile)
}

/// Separates the labels that name a sample's thread from its other labels.
fn thread_and_labels(
    file: &pb::Profile,
    labels: &[pb::Label],
    builder: &mut Builder,
) -> Result<(ThreadId, Option<LabelSetId>)> {
    let (mut thread, mut others) = (Thread::default(), Vec::new());
    for label in labels {
        let (key, text) = (file.text(label.key)?.into_owned(), file.text(label.text)?.into_owned());
        let has_text = label.text != 0;
        let id = u32::try_from(label.number).ok().filter(|id| *id > 0 && label.unit == 0);
        match (key.as_str(), id) {
            (THREAD_LABEL, _) if has_text && thread.name.is_empty() => thread.name = text,
            (PID_LABEL, Some(id)) => thread.pid = id,
            (TID_LABEL, Some(id)) => thread.tid = id,
            _ if has_text => others.push(Label { key, value: text, unit: None }),
            _ => {
                let unit = Some(file.text(label.unit)?.into_owned());
                others.push(Label { key, value: label.number.to_string(), unit });
            }
        }
    }
    Ok((builder.thread(thread), builder.label_set(others)))
}
