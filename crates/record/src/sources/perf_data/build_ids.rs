//! Deciding which file each mapping in a `perf.data` file refers to.
//!
//! perf reads build IDs by path when it finishes recording. If a binary was replaced during the recording, the build ID
//! of its path is that of the new file, and must not be given to a mapping of the old one.

use super::{PerfData, records};
use crate::events::{Backing, Event, Identity, Mapping};
use crate::sources::perf_events::Record;
use callsite_binary::Elf;
use callsite_profile::logging::LogError;
use perf_event_open_sys::bindings::PERF_RECORD_MMAP2;
use rustc_hash::FxHashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

const VDSO: &str = "[vdso]";

/// For each path, the timestamp of its last mapping and the file that was mapped then.
pub type LastMapped = FxHashMap<PathBuf, (u64, Identity)>;

/// Whether the running kernel has this build ID, which it shows among its ELF notes.
fn is_running_kernel(build_id: &[u8]) -> bool {
    let notes = std::fs::read("/sys/kernel/notes").ok_or_log("read /sys/kernel/notes").unwrap_or_default();
    !build_id.is_empty() && notes.windows(build_id.len()).any(|window| window == build_id)
}

fn is_own_vdso(build_id: &[u8]) -> bool {
    static OWN: LazyLock<Option<Elf>> = LazyLock::new(|| Elf::vdso().ok_or_log("read the vDSO"));
    OWN.as_ref().is_some_and(|vdso| vdso.has_build_id(build_id))
}

impl PerfData<'_> {
    /// Gives a mapping the build ID that the header lists for its path. It also keeps another machine's kernel and vDSO
    /// from being taken for those of this machine.
    pub(super) fn identify(&self, mapping: &mut Mapping) {
        let features = &self.header.features;
        match &mut mapping.backing {
            Backing::File { identity: Identity::BuildId(_), .. }
            | Backing::Anonymous
            | Backing::HiddenKernel => {}
            Backing::File { path, identity } => {
                if let Some(build_id) = features.build_id(&path.to_string_lossy())
                    && !self.may_have_been_replaced(path, identity, build_id)
                {
                    *identity = Identity::BuildId(build_id.to_vec());
                }
            }
            Backing::Kernel { name, anchor, build_id } => {
                if build_id.is_none() {
                    *build_id = features.build_id(name).map(<[u8]>::to_vec);
                }
                // A mapping with an anchor is named from `/proc/kallsyms`, which describes only the running kernel.
                if anchor.is_some()
                    && !build_id.as_deref().map_or(self.has_same_kernel_release, is_running_kernel)
                {
                    *anchor = None;
                }
            }
            Backing::Vdso => {
                let build_id = features.build_id(VDSO);
                if !build_id.map_or(self.has_same_kernel_release, is_own_vdso) {
                    let identity = build_id.map_or(Identity::Unknown, |id| Identity::BuildId(id.to_vec()));
                    mapping.backing = Backing::File { path: VDSO.into(), identity };
                }
            }
        }
    }

    /// Whether `build_id` may belong to a file that took over `path` after the file `mapped` was mapped.
    fn may_have_been_replaced(&self, path: &Path, mapped: &Identity, build_id: &[u8]) -> bool {
        let &Identity::Inode(inode, generation) = mapped else { return false };
        if self.is_from_here
            && let Ok(local) = std::fs::metadata(path)
        {
            let changed = UNIX_EPOCH + Duration::new(local.ctime().max(0) as u64, local.ctime_nsec() as u32);
            if (self.written.start..=self.written.end).contains(&changed)
                && Elf::open(path, path)
                    .ok_or_log(format_args!("open {}", path.display()))
                    .is_some_and(|elf| elf.has_build_id(build_id))
            {
                // The file with this build ID was written during the recording. Its inode and generation will decide
                // whether it is the one that was mapped, as they do for a mapping without a build ID.
                return true;
            }
            if changed < self.written.start && local.ino() == inode {
                return false;
            }
        }
        // The disk does not tell, so look for a later mapping of another file at the same path.
        let last_mapped = self.last_mapped.get_or_init(|| self.find_last_mapped());
        let Some(&(_, Identity::Inode(last_inode, last_generation))) = last_mapped.get(path) else {
            return false;
        };
        // perf gives the generation 0 to everything that was mapped before it started.
        let has_generations = generation != 0 && last_generation != 0;
        last_inode != inode || has_generations && last_generation != generation
    }

    fn find_last_mapped(&self) -> LastMapped {
        let mut found = LastMapped::default();
        // `PerfData::read` meets the same error, if there is one, and reports it.
        let _ = records::for_each(self.data, |record| {
            if record.type_ == PERF_RECORD_MMAP2
                && let Some(Record::Event { time, event: Event::Map(mapping), .. }) =
                    self.decoder.decode(record.bytes)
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
