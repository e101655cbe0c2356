//! Taking the source of sampled files into the profile.

use super::Symboliser;
use crate::binary::stamp;
use crate::profile::{LocationId, Source, Stamp};
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

/// SQLite's amalgamation, which is about the largest file that anyone compiles, has 9 MB.
const LARGEST_SOURCE: u64 = 32 << 20;
/// Unpacking or copying a tree gives its files slightly different times, in any order.
const CLOCK_SLACK_NANOSECONDS: i64 = 1_000_000_000;

impl Symboliser {
    pub(super) fn take_source(&mut self, locations: impl Iterator<Item = LocationId>) {
        let mut wanted = Vec::new();
        for frame in locations.flat_map(|location| self.program.chain(location)) {
            let files =
                [frame.at.file, self.program.functions[frame.function].declared.file].into_iter().flatten();
            let new = files.filter(|file| self.program.files[*file].source == Source::NotSampled);
            wanted.extend(new.map(|file| (file, frame.module)));
        }
        wanted.sort_unstable();
        wanted.dedup_by_key(|(file, _)| *file);
        for (file, module) in wanted {
            let file = &mut self.program.files[file];
            file.source = match self.keep_source {
                true => read(Path::new(&file.path), self.modules[module].module.stamp)
                    .unwrap_or_else(Source::Unreadable),
                false => Source::Withheld,
            };
        }
    }
}

fn read(path: &Path, binary: Option<Stamp>) -> Result<Source, String> {
    const ABSENT: &str = "not found when recording";
    let reason = |error: std::io::Error| {
        if error.kind() == ErrorKind::NotFound {
            ABSENT.into()
        } else {
            format!("{} when recording", error.kind())
        }
    };
    // What a relative path names in the current folder is some other file.
    let metadata =
        fs::metadata(Some(path).filter(|path| path.is_absolute()).ok_or(ABSENT)?).map_err(reason)?;
    if !metadata.is_file() || metadata.len() > LARGEST_SOURCE {
        return Err(format!("not a regular file of at most {} MB", LARGEST_SOURCE >> 20));
    }
    let bytes = fs::read(path).map_err(reason)?;
    let changed = stamp(&metadata).modified_nanoseconds.saturating_sub(CLOCK_SLACK_NANOSECONDS);
    Ok(Source::Text {
        text: String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned(),
        newer_than_binary: binary.is_some_and(|binary| changed > binary.modified_nanoseconds),
    })
}
