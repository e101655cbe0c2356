//! The files that processes map. Each is opened as soon as it is mapped, since it may be deleted or
//! rebuilt a moment later, and becomes a module of the recording once it is on a stack.

use crate::binary::{Binary, Elf, stamp};
use crate::capture::{Backing, Identity, Mapping};
use crate::profile::{Module, ModuleId, Stamp, Table};
use anyhow::{Result, anyhow};
use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A binary up to this size is copied, so that `cp` over it during the run takes nothing away.
const LARGEST_COPY: usize = 16 << 20;
const ALL_COPIES: usize = 128 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ImageId(pub usize);

struct Image {
    module: Module,
    elf: Option<Arc<Elf>>,
    id: Option<ModuleId>,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    /// An inode can be written again, so it goes with a stamp.
    File(PathBuf, Identity, Option<Stamp>),
    Region(&'static str),
}

pub struct Modules {
    images: Vec<Image>,
    by_key: FxHashMap<Key, ImageId>,
    debug_dirs: Arc<[PathBuf]>,
    copied: usize,
    /// One for each module of the recording.
    pub binaries: Table<ModuleId, Option<Arc<Binary>>>,
}

impl Modules {
    pub fn new(debug_dirs: Arc<[PathBuf]>) -> Self {
        Self {
            images: Vec::new(),
            by_key: FxHashMap::default(),
            debug_dirs,
            copied: 0,
            binaries: Table::new(),
        }
    }

    /// Stands for every address that is in no mapping.
    pub fn unmapped(&mut self) -> ImageId {
        self.region("[unknown]", || None)
    }

    pub fn mapped(&mut self, mapping: &Mapping, executable: bool) -> ImageId {
        let image = match &mapping.backing {
            Backing::File { path, identity } => self.file(mapping, path, identity),
            Backing::Vdso if mapping.range.start.0 > u32::MAX.into() => {
                self.region("[vdso]", || Elf::vdso().ok())
            }
            Backing::Vdso => self.region("[vdso32]", || None),
            Backing::Anonymous => self.region("[anonymous]", || None),
        };
        self.images[image.0].module.executable |= executable;
        image
    }

    fn region(&mut self, name: &'static str, read: impl FnOnce() -> Option<Elf>) -> ImageId {
        match self.by_key.get(&Key::Region(name)) {
            Some(image) => *image,
            None => {
                self.add(Key::Region(name), Module { path: name.to_owned(), ..Module::default() }, read())
            }
        }
    }

    fn file(&mut self, mapping: &Mapping, path: &Path, identity: &Identity) -> ImageId {
        let (build_id, stamp) = match identity {
            Identity::BuildId(id) => (Some(hex::encode(id)), None),
            Identity::Inode(_) => (None, std::fs::metadata(path).ok().as_ref().map(stamp)),
        };
        let key = Key::File(path.to_owned(), identity.clone(), stamp);
        let known = self.by_key.get(&key).map(|image| (*image, self.images[image.0].elf.as_ref()));
        if let Some((image, Some(elf))) = known
            && elf.is_intact()
        {
            return image;
        }
        let module = Module { path: path.display().to_string(), build_id, ..Module::default() };
        match (open(mapping, path, identity), known) {
            (Ok(elf), _) => self.add(key, module, Some(elf)),
            (Err(_), Some((image, None))) => image,
            (Err(error), _) => self.add(key, Module { unreadable: Some(error.to_string()), ..module }, None),
        }
    }

    fn add(&mut self, key: Key, mut module: Module, elf: Option<Elf>) -> ImageId {
        if let Some(elf) = &elf {
            (module.build_id, module.stamp) = (elf.build_id().map(hex::encode), elf.stamp());
        }
        self.images.push(Image { module, elf: elf.map(Arc::new), id: None });
        let image = ImageId(self.images.len() - 1);
        self.by_key.insert(key, image);
        image
    }

    /// The image's row in `table`, which is added the first time.
    pub fn module_of(&mut self, image: ImageId, table: &mut Table<ModuleId, Module>) -> ModuleId {
        let Image { module, elf, id } = &mut self.images[image.0];
        *id.get_or_insert_with(|| {
            // A package manager replaces the system's files, and never writes into them.
            let is_at_risk = |elf: &Elf| {
                !["/usr/lib", "/usr/lib64", "/usr/bin"].iter().any(|dir| elf.path().starts_with(dir))
            };
            let fits = |elf: &Elf| elf.size() <= LARGEST_COPY.min(ALL_COPIES - self.copied);
            if let Some(copy) =
                elf.as_ref().filter(|elf| is_at_risk(elf) && fits(elf)).and_then(|elf| elf.copied().ok())
            {
                self.copied += copy.size();
                *elf = Some(Arc::new(copy));
            }
            self.binaries.push(elf.clone().map(|elf| Arc::new(Binary::new(elf, self.debug_dirs.clone()))));
            table.push_and_get_key(module.clone())
        })
    }
}

/// The very file that was mapped, by any way that still leads to it.
fn open(mapping: &Mapping, path: &Path, identity: &Identity) -> Result<Elf> {
    let is_it = |elf: &Elf| match identity {
        Identity::BuildId(id) => elf.build_id() == Some(id),
        // Overlay and btrfs mounts report another device to `stat` than to the kernel's records.
        Identity::Inode(inode) => elf.inode() == Some(*inode),
    };
    let fault = match Elf::open(path, path) {
        Ok(elf) if is_it(&elf) => return Ok(elf),
        Ok(_) if matches!(identity, Identity::BuildId(_)) => {
            anyhow!("the file at its path has another build ID")
        }
        Ok(_) => anyhow!("another file has taken its path"),
        Err(_) if !path.exists() => anyhow!("it had been deleted"),
        Err(error) => error,
    };
    // Either the thread that mapped it or the main one may have left.
    let other_ways = [mapping.task.tid, mapping.task.pid].map(|id| {
        let process = PathBuf::from(format!("/proc/{id}"));
        [
            process.join("root").join(path.strip_prefix("/").unwrap_or(path)),
            process.join("exe"),
            process.join(format!("map_files/{:x}-{:x}", mapping.range.start.0, mapping.range.end.0)),
        ]
    });
    other_ways.iter().flatten().filter_map(|way| Elf::open(way, path).ok()).find(is_it).ok_or(fault)
}
