//! Which code is the user's own.
//!
//! The source decides: a file is own code unless its path is a library's. Where a binary lies matters only for source
//! that is not on this machine, and for code without debug information.

use super::amounts::WeightedStack;
use super::module_roles::{ModuleRole, SourcePlace, module_roles};
use super::script_code::ScriptCode;
use callsite_profile::names::library_paths::{
    is_in_go_root, is_library, is_library_below, is_system_library, is_toolchain,
};
use callsite_profile::{
    FileId, Frame, LocationId, Module, ModuleId, Profile, Source, SourceFile, StackEnd, SymbolTables, Table,
};
use rustc_hash::FxHashSet;
use std::path::{Path, PathBuf};

/// The `--own` and `--library` options. Where several match a file, the longest path decides.
#[derive(Clone, Debug, Default)]
pub struct Corrections(pub Vec<Correction>);

#[derive(Clone, Debug)]
pub struct Correction {
    pub is_own: bool,
    /// The ways to write the path, such as with and without symbolic links. A relative spelling matches wherever its
    /// folders occur in a path.
    pub spellings: Vec<PathBuf>,
}

impl Correction {
    /// The start of `path` that this correction names, if it names one.
    fn matched<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let fits = |above: &&Path| {
            self.spellings
                .iter()
                .any(|rule| if rule.is_absolute() { above == rule } else { above.ends_with(rule) })
        };
        path.ancestors().find(fits)
    }

    fn matches_any(&self, paths: &[PathBuf]) -> bool {
        paths.iter().any(|path| self.matched(path).is_some())
    }
}

/// The correction that names the longest start of `path`, and that start.
///
/// A vendored folder or a package cache inside an `--own` folder is a longer match than that folder, and stays a
/// library. That is why `--own .` changes nothing in a project's root.
fn longest_match<'c, 'p>(
    corrections: &[&'c Correction],
    path: &'p Path,
) -> Option<(&'c Correction, &'p Path)> {
    corrections
        .iter()
        .filter_map(|rule| Some((*rule, rule.matched(path)?)))
        .max_by_key(|(rule, start)| (start.components().count(), rule.is_own))
        .filter(|(rule, start)| !(rule.is_own && is_library_below(start, path)))
}

#[derive(Clone, Copy)]
struct FileOwnership {
    /// What `--own` or `--library` says about the file.
    corrected: Option<bool>,
    /// Whether nothing in its path marks it as a library's.
    by_default: bool,
    /// Whether the file was on the machine when the profile was made.
    is_present: bool,
    is_toolchain: bool,
}

#[derive(Clone, Copy)]
struct ModuleOwnership {
    role: ModuleRole,
    /// What `--own` or `--library` says about all the source of this binary.
    corrected: Option<bool>,
    /// Whether the user probably built it.
    by_default: bool,
    /// Whether a package manager put it where it is.
    is_installed: bool,
    /// Whether it is part of the toolchain itself, as libc is.
    is_toolchain: bool,
}

pub struct Ownership {
    files: Table<FileId, FileOwnership>,
    modules: Table<ModuleId, ModuleOwnership>,
    script_code: ScriptCode,
    with_own_source: FxHashSet<ModuleId>,
    /// For each location without own code, the number of its frames. The search for an owner skips these locations.
    unowned_frames: Table<LocationId, Option<usize>>,
    /// The folder that Go's toolchain was in, if the profile has Go code.
    go_installation: Option<PathBuf>,
    /// If no sampled code counted as own, this describes the code that was assumed to be.
    pub assumed: Option<String>,
    /// The corrections that match no file and no module.
    pub unmatched: Vec<Correction>,
    /// Whether any sampled frame has a line of own code.
    pub has_own_source: bool,
}

/// Where a sample goes in a report on own code.
pub enum Owner {
    /// The innermost frame of own code, and how many frames are inside it.
    Line(Frame, usize),
    /// No frame is own code. This is the innermost frame that might be, if it had debug information.
    Symbol(Frame),
    /// The whole stack is library code.
    Nobody,
}

/// The source files that sampled code comes from, each with its module.
type SampledFiles = FxHashSet<(ModuleId, FileId)>;

/// The file of a frame's line, and that of its function. A macro or `#include` makes them differ.
fn files_of(tables: &SymbolTables, frame: &Frame) -> impl Iterator<Item = FileId> + use<> {
    [frame.at.file, tables.functions[frame.function].declared.file].into_iter().flatten()
}

/// An older callsite marked every file as withheld under `--no-source`, whether it was there or not.
fn is_present(file: &SourceFile) -> bool {
    match file.source {
        Source::Text { .. } => true,
        Source::Withheld => file.path.starts_with('/'),
        _ => false,
    }
}

/// The folder that holds the packages of Go's standard library, if the profile has Go code.
fn go_root(tables: &SymbolTables) -> Option<&str> {
    let mut of_runtime = tables.functions.iter().filter(|function| function.name.starts_with("runtime."));
    of_runtime.find_map(|function| Some(tables.path(function.declared.file)?.rsplit_once("runtime/")?.0))
}

impl Ownership {
    pub fn new(profile: &Profile, Corrections(corrections): &Corrections) -> Self {
        let Profile { recording, tables } = profile;
        let files: Vec<PathBuf> = tables.files.iter().map(|file| path_clean::clean(&file.path)).collect();
        let modules: Vec<PathBuf> =
            recording.modules.iter().map(|module| module.path.clone().into()).collect();
        let frames = recording.locations.keys().flat_map(|location| tables.chain(location));
        let sampled: SampledFiles =
            frames.flat_map(|frame| files_of(tables, &frame).map(move |file| (frame.module, file))).collect();

        let mut ownership = Self::by_default(profile, &files, &sampled);
        let is_unmatched = |rule: &&Correction| !rule.matches_any(&files) && !rule.matches_any(&modules);
        ownership.unmatched = corrections.iter().filter(is_unmatched).cloned().collect();

        // `--own` adds to what is assumed, so it comes last.
        let libraries = Vec::from_iter(corrections.iter().filter(|rule| !rule.is_own));
        ownership.correct(&libraries, &files, &modules);
        if ownership.own_modules(&sampled).next().is_none() && !ownership.has_own_jit_code() {
            match ownership.script_code.assumed_own(profile) {
                Some((scripts, description)) => {
                    scripts.into_iter().for_each(|script| ownership.files[script].by_default = true);
                    ownership.assumed = Some(description.to_owned());
                }
                None => ownership.assume(profile, &files, &sampled),
            }
        }
        ownership.correct(&Vec::from_iter(corrections), &files, &modules);
        ownership.with_own_source = ownership.own_modules(&sampled).collect();
        ownership.has_own_source = !ownership.with_own_source.is_empty();
        let locations = recording.locations.keys();
        ownership.unowned_frames =
            locations.map(|location| ownership.count_unowned_frames(tables, location)).collect();
        ownership
    }

    fn by_default(profile: &Profile, paths: &[PathBuf], sampled: &SampledFiles) -> Self {
        let (Profile { recording, tables }, script_code) = (profile, ScriptCode::of(profile));
        let executables = recording.modules.iter().filter(|module| module.executable);
        let executables: Vec<&Path> = executables.map(|module| Path::new(&module.path)).collect();
        let go_root = go_root(tables);
        let files = tables.files.iter_enumerated().zip(paths).map(|((id, file), path)| {
            let is_toolchain = is_toolchain(path) || go_root.is_some_and(|root| is_in_go_root(path, root));
            FileOwnership {
                corrected: None,
                by_default: !is_toolchain
                    && !is_library(path, &executables)
                    && !script_code.library_files.contains(&id),
                is_present: is_present(file),
                is_toolchain,
            }
        });
        let files: Table<FileId, _> = files.collect();

        let mut sources: Table<ModuleId, _> = vec![SourcePlace::Unknown; recording.modules.len()].into();
        for &(module, file) in sampled.iter().filter(|(_, file)| files[*file].by_default) {
            let place =
                if files[file].is_present { SourcePlace::OnThisMachine } else { SourcePlace::Elsewhere };
            sources[module] = sources[module].max(place);
        }
        let roles = module_roles(&recording.modules, &sources);
        let modules = recording.modules.iter().zip(&roles).map(|(module, &role)| ModuleOwnership {
            role,
            corrected: None,
            by_default: matches!(role, ModuleRole::Own | ModuleRole::AssumedOwn),
            is_installed: module.is_installed() && role != ModuleRole::AssumedOwn,
            is_toolchain: is_system_library(&module.path),
        });
        let assumed = roles.position(|role| *role == ModuleRole::AssumedOwn);
        let go_installation = go_root.and_then(|sources| Some(Path::new(sources).parent()?.to_owned()));
        Self {
            modules: modules.collect(),
            files,
            script_code,
            with_own_source: FxHashSet::default(),
            unowned_frames: Table::new(),
            go_installation,
            assumed: assumed.map(|module| format!("the source of {}", recording.modules[module].file_name())),
            unmatched: Vec::new(),
            has_own_source: false,
        }
    }

    fn correct(&mut self, corrections: &[&Correction], files: &[PathBuf], modules: &[PathBuf]) {
        for (file, path) in self.files.iter_mut().zip(files) {
            // Like a vendored folder, a Go toolchain that is unpacked inside an `--own` folder stays a library.
            let holds_go_toolchain = |folder: &Path| {
                file.is_toolchain
                    && self.go_installation.as_ref().is_some_and(|go| go != folder && go.starts_with(folder))
            };
            let found = longest_match(corrections, path);
            let found = found.filter(|(rule, start)| !(rule.is_own && holds_go_toolchain(start)));
            file.corrected = found.map(|(rule, _)| rule.is_own);
        }
        for (module, path) in self.modules.iter_mut().zip(modules) {
            module.corrected = None;
            match longest_match(corrections, path) {
                Some((rule, start)) if start == path => module.corrected = Some(rule.is_own),
                // A folder with source in it is about that source, and not about the binaries that were built there.
                Some((rule, _)) if rule.matches_any(files) => {}
                Some((rule, _)) if rule.is_own => (module.by_default, module.is_installed) = (true, false),
                Some(_) => module.corrected = Some(false),
                None => {}
            }
        }
    }

    /// Takes the source of the executables as own code, as for a program that came from a registry.
    fn assume(&mut self, Profile { recording, tables }: &Profile, files: &[PathBuf], sampled: &SampledFiles) {
        // In a perf.data file, the first mapping of a process that was already running may be any library.
        let is_program = |module: &Module| module.executable && !module.is_shared_library();
        let programs = recording.modules.iter().zip(&tables.modules).filter(|(module, _)| is_program(module));
        let roots: Vec<&str> =
            programs.filter_map(|(_, debug_status)| debug_status.crate_root.as_deref()).collect();
        for (file, path) in self.files.iter_mut().zip(files) {
            let is_in_crate = roots.is_empty() || roots.iter().any(|root| path.starts_with(root));
            file.by_default = is_in_crate && !file.is_toolchain;
        }
        let has_jit_runtime = recording.modules.iter().any(|module| module.runtime.is_some());
        for (ownership, module) in self.modules.iter_mut().zip(&recording.modules) {
            if is_program(module) && !(ownership.role == ModuleRole::Host && has_jit_runtime) {
                (ownership.by_default, ownership.is_installed) = (true, false);
            }
        }
        self.assumed =
            self.own_modules(sampled).min().map(|module| match &tables.modules[module].crate_root {
                Some(root) => format!("the crate {}", callsite_profile::names::file_name(root)),
                None => format!("the source of {}", recording.modules[module].file_name()),
            });
    }

    /// The modules that have sampled own source. One may come several times.
    fn own_modules(&self, sampled: &SampledFiles) -> impl Iterator<Item = ModuleId> {
        sampled.iter().filter(|(module, file)| self.is_own_in(*module, *file)).map(|(module, _)| *module)
    }

    fn is_own_in(&self, module: ModuleId, file: FileId) -> bool {
        let (module, file) = (self.modules[module], self.files[file]);
        match (file.corrected, module.corrected) {
            (Some(is_own), _) => is_own,
            // The standard library that is inlined into a binary does not become own code with it.
            (None, Some(is_own)) => is_own && (module.is_toolchain || !file.is_toolchain),
            (None, None) if module.role == ModuleRole::RunFromSource => file.by_default,
            (None, None) => file.by_default && module.by_default && (file.is_present || !module.is_installed),
        }
    }

    /// A line that a macro or `#include` put into an own function belongs to that function.
    pub fn is_own(&self, tables: &SymbolTables, frame: &Frame) -> bool {
        files_of(tables, frame).any(|file| self.is_own_in(frame.module, file)) || self.is_own_jit_code(frame)
    }

    /// Whether the frame is in a JIT function that counts as own code by its name, because it has no source file.
    fn is_own_jit_code(&self, frame: &Frame) -> bool {
        let module = &self.modules[frame.module];
        module.role == ModuleRole::RunFromSource
            && module.corrected != Some(false)
            && self.script_code.own_functions.contains(&frame.instantiation)
    }

    pub fn has_own_jit_code(&self) -> bool {
        !self.script_code.own_functions.is_empty()
    }

    /// Whether the module is a runtime or another program that only runs the user's code, and no option says otherwise.
    pub fn is_host(&self, module: ModuleId) -> bool {
        self.modules[module].role == ModuleRole::Host && !self.may_be_own(module)
    }

    /// Whether any sampled source of the module is own code.
    pub fn has_own_source_in(&self, module: ModuleId) -> bool {
        self.with_own_source.contains(&module)
    }

    /// Whether the user probably built the module.
    pub fn may_be_own(&self, module: ModuleId) -> bool {
        self.modules[module].corrected.unwrap_or(self.modules[module].by_default)
    }

    /// Whether the module counts as a library only because its source is missing, and no option says what it is.
    pub fn is_library_for_lack_of_source(&self, module: ModuleId) -> bool {
        let ModuleOwnership { role, corrected, by_default, .. } = self.modules[module];
        role == ModuleRole::LibraryWithoutSource && corrected.is_none() && !by_default
    }

    pub fn is_own_file(&self, file: FileId) -> bool {
        self.files[file].corrected.unwrap_or(self.files[file].by_default)
    }

    pub fn lacks_line_and_may_be_own(&self, frame: &Frame) -> bool {
        frame.at.file.is_none() && self.may_be_own(frame.module)
    }

    /// The number of frames of a location, if none of them can be the owner of a sample.
    fn count_unowned_frames(&self, tables: &SymbolTables, location: LocationId) -> Option<usize> {
        tables.chain(location).try_fold(0, |count, frame| {
            let can_be_owner = self.is_own(tables, &frame) || self.lacks_line_and_may_be_own(&frame);
            (!can_be_owner).then_some(count + 1)
        })
    }

    pub fn owner(&self, profile: &Profile, weighted: &WeightedStack) -> Owner {
        let (mut depth, mut nameless) = (0, None);
        let mut locations = profile.recording.locations_of(weighted.stack).peekable();
        while let Some(location) = locations.next() {
            let is_outermost = locations.peek().is_none() && weighted.end == StackEnd::Complete;
            if let Some(frames) = self.unowned_frames[location] {
                depth += frames;
                continue;
            }
            for frame in profile.tables.chain(location) {
                if self.is_own(&profile.tables, &frame) {
                    return Owner::Line(frame, depth);
                }
                // `_start` is linked into every executable without debug information, and is nobody's own.
                let is_start = depth > 0 && is_outermost && !frame.is_inlined();
                // The same goes for the functions that rustc generates to call the allocator.
                let is_shim = || profile.tables.functions[frame.function].name.starts_with("__rustc::");
                if self.lacks_line_and_may_be_own(&frame) && !is_start && !is_shim() {
                    nameless = nameless.or(Some(frame));
                }
                depth += 1;
            }
        }
        nameless.map_or(Owner::Nobody, Owner::Symbol)
    }
}
