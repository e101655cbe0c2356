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

/// gcc inlines in two rounds. These remarks are from the first, or say only that a call is being looked at. The second
/// round often inlines the same call, and gives its own reason if it does not.
const PROVISIONAL: [&str; 2] = ["will not early inline", "Considering inline candidate"];

/// The remarks that state the compiler's final decisions.
pub(super) fn conclusive(tables: &SymbolTables) -> impl Iterator<Item = &callsite_profile::Remark> {
    tables.remarks.iter().filter(|remark| !PROVISIONAL.iter().any(|start| remark.text.starts_with(start)))
}

/// Groups the remarks of a profile by the line that they are about.
pub fn by_line(tables: &SymbolTables) -> ByLine {
    let mut lines = ByLine::default();
    for remark in conclusive(tables) {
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

    /// The text with its reason first, for a place where the end may be cut off.
    pub fn reason_first(&self) -> String {
        let text = self.text.as_str();
        let gcc_call = text.strip_prefix("not inlinable: ").and_then(|rest| rest.split_once(" -> "));
        if let Some((callee, reason)) = gcc_call.and_then(|(_, rest)| rest.rsplit_once(", ")) {
            return format!("{reason}: {callee}");
        }
        if let Some((call, reason)) = text.split_once(" because ").filter(|_| self.is_about_inlining()) {
            return format!("{reason}: {call}");
        }
        text.trim_start_matches("loop not vectorized: ").trim_start_matches("not vectorized: ").to_owned()
    }

    /// Whether the remark is about the whole loop that starts on its line.
    pub(crate) fn is_about_loop(&self) -> bool {
        self.pass.contains("loop")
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

#[test]
fn the_reason_comes_before_the_names() {
    let reason = |pass: &str, text: &str| {
        Remark { pass: pass.to_owned(), kind: RemarkKind::Missed, text: text.to_owned(), count: 1 }
            .reason_first()
    };
    let gcc = "not inlinable: void run(int, int) -> float gain(float, int), function body not available";
    assert_eq!(reason("inline", gcc), "function body not available: float gain(float, int)");
    let llvm = "'gain' not inlined into 'run' because too costly to inline (cost=300, threshold=250)";
    assert_eq!(
        reason("inline", llvm),
        "too costly to inline (cost=300, threshold=250): 'gain' not inlined into 'run'"
    );
    assert_eq!(reason("loop-vectorize", "not vectorized: control flow in loop."), "control flow in loop.");
    assert_eq!(reason("inline", "unusual words"), "unusual words");
}
