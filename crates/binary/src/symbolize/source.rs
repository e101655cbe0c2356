//! Copying the source of the sampled code into the profile.
//!
//! A profile from elsewhere must not be able to choose which files are read. So a path is opened only if the debug
//! information of a matching binary or the runtime of a recorded process gave it, or if it lies in a directory that the
//! user named.

use super::Symbolizer;
use crate::elf::stamp;
use crate::module::Binary;
use callsite_profile::logging::LogError;
use callsite_profile::names::library_paths::{is_library, is_toolchain};
use callsite_profile::{Compiled, FileId, LocationId, ModuleId, Source, SymbolTables};
use md5::{Digest, Md5};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

/// SQLite's amalgamation, which is about the largest file that anyone compiles, has 9 MB.
const MAX_SOURCE_SIZE: u64 = 32 << 20;
/// A source file counts as changed only if it is newer than its binary by more than this. Unpacking or copying a tree
/// gives its files slightly different times, in any order.
const MTIME_TOLERANCE_NANOSECONDS: i64 = 1_000_000_000;
const NOT_FOUND: &str = "not found when the profile was made. --source-dir or --source-map finds it";

/// The user's options for finding source files.
#[derive(Clone, Default)]
pub struct SourceSearch {
    /// Whether the user asked to leave source out of the profile.
    pub is_withheld: bool,
    /// The pairs of `--source-map`: a prefix of paths in the debug information, and the directory that replaces it.
    pub maps: Vec<(PathBuf, PathBuf)>,
    /// The directories of `--source-dir`.
    pub dirs: Vec<PathBuf>,
}

/// Joins `directory` and `relative`, if the result is a file and `..` does not lead it out of the directory.
fn file_inside(directory: &Path, relative: &Path) -> Option<PathBuf> {
    let path = path_clean::clean(directory.join(relative));
    (path.starts_with(directory) && path.is_file()).then_some(path)
}

impl SourceSearch {
    /// Applies `--source-map` to a path. Of the maps that lead to a file, the one with the longest prefix wins.
    fn apply_maps(&self, path: &str) -> Option<PathBuf> {
        let path = path_clean::clean(path);
        let found = self.maps.iter().filter_map(|(prefix, directory)| {
            // The prefix `.` matches every relative path.
            let rest =
                if prefix == "." && path.is_relative() { &path } else { path.strip_prefix(prefix).ok()? };
            Some((prefix.components().count(), file_inside(directory, rest)?))
        });
        found.min_by_key(|(length, _)| Reverse(*length)).map(|(_, path)| path)
    }

    /// Reads the sampled files whose source is still missing, from the user's directories only.
    pub fn complete(&self, tables: &mut SymbolTables) {
        if self.is_withheld {
            return;
        }
        let is_missing = |source: &Source| !matches!(source, Source::Text { .. } | Source::NotSampled);
        let missing = tables.files.iter_enumerated().filter(|(_, file)| is_missing(&file.source));
        let missing = Vec::from_iter(missing.map(|(id, file)| (id, file.path.clone())));
        let mapped = missing.iter().filter_map(|(id, path)| Some((*id, self.apply_maps(path)?)));
        for (id, path) in mapped.chain(self.dirs.iter().flat_map(|dir| find_in_checkout(dir, &missing))) {
            let file = &mut tables.files[id];
            if is_missing(&file.source) {
                file.source = read_source(&path, file.compiled).unwrap_or_else(Source::Unreadable);
            }
        }
    }
}

/// Finds the one build directory that, when it is replaced with `checkout`, leads to the most of `files`, and returns
/// those files. Matching each file by the end of its path would show the user's `src/lib.rs` for that of every crate.
fn find_in_checkout(checkout: &Path, files: &[(FileId, String)]) -> Vec<(FileId, PathBuf)> {
    let mut by_build_dir = BTreeMap::<PathBuf, Vec<(FileId, PathBuf)>>::new();
    let paths = Vec::from_iter(files.iter().map(|(id, path)| (*id, path_clean::clean(path))));
    for (id, path) in paths.iter().filter(|(_, path)| !is_toolchain(path)) {
        for build_dir in path.ancestors().skip(1) {
            let found = path.strip_prefix(build_dir).ok().and_then(|rest| file_inside(checkout, rest));
            by_build_dir.entry(build_dir.to_owned()).or_default().extend(found.map(|found| (*id, found)));
        }
    }
    let rank = |(build_dir, found): &(PathBuf, Vec<_>)| {
        let has_own_code = !found.is_empty() && !is_library(&build_dir.join("file"), &[]);
        let has_same_name = build_dir.file_name() == checkout.file_name();
        (has_own_code, found.len(), has_same_name, Reverse(build_dir.components().count()))
    };
    by_build_dir.into_iter().max_by_key(rank).map(|(_, found)| found).unwrap_or_default()
}

/// Finds the source of Rust's standard library, whose paths start with `/rustc/COMMIT`, in rustup's toolchains.
#[derive(Default)]
pub(super) struct RustSources {
    by_commit: FxHashMap<String, Option<PathBuf>>,
}

impl RustSources {
    fn find(&mut self, path: &str) -> Option<PathBuf> {
        let (commit, rest) = path.strip_prefix("/rustc/")?.split_once('/')?;
        let directory = self.by_commit.entry(commit.to_owned()).or_insert_with(|| rust_src_component(commit));
        file_inside(directory.as_ref()?, Path::new(rest))
    }
}

/// The directory of the `rust-src` component, if rustup has it for the compiler that was built from `commit`.
fn rust_src_component(commit: &str) -> Option<PathBuf> {
    let rustup_home = std::env::var_os("RUSTUP_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".rustup")))?;
    let toolchains = fs::read_dir(rustup_home.join("toolchains")).ok_or_log("list rustup's toolchains")?;
    toolchains.flatten().find_map(|toolchain| {
        let rustlib = toolchain.path().join("lib/rustlib");
        let source = Some(rustlib.join("src/rust")).filter(|source| source.is_dir())?;
        let manifest = rustlib.join("multirust-channel-manifest.toml");
        let manifest =
            fs::read_to_string(&manifest).ok_or_log(format_args!("read {}", manifest.display()))?;
        manifest.contains(&format!("git_commit_hash = \"{commit}\"")).then_some(source)
    })
}

impl Symbolizer {
    /// Reads each source file that the frames of these locations mention for the first time.
    pub(super) fn read_sources(&mut self, locations: impl Iterator<Item = LocationId>) {
        let mut wanted = Vec::new();
        for frame in locations.flat_map(|location| self.tables.chain(location)) {
            let files =
                [frame.at.file, self.tables.functions[frame.function].declared.file].into_iter().flatten();
            let new_files = files.filter(|file| self.tables.files[*file].source == Source::NotSampled);
            wanted.extend(new_files.map(|file| (file, frame.module)));
        }
        wanted.sort_unstable();
        wanted.dedup_by_key(|(file, _)| *file);
        for (id, module) in wanted {
            self.read_file(id, module);
        }
    }

    /// Reads a source file that this module names.
    pub(super) fn read_file(&mut self, id: FileId, module: ModuleId) {
        let (file, state) = (&mut self.tables.files[id], &self.modules[module]);
        let Some(context) =
            state.binary.as_deref().map(Binary::search_context).or(state.source_context.as_ref())
        else {
            if state.module.kind.is_run_from_source() {
                file.source = Source::NotOpened;
            }
            return;
        };
        file.compiled.binary = state.module.stamp.or(file.compiled.binary);
        // A relative path is not opened, because in the current directory it would name an unrelated file.
        let mut candidates = context.candidate_paths(Path::new(&file.path));
        let found = self
            .source_search
            .apply_maps(&file.path)
            .or_else(|| candidates.find(|path| path.is_absolute() && path.exists()))
            .or_else(|| self.rust_sources.find(&file.path));
        file.source = match found {
            Some(_) if self.source_search.is_withheld => Source::Withheld,
            Some(path) => read_source(&path, file.compiled).unwrap_or_else(Source::Unreadable),
            None => Source::Unreadable(NOT_FOUND.to_owned()),
        };
    }
}

/// Reads a source file, and checks whether it is still what was compiled. The error is a reason for the user.
fn read_source(path: &Path, compiled: Compiled) -> Result<Source, String> {
    let reason = |error: std::io::Error| match error.kind() {
        ErrorKind::NotFound => NOT_FOUND.to_owned(),
        kind => kind.to_string(),
    };
    let metadata = fs::metadata(path).map_err(reason)?;
    if !metadata.is_file() || metadata.len() > MAX_SOURCE_SIZE {
        return Err(format!("not a regular file of at most {} MB", MAX_SOURCE_SIZE >> 20));
    }
    // No more than the stated size is read, because a file in `/proc` claims to be empty and may have no end.
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    fs::File::open(path)
        .and_then(|file| file.take(metadata.len()).read_to_end(&mut bytes))
        .map_err(reason)?;
    let modified = stamp(&metadata).modified_nanoseconds.saturating_sub(MTIME_TOLERANCE_NANOSECONDS);
    Ok(Source::Text {
        text: encoding_rs::UTF_8.decode_with_bom_removal(&bytes).0.into_owned(),
        has_changed: match compiled.md5 {
            Some(md5) => Md5::digest(&bytes)[..] != md5,
            None => compiled.binary.is_some_and(|binary| modified > binary.modified_nanoseconds),
        },
    })
}
