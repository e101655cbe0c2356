//! Finding the file that holds a binary's debug information, and that file's `dwz` supplement.

use super::search_paths::{SYSTEM_DEBUG_DIR, SearchContext};
use crate::elf::Elf;
use anyhow::{Result, ensure};
use callsite_profile::logging::LogError;
use gimli::{LittleEndian, Reader as _};
use object::Object;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The limit on the decompressed size of `.gnu_debugdata`, which holds only a symbol table.
const MAX_MINI_DEBUG_INFO_SIZE: u64 = 256 << 20;

/// The state, and finally the result, of the search for a binary's debug file.
#[derive(Default)]
pub struct DebugFileSearch {
    /// A file with DWARF, or failing that, a file with the symbol table that the binary lacks.
    pub file: Option<Arc<Elf>>,
    /// How `file` was found. It is `None` if `file` is the binary itself.
    pub found_by: Option<&'static str>,
    /// Why a file that was in the right place was not used, or why a download failed.
    pub rejection: Option<String>,
}

/// The contents of `.gnu_debuglink`.
#[derive(Clone, Copy)]
struct DebugLink<'a> {
    file_name: &'a Path,
    checksum: u32,
}

/// Looks in the binary itself, in local files, on debuginfod servers and in `.gnu_debugdata`, in that order.
pub fn find(binary: &Arc<Elf>, context: &SearchContext) -> DebugFileSearch {
    if binary.has(".debug_info") {
        return DebugFileSearch { file: Some(binary.clone()), ..DebugFileSearch::default() };
    }
    let link = binary.object().and_then(|object| object.gnu_debuglink().ok_or_log("read .gnu_debuglink")?);
    let link =
        link.map(|(name, checksum)| DebugLink { file_name: Path::new(OsStr::from_bytes(name)), checksum });
    let build_id = binary.build_id().map(hex::encode);
    log::debug!(
        "looking for the debug file of {}, which has the build ID {build_id:?}",
        binary.path().display()
    );
    let mut search = DebugFileSearch::default();
    search.try_local_files(binary.path(), binary.build_id(), link, context);
    // A file with only a symbol table adds nothing to a binary that has its own.
    if !search.has_dwarf() && binary.has(".symtab") {
        search.file = None;
    }
    search.try_servers(binary.path(), binary.build_id(), context);
    if search.file.is_none() && !binary.has(".symtab") {
        search.file = mini_debug_info(binary);
        search.found_by = Some(".gnu_debugdata");
    }
    if search.file.is_none() {
        search.found_by = None;
    }
    search
}

/// Finds the debug file of a binary that is itself missing from `path`.
pub fn find_by_build_id(path: &Path, build_id: &[u8], context: &SearchContext) -> DebugFileSearch {
    let mut search = DebugFileSearch::default();
    search.try_local_files(path, Some(build_id), None, context);
    search.try_servers(path, Some(build_id), context);
    search
}

impl DebugFileSearch {
    /// Whether the best possible result has been found, which ends the search.
    fn has_dwarf(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.has(".debug_info"))
    }

    /// Considers each of `files` that passes `check`, until one has DWARF.
    fn try_each(
        &mut self,
        found_by: &'static str,
        files: impl Iterator<Item = (PathBuf, Result<Elf>)>,
        check: impl Fn(&Elf) -> Result<()>,
    ) {
        if self.has_dwarf() {
            return;
        }
        for (path, file) in files {
            match file.and_then(|file| check(&file).map(|()| file)) {
                Ok(file) if file.has(".debug_info") => {
                    *self = Self { file: Some(Arc::new(file)), found_by: Some(found_by), rejection: None };
                    return;
                }
                Ok(file) if file.has(".symtab") => {
                    (self.file, self.found_by) = (Some(Arc::new(file)), Some(found_by))
                }
                Ok(_) => log::debug!("{} has neither debug information nor symbols", path.display()),
                Err(error) => {
                    let rejection = format!("{} was not used, because {error}", path.display());
                    log::debug!("{rejection}");
                    self.rejection = Some(rejection);
                }
            }
        }
    }

    /// Tries the places where gdb looks, and then every file under a `--debug-dir`.
    fn try_local_files(
        &mut self,
        binary: &Path,
        build_id: Option<&[u8]>,
        link: Option<DebugLink>,
        context: &SearchContext,
    ) {
        let lookup = &context.lookup;
        let check = |file: &Elf| {
            ensure!(file.build_id() == build_id, "it has another build ID");
            ensure!(
                build_id.is_some() || link.is_some_and(|link| link.checksum == file.checksum()),
                "it has another checksum"
            );
            Ok(())
        };
        let by_build_id = lookup.build_id_paths(build_id.unwrap_or_default(), ".debug");
        self.try_each("build ID", context.open_each(by_build_id), check);
        if let Some(link) = link {
            let dir = binary.parent().unwrap_or(binary);
            let mirrored =
                lookup.all_dirs().map(|debug_dir| debug_dir.join(dir.strip_prefix("/").unwrap_or(dir)));
            let dirs = [dir.to_owned(), dir.join(".debug")].into_iter().chain(mirrored);
            self.try_each("debug link", context.open_each(dirs.map(|dir| dir.join(link.file_name))), check);
        }
        if build_id.is_some() || link.is_some() {
            let default_name = PathBuf::from(format!("{}.debug", binary.display()));
            let name = link.map_or(default_name.as_path(), |link| link.file_name);
            self.try_each("--debug-dir", context.open_each(lookup.scanned_files(build_id, name)), check);
        }
    }

    fn try_servers(&mut self, binary: &Path, build_id: Option<&[u8]>, context: &SearchContext) {
        let Some(build_id) = build_id else { return };
        if self.has_dwarf() {
            return;
        }
        match fetch_debug_file(binary, build_id, context) {
            Ok(path) => self.try_each("debuginfod", context.open_each(path), |file| {
                ensure!(file.has_build_id(build_id), "it has another build ID");
                Ok(())
            }),
            Err(error) => self.rejection = Some(format!("{error:#}")),
        }
    }
}

/// Asks debuginfod, or only its cache if the context is offline. `binary` is used in messages.
fn fetch_debug_file(binary: &Path, build_id: &[u8], context: &SearchContext) -> Result<Option<PathBuf>> {
    let Some(servers) = &context.lookup.servers else { return Ok(None) };
    if !context.is_online {
        return Ok(servers.cached(build_id, "debuginfo"));
    }
    servers.fetch(build_id, "debuginfo", &binary.file_name().unwrap_or_default().to_string_lossy())
}

/// Reads MiniDebugInfo: an xz-compressed ELF file in `.gnu_debugdata` with the symbols that are not exported.
fn mini_debug_info(binary: &Arc<Elf>) -> Option<Arc<Elf>> {
    let compressed = binary.contents_or_log(".gnu_debugdata").filter(|bytes| !bytes.is_empty())?;
    let path = binary.path();
    let mut bytes = Vec::new();
    lzma_rust2::XzReader::new(&compressed[..], false)
        .take(MAX_MINI_DEBUG_INFO_SIZE)
        .read_to_end(&mut bytes)
        .ok_or_log(format_args!("decompress .gnu_debugdata of {}", path.display()))?;
    Elf::from_bytes(bytes, path)
        .ok_or_log(format_args!("parse .gnu_debugdata of {}", path.display()))
        .map(Arc::new)
}

/// Finds the supplementary file to which `dwz` moved the shared part of `file`'s debug information. Returns `None` if
/// `file` needs none. The error is the name of a supplementary file that cannot be found.
pub fn find_supplement(file: &Arc<Elf>, context: &SearchContext) -> Result<Option<Arc<Elf>>, String> {
    let gnu_link =
        file.object().and_then(|object| object.gnu_debugaltlink().ok_or_log("read .gnu_debugaltlink")?);
    let link = gnu_link.map(|(name, id)| (name.to_vec(), id.to_vec())).or_else(|| read_debug_sup(file));
    let Some((name, id)) = link else { return Ok(None) };
    let (name, lookup) = (Path::new(OsStr::from_bytes(&name)), &context.lookup);
    // A relative name starts from where the debug file really is, and not from a symbolic link to it.
    let real_path = file.path().canonicalize().unwrap_or(file.path().to_owned());
    let in_debug_dirs =
        lookup.all_dirs().filter_map(|dir| Some(dir.join(name.strip_prefix(SYSTEM_DEBUG_DIR).ok()?)));
    let download =
        || fetch_debug_file(name, &id, context).ok_or_log(format_args!("fetch {}", name.display()))?;
    let paths = (lookup.build_id_paths(&id, ".debug").into_iter())
        .chain([real_path.parent().unwrap_or(&real_path).join(name)])
        .chain(in_debug_dirs)
        .chain(lookup.scanned_files(Some(&id), name))
        .chain(std::iter::once_with(download).flatten());
    for (path, candidate) in context.open_each(paths) {
        let Some(candidate) = candidate.ok_or_log(format_args!("read {}", path.display())) else { continue };
        let candidate = Arc::new(candidate);
        if candidate.build_id() == Some(&id)
            || read_debug_sup(&candidate).is_some_and(|(_, checksum)| checksum == id)
        {
            return Ok(Some(candidate));
        }
    }
    Err(name.display().to_string())
}

/// Reads the file name and the checksum in DWARF 5's `.debug_sup`. A debug file and its supplement both have one.
fn read_debug_sup(file: &Arc<Elf>) -> Option<(Vec<u8>, Vec<u8>)> {
    /// The size of the fields `version` and `is_supplementary`.
    const HEADER_SIZE: usize = 3;
    let section = file.contents_or_log(".debug_sup")?;
    let mut reader = gimli::EndianSlice::new(section.get(HEADER_SIZE..)?, LittleEndian);
    let name = reader.read_null_terminated_slice().ok_or_log("read the file name in .debug_sup")?;
    let length = reader.read_uleb128().ok_or_log("read the checksum in .debug_sup")?;
    Some((name.to_vec(), reader.get(..length as usize)?.to_vec()))
}
