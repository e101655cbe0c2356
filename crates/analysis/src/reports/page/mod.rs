//! The reports that only the web page uses.

pub mod activity;
pub mod catalogue;
pub mod inspect;
pub mod links;
pub mod machine_code;
pub mod stored;
pub mod totals;
