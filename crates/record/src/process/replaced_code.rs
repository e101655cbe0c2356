//! Finding where the loader had mapped a file's code, in a process that has since mapped other memory there.
//!
//! `/proc/PID/maps` no longer lists such a mapping. The file's load address and its program headers still give it.

use super::maps::Vma;
use crate::events::{Backing, Identity, Mapping, Task};
use callsite_binary::Elf;
use callsite_profile::address::{FileOffset, ProcessAddress};
use callsite_profile::logging::LogError;
use std::path::Path;

pub struct LoadedFile {
    elf: Elf,
    /// What the loader added to the file's ELF addresses.
    load_bias: u64,
}

/// The files whose code may have been replaced: the main program, which is named `executable`, and each library that
/// continues right after a suspect area. An ordinary process has no such area, and no file is opened for it.
pub fn candidates(task: Task, vmas: &[Vma], executable: &[u8]) -> Vec<LoadedFile> {
    let mut suspects = suspects(vmas).peekable();
    let mut files = Vec::from_iter(suspects.peek().and_then(|_| LoadedFile::program(task, executable)));
    for last in suspects.flatten().filter(|last| last.name != executable) {
        files.extend(LoadedFile::library(task, last));
    }
    files
}

/// A file's code is followed by its data, so any other executable area is suspect. If another file continues right
/// after such an area, the item is the last area of that file.
fn suspects<'a>(vmas: &'a [Vma]) -> impl Iterator<Item = Option<&'a Vma<'a>>> {
    vmas.iter().enumerate().filter_map(|(index, vma)| {
        let rest = vmas.get(index + 1..)?;
        let next = rest.first().filter(|next| next.range.start == vma.range.end && next.inode != 0);
        let is_suspect =
            vma.is_executable && vma.name != b"[vdso]" && next.is_none_or(|next| next.inode != vma.inode);
        is_suspect.then(|| {
            let inode = next?.inode;
            rest.iter().take_while(|later| later.inode == inode).last()
        })
    })
}

fn open(access_path: &str, path: &Path) -> Option<Elf> {
    Elf::open(Path::new(access_path), path).ok_or_log(format_args!("open {access_path}"))
}

impl LoadedFile {
    /// The auxiliary vector gives the program's load address even if it has replaced all its segments.
    fn program(task: Task, name: &[u8]) -> Option<Self> {
        let Backing::File { path, .. } = Backing::named(name, Identity::Unknown) else { return None };
        let elf = open(&format!("/proc/{}/exe", task.tid), &path)?;
        let auxv = procfs::process::Process::new(task.tid as i32)
            .and_then(|process| process.auxv())
            .ok_or_log(format_args!("read /proc/{}/auxv", task.tid))?;
        Some(Self { load_bias: auxv.get(&libc::AT_ENTRY)?.wrapping_sub(elf.entry()), elf })
    }

    /// Segments can share a page of the file, so an offset does not tell which of them an area holds. The last area of a
    /// library can only hold its last segment.
    fn library(task: Task, last: &Vma) -> Option<Self> {
        let Backing::File { path, .. } = last.backing() else { return None };
        let elf = open(&format!("/proc/{}/root{}", task.tid, path.display()), &path)
            .filter(|elf| elf.inode() == Some(last.inode))?;
        let segment = elf.last_segment()?;
        let address = segment.address.wrapping_sub(segment.offset).wrapping_add(last.offset.0);
        Some(Self { load_bias: last.range.start.0.wrapping_sub(address), elf })
    }

    /// The mappings of this file's code that `vma` has replaced.
    pub fn replaced_by(&self, vma: &Vma, pid: u32) -> impl Iterator<Item = Mapping> {
        self.elf.code_segments().filter_map(move |segment| {
            let inode = self.elf.inode().filter(|inode| *inode != vma.inode)?;
            let loaded_at = segment.address.wrapping_add(self.load_bias);
            let start = vma.range.start.max(ProcessAddress(loaded_at));
            let end = vma.range.end.min(ProcessAddress(loaded_at.checked_add(segment.size)?));
            (start < end).then(|| Mapping {
                task: Task { pid, tid: pid },
                range: start..end,
                offset: FileOffset(segment.offset.wrapping_add(start.0 - loaded_at)),
                backing: Backing::File { path: self.elf.path().into(), identity: Identity::Inode(inode, 0) },
                replaces: Vec::new(),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::maps::parse;

    #[test]
    fn a_library_is_found_after_huge_pages_and_an_ordinary_one_is_not_suspect() {
        let vmas = parse(
            b"100000-200000 r-xp 00000000 fe:00 5 /ordinary.so\n\
              200000-201000 rw-p 00100000 fe:00 5 /ordinary.so\n\
              400000-600000 r-xp 00000000 00:10 8 /anon_hugepage (deleted)\n\
              600000-800000 r-xs 00000000 00:11 9 /dev/hugepages/text (deleted)\n\
              800000-801000 r--p 00400000 fe:00 6 /copied.so\n\
              801000-802000 rw-p 00400000 fe:00 6 /copied.so\n\
              802000-803000 r-xp 00000000 00:00 0 [vdso]\n\
              900000-901000 rwxp 00000000 00:00 0 \n",
        );
        let starts = suspects(&vmas).map(|last| last.map(|last| last.range.start.0));
        assert_eq!(Vec::from_iter(starts), [Some(0x600000), Some(0x801000), None]);
    }
}
