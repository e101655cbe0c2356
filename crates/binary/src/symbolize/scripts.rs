//! Adding the functions and lines of scripts to the symbol tables. Each function is a symbol without machine code.

use super::Symbolizer;
use crate::debug_info::body::Declaration;
use callsite_profile::names::Name;
use callsite_profile::{
    Address, DebugInfoStatus, FileId, FileStamp, InstanceId, ModuleId, ResolvedLocation, ScriptFunction,
    ScriptFunctionId, Source, SourceLine, SymbolId, Table,
};
use rustc_hash::FxHashMap;
use std::num::NonZeroU32;
use std::sync::Arc;

const SEVERAL_VERSIONS: &str = "the recording ran several versions of it, so no one text fits its lines";

#[derive(Default)]
pub struct Scripts {
    /// A copy of the recording's table.
    pub functions: Table<ScriptFunctionId, ScriptFunction>,
    symbols: FxHashMap<(ModuleId, ScriptFunctionId), SymbolId>,
    /// The first version of each file that ran.
    stamps: FxHashMap<FileId, FileStamp>,
}

impl Symbolizer {
    /// Resolves a location of a module of scripts. One that names no function stands for frames that could not be read.
    pub(super) fn locate_in_script(&mut self, module: ModuleId, address: Address) -> ResolvedLocation {
        if self.tables.modules[module].symbol_file.is_none() {
            let symbol_file = Some("the interpreter's memory".to_owned());
            self.tables.modules[module] =
                DebugInfoStatus { symbol_file, symbol_table: true, ..Default::default() };
        }
        if let Address::Interpreted { function, line } = address
            && let Some(symbol) = self.script_symbol(module, function)
        {
            let function = self.tables.function_of(&self.tables.symbols[symbol].instances[InstanceId(0)]);
            let at = SourceLine { file: self.tables.functions[function].declared.file, line };
            return ResolvedLocation { symbol, instance: InstanceId(0), at, is_tail_call: false };
        }
        self.locate_in_symbol(module, None, address)
    }

    fn script_symbol(&mut self, module: ModuleId, function: ScriptFunctionId) -> Option<SymbolId> {
        if let Some(known) = self.scripts.symbols.get(&(module, function)) {
            return Some(*known);
        }
        let ScriptFunction { mut name, is_qualified, path, first_line, process_started, stamp } =
            self.scripts.functions.get(function)?.clone();
        let path = Arc::from(path);
        let file = self.intern_file(module, &path);
        if self.tables.files[file].source == Source::NotSampled {
            self.tables.files[file].compiled.binary =
                process_started.map(|modified_nanoseconds| FileStamp { size: 0, modified_nanoseconds });
            self.read_file(file, module);
        }
        if stamp.is_some_and(|stamp| stamp != *self.scripts.stamps.entry(file).or_insert(stamp)) {
            self.tables.files[file].source = Source::Unreadable(SEVERAL_VERSIONS.to_owned());
        }
        let runtime = self.modules[module].module.runtime.as_deref().and_then(callsite_runtimes::named);
        if let (Some(runtime), Source::Text { text, has_changed: false }) =
            (runtime, &self.tables.files[file].source)
            && !is_qualified
        {
            name = runtime.qualified_name(&name, first_line, text);
        }
        let declaration = Declaration {
            name: Name::plain(name),
            linkage_name: None,
            file: Some(path),
            line: NonZeroU32::new(first_line),
        };
        let symbol = self.add_plain_symbol(module, declaration);
        self.scripts.symbols.insert((module, function), symbol);
        Some(symbol)
    }
}
