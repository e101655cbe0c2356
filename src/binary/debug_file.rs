//! Finding the file that holds a binary's debug information, and that file's `dwz` supplement.

use super::elf::Elf;
use gimli::{LittleEndian, Reader as _};
use object::Object;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const SYSTEM_DIR: &str = "/usr/lib/debug";

#[derive(Default)]
pub struct Search {
    pub file: Option<Arc<Elf>>,
    /// Why a file that was in the right place was not used.
    pub rejected: Option<String>,
}

fn all_dirs(dirs: &[PathBuf]) -> impl Iterator<Item = &Path> {
    dirs.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_DIR)])
}

fn by_build_id(dirs: &[PathBuf], id: &[u8]) -> Vec<PathBuf> {
    let Some((first, rest)) = id.split_first() else { return Vec::new() };
    all_dirs(dirs).map(|dir| dir.join(format!(".build-id/{first:02x}/{}.debug", hex::encode(rest)))).collect()
}

pub fn find(binary: &Arc<Elf>, dirs: &[PathBuf]) -> Search {
    if binary.has(".debug_info") {
        return Search { file: Some(binary.clone()), rejected: None };
    }
    let mut search = Search::default();
    for path in by_build_id(dirs, binary.build_id().unwrap_or_default()).iter().filter(|path| path.exists()) {
        let fault = match Elf::open(path, path) {
            Ok(file) if file.build_id() != binary.build_id() => "it has another build ID".to_owned(),
            Ok(file) if !file.has(".debug_info") => "it has no debug information".to_owned(),
            Ok(file) => return Search { file: Some(Arc::new(file)), rejected: None },
            Err(error) => error.to_string(),
        };
        search.rejected = Some(format!("{} was not used, because {fault}", path.display()));
    }
    search
}

/// The file that `dwz` moved the shared part of the debug information to, if it moved any. The error
/// is the name of one that cannot be found.
pub fn supplement(file: &Arc<Elf>, dirs: &[PathBuf]) -> Result<Option<Arc<Elf>>, String> {
    let gnu_link = file.object().and_then(|object| object.gnu_debugaltlink().ok()?);
    let Some((name, id)) =
        gnu_link.map(|(name, id)| (name.to_vec(), id.to_vec())).or_else(|| dwarf5_link(file))
    else {
        return Ok(None);
    };
    let name = Path::new(OsStr::from_bytes(&name));
    // A relative name starts from where the debug file really is, not from a link to it.
    let real = file.path().canonicalize().unwrap_or_default();
    let named = real.parent().unwrap_or(&real).join(name);
    let moved = all_dirs(dirs).filter_map(|dir| Some(dir.join(name.strip_prefix(SYSTEM_DIR).ok()?)));
    by_build_id(dirs, &id)
        .into_iter()
        .chain([named])
        .chain(moved)
        .filter_map(|path| Elf::open(&path, &path).ok().map(Arc::new))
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
