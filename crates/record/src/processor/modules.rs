//! The files that processes map. Each is opened as soon as it is mapped, since it may be deleted or
//! rebuilt a moment later, and becomes a module of the recording once it is on a stack.

use super::origins::{Origins, Provenance};
use crate::events::{Backing, Identity, Mapping};
use callsite_binary::{Binary, Elf, Lookup, SearchContext, SymbolList, SymbolSource, stamp};
use callsite_profile::{FileStamp, Module, ModuleId, Segment, Table};

use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A binary up to this size is copied, so that `cp` over it during the run takes nothing away.
const LARGEST_COPY: usize = 16 << 20;
const ANONYMOUS: &str = "[anonymous]";
const ALL_COPIES: usize = 128 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ImageId(pub usize);

struct Image {
    module: Module,
    elf: Option<Arc<Elf>>,
    around: SearchContext,
    list: Option<SymbolList>,
    id: Option<ModuleId>,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    /// An inode can be written again, so it goes with a stamp.
    File(PathBuf, Identity, Option<FileStamp>),
    Region(String),
    /// The code that a process made at run time.
    Anonymous(u32),
    /// Such code that a process got from its parent, whose image it was.
    Inherited(u32, ImageId),
}

pub struct Modules {
    images: Vec<Image>,
    by_key: FxHashMap<Key, ImageId>,
    origins: Origins,
    copied: usize,
    /// One for each module of the recording.
    pub symbol_sources: Table<ModuleId, SymbolSource>,
}

impl Modules {
    pub fn new(lookup: Arc<Lookup>, provenance: Provenance) -> Self {
        Self {
            images: Vec::new(),
            by_key: FxHashMap::default(),
            origins: Origins::new(lookup, provenance),
            copied: 0,
            symbol_sources: Table::new(),
        }
    }

    /// Stands for every address that is in no mapping.
    pub fn unmapped(&mut self) -> ImageId {
        self.region("[unknown]", || None)
    }

    pub fn gap(&mut self) -> ImageId {
        self.region(Module::GAP, || None)
    }

    pub fn waiting(&mut self) -> ImageId {
        self.listed(Key::Region(Module::WAITING.to_owned()), |_| {
            (Module { path: Module::WAITING.to_owned(), ..Module::default() }, Some(SymbolList::Waits))
        })
    }

    pub fn mapped(&mut self, mapping: &Mapping, executable: bool) -> ImageId {
        let image = match &mapping.backing {
            Backing::File { path, identity } => self.file(mapping, path, identity),
            Backing::Vdso if mapping.range.start.0 > u32::MAX.into() => {
                self.region("[vdso]", || Elf::vdso().ok())
            }
            Backing::Vdso => self.region("[vdso32]", || None),
            Backing::Anonymous => self.listed(Key::Anonymous(mapping.task.pid), |origins| {
                (
                    Module { path: ANONYMOUS.to_owned(), ..Module::default() },
                    origins.perf_map(mapping.task.pid),
                )
            }),
            Backing::Kernel { name, anchor, build_id } => self.listed(Key::Region(name.clone()), |_| {
                let list = anchor.clone().map(|anchor| SymbolList::RunningKernel { anchor });
                let unreadable = Some("it is part of a kernel whose symbols are out of reach".to_owned());
                (
                    Module {
                        path: name.clone(),
                        build_id: build_id.as_ref().map(hex::encode),
                        unreadable,
                        ..Module::default()
                    },
                    list,
                )
            }),
        };
        self.images[image.0].module.executable |= executable;
        image
    }

    /// The image that a new process has where its parent had `image`. Each process lists its own generated code.
    pub fn forked(&mut self, image: ImageId, child: u32) -> ImageId {
        let Image { module, list: Some(parent), .. } = &self.images[image.0] else { return image };
        let (module, parent) = (module.clone(), Box::new(parent.clone()));
        self.listed(Key::Inherited(child, image), |origins| {
            (module, origins.perf_map(child).map(|own| SymbolList::Forked { own: Box::new(own), parent }))
        })
    }

    pub fn is_anonymous(&self, image: ImageId) -> bool {
        self.images[image.0].module.path == ANONYMOUS
    }

    fn region(&mut self, name: &str, read: impl FnOnce() -> Option<Elf>) -> ImageId {
        let key = Key::Region(name.to_owned());
        match self.by_key.get(&key) {
            Some(image) => *image,
            None => self.add(key, Module { path: name.to_owned(), ..Module::default() }, read()),
        }
    }

    fn listed(
        &mut self,
        key: Key,
        describe: impl FnOnce(&mut Origins) -> (Module, Option<SymbolList>),
    ) -> ImageId {
        self.by_key.get(&key).copied().unwrap_or_else(|| {
            let (module, list) = describe(&mut self.origins);
            let image = self.add(key, module, None);
            self.images[image.0].list = list;
            image
        })
    }

    fn file(&mut self, mapping: &Mapping, path: &Path, identity: &Identity) -> ImageId {
        let (build_id, stamp) = match identity {
            Identity::BuildId(id) => (Some(hex::encode(id)), None),
            Identity::Inode(..) | Identity::Unknown => {
                (None, std::fs::metadata(path).ok().as_ref().map(stamp))
            }
        };
        let key = Key::File(path.to_owned(), identity.clone(), stamp);
        let known = self.by_key.get(&key).map(|image| (*image, self.images[image.0].elf.as_ref()));
        if let Some((image, Some(elf))) = known
            && elf.is_intact()
        {
            return image;
        }
        let module = Module { path: path.display().to_string(), build_id, ..Module::default() };
        if let Some((image, None)) = known.filter(|_| self.origins.is_saved()) {
            return image;
        }
        let around = self.origins.search_context(mapping.task);
        match (self.origins.open(mapping, path, identity, &around), known) {
            (Ok(elf), _) => {
                let image = self.add(key, module, Some(elf));
                self.images[image.0].around = around;
                image
            }
            (Err(_), Some((image, None))) => image,
            (Err(error), _) => {
                let (offset, size) = (mapping.offset.0, mapping.range.end.0 - mapping.range.start.0);
                let code = Some(Segment { address: offset, offset, size });
                self.add(key, Module { unreadable: Some(error.to_string()), code, ..module }, None)
            }
        }
    }

    fn add(&mut self, key: Key, mut module: Module, elf: Option<Elf>) -> ImageId {
        if let Some(elf) = &elf {
            module.architecture = Some(elf.architecture());
            (module.build_id, module.stamp, module.code) =
                (elf.build_id().map(hex::encode), elf.stamp(), elf.code_segment());
        }
        self.images.push(Image {
            module,
            elf: elf.map(Arc::new),
            around: SearchContext::default(),
            list: None,
            id: None,
        });
        let image = ImageId(self.images.len() - 1);
        self.by_key.insert(key, image);
        image
    }

    /// The image's row in `table`, which is added the first time.
    pub fn module_of(&mut self, image: ImageId, table: &mut Table<ModuleId, Module>) -> ModuleId {
        let Image { module, elf, around, list, id } = &mut self.images[image.0];
        *id.get_or_insert_with(|| {
            // A package manager replaces the system's files, and never writes into them.
            let is_at_risk = |elf: &Elf| {
                !self.origins.is_saved()
                    && !["/usr/lib", "/usr/lib64", "/usr/bin"].iter().any(|dir| elf.path().starts_with(dir))
            };
            let fits = |elf: &Elf| elf.size() <= LARGEST_COPY.min(ALL_COPIES - self.copied);
            if let Some(copy) =
                elf.as_ref().filter(|elf| is_at_risk(elf) && fits(elf)).and_then(|elf| elf.copied().ok())
            {
                self.copied += copy.size();
                *elf = Some(Arc::new(copy));
            }
            let binary = elf.clone().map(|elf| Arc::new(Binary::new(elf, around.clone())));
            self.symbol_sources.push(SymbolSource { binary, list: list.clone() });
            table.push_and_get_key(module.clone())
        })
    }
}
