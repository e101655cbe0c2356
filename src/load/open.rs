//! Gets the bytes of a profile from a file, a pipe or a gzip stream, and detects their format.

use super::detect::{Format, HEAD_SIZE, format_of};
use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use callsite_binary::MappedFile;
use callsite_formats::import::read_to_limit;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

const NOT_A_PROFILE: &str =
    "is not a callsite profile, a perf.data or pprof file, the text of `perf script`, or folded stacks";

/// The decompressed content of a profile, not yet parsed.
pub struct RawProfile {
    pub bytes: Bytes,
    pub format: Format,
    /// The time from the creation of the file to its last modification.
    pub written: Range<SystemTime>,
}

/// Opens `path`, or standard input for `-`, and gives its content to `parse`. An error names the file.
pub fn with_content<T>(path: &Path, parse: impl FnOnce(RawProfile) -> Result<T>) -> Result<T> {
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
    let modified = if metadata.is_file() { metadata.modified()? } else { SystemTime::now() };
    let written = metadata.created().unwrap_or(modified)..modified;

    // The content of the file is always `head` followed by whatever is left in `rest`.
    let mut rest: Box<dyn Read> = Box::new(&file);
    let mut head = read_head(&mut rest).with_context(|| format!("cannot read {name}"))?;
    let mut format = detect(&head, &name)?;
    let is_gzip = format == Format::Gzip;
    if is_gzip {
        rest = Box::new(flate2::read::MultiGzDecoder::new(io::Cursor::new(head).chain(rest)));
        head = read_head(&mut rest)
            .with_context(|| format!("{name} is a gzip file that is cut short or damaged"))?;
        format = detect(&head, &name)?;
    }

    let parse = |bytes| parse(RawProfile { bytes, format, written });
    let parsed = if metadata.is_file() && !is_gzip {
        parse_mapped(&file, parse)
    } else if !metadata.is_file() && format == Format::PerfData {
        // What perf writes to a pipe can be larger than the memory, so it goes to a file that can be mapped.
        copy_to_temporary_file(head.chain(rest)).and_then(|copy| parse_mapped(&copy, parse))
    } else {
        read_into_memory(head, rest).and_then(parse)
    };
    let kind = match format {
        Format::Callsite | Format::Gzip => "the profile",
        Format::PerfData => "the perf.data file",
        Format::Pprof => "the pprof file",
        Format::PerfScript => "the text of `perf script` in",
        Format::Folded => "the folded stacks in",
    };
    parsed.with_context(|| format!("cannot use {kind} {name}"))
}

fn read_head(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    reader.take(HEAD_SIZE).read_to_end(&mut head)?;
    Ok(head)
}

fn detect(head: &[u8], name: &str) -> Result<Format> {
    format_of(head).map_err(|description| match description {
        Some(description) => anyhow!("{name} {NOT_A_PROFILE}: {description}"),
        None => anyhow!("{name} {NOT_A_PROFILE}. `callsite record -- COMMAND` makes a profile"),
    })
}

fn copy_to_temporary_file(mut content: impl Read) -> Result<File> {
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut content, &mut copy)?;
    Ok(copy)
}

fn read_into_memory(head: Vec<u8>, mut rest: impl Read) -> Result<Bytes> {
    let mut bytes = head;
    read_to_limit(&mut rest, &mut bytes)?;
    Ok(bytes.into())
}

/// Maps the file into memory and parses it there.
///
/// The file may grow meanwhile, as the log of a running recording does. If another program truncates it, the
/// parser may have read zeros, so the result is an error. The parser must not keep the bytes in its result.
fn parse_mapped<T>(file: &File, parse: impl FnOnce(Bytes) -> Result<T>) -> Result<T> {
    /// Lets `Bytes` own the mapping, so that the parser can release it early. It records whether the file was truncated.
    struct Watched(MappedFile, Arc<AtomicBool>);
    impl AsRef<[u8]> for Watched {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    impl Drop for Watched {
        fn drop(&mut self) {
            self.1.store(self.0.was_truncated(), Relaxed);
        }
    }
    let (mapped, was_truncated) = (MappedFile::new(file)?, Arc::new(AtomicBool::new(false)));
    let length = mapped.len() as u64;
    let parsed = parse(Bytes::from_owner(Watched(mapped, was_truncated.clone())));
    debug_assert_eq!(Arc::strong_count(&was_truncated), 1, "the parser has kept the bytes");
    ensure!(
        !was_truncated.load(Relaxed) && file.metadata()?.len() >= length,
        "another program truncated it while callsite was reading it"
    );
    parsed
}

#[test]
fn a_file_that_is_truncated_while_it_is_read_is_refused() {
    for remaining in [100, 9_990] {
        let mut file = tempfile::tempfile().unwrap();
        io::Write::write_all(&mut file, &[7; 10_000]).unwrap();
        let last_byte =
            |length| parse_mapped(&file, |bytes| Ok(file.set_len(length).map(|()| bytes[9_999])?));
        assert_eq!(last_byte(20_000).unwrap(), 7);
        assert!(last_byte(remaining).unwrap_err().to_string().contains("truncated it"));
    }
}
