//! The files that processes map. Each is opened as soon as it is mapped, since it may be deleted or
//! rebuilt a moment later, and becomes a module of the recording once it is on a stack.

pub use super::images::ImageId;

use super::copied_code::Original;
use super::images::{Image, Images};
use super::mapped_files::{MappedFileFinder, Provenance};
use crate::events::{Backing, Identity, Mapping, Task};
use callsite_binary::{Binary, Elf, JitDump, Lookup, SymbolList, SymbolSource, stamp};
use callsite_profile::logging::LogError;
use callsite_profile::names::file_name;
use callsite_profile::{Architecture, FileStamp, Module, ModuleId, ModuleKind, Segment, Synthetic, Table};
use callsite_runtimes::Runtime;
use rustc_hash::{FxHashMap, FxHashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A binary up to this size is copied into memory, so that a `cp` over it during the run loses nothing.
const MAX_COPY_BYTES: usize = 16 << 20;
const MAX_TOTAL_COPY_BYTES: usize = 128 << 20;

#[derive(PartialEq, Eq, Hash)]
enum Key {
    /// A file can be rewritten under the same inode, so the key includes its stamp.
    File(PathBuf, Identity, Option<FileStamp>),
    /// A file that has been opened. Perf events identify it by its build ID, and `/proc` by its inode.
    Opened(PathBuf, Option<u64>, Option<FileStamp>),
    /// A region that is the same in every process, by its name.
    Region(String),
    /// The JIT code of the process with this ID.
    Anonymous(u32),
    /// The JIT code that the process with this ID inherited by `fork`, with the image that its parent had for it.
    Inherited(u32, ImageId),
    /// The scripts of the interpreter in this image.
    Scripts(ImageId),
}

pub struct Modules {
    images: Images,
    by_key: FxHashMap<Key, ImageId>,
    finder: MappedFileFinder,
    copied_bytes: usize,
    /// The image of each module of the recording.
    sampled: Table<ModuleId, ImageId>,
    /// This table has one row for each module of the recording.
    pub symbol_sources: Table<ModuleId, SymbolSource>,
}

impl Modules {
    pub fn new(lookup: Arc<Lookup>, provenance: Provenance) -> Self {
        Self {
            images: Images::default(),
            by_key: FxHashMap::default(),
            finder: MappedFileFinder::new(lookup, provenance),
            copied_bytes: 0,
            sampled: Table::new(),
            symbol_sources: Table::new(),
        }
    }

    /// The architecture of the machine that ran the processes, if callsite knows it.
    #[inline]
    pub fn architecture(&self) -> Option<Architecture> {
        self.finder.architecture()
    }

    /// The image that stands for every address outside the known mappings.
    pub fn unmapped(&mut self) -> ImageId {
        self.of_kind(ModuleKind::Region)
    }

    /// The image without a file that has the default name of its kind.
    pub fn of_kind(&mut self, kind: ModuleKind) -> ImageId {
        self.region(kind.default_name(), kind)
    }

    /// The image of a kernel whose addresses are not known.
    pub fn hidden_kernel(&mut self) -> ImageId {
        self.region("[kernel]", ModuleKind::Kernel)
    }

    /// Returns the image of a new mapping, and opens its file if that is not open yet.
    pub fn mapped(&mut self, mapping: &Mapping, executable: bool) -> ImageId {
        let image = match &mapping.backing {
            Backing::File { path, identity } => {
                self.note_runtime_file(mapping.task, path, identity);
                self.file(mapping, path, identity)
            }
            Backing::Vdso if mapping.range.start.0 > u32::MAX.into() => self.of_kind(ModuleKind::Vdso),
            // A 32-bit process has another vDSO than callsite's own, so there is no copy to read.
            Backing::Vdso => self.region("[vdso32]", ModuleKind::Region),
            Backing::Anonymous => self.jit_code(mapping.task),
            Backing::HiddenKernel => self.hidden_kernel(),
            Backing::Kernel { name, anchor, build_id } => {
                self.with_symbol_list(Key::Region(name.clone()), |_| {
                    let module = Module {
                        path: name.clone(),
                        kind: ModuleKind::Kernel,
                        build_id: build_id.as_ref().map(hex::encode),
                        unreadable: Some("it is part of a kernel whose symbols are out of reach".to_owned()),
                        ..Module::default()
                    };
                    (module, anchor.clone().map(|anchor| SymbolList::RunningKernel { anchor }))
                })
            }
        };
        self.images[image].module.executable |= executable;
        self.images[image].is_recent = true;
        image
    }

    /// The image for all the JIT code of a process.
    fn jit_code(&mut self, task: Task) -> ImageId {
        let id = self.with_symbol_list(Key::Anonymous(task.pid), |finder| {
            (Module::of_kind(ModuleKind::Jit), finder.perf_map(task.pid))
        });
        let image = &mut self.images[id];
        if image.jitdump.is_none() {
            (image.jitdump, image.search_context) = (Some(Arc::default()), self.finder.search_context(task));
            image.module.architecture = self.finder.architecture();
        }
        id
    }

    /// Takes note of a mapped file if it is a jitdump file, or a binary of a runtime with a JIT compiler.
    fn note_runtime_file(&mut self, task: Task, path: &Path, identity: &Identity) {
        let path_text = path.to_string_lossy();
        let name = file_name(&path_text);
        if let Some(runtime) =
            callsite_runtimes::of_binary(name).filter(|runtime| runtime.naming_advice().is_some())
        {
            let image = self.jit_code(task);
            self.images[image].module.runtime = Some(runtime.name().to_owned());
        } else if JitDump::has_name(name)
            && let Some(file) = self.finder.open_jitdump(task, path, identity)
        {
            let image = self.jit_code(task);
            self.images[image].jitdump.get_or_insert_default().attach(path_text.into_owned(), file);
        }
    }

    /// The image for the scripts that the interpreter in the image `binary` runs.
    pub fn scripts(&mut self, binary: ImageId, runtime: &dyn Runtime) -> ImageId {
        if let Some(image) = self.by_key.get(&Key::Scripts(binary)) {
            return *image;
        }
        let module =
            Module { runtime: Some(runtime.name().to_owned()), ..Module::of_kind(ModuleKind::Interpreted) };
        let image = self.add(Key::Scripts(binary), module, None);
        self.images[image].search_context = self.images[binary].search_context.clone();
        image
    }

    /// The image that a forked process has where its parent had `image`. They differ only for JIT code, because each
    /// process writes its own perf map.
    pub fn forked(&mut self, image: ImageId, child: u32) -> ImageId {
        let Image { module, list: Some(parent), .. } = &self.images[image] else { return image };
        let (module, parent) = (module.clone(), Box::new(parent.clone()));
        let inherited = self.with_symbol_list(Key::Inherited(child, image), |finder| {
            (module, finder.perf_map(child).map(|own| SymbolList::Forked { own: Box::new(own), parent }))
        });
        self.images[inherited].search_context = self.images[image].search_context.clone();
        inherited
    }

    pub fn elf_of(&self, image: ImageId) -> Option<&Elf> {
        self.images[image].elf.as_deref()
    }

    pub fn is_jit(&self, image: ImageId) -> bool {
        self.images[image].module.kind == ModuleKind::Jit
    }

    /// Whether the image may hold a copy of another's code. That is so for anonymous memory, and for a file that is no
    /// binary, such as one from `memfd_create` or hugetlbfs.
    pub fn may_be_copy(&self, image: ImageId) -> bool {
        let Image { module, elf, .. } = &self.images[image];
        elf.is_none() && matches!(module.kind, ModuleKind::Jit | ModuleKind::File)
    }

    /// The image as the original of a copy, if it is a binary. `base` is the address that its offsets count from.
    pub fn original(&self, image: ImageId, base: u64) -> Option<Original> {
        let Image { module, elf, .. } = &self.images[image];
        let elf = elf.clone().filter(|_| module.kind == ModuleKind::File)?;
        Some(Original { image, elf, is_program: module.executable, base })
    }

    fn region(&mut self, name: &str, kind: ModuleKind) -> ImageId {
        let key = Key::Region(name.to_owned());
        if let Some(image) = self.by_key.get(&key) {
            return *image;
        }
        let elf = if kind == ModuleKind::Vdso { Elf::vdso().ok_or_log("read the vDSO") } else { None };
        // The numbers of system calls depend on the architecture.
        let architecture = self.architecture().filter(|_| kind == ModuleKind::Synthetic(Synthetic::Wait));
        self.add(key, Module { path: name.to_owned(), kind, architecture, ..Module::default() }, elf)
    }

    /// An image whose names come from a list such as a perf map. `describe` is called only if the image is new.
    fn with_symbol_list(
        &mut self,
        key: Key,
        describe: impl FnOnce(&mut MappedFileFinder) -> (Module, Option<SymbolList>),
    ) -> ImageId {
        if let Some(image) = self.by_key.get(&key) {
            return *image;
        }
        let (module, list) = describe(&mut self.finder);
        let image = self.add(key, module, None);
        self.images[image].list = list;
        image
    }

    fn file(&mut self, mapping: &Mapping, path: &Path, identity: &Identity) -> ImageId {
        let (build_id, stamp) = match identity {
            Identity::BuildId(id) => (Some(hex::encode(id)), None),
            Identity::Inode(..) | Identity::Unknown => {
                (None, std::fs::metadata(path).ok().as_ref().map(stamp))
            }
        };
        let key = Key::File(path.to_owned(), identity.clone(), stamp);
        let known = self.by_key.get(&key).map(|image| (*image, self.images[*image].elf.as_ref()));
        if let Some((image, Some(elf))) = known
            && elf.is_intact()
        {
            return image;
        }
        // A perf.data file from another kernel gives its vDSO as a file, to be found by build ID.
        let kind = if path == Path::new(ModuleKind::Vdso.default_name()) {
            ModuleKind::Vdso
        } else {
            ModuleKind::File
        };
        let module = Module { path: path.display().to_string(), kind, build_id, ..Module::default() };
        if let Some((image, None)) = known.filter(|_| self.finder.is_saved()) {
            return image;
        }
        let search_context = self.finder.search_context(mapping.task);
        match (self.finder.open(mapping, path, identity, &search_context), known) {
            (Ok(elf), _) => {
                let opened = Key::Opened(path.to_owned(), elf.inode(), elf.stamp());
                if let Some(&image) = self.by_key.get(&opened)
                    && self.images[image]
                        .elf
                        .as_ref()
                        .is_some_and(|known| known.is_intact() && known.build_id() == elf.build_id())
                {
                    self.by_key.insert(key, image);
                    return image;
                }
                let image = self.add(key, module, Some(elf));
                self.by_key.insert(opened, image);
                self.images[image].search_context = search_context;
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
        let image = self.images.add(Image { module, elf: elf.map(Arc::new), ..Image::default() });
        self.by_key.insert(key, image);
        image
    }

    /// The image's row in the recording, if it has been on a stack.
    pub fn existing_module(&self, image: ImageId) -> Option<ModuleId> {
        self.images[image].id
    }

    /// Returns the image's row in `table`, and adds that row if the image has none yet.
    pub fn module_of(&mut self, image: ImageId, table: &mut Table<ModuleId, Module>) -> ModuleId {
        let Image { module, elf, binary, copied_bytes, search_context, list, jitdump, id, .. } =
            &mut self.images[image];
        if let Some(id) = id {
            return *id;
        }
        if let Some(mapped) = elf.as_mut().filter(|_| binary.is_none()) {
            if !self.finder.is_saved()
                && may_be_overwritten(mapped.path())
                && mapped.size() <= MAX_COPY_BYTES.min(MAX_TOTAL_COPY_BYTES - self.copied_bytes)
                && let Some(copy) = mapped.copied().ok_or_log(format_args!("copy {}", module.path))
            {
                *copied_bytes = copy.size();
                self.copied_bytes += copy.size();
                *mapped = Arc::new(copy);
            }
            *binary = Some(Arc::new(Binary::new(mapped.clone(), search_context.clone())));
        }
        self.sampled.push(image);
        let source_context = module.kind.is_run_from_source().then(|| search_context.clone());
        self.symbol_sources.push(SymbolSource {
            binary: binary.clone(),
            list: list.clone(),
            jitdump: jitdump.clone(),
            source_context,
        });
        *id.insert(table.push_and_get_key(module.clone()))
    }

    pub fn contains(&self, image: ImageId) -> bool {
        self.images.contains(image)
    }

    /// Starts a new table of modules, and returns the image of each module in the old one.
    pub fn start_interval(&mut self) -> Table<ModuleId, ImageId> {
        for image in &self.sampled {
            self.images[*image].id = None;
        }
        self.symbol_sources.clear();
        std::mem::take(&mut self.sampled)
    }

    /// Closes the images that are neither in `mapped` nor in the recording. One that was mapped since the previous call stays,
    /// so that a program that runs briefly and often is not indexed again each time.
    pub fn close_unused(&mut self, mut mapped: FxHashSet<ImageId>, is_running: impl Fn(u32) -> bool) {
        // A process's JIT image has its jitdump file, and can exist before any of that code is mapped.
        let is_of_running = |key: &Key| matches!(key, Key::Anonymous(pid) if is_running(*pid));
        mapped.extend(self.by_key.iter().filter(|(key, _)| is_of_running(key)).map(|(_, image)| *image));
        self.images.retain(|id, image| {
            let is_kept = std::mem::take(&mut image.is_recent) || image.id.is_some() || mapped.contains(&id);
            if !is_kept {
                self.copied_bytes -= image.copied_bytes;
            }
            is_kept
        });
        self.by_key.retain(|_, image| self.images.contains(*image));
        self.finder.close_unused_roots();
    }
}

/// A package manager replaces the system's files by renaming, and never writes into them.
fn may_be_overwritten(path: &Path) -> bool {
    !["/usr/lib", "/usr/lib64", "/usr/bin"].iter().any(|folder| path.starts_with(folder))
}
