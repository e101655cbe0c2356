//! Opening a profile of any format, told by its content.

use crate::binary::{Lookup, MappedFile};
use crate::formats::kinds::{Format, GZIP, SNIFFED, format_of};
use crate::formats::perf_data::PerfData;
use crate::formats::{folded, perf_script, pprof};
use crate::profile::file::{self, Contents};
use crate::profile::{Profile, align_units};
use crate::symbolise::{self, SourceSearch, Symboliser};
use crate::trace::{Provenance, Tracer};
use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

/// Of what is gzipped, or comes through a pipe and is no `perf.data`. It has to be held in memory.
const LARGEST_EXPANDED: u64 = 512 << 20;
const KINDS: &str =
    "is not a callsite profile, a perf.data or pprof file, the text of `perf script`, or folded stacks";

#[derive(Default)]
pub struct Options {
    pub lookup: Arc<Lookup>,
    pub sources: SourceSearch,
    /// Whether to look for the names that a finished profile lacks.
    pub looks_again: bool,
}

/// From the making of a file to its last change.
type Written<'a> = &'a Range<SystemTime>;

pub fn read_to_limit(reader: impl Read, bytes: &mut Vec<u8>) -> Result<()> {
    reader.take(LARGEST_EXPANDED + 1).read_to_end(bytes).context("it is cut short or damaged")?;
    ensure!(
        bytes.len() as u64 <= LARGEST_EXPANDED,
        "it holds more than the limit of {} MB",
        LARGEST_EXPANDED >> 20
    );
    Ok(())
}

/// `-` is standard input.
pub fn load(path: &Path, options: &Options) -> Result<Profile> {
    open(path, |bytes, format, written| parse(bytes, format, written, options))
}

/// Loads two profiles side by side, and gives them the same units.
///
/// Loading a `perf.data` file waits for a thread that uses rayon's pool. So it must never run on one of that pool's
/// own threads, where it could take the last one and wait for ever.
pub fn load_both(paths: [&Path; 2], options: &Options) -> Result<[Profile; 2]> {
    let (first, second) = std::thread::scope(|scope| {
        let second = scope.spawn(|| load(paths[1], options));
        (load(paths[0], options), crate::threads::outcome(second.join()))
    });
    let (mut first, mut second) = (first?, second?);
    align_units(&mut first.recording, &mut second.recording)?;
    Ok([first, second])
}

pub enum Loaded {
    Pprof(Box<pprof::messages::Profile>),
    Other(Box<Profile>),
}

/// Leaves a pprof file as it is written, for those who must see what another tool would.
pub fn load_or_decode(path: &Path, options: &Options) -> Result<Loaded> {
    open(path, |bytes, format, written| match format {
        Format::Pprof => Ok(Loaded::Pprof(pprof::decode(bytes)?.into())),
        _ => Ok(Loaded::Other(parse(bytes, format, written, options)?.into())),
    })
}

/// For what a server sent, which may be gzipped.
pub fn decode_pprof(sent: &[u8]) -> Result<pprof::messages::Profile> {
    let mut expanded = Vec::new();
    if sent.starts_with(GZIP) {
        read_to_limit(flate2::read::MultiGzDecoder::new(sent), &mut expanded)?;
    }
    let bytes = if sent.starts_with(GZIP) { &expanded } else { sent };
    ensure!(!bytes.is_empty(), "it is empty");
    ensure!(format_of(bytes) == Ok(Format::Pprof), "it is not a pprof file");
    pprof::decode(bytes)
}

fn open<T>(path: &Path, parse: impl Fn(&Bytes, Format, Written) -> Result<T>) -> Result<T> {
    let name = if path == "-" { "standard input".to_owned() } else { path.display().to_string() };
    let file = match File::open(if path == "-" { Path::new("/dev/stdin") } else { path }) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!(
                "there is no {name}. Record one with `callsite record -- COMMAND`, or name a profile with -i"
            )
        }
        file => file.with_context(|| format!("cannot open {name}"))?,
    };
    let metadata = file.metadata()?;
    let changed = if metadata.is_file() { metadata.modified()? } else { SystemTime::now() };
    let written = &(metadata.created().unwrap_or(changed)..changed);
    let mut start = Vec::new();
    (&file).take(SNIFFED).read_to_end(&mut start).with_context(|| format!("cannot read {name}"))?;
    let told = |start: &[u8]| {
        format_of(start).map_err(|other| match other {
            Some(other) => anyhow::anyhow!("{name} {KINDS}: {other}"),
            None => anyhow::anyhow!("{name} {KINDS}. `callsite record -- COMMAND` makes a profile"),
        })
    };
    let mut format = told(&start)?;

    let mut rest: Box<dyn Read> = Box::new(io::Cursor::new(std::mem::take(&mut start)).chain(&file));
    let is_in_place = metadata.is_file() && format != Format::Gzip;
    if format == Format::Gzip {
        rest = Box::new(flate2::read::MultiGzDecoder::new(rest));
        rest.by_ref()
            .take(SNIFFED)
            .read_to_end(&mut start)
            .with_context(|| format!("{name} is a gzip file that is cut short or damaged"))?;
        format = told(&start)?;
    }
    let mut read = || {
        if is_in_place || format == Format::PerfData && !metadata.is_file() {
            let mut copy = None;
            if !is_in_place {
                io::copy(&mut start.chain(&mut rest), copy.insert(tempfile::tempfile()?))?;
            }
            return parse_in_place(copy.as_ref().unwrap_or(&file), |bytes| parse(bytes, format, written));
        }
        read_to_limit(&mut rest, &mut start)?;
        parse(&std::mem::take(&mut start).into(), format, written)
    };
    let kind = match format {
        Format::Callsite | Format::Gzip => "the profile",
        Format::PerfData => "the perf.data file",
        Format::Pprof => "the pprof file",
        Format::PerfScript => "the text of `perf script` in",
        Format::Folded => "the folded stacks in",
    };
    read().with_context(|| format!("cannot use {kind} {name}"))
}

/// A file may grow meanwhile, as that of a running recording does. One that is cut or written anew is refused.
fn parse_in_place<T>(file: &File, parse: impl FnOnce(&Bytes) -> Result<T>) -> Result<T> {
    /// Lets the bytes be shared while the mapping can still be asked whether it was cut.
    struct Shared(Arc<MappedFile>);
    impl AsRef<[u8]> for Shared {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    let mapped = Arc::new(MappedFile::new(file)?);
    let parsed = parse(&Bytes::from_owner(Shared(mapped.clone())));
    ensure!(
        !mapped.was_truncated() && file.metadata()?.len() >= mapped.len() as u64,
        "another program truncated it while callsite was reading it"
    );
    parsed
}

fn parse(bytes: &Bytes, format: Format, written: Written, options: &Options) -> Result<Profile> {
    let mut profile = match format {
        Format::Callsite => match file::parse(bytes)? {
            Contents::Finished(profile) => with_plain_event_names(*profile),
            Contents::Log(recording) => {
                return Ok(symbolise::name_log(*recording, &options.lookup, &options.sources));
            }
        },
        Format::PerfData => trace(bytes, written, options)?,
        Format::Pprof => pprof::read(bytes)?,
        Format::Folded => folded::read(&encoding_rs::UTF_8.decode(bytes).0)?,
        Format::PerfScript => perf_script::read(&encoding_rs::UTF_8.decode(bytes).0)?,
        Format::Gzip => bail!("it is gzipped twice"),
    };
    if format != Format::Callsite {
        profile.recording.validate()?;
    }
    // Unwinding looked only for binaries.
    let lacks_binary = format == Format::PerfData
        && profile
            .recording
            .modules
            .iter()
            .any(|module| module.unreadable.is_some() && module.path.starts_with('/'));
    if lacks_binary || options.looks_again && format != Format::PerfData {
        profile = symbolise::improve(profile, &options.lookup, &options.sources)?;
    }
    options.sources.complete(&mut profile.program);
    Ok(profile)
}

/// An older callsite kept perf's `cpu/cycles/P` as it was.
fn with_plain_event_names(mut profile: Profile) -> Profile {
    let events = &mut profile.recording.about.events;
    let (names, _) =
        crate::names::distinct_events(&Vec::from_iter(events.iter().map(|event| event.name.as_str())));
    if names.len() == events.len() {
        for (event, name) in events.iter_mut().zip(names).filter(|(event, _)| event.name.starts_with("cpu/"))
        {
            event.name = name;
        }
    }
    profile
}

/// By the steps that follow the sampler in a live recording.
fn trace(bytes: &Bytes, written: Written, options: &Options) -> Result<Profile> {
    debug_assert!(rayon::current_thread_index().is_none(), "see `load_both`");
    let file = PerfData::open(bytes, written.clone())?;
    let provenance = Provenance::Saved { written: written.end, is_from_here: file.is_from_here };
    let mut tracer = Tracer::new(file.about.clone(), options.lookup.clone(), provenance);
    let (mut feed, unnamed) = symbolise::feed();
    let name = || {
        let mut symboliser = Symboliser::new(options.sources.clone());
        unnamed.into_iter().for_each(|batch| symboliser.add(batch));
        let program = symboliser.finish();
        // Freeing the indexes of large binaries takes long, and nobody need wait for it.
        rayon::spawn(move || drop(symboliser));
        program
    };
    let (started, program) = std::thread::scope(|scope| {
        let (naming, mut due) = (scope.spawn(name), 1);
        let mut hand_over =
            move |tracer: &Tracer| feed.hand_over(tracer.recording(), |id| tracer.material(id));
        // Batches go by the count of samples and not by time, so that a file always gives the same profile.
        let started = file.read(|event| {
            tracer.take(event);
            if tracer.recording().samples.len() >= due {
                hand_over(&tracer);
                due *= 8;
            }
        });
        hand_over(&tracer);
        drop(hand_over);
        (started, crate::threads::outcome(naming.join()))
    });
    let mut recording = tracer.take_recording();
    (recording.about.started, recording.about.source_withheld) = (started, options.sources.is_withheld);
    // Unmapping a large file is slow too.
    let last_uses = (tracer, bytes.clone());
    rayon::spawn(move || drop(last_uses));
    recording.validate()?;
    Ok(Profile { recording, program })
}

#[test]
fn a_file_that_is_truncated_while_it_is_read_is_refused() {
    for left in [100, 9_990] {
        let mut file = tempfile::tempfile().unwrap();
        io::Write::write_all(&mut file, &[7; 10_000]).unwrap();
        let last_byte =
            |length| parse_in_place(&file, |bytes| Ok(file.set_len(length).map(|()| bytes[9_999])?));
        assert_eq!(last_byte(20_000).unwrap(), 7);
        assert!(last_byte(left).unwrap_err().to_string().contains("truncated it"));
    }
}
