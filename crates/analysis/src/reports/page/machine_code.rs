//! The disassembled code of one symbol, which the page shows beside the source.

use super::inspect::InspectionIndex;
use crate::queries::select::Selection;
use crate::queries::symbols;
use crate::reports::assembly;
use crate::reports::branches::Outcomes;
use callsite_binary::arch::{Printer, Syntax};
use callsite_profile::names::PLT_SUFFIX;
use callsite_profile::{FunctionId, InstanceId, ModuleId, SourceLine, SymbolId, SymbolTables, Target};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::num::NonZeroU32;

/// The disassembled machine code of one symbol.
#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct MachineCode {
    pub name: String,
    /// The symbol's instances, indexed by their IDs.
    pub instances: Vec<ListedInstance>,
    /// The instructions, in order of address.
    pub instructions: Vec<ListedInstruction>,
    pub loops: Vec<ListedLoop>,
}

/// A machine loop.
#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct ListedLoop {
    /// The key of the source loop that it is a copy of.
    pub key: String,
    /// The index of the loop that contains it.
    pub parent: Option<usize>,
}

/// An instance of a function in a symbol. The first instance is the outermost function, and has no caller.
#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct ListedInstance {
    pub function: FunctionId,
    pub caller: Option<InstanceId>,
    /// The line of the caller at which the instance is inlined.
    pub at: SourceLine,
    pub column: Option<NonZeroU32>,
}

/// One disassembled instruction.
#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct ListedInstruction {
    /// The address, in hexadecimal.
    pub address: String,
    pub text: String,
    pub instance: InstanceId,
    pub at: SourceLine,
    /// Whether the instruction is in a part of the symbol that the compiler moved away from its entry.
    pub cold: bool,
    /// The index of the instruction that this one jumps to, if that is in the same symbol.
    pub jumps_to: Option<usize>,
    /// The function that the instruction calls or tail-calls, if the profile has it.
    pub callee: Option<FunctionId>,
    /// The index of the innermost loop that contains the instruction.
    pub in_loop: Option<usize>,
    /// What the branch records of the whole recording say about the instruction.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "testing", ts(optional))]
    pub outcomes: Option<Outcomes>,
}

/// Finds the function at the target of a call.
pub struct Callees<'p> {
    by_address: FxHashMap<(ModuleId, u64), FunctionId>,
    /// The functions by linkage name, for calls into another module. The value is `None` if several functions have the
    /// name.
    by_name: FxHashMap<&'p str, Option<FunctionId>>,
}

impl<'p> Callees<'p> {
    pub fn new(tables: &'p SymbolTables) -> Self {
        let (mut by_address, mut by_name) = (FxHashMap::default(), FxHashMap::default());
        for symbol in &tables.symbols {
            let function = symbols::root_id(tables, symbol);
            by_address.extend(symbol.pieces.iter().map(|piece| ((symbol.module, piece.address), function)));
            for name in symbols::linkage_names(symbol) {
                let known = by_name.entry(name).or_insert(Some(function));
                if *known != Some(function) {
                    *known = None;
                }
            }
        }
        Self { by_address, by_name }
    }

    fn at(&self, module: ModuleId, target: &Target, is_direct: bool) -> Option<FunctionId> {
        // A call through the PLT or the GOT may lead into another module, where only the name identifies the callee.
        let imported_name = match target.name.strip_suffix(PLT_SUFFIX) {
            None if !is_direct => Some(target.name.as_str()),
            stub_name => stub_name,
        };
        let imported = imported_name.and_then(|name| *self.by_name.get(name)?);
        imported.or_else(|| self.by_address.get(&(module, target.address)).copied())
    }
}

/// Disassembles one symbol.
pub fn machine_code<'p>(
    selection: &Selection<'p>,
    id: SymbolId,
    index: &InspectionIndex<'p>,
    callees: &Callees,
) -> MachineCode {
    let (tables, decoded) = (&selection.profile.tables, index.loop_cache.get(selection, id));
    let (code, mut printer) = (&decoded.code, Printer::new(Syntax::Intel));
    let instances = code.symbol.instances.iter_enumerated().map(|(instance, row)| {
        let caller = tables.chain_from(id, instance, SourceLine::default()).nth(1);
        ListedInstance {
            function: tables.function_of(row),
            caller: caller.map(|frame| frame.instance),
            at: caller.map(|frame| frame.at).unwrap_or_default(),
            column: row.inlined_at.and_then(|site| site.column),
        }
    });
    let counts = selection.branches().map(|branches| branches.counts(selection.profile, id, code));
    let instructions = code.instructions.iter().enumerate().map(|(index, placed)| {
        let instruction = &placed.instruction;
        let (text, jumps_to) = assembly::text(code, placed, &mut printer);
        ListedInstruction {
            address: format!("{:x}", instruction.address),
            text,
            instance: placed.instance,
            at: tables.chain_from(id, placed.instance, placed.at).next().map_or(placed.at, |frame| frame.at),
            cold: placed.piece > 0,
            jumps_to: jumps_to.and_then(|address| code.index_of(address)),
            callee: code.target_of(instruction).and_then(|target| {
                callees.at(code.symbol.module, target, instruction.destination().is_some())
            }),
            in_loop: decoded.loops.innermost[index],
            outcomes: counts.as_ref().and_then(|counts| Outcomes::of(selection.profile, code, counts, index)),
        }
    });
    let loops = decoded
        .loops
        .loops
        .iter()
        .enumerate()
        .map(|(number, each)| ListedLoop { key: decoded.key(number).to_string(), parent: each.parent });
    MachineCode {
        loops: loops.collect(),
        name: symbols::name(tables, code.symbol),
        instances: instances.collect(),
        instructions: instructions.collect(),
    }
}
