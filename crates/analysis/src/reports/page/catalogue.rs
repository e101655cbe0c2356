//! The tables in which the page looks up the IDs of functions, files and modules.

use crate::diagnostics::modules;
use crate::queries::select::Selection;
use crate::reports::MissingSource;
use callsite_profile::{ModuleId, Profile, SourceFile, SourceLine};
use serde::Serialize;

/// All functions, files and modules of a profile, each indexed by its ID.
#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Catalogue {
    pub functions: Vec<KnownFunction>,
    pub files: Vec<KnownFile>,
    pub modules: Vec<KnownModule>,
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
    /// A phrase that says where the module's names came from.
    pub found: String,
    pub advice: Option<String>,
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
    let modules = recording.modules.iter().zip(&tables.modules).map(|(module, debug_status)| KnownModule {
        name: module.file_name().to_owned(),
        found: modules::names_source(module, debug_status),
        advice: modules::advice(module, debug_status),
    });
    Catalogue { functions, files: tables.files.iter().map(file).collect(), modules: modules.collect() }
}
