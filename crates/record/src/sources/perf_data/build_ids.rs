//! Which file each mapping of a `perf.data` file was of. perf reads build IDs by path when it finishes, so one may be
//! of a file that took the path after the mapping was made.

use super::{PerfData, records};
use crate::events::{Backing, Event, Identity, Mapping};
use crate::sources::perf_events::Record;
use callsite_binary::Elf;
use perf_event_open_sys::bindings::PERF_RECORD_MMAP2;
use rustc_hash::FxHashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

/// For each path, the file that was mapped last.
pub type LastMapped = FxHashMap<PathBuf, (u64, Identity)>;

impl PerfData<'_> {
    /// Gives a mapping the build ID that the file has for its path.
    pub(super) fn identify(&self, mapping: &mut Mapping) {
        let id_of = |name: &str| self.header.build_ids.get(name).cloned().flatten();
        match &mut mapping.backing {
            Backing::File { identity: Identity::BuildId(_), .. } | Backing::Anonymous => {}
            Backing::File { path, identity } => {
                if let Some(id) =
                    id_of(&path.to_string_lossy()).filter(|id| !self.may_be_replaced(path, identity, id))
                {
                    *identity = Identity::BuildId(id);
                }
            }
            Backing::Kernel { name, anchor, build_id } => {
                *build_id = build_id.take().or_else(|| id_of(name));
                let notes = || std::fs::read("/sys/kernel/notes").unwrap_or_default();
                let is_running =
                    |id: &Vec<u8>| !id.is_empty() && notes().windows(id.len()).any(|window| window == id);
                anchor.take_if(|_| !build_id.as_ref().map_or(self.has_our_kernel, is_running));
            }
            Backing::Vdso => {
                let is_ours = |id: &Vec<u8>| Elf::vdso().is_ok_and(|ours| ours.has_build_id(id));
                if !id_of("[vdso]").as_ref().map_or(self.has_our_kernel, is_ours) {
                    let identity = id_of("[vdso]").map_or(Identity::Unknown, Identity::BuildId);
                    mapping.backing = Backing::File { path: "[vdso]".into(), identity };
                }
            }
        }
    }

    fn may_be_replaced(&self, path: &Path, mapped: &Identity, id: &[u8]) -> bool {
        let &Identity::Inode(inode, generation) = mapped else { return false };
        if let Some(here) = std::fs::metadata(path).ok().filter(|_| self.is_from_here) {
            let changed = UNIX_EPOCH + Duration::new(here.ctime().max(0) as u64, here.ctime_nsec() as u32);
            if (self.written.start..=self.written.end).contains(&changed)
                && Elf::open(path, path).is_ok_and(|here| here.has_build_id(id))
            {
                // Its inode and generation then decide, as they do where there is no build ID.
                return true;
            }
            if changed < self.written.start && here.ino() == inode {
                return false;
            }
        }
        // perf gives no generation for what was mapped before it started.
        self.last_mapped.get_or_init(|| self.find_last_mapped()).get(path).is_some_and(|(_, last)| {
            matches!(*last, Identity::Inode(last, born) if last != inode || born != generation && born.min(generation) != 0)
        })
    }

    fn find_last_mapped(&self) -> LastMapped {
        let mut found = LastMapped::default();
        // Reading the events reports any fault.
        let _ = records::each(self.records, |record| {
            if record.kind == PERF_RECORD_MMAP2
                && let Some(Record::Event { time, event: Event::Map(mapping), .. }) =
                    self.decoder.decode(record.whole)
                && let Backing::File { path, identity } = mapping.backing
                && found.get(&path).is_none_or(|(latest, _)| time >= *latest)
            {
                found.insert(path, (time, identity));
            }
            Ok(())
        });
        found
    }
}
