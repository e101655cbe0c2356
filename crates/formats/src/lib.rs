//! Reading and writing other tools' file formats, and writing reports as JSON and Markdown.

pub mod bolt;
pub mod diff_text;
pub mod firefox;
pub mod folded;
pub mod import;
pub mod json;
pub mod llvm_sample;
pub mod perf_script;
pub mod pprof;
pub mod svg;
#[cfg(test)]
mod tests;
