//! Modules: the executables, libraries and other regions of code that stacks pass through.

use super::address::{Address, FileOffset};
use super::{Architecture, FrameKind};
use crate::names::{file_name, library_paths};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Module {
    /// The path of the file. Other kinds of module have a name in brackets here, which is only for display.
    pub path: String,
    pub kind: ModuleKind,
    /// The instruction set, or `None` if it is unknown because the binary could not be read.
    pub architecture: Option<Architecture>,
    /// The build ID, in hexadecimal.
    pub build_id: Option<String>,
    /// Without a build ID, this tells the file from a later one at the same path.
    pub stamp: Option<FileStamp>,
    /// Whether a process ran this module as its executable.
    pub executable: bool,
    /// Why the file could not be read.
    pub unreadable: Option<String>,
    /// Whether `code` gives the process addresses at which the module was mapped, as a pprof file's mappings do.
    pub is_mapped: bool,
    /// The module's executable segment. If the file could not be read, its address is its file offset.
    pub code: Option<Segment>,
    /// For JIT code and scripts, the name of the runtime that runs them, if callsite knows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModuleKind {
    /// An executable or a shared library.
    #[default]
    File,
    /// The shared library that the kernel maps into every process.
    Vdso,
    /// The kernel itself, or one of its loadable modules.
    Kernel,
    /// Anonymous memory with code that the program generated at run time.
    Jit,
    /// The scripts that one interpreter runs.
    Interpreted,
    /// Other code that has no file to read, such as `[vsyscall]` or addresses outside every known mapping.
    Region,
    /// The frames of an imported file that does not say which binary they are in.
    NotGiven,
    /// Frames that callsite adds to a stack, and that stand for no code.
    Synthetic(Synthetic),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Synthetic {
    /// The innermost frame of a waiting thread, which names what the thread waits for.
    Wait,
    /// A placeholder where a chain of frame pointers is known to have skipped a caller.
    SkippedCaller,
    /// The only frame of the heap's bytes that were counted, but that no sample accounts for.
    Unsampled,
}

/// Where part of a file lies among a module's addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Segment {
    pub address: u64,
    pub offset: u64,
    pub size: u64,
}

/// The size and modification time of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileStamp {
    pub size: u64,
    pub modified_nanoseconds: i64,
}

impl ModuleKind {
    /// The name that reports show for a module of this kind, if nothing gives it a better one.
    pub fn default_name(self) -> &'static str {
        match self {
            Self::File | Self::Region => "[unknown]",
            Self::Vdso => "[vdso]",
            Self::Kernel => "[kernel.kallsyms]",
            Self::Jit => "[anonymous]",
            Self::Interpreted => "[scripts]",
            Self::NotGiven => "(no module)",
            Self::Synthetic(Synthetic::Wait) => "[waiting]",
            Self::Synthetic(Synthetic::SkippedCaller) => "[skipped caller]",
            Self::Synthetic(Synthetic::Unsampled) => "[unsampled]",
        }
    }

    /// Infers the kind from perf's and callsite's naming conventions. This is only for importing files that store
    /// nothing but a path. All other code reads `Module::kind`.
    pub fn from_path(path: &str) -> Self {
        const REGIONS: [&str; 7] = ["unknown", "vdso", "vsyscall", "heap", "stack", "anon", "uprobes"];
        let synthetic =
            [Synthetic::Wait, Synthetic::SkippedCaller, Synthetic::Unsampled].map(Self::Synthetic);
        let mut named =
            [Self::Vdso, Self::Jit, Self::Interpreted, Self::NotGiven].into_iter().chain(synthetic);
        if let Some(kind) = named.find(|kind| kind.default_name() == path) {
            return kind;
        }
        let name = file_name(path);
        let is_perf_map = name.starts_with("perf-") && name.ends_with(".map");
        let is_loadable_module = name.split('.').skip(1).any(|extension| extension == "ko");
        match path.strip_prefix('[') {
            Some(rest) if REGIONS.iter().any(|region| rest.starts_with(region)) => Self::Region,
            // perf writes a loadable module of the kernel as `[ext4]`.
            Some(_) => Self::Kernel,
            None if is_loadable_module || name.starts_with("vmlinux") => Self::Kernel,
            None if is_perf_map || path == "//anon" => Self::Jit,
            None => Self::File,
        }
    }

    /// Whether such a module has no binary, because a runtime interprets or compiles its source.
    pub fn is_run_from_source(self) -> bool {
        matches!(self, Self::Jit | Self::Interpreted)
    }

    /// The kind of this module's frames, unless they are inlined.
    pub fn frame_kind(self) -> FrameKind {
        match self {
            Self::File | Self::Vdso | Self::Region | Self::NotGiven => FrameKind::Native,
            Self::Kernel => FrameKind::Kernel,
            Self::Jit => FrameKind::Jit,
            Self::Interpreted => FrameKind::Interpreted,
            Self::Synthetic(_) => FrameKind::Synthetic,
        }
    }
}

impl Module {
    /// A module that has no file, under the default name of its kind.
    pub fn of_kind(kind: ModuleKind) -> Self {
        Self { path: kind.default_name().to_owned(), kind, ..Self::default() }
    }

    /// A module of which an imported file gives only the path.
    pub fn from_path(path: impl Into<String>) -> Self {
        let path = path.into();
        Self { kind: ModuleKind::from_path(&path), path, ..Self::default() }
    }

    /// The position of an address in the module's file.
    pub fn offset_of(&self, address: Address) -> FileOffset {
        match (address, self.code) {
            (Address::Elf(_) | Address::TailCall(_) | Address::Process(_), Some(code)) => {
                FileOffset(address.number().wrapping_sub(code.address).wrapping_add(code.offset))
            }
            _ => FileOffset(address.number()),
        }
    }

    /// Whether the module came from the system or a package manager, so that the user probably did not build it.
    pub fn is_installed(&self) -> bool {
        match self.kind {
            ModuleKind::File => library_paths::is_installed(&self.path),
            ModuleKind::NotGiven => false,
            _ => true,
        }
    }

    pub fn is_shared_library(&self) -> bool {
        self.file_name().split('.').skip(1).any(|extension| extension == "so")
    }

    /// The file name, without the brackets that a name such as `[vdso]` has.
    pub fn bare_name(&self) -> &str {
        self.file_name().trim_matches(['[', ']'])
    }

    pub fn file_name(&self) -> &str {
        file_name(&self.path)
    }
}

#[test]
fn an_imported_path_tells_the_kind_of_its_module() {
    use ModuleKind::*;
    for (path, kind) in [
        ("/usr/lib/libc.so.6", File),
        ("/home/me/[draft]/tokyo.kode", File),
        ("[vdso]", Vdso),
        ("[vdso32]", Region),
        ("[unknown]", Region),
        ("[kernel.kallsyms]", Kernel),
        ("[ext4]", Kernel),
        ("/lib/modules/6.1.0/kernel/fs/xfs/xfs.ko.xz", Kernel),
        ("/tmp/perf-12.map", Jit),
        ("[anonymous]", Jit),
        ("[waiting]", Synthetic(self::Synthetic::Wait)),
    ] {
        assert_eq!(ModuleKind::from_path(path), kind, "{path}");
    }
}
