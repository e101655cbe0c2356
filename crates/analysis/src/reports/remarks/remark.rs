//! One optimisation remark of the compiler, and the tests that tell what it is about.

use callsite_profile::{RemarkKind, SourceLine, SymbolTables};
use rustc_hash::FxHashMap;
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Remark {
    /// The compiler pass that made the remark, such as `inline`.
    pub pass: String,
    pub kind: RemarkKind,
    pub text: String,
    /// How many times the compiler made this remark on this line.
    pub count: u32,
}

impl From<&callsite_profile::Remark> for Remark {
    fn from(remark: &callsite_profile::Remark) -> Self {
        Self { pass: remark.pass.clone(), kind: remark.kind, text: remark.text.clone(), count: remark.count }
    }
}

/// The remarks on each line of source.
pub type ByLine = FxHashMap<SourceLine, Vec<Remark>>;

/// Groups all remarks of a profile by the line that they are about.
pub fn by_line(tables: &SymbolTables) -> ByLine {
    let mut lines = ByLine::default();
    for remark in &tables.remarks {
        lines.entry(remark.at).or_default().push(remark.into());
    }
    lines
}

impl Remark {
    /// Whether the remark says something useful about vectorisation, and so is worth showing among a function's lines.
    pub fn bears_on_vectors(&self) -> bool {
        self.is_about_vectorising() && !self.gives_no_reason()
    }

    /// Whether the remark may explain why a call on its line was not inlined.
    pub fn bears_on_call(&self) -> bool {
        self.is_about_inlining() && self.kind != RemarkKind::Passed
    }

    pub(super) fn is_about_inlining(&self) -> bool {
        self.pass.contains("inline")
    }

    pub(super) fn is_about_vectorising(&self) -> bool {
        self.pass == "loop-vectorize"
    }

    /// Whether this is LLVM's or gcc's bare statement that a loop was not vectorised.
    pub(super) fn gives_no_reason(&self) -> bool {
        ["loop not vectorized", "couldn't vectorize loop"].contains(&self.text.as_str())
    }
}
