//! Finding the file that holds a binary's debug information, and that file's `dwz` supplement.

use super::lookup::{SYSTEM_DIR, SearchContext};
use crate::elf::Elf;
use anyhow::{Result, ensure};
use gimli::{LittleEndian, Reader as _};
use object::Object;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// `.gnu_debugdata` holds only names.
const LARGEST_MINI_DEBUG_INFO: u64 = 256 << 20;

#[derive(Default)]
pub struct Search {
    /// It has debug information, or at least the symbols that the binary lacks.
    pub file: Option<Arc<Elf>>,
    /// How it was found, if it is not the binary.
    pub way: Option<&'static str>,
    /// Why a file that was in the right place was not used.
    pub rejected: Option<String>,
}

pub fn find(binary: &Arc<Elf>, around: &SearchContext) -> Search {
    if binary.has(".debug_info") {
        return Search { file: Some(binary.clone()), ..Search::default() };
    }
    let link = binary.object().and_then(|object| object.gnu_debuglink().ok()?);
    let link = link.map(|(name, checksum)| (Path::new(OsStr::from_bytes(name)), checksum));
    let mut search = Search::default();
    search.locally(binary.path(), binary.build_id(), link, around);
    search.file.take_if(|file| !file.has(".debug_info") && binary.has(".symtab"));
    search.on_servers(binary.path(), binary.build_id(), around);
    if search.file.is_none() && !binary.has(".symtab") {
        search.file = mini_debug_info(binary);
        search.way = Some(".gnu_debugdata");
    }
    Search { way: search.way.filter(|_| search.file.is_some()), ..search }
}

/// For a binary that is not here itself.
pub fn find_by_build_id(path: &Path, id: &[u8], around: &SearchContext) -> Search {
    let mut search = Search::default();
    search.locally(path, Some(id), None, around);
    search.on_servers(path, Some(id), around);
    search
}

impl Search {
    fn is_done(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.has(".debug_info"))
    }

    fn try_each(
        &mut self,
        way: &'static str,
        files: impl Iterator<Item = (PathBuf, Result<Elf>)>,
        check: impl Fn(&Elf) -> Result<()>,
    ) {
        for (path, file) in files.take(if self.is_done() { 0 } else { usize::MAX }) {
            match file.and_then(|file| check(&file).map(|()| file)) {
                Ok(file) if file.has(".debug_info") => {
                    return *self = Self { file: Some(Arc::new(file)), way: Some(way), rejected: None };
                }
                Ok(file) if file.has(".symtab") => (self.file, self.way) = (Some(Arc::new(file)), Some(way)),
                Ok(_) => {}
                Err(error) => {
                    self.rejected = Some(format!("{} was not used, because {error}", path.display()))
                }
            }
        }
    }

    fn locally(
        &mut self,
        binary: &Path,
        id: Option<&[u8]>,
        link: Option<(&Path, u32)>,
        around: &SearchContext,
    ) {
        let lookup = &around.lookup;
        let check = |file: &Elf| {
            ensure!(file.build_id() == id, "it has another build ID");
            ensure!(
                id.is_some() || link.map(|(_, sum)| sum) == Some(file.checksum()),
                "it has another checksum"
            );
            Ok(())
        };
        self.try_each(
            "build ID",
            around.open_each(lookup.in_build_id_folders(id.unwrap_or_default(), ".debug")),
            check,
        );
        let folder = binary.parent().unwrap_or(binary);
        if let Some((name, _)) = link {
            let mirrored = lookup.all_dirs().map(|dir| dir.join(folder.strip_prefix("/").unwrap_or(folder)));
            let folders = [folder.to_owned(), folder.join(".debug")].into_iter().chain(mirrored);
            self.try_each("debug link", around.open_each(folders.map(|folder| folder.join(name))), check);
        }
        if id.is_some() || link.is_some() {
            let usual = PathBuf::from(format!("{}.debug", binary.display()));
            self.try_each(
                "--debug-dir",
                around.open_each(lookup.loose(id, link.map_or(&usual, |(name, _)| name))),
                check,
            );
        }
    }

    fn on_servers(&mut self, binary: &Path, id: Option<&[u8]>, around: &SearchContext) {
        let Some(id) = id.filter(|_| !self.is_done()) else { return };
        match fetch(binary, id, around) {
            Ok(path) => self.try_each("debuginfod", around.open_each(path), |file| {
                ensure!(file.has_build_id(id), "it has another build ID");
                Ok(())
            }),
            Err(error) => self.rejected = Some(format!("{error:#}")),
        }
    }
}

fn fetch(binary: &Path, id: &[u8], around: &SearchContext) -> Result<Option<PathBuf>> {
    let Some(servers) = &around.lookup.servers else { return Ok(None) };
    if !around.is_online {
        return Ok(servers.cached(id, "debuginfo"));
    }
    servers.fetch(id, "debuginfo", &binary.file_name().unwrap_or_default().to_string_lossy())
}

/// A compressed ELF file with the symbols that are not exported.
fn mini_debug_info(binary: &Arc<Elf>) -> Option<Arc<Elf>> {
    let compressed = binary.contents(".gnu_debugdata").ok().filter(|bytes| !bytes.is_empty())?;
    let mut bytes = Vec::new();
    lzma_rust2::XzReader::new(&compressed[..], false)
        .take(LARGEST_MINI_DEBUG_INFO)
        .read_to_end(&mut bytes)
        .ok()?;
    Elf::from_bytes(bytes, binary.path()).ok().map(Arc::new)
}

/// The file that `dwz` moved the shared part of the debug information to, if it moved any. The error
/// is the name of one that cannot be found.
pub fn supplement(file: &Arc<Elf>, around: &SearchContext) -> Result<Option<Arc<Elf>>, String> {
    let gnu_link = file.object().and_then(|object| object.gnu_debugaltlink().ok()?);
    let Some((name, id)) =
        gnu_link.map(|(name, id)| (name.to_vec(), id.to_vec())).or_else(|| dwarf5_link(file))
    else {
        return Ok(None);
    };
    let (name, lookup) = (Path::new(OsStr::from_bytes(&name)), &around.lookup);
    // A relative name starts from where the debug file really is, not from a link to it.
    let real = file.path().canonicalize().unwrap_or(file.path().to_owned());
    let moved = lookup.all_dirs().filter_map(|dir| Some(dir.join(name.strip_prefix(SYSTEM_DIR).ok()?)));
    let paths = (lookup.in_build_id_folders(&id, ".debug").into_iter())
        .chain([real.parent().unwrap_or(&real).join(name)])
        .chain(moved)
        .chain(lookup.loose(Some(&id), name))
        .chain(std::iter::once_with(|| fetch(name, &id, around).ok()?).flatten());
    around
        .open_each(paths)
        .filter_map(|(_, found)| found.ok().map(Arc::new))
        .find(|found| {
            found.build_id() == Some(&id) || dwarf5_link(found).is_some_and(|(_, checksum)| checksum == id)
        })
        .map(Some)
        .ok_or_else(|| name.display().to_string())
}

/// The file name and the checksum in `.debug_sup`, which both files of the pair have.
fn dwarf5_link(file: &Arc<Elf>) -> Option<(Vec<u8>, Vec<u8>)> {
    let section = file.contents(".debug_sup").ok()?;
    let mut reader = gimli::EndianSlice::new(&section, LittleEndian);
    reader.skip(3).ok()?; // the version, and which of the two files this is
    let name = reader.read_null_terminated_slice().ok()?;
    let length = reader.read_uleb128().ok()?;
    Some((name.to_vec(), reader.get(..length as usize)?.to_vec()))
}
