//! The profiles of gcc's instrumentation-based PGO.
//!
//! gcc keeps its counters in one `.gcda` file for each object file, and reads them from a folder. A training saves that
//! folder as one tar archive, with an index that gives the counters by function.

mod gcov;

pub(crate) use gcov::Gcov;

use super::counts::{Counts, Instrumentation, Record};
use super::start_of;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// The name of the archive's first entry. A tar file starts with that name, so it also tells the format.
const INDEX_NAME: &str = "callsite-gcc-training.json";

#[derive(Serialize, Deserialize)]
struct Index<Records> {
    /// The current folder of the training's build.
    build_folder: PathBuf,
    records: Records,
}

pub struct Archive {
    bytes: Vec<u8>,
    build_folder: PathBuf,
    pub counts: Counts,
}

pub fn is_gcc_profile(path: &Path) -> bool {
    start_of(path, INDEX_NAME.len() as u64) == INDEX_NAME.as_bytes()
}

/// Returns the bytes of an archive with the `.gcda` files in `folder`, whose counters are `counts`.
pub(crate) fn pack(folder: &Path, counts: &Counts) -> Result<Vec<u8>> {
    let index =
        serde_json::to_vec(&Index { build_folder: std::env::current_dir()?, records: &counts.records })?;
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(index.len() as u64);
    header.set_mode(0o644);
    archive.append_data(&mut header, INDEX_NAME, &index[..])?;
    for file in files_in(folder, "gcda") {
        archive.append_path_with_name(&file, file.strip_prefix(folder)?)?;
    }
    Ok(archive.into_inner()?)
}

/// The files with this extension in a folder and those below it.
pub(crate) fn files_in(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = walkdir::WalkDir::new(folder)
        .sort_by_file_name()
        .into_iter()
        .flatten()
        .map(|entry| entry.into_path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

impl Archive {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let bytes = std::fs::read(path)?;
            let mut archive = tar::Archive::new(&bytes[..]);
            let mut entries = archive.entries()?;
            let index: Index<Vec<Record>> = serde_json::from_reader(entries.next().context("it is empty")??)?;
            entries.try_for_each(|entry| entry.map(drop))?;
            let counts = Counts { records: index.records, instrumentation: Instrumentation::Gcc };
            anyhow::Ok(Self { bytes, build_folder: index.build_folder, counts })
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Writes the `.gcda` files to `folder`, under the names that gcc looks for when it builds in the current folder.
    pub(crate) fn unpack(&self, folder: &Path) -> Result<()> {
        let (old, new) = (name_prefixes(&self.build_folder), name_prefixes(&std::env::current_dir()?));
        std::fs::create_dir_all(folder)?;
        tar::Archive::new(&self.bytes[..]).unpack(folder)?;
        for file in files_in(folder, "gcda") {
            let name = file.strip_prefix(folder)?.to_string_lossy();
            if let Some(moved) =
                old.iter().zip(&new).find_map(|(old, new)| Some(format!("{new}{}", name.strip_prefix(old)?)))
            {
                let moved = folder.join(moved);
                std::fs::create_dir_all(moved.parent().unwrap_or(folder))?;
                std::fs::rename(&file, moved)?;
            }
        }
        Ok(())
    }
}

/// How the names of the `.gcda` files start for objects in `build_folder`. gcc keeps an object's path if that is absolute.
/// Otherwise it makes it absolute, and replaces each `/` with `#`.
fn name_prefixes(build_folder: &Path) -> [String; 2] {
    let path = format!("{}/", build_folder.to_string_lossy().trim_end_matches('/'));
    [path.replace('/', "#"), path.trim_start_matches('/').to_owned()]
}
