//! What each module is to the user, judged by where its source is. `ownership` combines this with the paths of the
//! source files.

use callsite_profile::names::library_paths::{is_language_runtime, is_packaged_extension};
use callsite_profile::{Module, ModuleId, ModuleKind, Table};
use rustc_hash::FxHashSet;
use std::path::Path;

/// Where a module's sampled source is. Files whose paths mark them as a library's do not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SourcePlace {
    /// The module has no such source, for example because it has no debug information.
    Unknown,
    Elsewhere,
    OnThisMachine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModuleRole {
    /// The user probably built it.
    Own,
    /// It is an installed extension whose source is gone, and the profile has nothing else that the user could have built.
    AssumedOwn,
    /// A package manager installed it, and its source is not here.
    Installed,
    /// It is an interpreter or another program that only runs the user's scripts or extension.
    Host,
    /// It holds scripts or JIT code, of which some may be the user's and some not.
    RunFromSource,
    /// It is a shared library whose source is missing, while the source of another module is here.
    LibraryWithoutSource,
}

pub fn module_roles(
    modules: &Table<ModuleId, Module>,
    sources: &Table<ModuleId, SourcePlace>,
) -> Table<ModuleId, ModuleRole> {
    let with_source = |place| {
        modules.iter().zip(sources).filter(move |(_, source)| **source == place).map(|(module, _)| module)
    };
    let is_script = |module: &Module| module.kind.is_run_from_source();
    let has_local_script = with_source(SourcePlace::OnThisMachine).any(is_script);
    let has_scripts =
        modules.iter().any(|module| module.kind == ModuleKind::Interpreted || module.runtime.is_some());
    let with_source = |place| with_source(place).filter(|module| !is_script(module));
    let is_runtime = |module: &Module| is_language_runtime(&module.path);
    let is_extension = |module: &Module| is_packaged_extension(&module.path);
    let has_local_source = with_source(SourcePlace::OnThisMachine).next().is_some();
    let has_local_extension = with_source(SourcePlace::OnThisMachine).any(Module::is_installed);
    let has_own_binary = has_local_source
        || with_source(SourcePlace::Elsewhere).any(|module| !is_runtime(module) && !module.is_installed());
    let has_runtime = modules.iter().any(is_runtime);
    let assumes_extension = has_runtime
        && !has_own_binary
        && !has_local_script
        && with_source(SourcePlace::Elsewhere).any(is_extension);

    // In a conda environment, the libraries that packages need are in the runtime's own `lib` folder.
    let prefixes = modules.iter().filter(|module| module.executable && is_runtime(module));
    let prefixes =
        FxHashSet::from_iter(prefixes.filter_map(|module| Path::new(&module.path).parent()?.parent()));
    let is_beside_runtime = |module: &Module| {
        let folder = Path::new(&module.path).parent().filter(|folder| folder.ends_with("lib"));
        folder.and_then(Path::parent).is_some_and(|prefix| prefixes.contains(prefix))
    };

    let role = |(module, source): (&Module, &SourcePlace)| match source {
        _ if is_script(module) => ModuleRole::RunFromSource,
        SourcePlace::OnThisMachine => ModuleRole::Own,
        SourcePlace::Elsewhere if assumes_extension && is_extension(module) => ModuleRole::AssumedOwn,
        _ if has_scripts && (is_runtime(module) || is_beside_runtime(module)) => ModuleRole::Host,
        _ if module.is_installed() => ModuleRole::Installed,
        SourcePlace::Unknown => ModuleRole::Own,
        _ if is_runtime(module) && (has_own_binary || assumes_extension) => ModuleRole::Host,
        _ if has_local_source && module.is_shared_library() => ModuleRole::LibraryWithoutSource,
        _ if has_local_extension => ModuleRole::Host,
        // An executable may well be the user's, built on another machine.
        SourcePlace::Elsewhere => ModuleRole::Own,
    };
    modules.iter().zip(sources).map(role).collect()
}
