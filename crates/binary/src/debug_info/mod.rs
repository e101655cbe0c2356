//! The sources of function names and lines: DWARF, Go's `pclntab`, and text lists of symbols.

pub(crate) mod body;
pub(crate) mod dwarf;
pub(crate) mod gopclntab;
pub(crate) mod ranges;
pub(crate) mod symbol_list;
