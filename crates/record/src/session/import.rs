//! Making a profile from a `perf.data` file. Its events are unwound and symbolized just as those of a live recording are.

use crate::processor::SampleProcessor;
use crate::processor::mapped_files::Provenance;
use crate::sources::perf_data::PerfData;
use anyhow::Result;
use bytes::Bytes;
use callsite_binary::Lookup;
use callsite_binary::symbolize::{self, BatchSender, SourceSearch, Symbolizer};
use callsite_profile::{Profile, Recording};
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
    bytes: Bytes,
    written: &Range<SystemTime>,
    lookup: &Arc<Lookup>,
    sources: &SourceSearch,
) -> Result<Profile> {
    debug_assert!(rayon::current_thread_index().is_none(), "this could wait for its own thread");
    let (feed, batches) = symbolize::feed();
    let symbolize_batches = || {
        let mut symbolizer = Symbolizer::new(sources.clone());
        for batch in batches {
            symbolizer.add(batch);
        }
        symbolizer
    };
    let (recording, mut symbolizer) = std::thread::scope(|scope| {
        let symbolizing = scope.spawn(symbolize_batches);
        let recording = unwind_samples(&bytes, written, lookup, feed);
        // Unmapping a large file is slow, and this thread has nothing else to do until the symbolizer is done.
        drop(bytes);
        (recording, symbolizing.join().expect("a thread panicked"))
    });
    let mut recording = recording?;
    recording.metadata.source_withheld = sources.is_withheld;
    recording.validate()?;
    symbolizer.restore_tail_calls(&mut recording);
    let tables = symbolizer.finish();
    // Freeing the indexes of large binaries is slow too, so it is done in the background.
    rayon::spawn(move || drop(symbolizer));
    Ok(Profile { recording, tables })
}

/// Reads the file's events into a recording, and passes new addresses to `feed` on the way.
fn unwind_samples(
    bytes: &Bytes,
    written: &Range<SystemTime>,
    lookup: &Arc<Lookup>,
    mut feed: BatchSender,
) -> Result<Recording> {
    let file = PerfData::open(bytes, written.clone())?;
    let provenance = Provenance::Saved {
        written: written.end,
        is_from_here: file.is_from_here,
        architecture: file.architecture,
    };
    let mut processor = SampleProcessor::new(file.metadata.clone(), lookup.clone(), provenance);
    let mut next_batch_at = 1;
    let started = file.read(|event| {
        processor.take(event);
        if processor.recording().samples.len() >= next_batch_at {
            feed.hand_over(processor.recording(), |id| processor.symbol_source(id));
            next_batch_at *= BATCH_GROWTH;
        }
    });
    let mut recording = processor.take_recording();
    feed.hand_over(&recording, |id| processor.symbol_source(id));
    recording.metadata.started = started;
    Ok(recording)
}
