//! Making a profile of a `perf.data` file, by the same steps that follow the sampler in a live recording.

use crate::processor::SampleProcessor;
use crate::processor::origins::Provenance;
use crate::sources::perf_data::PerfData;
use anyhow::Result;
use bytes::Bytes;
use callsite_binary::Lookup;
use callsite_binary::symbolize::{self, SourceSearch, Symbolizer};
use callsite_profile::Profile;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

/// `written` runs from the making of the file to its last change.
///
/// This waits for a thread that uses rayon's pool, so it must not run on one of that pool's threads.
pub fn import(
    bytes: &Bytes,
    written: &Range<SystemTime>,
    lookup: &Arc<Lookup>,
    sources: &SourceSearch,
) -> Result<Profile> {
    debug_assert!(rayon::current_thread_index().is_none(), "this could wait for its own thread");
    let file = PerfData::open(bytes, written.clone())?;
    let provenance = Provenance::Saved { written: written.end, is_from_here: file.is_from_here };
    let mut processor = SampleProcessor::new(file.metadata.clone(), lookup.clone(), provenance);
    let (mut feed, unnamed) = symbolize::feed();
    let name = || {
        let mut symbolizer = Symbolizer::new(sources.clone());
        unnamed.into_iter().for_each(|batch| symbolizer.add(batch));
        let tables = symbolizer.finish();
        // Freeing the indexes of large binaries takes long, and nobody need wait for it.
        rayon::spawn(move || drop(symbolizer));
        tables
    };
    let (started, tables) = std::thread::scope(|scope| {
        let (naming, mut due) = (scope.spawn(name), 1);
        let mut hand_over = move |processor: &SampleProcessor| {
            feed.hand_over(processor.recording(), |id| processor.symbol_source(id))
        };
        // Batches go by the count of samples and not by time, so that a file always gives the same profile.
        let started = file.read(|event| {
            processor.take(event);
            if processor.recording().samples.len() >= due {
                hand_over(&processor);
                due *= 8;
            }
        });
        hand_over(&processor);
        drop(hand_over);
        (started, naming.join().expect("a thread panicked"))
    });
    let mut recording = processor.take_recording();
    (recording.metadata.started, recording.metadata.source_withheld) = (started, sources.is_withheld);
    // Unmapping a large file is slow too.
    let last_uses = (processor, bytes.clone());
    rayon::spawn(move || drop(last_uses));
    recording.validate()?;
    Ok(Profile { recording, tables })
}
