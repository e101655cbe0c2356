//! Describes where a module's names came from, what went wrong in reading them, and what would improve them.

use callsite_profile::names::library_paths::HEAP_LIBRARY;
use callsite_profile::{Compiler, DebugInfoStatus, Module, ModuleKind};

/// How to get the debug information of a binary that a package manager installed.
pub const HOW_TO_INSTALL: &str = "Install its debug symbols package, or set DEBUGINFOD_URLS.";

/// Why the module's binary or debug file could not be used. An unreadable binary is no problem if another file supplied
/// its symbols.
pub fn problem(module: &Module, debug_status: &DebugInfoStatus) -> Option<String> {
    let unreadable = module.unreadable.as_ref().filter(|_| debug_status.symbol_file.is_none());
    debug_status.problem.clone().or(unreadable.cloned())
}

/// Describes what was found for the module, as a phrase that can follow "it has".
pub fn names_source(module: &Module, debug_status: &DebugInfoStatus) -> String {
    let found_by =
        debug_status.found_by.as_ref().map(|method| format!(", found by {method}")).unwrap_or_default();
    let parts = String::from_iter(debug_status.debug_parts.iter().map(|part| format!(", with {part}")));
    match (&debug_status.debug_file, &debug_status.symbol_file) {
        (_, Some(_)) if module.kind == ModuleKind::Interpreted => {
            "names and lines from its interpreter".to_owned()
        }
        (Some(file), _) if *file == module.path => format!("its own debug information{parts}"),
        (Some(file), _) => format!("debug information in {file}{found_by}{parts}"),
        (_, Some(file)) if *file == module.path => format!("symbols only{found_by}"),
        (_, Some(file)) => format!("symbols only, in {file}{found_by}"),
        _ if debug_status.is_named_by_profile => "the names that came with the profile".to_owned(),
        _ if debug_status.symbol_table => "its own symbols only".to_owned(),
        _ if module.code.is_some() && module.unreadable.is_none() => "exported symbols only".to_owned(),
        _ => "no names".to_owned(),
    }
}

/// Says how to get better names for the module, unless nothing would help.
pub fn advice(module: &Module, debug_status: &DebugInfoStatus) -> Option<String> {
    const IMPORT_AGAIN: &str = "`callsite import PROFILE --debug-dir DIR`";
    let has_problem = problem(module, debug_status).is_some();
    Some(match module.kind {
        _ if debug_status.is_named_by_profile || module.file_name() == HEAP_LIBRARY => return None,
        ModuleKind::Jit if !debug_status.symbol_table => jit_advice(module).to_owned(),
        kind if kind != ModuleKind::File => return None,
        _ if module.unreadable.is_some() && module.build_id.is_some() => {
            format!("Put the binary with the recorded build ID in a folder, and run {IMPORT_AGAIN}.")
        }
        _ if module.unreadable.is_some() => {
            "It has no build ID to be found by. Record again with the binary in place, and give perf \
             --buildid-mmap."
                .to_owned()
        }
        _ if debug_status.debug_file.is_some() && has_problem => {
            format!("Put all its debug files, whole, in a folder, and run {IMPORT_AGAIN}.")
        }
        _ if debug_status.debug_file.is_some() => return None,
        _ if module.is_installed() => format!("{HOW_TO_INSTALL} Then run `callsite import PROFILE`."),
        _ if module.build_id.is_some() => {
            let how_to_build = how_to_build(debug_status.compiler);
            format!(
                "If it has a debug file, run {IMPORT_AGAIN}. Otherwise it must be rebuilt. {how_to_build}"
            )
        }
        _ => how_to_build(debug_status.compiler).to_owned(),
    })
}

/// Says how to get names for the JIT code of this module.
pub fn jit_advice(module: &Module) -> &'static str {
    let runtime = module.runtime.as_deref().and_then(callsite_runtimes::named);
    runtime
        .and_then(|runtime| runtime.naming_advice())
        .unwrap_or("Have its runtime write a jitdump file, or /tmp/perf-PID.map.")
}

/// Says how to build a binary with debug information.
pub fn how_to_build(compiler: Option<Compiler>) -> &'static str {
    match compiler {
        Some(Compiler::Rustc) => {
            "Use `callsite cargo`, or set `debug = true` and `strip = false` in the Cargo profile (for rustc \
             alone, -g)."
        }
        Some(Compiler::Clang) => {
            "Add -g to clang's flags, and do not strip the binary. Keep the optimisation as it is."
        }
        Some(Compiler::Gcc) => {
            "Add -g to gcc's flags, and do not strip the binary. Keep the optimisation as it is."
        }
        Some(Compiler::Go) => "Build it without -s and -w in -ldflags.",
        None => "Build it with -g (for Cargo, `debug = true`), and do not strip it.",
    }
}
