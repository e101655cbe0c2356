//! Reading `/proc/PID/maps`. The `procfs` crate would refuse the whole file if one path were not UTF-8, and such paths
//! are legal.

use crate::events::{Backing, Identity, Mapping, Task};
use callsite_profile::address::{FileOffset, ProcessAddress};
use callsite_profile::logging::LogError;
use std::ops::Range;

/// One line of the file, which describes a virtual memory area.
pub struct Vma<'a> {
    pub range: Range<ProcessAddress>,
    pub is_executable: bool,
    pub offset: FileOffset,
    /// This is 0 if no file backs the area.
    pub inode: u64,
    pub name: &'a [u8],
}

/// The text of the file. It is empty for a thread that has exited.
pub fn read(task: Task) -> Option<Vec<u8>> {
    let path = format!("/proc/{}/maps", task.tid);
    std::fs::read(&path).ok_or_log(format_args!("read {path}"))
}

/// The areas, sorted by address.
pub fn parse(maps: &[u8]) -> Vec<Vma<'_>> {
    // No instruction ever runs in `[vsyscall]`. As anonymous memory, it would make every process look as if it had a JIT.
    maps.split(|byte| *byte == b'\n').filter_map(Vma::parse).filter(|vma| vma.name != b"[vsyscall]").collect()
}

impl<'a> Vma<'a> {
    fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut field = || std::str::from_utf8(fields.next()?).ok();
        let (range, permissions, offset, _device, inode) = (field()?, field()?, field()?, field()?, field()?);
        let hexadecimal = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = range.split_once('-')?;
        Some(Self {
            range: ProcessAddress(hexadecimal(start)?)..ProcessAddress(hexadecimal(end)?),
            is_executable: permissions.contains('x'),
            offset: FileOffset(hexadecimal(offset)?),
            inode: inode.parse().ok()?,
            name: fields.next().unwrap_or_default().trim_ascii_start(),
        })
    }

    pub fn backing(&self) -> Backing {
        Backing::named(self.name, Identity::Inode(self.inode, 0))
    }

    pub fn mapping(&self, task: Task) -> Mapping {
        let (range, backing) = (self.range.clone(), self.backing());
        Mapping { task, range, offset: self.offset, backing, replaces: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deleted_path_with_spaces_is_read_whole() {
        let vmas = parse(
            b"1000-3000 r-xp 00002000 fe:00 77      /a b/lib.so (deleted)\n\
              3000-4000 rw-p 00002000 fe:00 77      /data\n\
              4000-5000 rwxp 00000000 00:00 0 \n\
              200000-400000 r-xp 00000000 00:10 9   /anon_hugepage (deleted)\n",
        );
        let [library, data, anonymous, huge] = &vmas[..] else { panic!() };
        assert_eq!(
            library.backing(),
            Backing::File { path: "/a b/lib.so".into(), identity: Identity::Inode(77, 0) }
        );
        assert_eq!((library.range.end, library.offset), (ProcessAddress(0x3000), FileOffset(0x2000)));
        assert!(library.is_executable && !data.is_executable);
        assert_eq!([anonymous.backing(), huge.backing()], [Backing::Anonymous, Backing::Anonymous]);
    }
}
