//! Finding the separate debug files of a binary, on this machine and on debuginfod servers.

pub(crate) mod debuginfod;
pub mod http;
pub(crate) mod root;
pub(crate) mod search;
pub(crate) mod search_paths;
