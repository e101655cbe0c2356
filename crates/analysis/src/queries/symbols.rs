//! The names that reports give to symbols and instantiations.

use callsite_profile::names;
use callsite_profile::{Function, FunctionId, InstanceId, InstantiationId, Symbol, SymbolTables};

/// The function that stands alone in the symbol. All others there are inlined into it.
pub fn root_id(tables: &SymbolTables, symbol: &Symbol) -> FunctionId {
    tables.function_of(&symbol.instances[InstanceId(0)])
}

pub fn root<'p>(tables: &'p SymbolTables, symbol: &Symbol) -> &'p Function {
    &tables.functions[root_id(tables, symbol)]
}

/// That of its function, with a suffix such as `.constprop.0` for a clone.
pub fn name(tables: &SymbolTables, symbol: &Symbol) -> String {
    root(tables, symbol).name.clone() + symbol.linkage_name.as_deref().map_or("", names::clone_suffix)
}

/// Every name that the symbol table has for it.
pub fn linkage_names(symbol: &Symbol) -> impl Iterator<Item = &str> {
    symbol.linkage_name.iter().chain(&symbol.aliases).map(String::as_str)
}

/// With its generic arguments and parameters.
pub fn full_name(tables: &SymbolTables, instantiation: InstantiationId) -> String {
    let row = &tables.instantiations[instantiation];
    names::full(&tables.functions[row.function].name, row.linkage_name.as_deref(), &row.arguments)
}
