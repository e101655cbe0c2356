//! The tables in which the page looks up the IDs of functions, files, modules and threads.

use crate::diagnostics::{machine_code, modules};
use crate::queries::ownership::Owner;
use crate::queries::select::Selection;
use crate::queries::threads::processes;
use crate::reports::MissingSource;
use crate::reports::heap::{Allocating, heap};
use callsite_profile::{FunctionId, ModuleId, ModuleKind, Profile, SourceFile, SourceLine};
use serde::Serialize;

/// This many frames fill about the first screen of a flame graph.
const SCREEN_OF_FRAMES: usize = 28;

/// All functions, files, modules and threads of a profile, each indexed by its ID.
#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Catalogue {
    pub functions: Vec<KnownFunction>,
    pub files: Vec<KnownFile>,
    pub modules: Vec<KnownModule>,
    pub threads: Vec<KnownThread>,
    /// Whether most of the cost is in own code that lies below a screen of library frames, as it does under an async runtime.
    pub is_own_code_buried: bool,
    /// The lines whose blocks are freed almost at once, as `callsite heap` points them out.
    pub temporary_lines: Vec<(FunctionId, SourceLine)>,
    /// The lines that enlarge their blocks many times.
    pub growing_lines: Vec<(FunctionId, SourceLine)>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct KnownFunction {
    pub name: String,
    pub declared: SourceLine,
    pub own: bool,
    pub module: ModuleId,
}

#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct KnownFile {
    pub path: String,
    /// Why the profile lacks the file's text, if it does.
    pub missing: Option<String>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct KnownModule {
    pub name: String,
    pub path: String,
    pub is_kernel: bool,
    pub is_script: bool,
    /// A phrase that says where the module's names came from.
    pub found: String,
    pub advice: Option<String>,
    /// What to say about a function of this module that has no machine code.
    pub without_code: String,
}

#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct KnownThread {
    pub tid: u32,
    pub name: String,
    pub pid: u32,
    /// The name of its process.
    pub process: String,
}

pub fn catalogue(selection: &Selection) -> Catalogue {
    let Profile { recording, tables } = selection.profile;
    let known = tables.functions.iter().map(|function| KnownFunction {
        name: function.name.clone(),
        declared: function.declared,
        own: false,
        module: ModuleId(0),
    });
    let mut functions = Vec::from_iter(known);
    let instances = tables.symbols.iter_enumerated().flat_map(|(id, symbol)| {
        symbol
            .instances
            .keys()
            .flat_map(move |instance| tables.chain_from(id, instance, SourceLine::default()).take(1))
    });
    for frame in instances.chain(recording.locations.keys().flat_map(|location| tables.chain(location))) {
        let function = &mut functions[usize::from(frame.function)];
        function.own = function.own || selection.ownership.is_own(tables, &frame);
        function.module = frame.module;
    }
    let file = |file: &SourceFile| KnownFile {
        path: file.path.clone(),
        missing: MissingSource::of(file).map(|missing| missing.reason),
    };
    let modules = recording.modules.iter_enumerated().map(|(id, module)| KnownModule {
        name: module.file_name().to_owned(),
        path: module.path.clone(),
        is_kernel: module.kind == ModuleKind::Kernel,
        is_script: module.kind == ModuleKind::Interpreted,
        found: modules::names_source(module, &tables.modules[id]),
        advice: modules::advice(module, &tables.modules[id]),
        without_code: machine_code::why_missing(selection.profile, id),
    });
    let threads =
        recording.threads.iter().zip(processes(&recording.threads)).map(|(thread, (pid, process))| {
            KnownThread { tid: thread.tid, name: thread.name.clone(), pid, process: process.to_owned() }
        });
    let links = |rows: Vec<Allocating>| Vec::from_iter(rows.into_iter().map(|row| row.line.link));
    let (temporary_lines, growing_lines) = heap(selection, None)
        .map(|report| (links(report.body.temporary), links(report.body.growing)))
        .unwrap_or_default();
    Catalogue {
        functions,
        files: tables.files.iter().map(file).collect(),
        modules: modules.collect(),
        threads: threads.collect(),
        is_own_code_buried: is_own_code_buried(selection),
        temporary_lines,
        growing_lines,
    }
}

fn is_own_code_buried(selection: &Selection) -> bool {
    let (profile, ownership) = (selection.profile, &selection.ownership);
    let buried = selection.stacks.iter().filter(|weighted| {
        let Owner::Line(_, depth) = ownership.owner(profile, weighted) else { return false };
        let mut libraries = profile
            .frames(weighted.stack)
            .skip(depth)
            .filter(|frame| !ownership.is_own(&profile.tables, frame));
        libraries.nth(SCREEN_OF_FRAMES).is_some()
    });
    buried.map(|weighted| weighted.amount.total).sum::<u64>() > selection.amount().total / 2
}
