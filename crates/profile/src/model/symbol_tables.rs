//! What the recorded addresses mean: symbols, their instances, functions and source. With these
//! tables a profile needs no binary.

use super::{
    FileId, FileStamp, FunctionId, InstanceId, InstantiationId, LocationId, ModuleId, SymbolId, Table,
};
use serde::{Deserialize, Serialize};
use std::num::NonZeroU32;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SymbolTables {
    /// One for each module of the recording.
    pub modules: Table<ModuleId, DebugInfoStatus>,
    /// One for each location of the recording.
    pub resolved: Table<LocationId, ResolvedLocation>,
    pub symbols: Table<SymbolId, Symbol>,
    pub instantiations: Table<InstantiationId, Instantiation>,
    pub functions: Table<FunctionId, Function>,
    pub files: Table<FileId, SourceFile>,
    pub remarks: Vec<Remark>,
}

/// What was found out about a module.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct DebugInfoStatus {
    /// The file that its debug information came from, which may be the module itself.
    pub debug_file: Option<String>,
    /// The file that its symbols came from, where that is neither of those.
    pub symbol_file: Option<String>,
    /// How the one or the other was found.
    pub found_by: Option<String>,
    /// A `dwz` supplement, a package of split units or the first `.dwo` file.
    pub debug_parts: Vec<String>,
    /// Whether its names came with the profile.
    pub is_named_by_profile: bool,
    pub symbol_table: bool,
    pub compiler: Option<Compiler>,
    /// For a Rust executable, the folder that its own crate was compiled in.
    pub crate_root: Option<String>,
    /// What kept its names from being read in full.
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

/// The start of a location's chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ResolvedLocation {
    pub symbol: SymbolId,
    pub instance: InstanceId,
    pub at: SourceLine,
}

/// Machine code that can be called. Code outside every symbol has one stand-in for each module,
/// with no pieces.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Symbol {
    pub module: ModuleId,
    /// As the symbol table spells it.
    pub linkage_name: Option<String>,
    /// Other symbols at its address: second names, or functions with identical code.
    pub aliases: Vec<String>,
    /// The piece with the entry point, then any that the compiler moved away as cold.
    pub pieces: Vec<Piece>,
    /// The first stands alone, and the others are inlined into it.
    pub instances: Table<InstanceId, Instance>,
    pub references: References,
}

/// What a symbol's code refers to outside itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct References {
    /// In order of address.
    pub targets: Vec<Target>,
    pub jump_tables: Vec<JumpTable>,
}

/// A function that is called or jumped to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// Its own, or that of the stub or the GOT slot that leads to it.
    pub address: u64,
    /// As the symbol table spells it.
    pub name: String,
    pub offset: u64,
    pub returns: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JumpTable {
    pub jumps: Vec<u64>,
    /// None for jumps that are tail calls.
    pub destinations: Vec<u64>,
}

/// What a compiler said about a line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remark {
    pub at: SourceLine,
    pub pass: String,
    pub kind: RemarkKind,
    pub text: String,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub address: u64,
    pub code: Vec<u8>,
    /// These cover the piece from its start, with no gaps.
    pub spans: Vec<Span>,
}

impl Piece {
    pub fn holds(&self, address: u64) -> bool {
        address.checked_sub(self.address).is_some_and(|offset| offset < self.code.len() as u64)
    }

    /// Each span with its addresses.
    pub fn ranges(&self) -> impl Iterator<Item = (std::ops::Range<u64>, &Span)> {
        self.spans.iter().scan(self.address, |start, span| {
            let end = start.saturating_add(span.bytes);
            Some((std::mem::replace(start, end)..end, span))
        })
    }
}

/// A run of instructions with the same chain.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub bytes: u64,
    pub instance: InstanceId,
    pub at: SourceLine,
    pub discriminator: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Instance {
    pub instantiation: InstantiationId,
    pub inlined_at: Option<CallSite>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallSite {
    /// Always an earlier instance of the same symbol.
    pub caller: InstanceId,
    pub at: SourceLine,
    pub discriminator: u32,
}

/// A function with its generic arguments, if it has any, filled in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Instantiation {
    pub function: FunctionId,
    pub linkage_name: Option<String>,
    /// Such as `<u8>`. Empty where the linkage name holds them.
    pub arguments: String,
    /// Where a pprof file of several builds starts it on another line than its function.
    pub moved_to: Option<NonZeroU32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    /// With its scopes, and without parameters or generic arguments.
    pub name: String,
    pub declared: SourceLine,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceFile {
    pub path: String,
    pub source: Source,
    pub compiled: Compiled,
}

/// What tells whether a file is still what was compiled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Compiled {
    pub md5: Option<[u8; 16]>,
    pub binary: Option<FileStamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// No sample is on any of its lines.
    NotSampled,
    /// The user asked for a profile without source.
    Withheld,
    /// The file that named it was not made here, and is not trusted to choose what is read.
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
        self.files
            .iter_mut()
            .filter(|file| file.lines().is_some())
            .for_each(|file| file.source = Source::Withheld);
    }

    pub fn path(&self, file: Option<FileId>) -> Option<&str> {
        file.map(|file| self.files[file].path.as_str())
    }

    /// Every line that has code, sampled or not, with its function. A line may come many times.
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
