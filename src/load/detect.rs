//! Detects the format of a file from its first bytes, and recognises files that are often mistaken for a profile.

use callsite_formats::import::GZIP;
use callsite_formats::{folded, json, llvm_sample, perf_script};
use callsite_profile::file;
use callsite_record::is_perf_data;
use std::io::Read;

/// The number of bytes at the start of a file from which its format is detected.
pub const HEAD_SIZE: u64 = 64 << 10;
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Callsite,
    PerfData,
    Gzip,
    Pprof,
    PerfScript,
    Folded,
}

const HEAPTRACK_ADVICE: &str =
    "it is a recording of heaptrack. `heaptrack_print -F stacks.txt FILE` turns it into folded stacks";

/// Formats that callsite cannot read. Each has the offset of its magic number, that number, and advice for the user.
const OTHER_FORMATS: [(usize, &[u8], &str); 11] = [
    (0, b"\x7fELF", "it is a program. `callsite record -- COMMAND` makes a profile"),
    (0, ZSTD_MAGIC, "it is compressed with zstd. Expand it with `zstd -d`"),
    (0, b"\xfd7zXZ\0", "it is compressed with xz. Expand it with `xz -d`"),
    (4, b"1AY&SY", "it is compressed with bzip2. Expand it with `bzip2 -d`"),
    (0, b"PK\x03\x04", "it is a ZIP archive. Unpack it with `unzip`"),
    (257, b"ustar", "it is a tar archive. Unpack it with `tar xf`"),
    (
        0,
        b"FLR\0",
        "it is a Java Flight Recorder file. async-profiler's `jfrconv` turns it into folded stacks",
    ),
    (
        0,
        b"\x81rforpl\xff",
        "it holds LLVM's raw counters. `llvm-profdata merge` makes a file for `callsite pgo` of them",
    ),
    (0, b"\xfflprofi\x81", "it holds LLVM's counters for PGO. `callsite pgo stats` reads it"),
    (0, b"gmon\x01", "it is a profile for gprof"),
    (0, b"# callgrind format", "it is a profile of Callgrind"),
];

/// Recognises heaptrack's text. Its first line is `v`, heaptrack's version and the format's version, in hexadecimal.
fn is_heaptrack(head: &[u8]) -> bool {
    let first_line = head.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let versions = first_line.strip_prefix(b"v ").filter(|versions| versions.len() >= 5);
    versions.is_some_and(|versions| versions.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b' '))
}

fn is_compressed_heaptrack(head: &[u8]) -> bool {
    let mut text = [0; 32];
    head.starts_with(ZSTD_MAGIC)
        && zstd::Decoder::with_buffer(head).and_then(|mut decoder| decoder.read_exact(&mut text)).is_ok()
        && is_heaptrack(&text)
}

/// Describes a text that comes from another tool and that callsite cannot read.
fn describe_other_text(text: &str) -> Option<&'static str> {
    let first = text.lines().next().unwrap_or_default();
    let is_go_profile = first.split_once(" profile: ").is_some_and(|(kind, rest)| {
        !kind.contains([' ', ';']) && (rest.starts_with("total ") || rest.contains(" @ "))
    });
    let is_go_traceback = first.starts_with("goroutine ") && first.ends_with("]:");
    if is_go_profile || is_go_traceback || ["--- mutex:", "--- contention:"].contains(&first) {
        Some(
            "it is a Go profile as text, which `debug=1` and `debug=2` give. Fetch or write it again with `debug=0`",
        )
    } else if llvm_sample::fits(text) {
        Some("it is a profile for clang, which `llvm-profdata show --sample` lists")
    } else if first.starts_with("<?xml")
        || first.starts_with("<svg")
        || first.to_lowercase().starts_with("<!doctype")
    {
        Some("it is a picture or a web page. callsite needs the profile that it was made from")
    } else if json::fits(text) {
        Some("it is JSON")
    } else {
        None
    }
}

/// Detects the format of the file that begins with `head`. The error describes the file if it is a known non-profile.
pub fn format_of(head: &[u8]) -> Result<Format, Option<&'static str>> {
    let head = &head[..head.len().min(HEAD_SIZE as usize)];
    match head {
        [] => return Err(Some("it is empty")),
        _ if head.starts_with(file::MAGIC) => return Ok(Format::Callsite),
        _ if is_perf_data(head) => return Ok(Format::PerfData),
        _ if head.starts_with(GZIP) => return Ok(Format::Gzip),
        _ if is_heaptrack(head) || is_compressed_heaptrack(head) => return Err(Some(HEAPTRACK_ADVICE)),
        _ if head.starts_with(b"go 1.") && head.contains(&0) => {
            return Err(Some(
                "it is an execution trace of Go. `go tool trace -pprof=TYPE` makes a profile of it",
            ));
        }
        _ => {}
    }
    let (text, ..) = encoding_rs::UTF_8.decode(head);
    let is_text = !text.contains(|c: char| c.is_ascii_control() && !c.is_ascii_whitespace());
    // A magic number at a later offset counts only in a binary file, as a name in folded stacks could contain it.
    let has_magic = |offset: usize, magic| {
        (offset == 0 || !is_text) && head.get(offset..).is_some_and(|rest| rest.starts_with(magic))
    };
    if let Some((.., advice)) = OTHER_FORMATS.iter().find(|(offset, magic, _)| has_magic(*offset, magic)) {
        return Err(Some(advice));
    }
    if !is_text {
        return if callsite_formats::pprof::fits(head) { Ok(Format::Pprof) } else { Err(None) };
    }
    // A folded stack can be longer than `head`, and then the count at the end of its line is out of sight.
    let is_long_stack = head.len() == HEAD_SIZE as usize && text.contains(';') && text.lines().count() <= 3;
    match describe_other_text(&text) {
        Some(advice) => Err(Some(advice)),
        None if perf_script::fits(&text) => Ok(Format::PerfScript),
        None if folded::fits(&text) || is_long_stack => Ok(Format::Folded),
        None => Err(None),
    }
}
