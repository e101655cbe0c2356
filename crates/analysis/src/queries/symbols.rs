//! The names that reports give to symbols and instantiations.

use callsite_profile::names;
use callsite_profile::{Function, FunctionId, InstanceId, InstantiationId, Symbol, SymbolTables};

/// The symbol's outermost function. All other functions in the symbol are inlined into it.
pub fn root_id(tables: &SymbolTables, symbol: &Symbol) -> FunctionId {
    tables.function_of(&symbol.instances[InstanceId(0)])
}

pub fn root<'p>(tables: &'p SymbolTables, symbol: &Symbol) -> &'p Function {
    &tables.functions[root_id(tables, symbol)]
}

/// The name of the symbol's outermost function, with a suffix such as `.constprop.0` if the symbol is a clone.
pub fn name(tables: &SymbolTables, symbol: &Symbol) -> String {
    names::with_clone_suffix(root(tables, symbol).name.clone(), symbol.linkage_name.as_deref())
}

/// Every name that the symbol table has for the symbol.
pub fn linkage_names(symbol: &Symbol) -> impl Iterator<Item = &str> {
    symbol.linkage_name.iter().chain(&symbol.aliases).map(String::as_str)
}

/// The name of an instantiation, with its generic arguments and parameter types.
pub fn full_name(tables: &SymbolTables, instantiation: InstantiationId) -> String {
    let row = &tables.instantiations[instantiation];
    names::full(&tables.functions[row.function].name, row.linkage_name.as_deref(), &row.arguments)
}
