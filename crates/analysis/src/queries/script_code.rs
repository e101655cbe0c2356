//! Which scripts and which JIT code are the user's, where their paths alone do not tell.

use callsite_profile::names::library_paths::is_packaged_extension;
use callsite_profile::{FileId, FrameKind, InstantiationId, ModuleKind, Profile, SourceFile};
use callsite_runtimes::JitFunction;
use rustc_hash::FxHashSet;
use std::path::Path;

/// The script that pip writes for a package's command has at most this many lines.
const MAX_LAUNCHER_LINES: usize = 15;

#[derive(Default)]
pub struct ScriptCode {
    /// The named JIT functions that have no source file, and are not the runtime's.
    pub own_functions: FxHashSet<InstantiationId>,
    /// The files that are not the user's, whatever their paths say.
    pub library_files: FxHashSet<FileId>,
    /// All the files that an interpreter ran.
    scripts: FxHashSet<FileId>,
}

impl ScriptCode {
    pub fn of(Profile { recording, tables }: &Profile) -> Self {
        let mut code = Self::default();
        for symbol in
            tables.symbols.iter().filter(|symbol| recording.modules[symbol.module].kind.is_run_from_source())
        {
            let module = &recording.modules[symbol.module];
            for instance in &symbol.instances {
                let function = &tables.functions[tables.function_of(instance)];
                let file = function.declared.file;
                if module.kind == ModuleKind::Interpreted {
                    code.scripts.extend(file);
                    code.library_files.extend(file.filter(|file| is_generated(&tables.files[*file])));
                    continue;
                }
                let name = tables.instantiations[instance.instantiation]
                    .linkage_name
                    .as_ref()
                    .unwrap_or(&function.name);
                // Code without a name has a placeholder in brackets.
                if name.starts_with('[') || JitFunction::parse(name, module.runtime.as_deref()).is_runtime {
                    code.library_files.extend(file);
                } else if file.is_none() {
                    code.own_functions.insert(instance.instantiation);
                }
            }
        }
        code
    }

    /// If no code is the user's, this chooses the scripts that they most likely want to see, and describes them.
    pub fn assumed_own(&self, profile: &Profile) -> Option<(Vec<FileId>, &'static str)> {
        let path = |file: &FileId| profile.tables.files[*file].path.as_str();
        let choose = |is_chosen: &dyn Fn(&FileId) -> bool, description| {
            let files = Vec::from_iter(self.scripts.iter().copied().filter(is_chosen));
            (!files.is_empty()).then_some((files, description))
        };
        let inline_program = inline_program(profile);
        choose(&|file| Some(*file) == inline_program, "the code that was given as text")
            .or_else(|| choose(&|file| is_packaged_extension(path(file)), "the installed packages"))
            .or_else(|| choose(&|file| !self.library_files.contains(file), "the standard library"))
    }
}

/// The file of an outermost script frame, if that is not a real file, as with `python -c`.
fn inline_program(Profile { recording, tables }: &Profile) -> Option<FileId> {
    let script_of =
        |location| tables.chain(location).find(|frame| frame.kind == FrameKind::Interpreted)?.at.file;
    recording.stacks.iter_enumerated().find_map(|(id, stack)| {
        let file = script_of(stack.location)
            .filter(|file| ["<string>", "<stdin>"].contains(&&*tables.files[*file].path))?;
        recording.locations_of(id).skip(1).all(|caller| script_of(caller).is_none()).then_some(file)
    })
}

/// Whether a script is the launcher of an installed command, or was made from a string, as the methods of a dataclass are.
fn is_generated(file: &SourceFile) -> bool {
    let is_in_bin = Path::new(&file.path).parent().is_some_and(|folder| folder.ends_with("bin"));
    let is_launcher = |lines: std::str::Lines| {
        lines.clone().count() <= MAX_LAUNCHER_LINES
            && lines.last().is_some_and(|last| last.trim().starts_with("sys.exit("))
    };
    file.path.starts_with('<') || is_in_bin && file.lines().is_some_and(is_launcher)
}
