//! What the recorded addresses mean: symbols, their instances, functions and source. With these
//! tables a profile needs no binary.

use super::{
    FileId, FileStamp, FrameKind, FunctionId, InstanceId, InstantiationId, LocationId, ModuleId, SymbolId,
    Table,
};
use serde::{Deserialize, Serialize};
use std::num::NonZeroU32;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SymbolTables {
    /// This table has one row for each module of the recording.
    pub modules: Table<ModuleId, DebugInfoStatus>,
    /// This table has one row for each location of the recording.
    pub resolved: Table<LocationId, ResolvedLocation>,
    pub symbols: Table<SymbolId, Symbol>,
    pub instantiations: Table<InstantiationId, Instantiation>,
    pub functions: Table<FunctionId, Function>,
    pub files: Table<FileId, SourceFile>,
    pub remarks: Vec<Remark>,
}

/// Which debug information and symbols were found for a module, and where.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct DebugInfoStatus {
    /// The file that the debug information came from, which may be the module itself.
    pub debug_file: Option<String>,
    /// The file that the symbols came from, if they were not in the module or in its debug file.
    pub symbol_file: Option<String>,
    /// How `debug_file` or `symbol_file` was found, for example by build ID.
    pub found_by: Option<String>,
    /// Further files that were needed: a `dwz` supplement, a `.dwp` package or the first `.dwo` file.
    pub debug_parts: Vec<String>,
    /// Whether the names came from the imported file, and not from a binary.
    pub is_named_by_profile: bool,
    /// Whether a full symbol table was found, and not only the exported symbols.
    pub symbol_table: bool,
    pub compiler: Option<Compiler>,
    /// For a Rust executable, the folder that its own crate was compiled in.
    pub crate_root: Option<String>,
    /// Why some of the names could not be read.
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compiler {
    Rustc,
    Clang,
    Gcc,
    Go,
}

/// A line of source. DWARF's line 0, for code that belongs to no one line, is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct SourceLine {
    pub file: Option<FileId>,
    pub line: Option<NonZeroU32>,
}

/// What a location's address resolves to: its symbol, the innermost instance there, and the line in that instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ResolvedLocation {
    pub symbol: SymbolId,
    pub instance: InstanceId,
    pub at: SourceLine,
    /// Whether the symbol left by a tail call here. It follows from the location's address, so the file does not store it.
    #[serde(skip)]
    pub is_tail_call: bool,
}

/// A range of machine code that can be called. Each module may also have one placeholder symbol without pieces, for
/// its code outside every real symbol.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Symbol {
    pub module: ModuleId,
    /// The kind of the symbol's outermost frame. It follows from the module's kind, so the file does not store it.
    #[serde(skip)]
    pub kind: FrameKind,
    /// The name as the symbol table spells it, which is usually mangled.
    pub linkage_name: Option<String>,
    /// The other symbols at the same address. They are second names, or functions that the linker folded into this one.
    pub aliases: Vec<String>,
    /// The first piece has the entry point. Any others are cold code that the compiler moved away.
    pub pieces: Vec<Piece>,
    /// The first instance is the symbol's own function, and the others are inlined into it.
    pub instances: Table<InstanceId, Instance>,
    pub references: References,
}

/// What a symbol's code refers to outside itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct References {
    /// These are sorted by address.
    pub targets: Vec<Target>,
    pub jump_tables: Vec<JumpTable>,
}

/// A function that is called or jumped to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// The address of the function, or of the PLT stub or GOT slot that leads to it.
    pub address: u64,
    /// The name as the symbol table spells it.
    pub name: String,
    /// How far `address` lies beyond the start of the named symbol.
    pub offset: u64,
    /// This is false for a function that never returns, such as `abort`.
    pub returns: bool,
}

/// The possible destinations of indirect jumps, as a `switch` statement has them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JumpTable {
    /// The addresses of the jump instructions that use the table.
    pub jumps: Vec<u64>,
    /// This is empty if the jumps are tail calls.
    pub destinations: Vec<u64>,
}

/// An optimisation remark: what a compiler said about a line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remark {
    pub at: SourceLine,
    pub pass: String,
    pub kind: RemarkKind,
    pub text: String,
    /// How many times the compiler made this same remark.
    pub count: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum RemarkKind {
    Missed,
    #[default]
    Analysis,
    Passed,
}

/// One contiguous part of a symbol's machine code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub address: u64,
    pub code: Vec<u8>,
    /// The spans cover the piece from its start, with no gaps.
    pub spans: Vec<Span>,
}

impl Piece {
    pub fn holds(&self, address: u64) -> bool {
        address.checked_sub(self.address).is_some_and(|offset| offset < self.code.len() as u64)
    }

    /// Yields each span with the addresses that it covers.
    pub fn ranges(&self) -> impl Iterator<Item = (std::ops::Range<u64>, &Span)> {
        self.spans.iter().scan(self.address, |start, span| {
            let end = start.saturating_add(span.bytes);
            Some((std::mem::replace(start, end)..end, span))
        })
    }
}

/// Consecutive instructions that have the same instance, line and discriminator.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub bytes: u64,
    pub instance: InstanceId,
    pub at: SourceLine,
    pub discriminator: u32,
}

/// One copy of a function in machine code, either inlined at a call site or standing alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Instance {
    pub instantiation: InstantiationId,
    pub inlined_at: Option<CallSite>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallSite {
    /// The caller is always an earlier instance of the same symbol.
    pub caller: InstanceId,
    pub at: SourceLine,
    pub discriminator: u32,
    /// The column of the call, from `DW_AT_call_column`. The file stores the columns in a table of their own.
    #[serde(skip)]
    pub column: Option<NonZeroU32>,
}

/// A function with its generic arguments, if it has any, filled in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Instantiation {
    pub function: FunctionId,
    pub linkage_name: Option<String>,
    /// The generic arguments, such as `<u8>`. This is empty if the linkage name already holds them.
    pub arguments: String,
    /// A pprof file that covers several builds can give one function several start lines. This is the start line of
    /// this instantiation, if it differs from that of the function.
    pub moved_to: Option<NonZeroU32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    /// The name with its scopes, but without parameters or generic arguments.
    pub name: String,
    pub declared: SourceLine,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceFile {
    pub path: String,
    pub source: Source,
    pub compiled: Compiled,
}

/// The evidence for whether a source file has changed since it was compiled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Compiled {
    /// The checksum from DWARF 5's line table.
    pub md5: Option<[u8; 16]>,
    /// The stamp of the binary. Without a checksum, a source file that is newer counts as changed.
    pub binary: Option<FileStamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// No sample is on any of the file's lines.
    NotSampled,
    /// The user asked for a profile without source.
    Withheld,
    /// The path comes from an imported file, which is not trusted to choose the files that callsite reads.
    NotOpened,
    Unreadable(String),
    Text {
        text: String,
        has_changed: bool,
    },
}

impl SourceFile {
    pub fn lines(&self) -> Option<std::str::Lines<'_>> {
        match &self.source {
            Source::Text { text, .. } => Some(text.lines()),
            _ => None,
        }
    }
}

impl SymbolTables {
    pub fn withhold_source(&mut self) {
        for file in &mut self.files {
            if file.lines().is_some() {
                file.source = Source::Withheld;
            }
        }
    }

    pub fn path(&self, file: Option<FileId>) -> Option<&str> {
        file.map(|file| self.files[file].path.as_str())
    }

    /// Yields every line that has code, sampled or not, with its function. A line may be yielded many times.
    pub fn lines_with_code(&self) -> impl Iterator<Item = (FunctionId, SourceLine)> {
        self.symbols.iter().flat_map(move |symbol| {
            let own =
                symbol.pieces.iter().flat_map(|piece| &piece.spans).map(|span| (span.instance, span.at));
            let calls = symbol
                .instances
                .iter()
                .filter_map(|instance| instance.inlined_at)
                .map(|site| (site.caller, site.at));
            own.chain(calls).map(move |(instance, at)| (self.function_of(&symbol.instances[instance]), at))
        })
    }

    pub fn function_of(&self, instance: &Instance) -> FunctionId {
        self.instantiations[instance.instantiation].function
    }
}
