//! Taking the source of sampled files into the profile. A path is opened only if the debug
//! information of a matching binary gave it, or if it lies in a folder that the user named.

use super::Symbolizer;
use crate::elf::stamp;
use callsite_profile::names::library_paths::is_toolchain;
use callsite_profile::{Compiled, FileId, LocationId, Source, SymbolTables};
use md5::{Digest, Md5};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

/// SQLite's amalgamation, which is about the largest file that anyone compiles, has 9 MB.
const LARGEST_SOURCE: u64 = 32 << 20;
/// Unpacking or copying a tree gives its files slightly different times, in any order.
const CLOCK_SLACK_NANOSECONDS: i64 = 1_000_000_000;
const ABSENT: &str = "not found when the profile was made. --source-dir or --source-map finds it";

#[derive(Clone, Default)]
pub struct SourceSearch {
    pub is_withheld: bool,
    /// The start of a path, and the folder that stands for it.
    pub maps: Vec<(PathBuf, PathBuf)>,
    pub dirs: Vec<PathBuf>,
}

/// The file `rest` in `folder`, unless it leads out of there.
fn inside(folder: &Path, rest: &Path) -> Option<PathBuf> {
    let path = path_clean::clean(folder.join(rest));
    (path.starts_with(folder) && path.is_file()).then_some(path)
}

impl SourceSearch {
    /// The longest start that fits comes first.
    fn mapped(&self, path: &str) -> Option<PathBuf> {
        let path = path_clean::clean(path);
        let rest = |from: &Path| {
            if from == "." {
                Some(&*path).filter(|path| path.is_relative())
            } else {
                path.strip_prefix(from).ok()
            }
        };
        let found = self
            .maps
            .iter()
            .filter_map(|(from, to)| Some((from.components().count(), inside(to, rest(from)?)?)));
        found.min_by_key(|(length, _)| Reverse(*length)).map(|(_, path)| path)
    }

    /// Gives source to the files that lack it, from the user's folders alone.
    pub fn complete(&self, tables: &mut SymbolTables) {
        let lacks = |source: &Source| !matches!(source, Source::Text { .. } | Source::NotSampled);
        let lacking =
            tables.files.iter_enumerated().filter(|(_, file)| lacks(&file.source) && !self.is_withheld);
        let lacking = Vec::from_iter(lacking.map(|(id, file)| (id, file.path.clone())));
        let mapped = lacking.iter().filter_map(|(id, path)| Some((*id, self.mapped(path)?)));
        for (id, path) in mapped.chain(self.dirs.iter().flat_map(|dir| in_checkout(dir, &lacking))) {
            if lacks(&tables.files[id].source) {
                tables.files[id].source =
                    read(&path, tables.files[id].compiled).unwrap_or_else(Source::Unreadable);
            }
        }
    }
}

/// Takes `dir` for the one folder of the build that accounts for the most files. To match each by
/// its end would show the user's `src/lib.rs` for that of every crate.
fn in_checkout(dir: &Path, files: &[(FileId, String)]) -> Vec<(FileId, PathBuf)> {
    let mut by_start = BTreeMap::<PathBuf, Vec<(FileId, PathBuf)>>::new();
    let paths = Vec::from_iter(files.iter().map(|(id, path)| (*id, path_clean::clean(path))));
    for (id, path) in paths.iter().filter(|(_, path)| !is_toolchain(path)) {
        for start in path.ancestors().skip(1) {
            let found = path.strip_prefix(start).ok().and_then(|rest| inside(dir, rest));
            by_start.entry(start.to_owned()).or_default().extend(found.map(|found| (*id, found)));
        }
    }
    let rank = |(start, found): &(PathBuf, Vec<_>)| {
        let is_own = !callsite_profile::names::library_paths::is_library(&start.join("file"), &[]);
        (
            is_own && !found.is_empty(),
            found.len(),
            start.file_name() == dir.file_name(),
            Reverse(start.components().count()),
        )
    };
    by_start.into_iter().max_by_key(rank).map(|(_, found)| found).unwrap_or_default()
}

/// Where the source for `/rustc/HASH` is, if rustup has it for that very compiler.
fn rust_source(hash: &str) -> Option<PathBuf> {
    let home = std::env::var_os("RUSTUP_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".rustup")))?;
    fs::read_dir(home.join("toolchains")).ok()?.flatten().find_map(|toolchain| {
        let rustlib = toolchain.path().join("lib/rustlib");
        let source = Some(rustlib.join("src/rust")).filter(|source| source.is_dir())?;
        let manifest = fs::read_to_string(rustlib.join("multirust-channel-manifest.toml")).ok()?;
        manifest.contains(&format!("git_commit_hash = \"{hash}\"")).then_some(source)
    })
}

impl Symbolizer {
    pub(super) fn take_source(&mut self, locations: impl Iterator<Item = LocationId>) {
        let mut wanted = Vec::new();
        for frame in locations.flat_map(|location| self.tables.chain(location)) {
            let files =
                [frame.at.file, self.tables.functions[frame.function].declared.file].into_iter().flatten();
            let new = files.filter(|file| self.tables.files[*file].source == Source::NotSampled);
            wanted.extend(new.map(|file| (file, frame.module)));
        }
        wanted.sort_unstable();
        wanted.dedup_by_key(|(file, _)| *file);
        for (id, module) in wanted {
            let (file, state) = (&mut self.tables.files[id], &self.modules[module]);
            let Some(binary) = &state.binary else { continue };
            file.compiled.binary = state.module.stamp;
            let standard = file.path.strip_prefix("/rustc/").and_then(|rest| rest.split_once('/')).and_then(
                |(hash, rest)| {
                    inside(
                        self.rust_sources
                            .entry(hash.to_owned())
                            .or_insert_with(|| rust_source(hash))
                            .as_ref()?,
                        Path::new(rest),
                    )
                },
            );
            // What a relative path names in the current folder is some other file.
            let named = binary
                .search_context()
                .candidate_paths(Path::new(&file.path))
                .filter(|way| way.is_absolute() && way.exists());
            let found = self.sources.mapped(&file.path).into_iter().chain(named).chain(standard).next();
            file.source = match found {
                Some(_) if self.sources.is_withheld => Source::Withheld,
                Some(path) => read(&path, file.compiled).unwrap_or_else(Source::Unreadable),
                None => Source::Unreadable(ABSENT.to_owned()),
            };
        }
    }
}

fn read(path: &Path, compiled: Compiled) -> Result<Source, String> {
    let reason = |error: std::io::Error| match error.kind() {
        ErrorKind::NotFound => ABSENT.to_owned(),
        kind => kind.to_string(),
    };
    let metadata = fs::metadata(path).map_err(reason)?;
    if !metadata.is_file() || metadata.len() > LARGEST_SOURCE {
        return Err(format!("not a regular file of at most {} MB", LARGEST_SOURCE >> 20));
    }
    // A file of /proc says that it is empty, and may have no end.
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    fs::File::open(path)
        .and_then(|file| file.take(metadata.len()).read_to_end(&mut bytes))
        .map_err(reason)?;
    let modified = stamp(&metadata).modified_nanoseconds.saturating_sub(CLOCK_SLACK_NANOSECONDS);
    Ok(Source::Text {
        text: encoding_rs::UTF_8.decode_with_bom_removal(&bytes).0.into_owned(),
        has_changed: match compiled.md5 {
            Some(md5) => Md5::digest(&bytes)[..] != md5,
            None => compiled.binary.is_some_and(|binary| modified > binary.modified_nanoseconds),
        },
    })
}
