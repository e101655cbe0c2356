//! Making a profile from a `perf.data` file. Its events are unwound and symbolized just as those of a live recording are.

use crate::processor::SampleProcessor;
use crate::processor::mapped_files::Provenance;
use crate::sources::perf_data::PerfData;
use anyhow::Result;
use bytes::Bytes;
use callsite_binary::Lookup;
use callsite_binary::symbolize::{self, SourceSearch, Symbolizer};
use callsite_profile::Profile;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

/// Each batch for the symbolizer is sent when the number of samples has grown by this factor. Batches depend on the
/// number of samples and not on time, so that a file always gives the same profile.
const BATCH_GROWTH: usize = 8;

/// Imports the file with these contents. `written` is the time from its creation to its last modification.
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
    let provenance = Provenance::Saved {
        written: written.end,
        is_from_here: file.is_from_here,
        architecture: file.architecture,
    };
    let mut processor = SampleProcessor::new(file.metadata.clone(), lookup.clone(), provenance);
    let (mut feed, batches) = symbolize::feed();
    let symbolize_batches = || {
        let mut symbolizer = Symbolizer::new(sources.clone());
        for batch in batches {
            symbolizer.add(batch);
        }
        symbolizer
    };
    let (started, mut recording, mut symbolizer) = std::thread::scope(|scope| {
        let symbolizing = scope.spawn(symbolize_batches);
        let mut next_batch_at = 1;
        let started = file.read(|event| {
            processor.take(event);
            if processor.recording().samples.len() >= next_batch_at {
                feed.hand_over(processor.recording(), |id| processor.symbol_source(id));
                next_batch_at *= BATCH_GROWTH;
            }
        });
        let recording = processor.take_recording();
        feed.hand_over(&recording, |id| processor.symbol_source(id));
        // Dropping the feed tells the symbolizer that no more batches will come.
        drop(feed);
        (started, recording, symbolizing.join().expect("a thread panicked"))
    });
    recording.metadata.started = started;
    recording.metadata.source_withheld = sources.is_withheld;
    // Unmapping a large file is slow, so the last references to it are dropped in the background.
    let last_references = (processor, bytes.clone());
    rayon::spawn(move || drop(last_references));
    recording.validate()?;
    symbolizer.restore_tail_calls(&mut recording);
    let tables = symbolizer.finish();
    // Freeing the indexes of large binaries is slow too, so it is done in the background.
    rayon::spawn(move || drop(symbolizer));
    Ok(Profile { recording, tables })
}
