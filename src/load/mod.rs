//! Opening a profile of any format, told by its content.

mod detect;
mod feedback;

pub use feedback::{load_feedback, load_go_calls};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use callsite_binary::symbolize;
use callsite_binary::symbolize::SourceSearch;
use callsite_binary::{Lookup, MappedFile};
use callsite_formats::import::read_to_limit;
use callsite_formats::{folded, perf_script, pprof};
use callsite_profile::file;
use callsite_profile::file::Contents;
use callsite_profile::{Profile, align_units};
use callsite_record::session::import::import;
use detect::{Format, SNIFFED, format_of};
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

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
        (load(paths[0], options), second.join().expect("a thread panicked"))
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
                return Ok(symbolize::symbolize_log(*recording, &options.lookup, &options.sources));
            }
        },
        Format::PerfData => import(bytes, written, &options.lookup, &options.sources)?,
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
        profile = symbolize::resymbolize(profile, &options.lookup, &options.sources)?;
    }
    options.sources.complete(&mut profile.tables);
    Ok(profile)
}

/// An older callsite kept perf's `cpu/cycles/P` as it was.
fn with_plain_event_names(mut profile: Profile) -> Profile {
    let events = &mut profile.recording.metadata.events;
    let (names, _) = callsite_profile::names::distinct_events(&Vec::from_iter(
        events.iter().map(|event| event.name.as_str()),
    ));
    if names.len() == events.len() {
        for (event, name) in events.iter_mut().zip(names).filter(|(event, _)| event.name.starts_with("cpu/"))
        {
            event.name = name;
        }
    }
    profile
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
