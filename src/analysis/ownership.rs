//! Which code is the user's own, judged by the paths of source files and modules.

use super::select::Weighted;
use crate::profile::library_paths::{is_in_go_root, is_installed, is_library, is_toolchain};
use crate::profile::{FileId, Frame, ModuleId, Profile, Program, StackEnd, Table};
use std::path::{Path, PathBuf};

/// `--own` and `--library`. The longest path that fits decides.
#[derive(Clone, Debug, Default)]
pub struct Corrections(pub Vec<Correction>);

#[derive(Clone, Debug)]
pub struct Correction {
    pub is_own: bool,
    /// The names of one place. A relative one fits wherever its folders occur.
    pub spellings: Vec<PathBuf>,
}

impl Correction {
    /// How much of the path it accounts for, if it fits.
    fn depth(&self, path: &Path) -> Option<usize> {
        let fits = |above: &&Path| {
            self.spellings
                .iter()
                .any(|rule| if rule.is_absolute() { above == rule } else { above.ends_with(rule) })
        };
        path.ancestors().find(fits).map(|above| above.components().count())
    }
}

/// Whether a file or a module is own code.
#[derive(Clone, Copy)]
struct Verdict {
    corrected: Option<bool>,
    by_default: bool,
}

impl Verdict {
    fn is_own(self) -> bool {
        self.corrected.unwrap_or(self.by_default)
    }
}

pub struct Ownership {
    files: Table<FileId, Verdict>,
    modules: Table<ModuleId, Verdict>,
    /// What was taken as own code because nothing else is.
    pub assumed: Option<String>,
    /// The corrections that fit no file and no module.
    pub idle: Vec<Correction>,
}

/// Where a sample goes in a report on own code.
pub enum Owner {
    /// The innermost frame of own code, and how many frames are inside it.
    Line(Frame, usize),
    /// No frame is, and this is the innermost that might be if it had debug information.
    Symbol(Frame),
    Nobody,
}

impl Ownership {
    pub fn new(profile: &Profile, Corrections(corrections): &Corrections) -> Self {
        let Profile { recording, program } = profile;
        let files: Vec<PathBuf> = program.files.iter().map(|file| path_clean::clean(&file.path)).collect();
        let modules: Vec<PathBuf> =
            recording.modules.iter().map(|module| module.path.clone().into()).collect();
        let executables = recording.modules.iter().filter(|module| module.executable);
        let binaries: Vec<&Path> = executables.map(|module| Path::new(&module.path)).collect();
        let mut of_runtime =
            program.functions.iter().filter(|function| function.name.starts_with("runtime."));
        let go_root = of_runtime
            .find_map(|function| Some(program.path(function.declared.file)?.rsplit_once("runtime/")?.0));
        let is_go_library = |path: &Path| go_root.is_some_and(|root| is_in_go_root(path, root));
        let verdict = |by_default| Verdict { corrected: None, by_default };
        let fits_nothing =
            |rule: &&Correction| files.iter().chain(&modules).all(|path| rule.depth(path).is_none());
        let mut ownership = Self {
            files: files
                .iter()
                .map(|path| verdict(!is_library(path, &binaries) && !is_go_library(path)))
                .collect(),
            modules: recording.modules.iter().map(|module| verdict(!is_installed(&module.path))).collect(),
            assumed: None,
            idle: corrections.iter().filter(fits_nothing).cloned().collect(),
        };

        // `--own` adds to what is assumed, so it comes last.
        let paths = || files.iter().chain(&modules);
        ownership.correct(paths(), corrections.iter().filter(|rule| !rule.is_own));
        if ownership.own_modules(profile).next().is_none() {
            ownership.assume(profile, &files, is_go_library);
        }
        ownership.correct(paths(), corrections.iter());
        ownership
    }

    /// `paths` are those of the files and then of the modules.
    fn correct<'a>(
        &mut self,
        paths: impl Iterator<Item = &'a PathBuf>,
        rules: impl Iterator<Item = &'a Correction> + Clone,
    ) {
        for (verdict, path) in self.files.iter_mut().chain(self.modules.iter_mut()).zip(paths) {
            let longest = rules.clone().filter_map(|rule| Some((rule.depth(path)?, rule.is_own))).max();
            verdict.corrected = longest.map(|(_, is_own)| is_own);
        }
    }

    /// Takes the source of the executables as own code, as for a program that came from a registry.
    fn assume(&mut self, profile: &Profile, files: &[PathBuf], is_go_library: impl Fn(&Path) -> bool) {
        let Profile { recording, program } = profile;
        let executables =
            recording.modules.iter().zip(&program.modules).filter(|(module, _)| module.executable);
        let roots: Vec<&str> =
            executables.filter_map(|(_, findings)| findings.crate_root.as_deref()).collect();
        for (verdict, path) in self.files.iter_mut().zip(files) {
            let in_crate = roots.is_empty() || roots.iter().any(|root| path.starts_with(root));
            verdict.by_default = in_crate && !is_toolchain(path) && !is_go_library(path);
        }
        for (verdict, module) in self.modules.iter_mut().zip(&recording.modules) {
            verdict.by_default |= module.executable;
        }
        let first = self.own_modules(profile).next();
        self.assumed = first.map(|module| match &program.modules[module].crate_root {
            Some(root) => format!("the crate {}", crate::names::file_name(root)),
            None => format!("the source of {}", recording.modules[module].file_name()),
        });
    }

    fn own_modules<'a>(
        &'a self,
        Profile { recording, program }: &'a Profile,
    ) -> impl Iterator<Item = ModuleId> {
        let frames = recording.locations.keys().flat_map(|location| program.chain(location));
        frames.filter(|frame| self.is_own(program, frame)).map(|frame| frame.module)
    }

    /// A line that a macro or `#include` put into an own function belongs to that function.
    pub fn is_own(&self, program: &Program, frame: &Frame) -> bool {
        let module = self.modules[frame.module];
        [frame.at.file, program.functions[frame.function].declared.file].into_iter().flatten().any(|file| {
            let file = self.files[file];
            file.corrected.or(module.corrected).unwrap_or(file.by_default && module.by_default)
        })
    }

    /// Whether the user built the module, as far as its path tells.
    pub fn may_be_own(&self, module: ModuleId) -> bool {
        self.modules[module].is_own()
    }

    pub fn is_own_file(&self, file: FileId) -> bool {
        self.files[file].is_own()
    }

    pub fn owner(&self, profile: &Profile, weighted: &Weighted) -> Owner {
        let mut nameless = None;
        let mut frames = profile.frames(weighted.stack).enumerate().peekable();
        while let Some((depth, frame)) = frames.next() {
            if self.is_own(&profile.program, &frame) {
                return Owner::Line(frame, depth);
            }
            // `_start` is linked into every executable without debug information, and is nobody's own.
            let is_start = depth > 0 && frames.peek().is_none() && weighted.end == StackEnd::Complete;
            if frame.at.file.is_none() && self.may_be_own(frame.module) && !is_start {
                nameless = nameless.or(Some(frame));
            }
        }
        nameless.map_or(Owner::Nobody, Owner::Symbol)
    }
}
