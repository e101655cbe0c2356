//! Which code is the user's own, judged by the paths of source files and modules.

use super::library_paths::{is_installed, is_library, is_toolchain};
use super::select::Weighted;
use crate::profile::{FileId, Frame, ModuleId, Profile, Program, StackEnd, Table};

use std::path::{Path, PathBuf};

/// `--own` and `--library`. The longest path that fits decides.
#[derive(Clone, Debug, Default)]
pub struct Corrections {
    pub own: Vec<PathBuf>,
    pub library: Vec<PathBuf>,
}

impl Corrections {
    /// A relative path fits wherever its folders occur.
    fn verdict(&self, path: &Path) -> Option<bool> {
        let depth = |rule: &PathBuf| {
            let deepest = path
                .ancestors()
                .find(|above| if rule.is_absolute() { above == rule } else { above.ends_with(rule) });
            deepest.map(|above| above.components().count())
        };
        let longest = |rules: &[PathBuf]| rules.iter().filter_map(depth).max();
        let (own, library) = (longest(&self.own), longest(&self.library));
        own.or(library).map(|_| own >= library)
    }
}

#[derive(Clone, Copy)]
struct Verdict {
    corrected: Option<bool>,
    by_default: bool,
}

pub struct Ownership {
    files: Table<FileId, Verdict>,
    modules: Table<ModuleId, Verdict>,
    /// What was taken as own code because nothing else is.
    pub assumed: Option<String>,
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
    pub fn new(profile: &Profile, corrections: &Corrections) -> Self {
        let Profile { recording, program } = profile;
        let paths: Vec<PathBuf> = program.files.iter().map(|file| path_clean::clean(&file.path)).collect();
        let executables = || recording.modules.iter_enumerated().filter(|(_, module)| module.executable);
        let binaries: Vec<&Path> = executables().map(|(_, module)| Path::new(&module.path)).collect();
        let verdict = |path: &Path, by_default| Verdict { corrected: corrections.verdict(path), by_default };

        let mut ownership = Self {
            files: paths.iter().map(|path| verdict(path, !is_library(path, &binaries))).collect(),
            modules: recording
                .modules
                .iter()
                .map(|module| verdict(Path::new(&module.path), !is_installed(&module.path)))
                .collect(),
            assumed: None,
        };
        if ownership.own_modules(profile).next().is_some() {
            return ownership;
        }

        let roots: Vec<&str> =
            executables().filter_map(|(id, _)| program.modules[id].crate_root.as_deref()).collect();
        for (verdict, path) in ownership.files.iter_mut().zip(&paths) {
            let in_crate = roots.is_empty() || roots.iter().any(|root| path.starts_with(root));
            verdict.by_default = in_crate && !is_toolchain(path);
        }
        for (verdict, module) in ownership.modules.iter_mut().zip(&recording.modules) {
            verdict.by_default |= module.executable;
        }
        let assumed =
            ownership.own_modules(profile).next().map(|module| match &program.modules[module].crate_root {
                Some(root) => format!("the crate {}", root.rsplit('/').next().unwrap_or(root)),
                None => format!("the source of {}", recording.modules[module].file_name()),
            });
        Self { assumed, ..ownership }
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
        self.modules[module].corrected.unwrap_or(self.modules[module].by_default)
    }

    pub fn has_file(&self, file: FileId) -> bool {
        self.files[file].corrected.unwrap_or(self.files[file].by_default)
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
