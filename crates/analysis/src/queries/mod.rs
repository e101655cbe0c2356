//! Selects the samples and the code that a report is about, and adds up their costs.

pub(crate) mod amounts;
pub(crate) mod branches;
pub(crate) mod breakdown;
pub(crate) mod by_name;
pub(crate) mod call_tree;
mod events;
pub(crate) mod heap;
pub(crate) mod interpreters;
pub(crate) mod kernel;
mod labels;
pub(crate) mod listing;
mod module_roles;
pub(crate) mod ownership;
pub(crate) mod scope;
mod script_code;
pub(crate) mod select;
pub(crate) mod symbols;
pub(crate) mod tally;
pub(crate) mod threads;
