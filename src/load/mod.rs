//! Loads a profile in any supported format. The format is detected from the content, never from the file name.

mod detect;
mod feedback;
mod open;

pub use feedback::{load_feedback, load_go_calls};

use anyhow::{Result, bail};
use callsite_binary::Lookup;
use callsite_binary::symbolize;
use callsite_binary::symbolize::SourceSearch;
use callsite_formats::{folded, perf_script, pprof};
use callsite_profile::file;
use callsite_profile::file::Contents;
use callsite_profile::{Profile, align_units};
use callsite_record::session::import::import;
use detect::Format;
use open::RawProfile;
use std::path::Path;
use std::sync::Arc;

/// Where to search for binaries, debug files and source while loading.
#[derive(Default)]
pub struct Options {
    pub lookup: Arc<Lookup>,
    pub sources: SourceSearch,
    /// Whether to symbolize a finished profile again, to find the names that it lacks.
    pub resymbolize: bool,
}

/// Loads the profile at `path`, or from standard input if the path is `-`.
pub fn load(path: &Path, options: &Options) -> Result<Profile> {
    open::with_content(path, |raw| parse(raw, options))
}

/// Loads two profiles in parallel, and converts them to the same units.
///
/// This uses a plain thread and not rayon. Loading a `perf.data` file waits for a thread that uses rayon's pool,
/// so on one of the pool's own threads it could deadlock.
pub fn load_both(paths: [&Path; 2], options: &Options) -> Result<[Profile; 2]> {
    let (first, second) = std::thread::scope(|scope| {
        let second = scope.spawn(|| load(paths[1], options));
        (load(paths[0], options), second.join().expect("a thread panicked"))
    });
    let (mut first, mut second) = (first?, second?);
    align_units(&mut first.recording, &mut second.recording)?;
    Ok([first, second])
}

fn parse(raw: RawProfile, options: &Options) -> Result<Profile> {
    let (bytes, format) = (&raw.bytes, raw.format);
    let mut profile = match format {
        Format::Callsite => match file::parse(bytes)? {
            Contents::Finished(profile) => with_plain_event_names(*profile),
            Contents::Log(recording) => {
                return Ok(symbolize::symbolize_log(*recording, &options.lookup, &options.sources));
            }
        },
        Format::PerfData => import(raw.bytes, &raw.written, &options.lookup, &options.sources)?,
        Format::Pprof => pprof::read(bytes)?,
        Format::Folded => folded::read(&encoding_rs::UTF_8.decode(bytes).0)?,
        Format::PerfScript => perf_script::read(&encoding_rs::UTF_8.decode(bytes).0)?,
        Format::Gzip => bail!("it is compressed with gzip twice. Expand it once with `gunzip`"),
    };
    if format != Format::Callsite {
        profile.recording.validate()?;
    }
    let should_resymbolize = match format {
        // The import has searched only for binaries. If one is missing, its debug file alone can still give names.
        Format::PerfData => lacks_a_binary(&profile),
        _ => options.resymbolize,
    };
    if should_resymbolize {
        profile = symbolize::resymbolize(profile, &options.lookup, &options.sources)?;
    }
    options.sources.complete(&mut profile.tables);
    Ok(profile)
}

fn lacks_a_binary(profile: &Profile) -> bool {
    profile.recording.modules.iter().any(|module| module.unreadable.is_some() && module.path.starts_with('/'))
}

/// Renames an event such as `cpu/cycles/P` to `cycles`. A profile from an older callsite may have perf's spelling.
fn with_plain_event_names(mut profile: Profile) -> Profile {
    let events = &mut profile.recording.metadata.events;
    let stored_names = Vec::from_iter(events.iter().map(|event| event.name.as_str()));
    let (plain_names, _) = callsite_profile::names::distinct_events(&stored_names);
    // If several events would merge into one, they keep the names that tell them apart.
    if plain_names.len() == events.len() {
        for (event, plain_name) in events.iter_mut().zip(plain_names) {
            if event.name.starts_with("cpu/") {
                event.name = plain_name;
            }
        }
    }
    profile
}
