//! The files that processes map. Each is opened as soon as it is mapped, since it may be deleted or
//! rebuilt a moment later, and becomes a module of the recording once it is on a stack.

use super::copied_code::Original;
use super::mapped_files::{MappedFileFinder, Provenance};
use crate::events::{Backing, Identity, Mapping, Task};
use callsite_binary::arch::HOST_ARCHITECTURE;
use callsite_binary::{Binary, Elf, JitDump, Lookup, SearchContext, SymbolList, SymbolSource, stamp};
use callsite_profile::logging::LogError;
use callsite_profile::names::file_name;
use callsite_profile::{FileStamp, Module, ModuleId, ModuleKind, Segment, Table};
use callsite_runtimes::Runtime;
use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A binary up to this size is copied into memory, so that a `cp` over it during the run loses nothing.
const MAX_COPY_BYTES: usize = 16 << 20;
const MAX_TOTAL_COPY_BYTES: usize = 128 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ImageId(pub usize);

/// A mapped file or region. Most images are never sampled, and those get no row in the recording.
struct Image {
    module: Module,
    elf: Option<Arc<Elf>>,
    search_context: SearchContext,
    list: Option<SymbolList>,
    jitdump: Option<Arc<JitDump>>,
    /// The image's row in the recording, once it has been on a stack.
    id: Option<ModuleId>,
}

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
    images: Vec<Image>,
    by_key: FxHashMap<Key, ImageId>,
    finder: MappedFileFinder,
    copied_bytes: usize,
    /// This table has one row for each module of the recording.
    pub symbol_sources: Table<ModuleId, SymbolSource>,
}

impl Modules {
    pub fn new(lookup: Arc<Lookup>, provenance: Provenance) -> Self {
        Self {
            images: Vec::new(),
            by_key: FxHashMap::default(),
            finder: MappedFileFinder::new(lookup, provenance),
            copied_bytes: 0,
            symbol_sources: Table::new(),
        }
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
        self.images[image.0].module.executable |= executable;
        image
    }

    /// The image for all the JIT code of a process.
    fn jit_code(&mut self, task: Task) -> ImageId {
        let id = self.with_symbol_list(Key::Anonymous(task.pid), |finder| {
            (Module::of_kind(ModuleKind::Jit), finder.perf_map(task.pid))
        });
        let image = &mut self.images[id.0];
        if image.jitdump.is_none() {
            (image.jitdump, image.search_context) = (Some(Arc::default()), self.finder.search_context(task));
            image.module.architecture = self.finder.is_from_here().then_some(HOST_ARCHITECTURE);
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
            self.images[image.0].module.runtime = Some(runtime.name().to_owned());
        } else if JitDump::has_name(name)
            && let Some(file) = self.finder.open_jitdump(task, path, identity)
        {
            let image = self.jit_code(task);
            self.images[image.0].jitdump.get_or_insert_default().attach(path_text.into_owned(), file);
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
        self.images[image.0].search_context = self.images[binary.0].search_context.clone();
        image
    }

    /// The image that a forked process has where its parent had `image`. They differ only for JIT code, because each
    /// process writes its own perf map.
    pub fn forked(&mut self, image: ImageId, child: u32) -> ImageId {
        let Image { module, list: Some(parent), .. } = &self.images[image.0] else { return image };
        let (module, parent) = (module.clone(), Box::new(parent.clone()));
        let inherited = self.with_symbol_list(Key::Inherited(child, image), |finder| {
            (module, finder.perf_map(child).map(|own| SymbolList::Forked { own: Box::new(own), parent }))
        });
        self.images[inherited.0].search_context = self.images[image.0].search_context.clone();
        inherited
    }

    pub fn elf_of(&self, image: ImageId) -> Option<&Elf> {
        self.images[image.0].elf.as_deref()
    }

    pub fn is_jit(&self, image: ImageId) -> bool {
        self.images[image.0].module.kind == ModuleKind::Jit
    }

    /// Whether the image may hold a copy of another's code. That is so for anonymous memory, and for a file that is no
    /// binary, such as one from `memfd_create` or hugetlbfs.
    pub fn may_be_copy(&self, image: ImageId) -> bool {
        let Image { module, elf, .. } = &self.images[image.0];
        elf.is_none() && matches!(module.kind, ModuleKind::Jit | ModuleKind::File)
    }

    /// The image as the original of a copy, if it is a binary. `base` is the address that its offsets count from.
    pub fn original(&self, image: ImageId, base: u64) -> Option<Original> {
        let Image { module, elf, .. } = &self.images[image.0];
        let elf = elf.clone().filter(|_| module.kind == ModuleKind::File)?;
        Some(Original { image, elf, is_program: module.executable, base })
    }

    fn region(&mut self, name: &str, kind: ModuleKind) -> ImageId {
        let key = Key::Region(name.to_owned());
        if let Some(image) = self.by_key.get(&key) {
            return *image;
        }
        let elf = if kind == ModuleKind::Vdso { Elf::vdso().ok_or_log("read the vDSO") } else { None };
        self.add(key, Module { path: name.to_owned(), kind, ..Module::default() }, elf)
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
        self.images[image.0].list = list;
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
        let known = self.by_key.get(&key).map(|image| (*image, self.images[image.0].elf.as_ref()));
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
                    && self.images[image.0]
                        .elf
                        .as_ref()
                        .is_some_and(|known| known.is_intact() && known.build_id() == elf.build_id())
                {
                    self.by_key.insert(key, image);
                    return image;
                }
                let image = self.add(key, module, Some(elf));
                self.by_key.insert(opened, image);
                self.images[image.0].search_context = search_context;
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
            search_context: SearchContext::default(),
            list: None,
            jitdump: None,
            id: None,
        });
        let image = ImageId(self.images.len() - 1);
        self.by_key.insert(key, image);
        image
    }

    /// The image's row in the recording, if it has been on a stack.
    pub fn existing_module(&self, image: ImageId) -> Option<ModuleId> {
        self.images[image.0].id
    }

    /// Returns the image's row in `table`, and adds that row if the image has none yet.
    pub fn module_of(&mut self, image: ImageId, table: &mut Table<ModuleId, Module>) -> ModuleId {
        let Image { module, elf, search_context, list, jitdump, id } = &mut self.images[image.0];
        if let Some(id) = id {
            return *id;
        }
        if let Some(mapped) = elf
            && !self.finder.is_saved()
            && may_be_overwritten(mapped.path())
            && mapped.size() <= MAX_COPY_BYTES.min(MAX_TOTAL_COPY_BYTES - self.copied_bytes)
            && let Some(copy) = mapped.copied().ok_or_log(format_args!("copy {}", module.path))
        {
            self.copied_bytes += copy.size();
            *mapped = Arc::new(copy);
        }
        let binary = elf.clone().map(|elf| Arc::new(Binary::new(elf, search_context.clone())));
        let source_context = module.kind.is_run_from_source().then(|| search_context.clone());
        self.symbol_sources.push(SymbolSource {
            binary,
            list: list.clone(),
            jitdump: jitdump.clone(),
            source_context,
        });
        *id.insert(table.push_and_get_key(module.clone()))
    }
}

/// A package manager replaces the system's files by renaming, and never writes into them.
fn may_be_overwritten(path: &Path) -> bool {
    !["/usr/lib", "/usr/lib64", "/usr/bin"].iter().any(|folder| path.starts_with(folder))
}
