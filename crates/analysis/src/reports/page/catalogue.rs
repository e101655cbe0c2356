//! What the numbers in an inspection stand for: functions, files, modules, and the code of a symbol.

use crate::diagnostics::modules;
use crate::queries::select::Selection;
use crate::queries::symbols;
use crate::reports::{MissingSource, assembly};
use callsite_binary::arch::{Printer, Syntax};
use callsite_binary::disassembly::Code;
use callsite_profile::names::PLT_SUFFIX;
use callsite_profile::{
    FunctionId, InstanceId, ModuleId, Profile, SourceFile, SourceLine, SymbolId, SymbolTables, Target,
};
use rustc_hash::FxHashMap;
use serde::Serialize;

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
    /// Why the profile lacks its text.
    pub missing: Option<String>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct KnownModule {
    pub name: String,
    pub found: String,
    pub advice: Option<String>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Machine {
    pub name: String,
    pub instances: Vec<Inlined>,
    /// By address.
    pub instructions: Vec<Decoding>,
}

/// The first stands alone, and has no caller.
#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Inlined {
    pub function: FunctionId,
    pub caller: Option<InstanceId>,
    /// In the caller.
    pub at: SourceLine,
}

#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Decoding {
    pub address: String,
    pub text: String,
    pub instance: InstanceId,
    pub at: SourceLine,
    pub cold: bool,
    /// The position of an instruction of this symbol.
    pub jumps_to: Option<usize>,
    /// What it calls or leaves for, if the profile has that.
    pub callee: Option<FunctionId>,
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
        found: modules::found(module, debug_status),
        advice: modules::advice(module, debug_status),
    });
    Catalogue { functions, files: tables.files.iter().map(file).collect(), modules: modules.collect() }
}

/// Finds the function at the target of a call.
pub struct Callees<'p> {
    by_address: FxHashMap<(ModuleId, u64), FunctionId>,
    /// For a call into another module. `None` where several have the name.
    by_name: FxHashMap<&'p str, Option<FunctionId>>,
}

impl<'p> Callees<'p> {
    pub fn new(tables: &'p SymbolTables) -> Self {
        let (mut by_address, mut by_name) = (FxHashMap::default(), FxHashMap::default());
        for symbol in &tables.symbols {
            let function = symbols::root_id(tables, symbol);
            by_address.extend(symbol.pieces.iter().map(|piece| ((symbol.module, piece.address), function)));
            for name in symbols::linkage_names(symbol) {
                by_name.entry(name).or_insert(Some(function)).take_if(|known| *known != function);
            }
        }
        Self { by_address, by_name }
    }

    fn at(&self, module: ModuleId, target: &Target, is_direct: bool) -> Option<FunctionId> {
        let name = target.name.strip_suffix(PLT_SUFFIX).or((!is_direct).then_some(&target.name));
        name.and_then(|name| *self.by_name.get(name)?)
            .or_else(|| self.by_address.get(&(module, target.address)).copied())
    }
}

pub fn machine(tables: &SymbolTables, id: SymbolId, callees: &Callees) -> Machine {
    let (code, mut printer) = (Code::of(&tables.symbols[id]), Printer::new(Syntax::Intel));
    let instances = code.symbol.instances.iter_enumerated().map(|(instance, row)| {
        let caller = tables.chain_from(id, instance, SourceLine::default()).nth(1);
        Inlined {
            function: tables.function_of(row),
            caller: caller.map(|frame| frame.instance),
            at: caller.map(|frame| frame.at).unwrap_or_default(),
        }
    });
    let instructions = code.instructions.iter().map(|placed| {
        let instruction = &placed.instruction;
        let (text, jumps_to) = assembly::text(&code, placed, &mut printer);
        Decoding {
            address: format!("{:x}", instruction.address),
            text,
            instance: placed.instance,
            at: tables.chain_from(id, placed.instance, placed.at).next().map_or(placed.at, |frame| frame.at),
            cold: placed.piece > 0,
            jumps_to: jumps_to.and_then(|address| code.index_of(address)),
            callee: code.target_of(instruction).and_then(|target| {
                callees.at(code.symbol.module, target, instruction.destination().is_some())
            }),
        }
    });
    Machine {
        name: symbols::name(tables, code.symbol),
        instances: instances.collect(),
        instructions: instructions.collect(),
    }
}
