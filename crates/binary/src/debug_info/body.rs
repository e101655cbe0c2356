//! What debug information says about one symbol and the functions in it, in a form that DWARF and Go's table share.

use super::dwarf::DieRef;
use super::gopclntab::GoOrigin;
use callsite_profile::names::Name;
use callsite_profile::{CallSite, SourceLine};
use std::num::NonZeroU32;
use std::{ops::Range, sync::Arc};

/// The inlined instances and the lines of one symbol. Its `FileId`s are indexes into `files`.
#[derive(Default)]
pub struct Body {
    /// The symbol's own function comes first, and each instance comes before those that are inlined into it.
    pub instances: Vec<BodyInstance>,
    pub lines: Vec<LineRange>,
    pub files: FileNames,
}

pub struct BodyInstance {
    /// `None` if the debug information does not say which function this is.
    pub origin: Option<Origin>,
    pub inlined_at: Option<CallSite>,
    pub ranges: Vec<Range<u64>>,
}

/// A run of instructions that belong to one line.
pub struct LineRange {
    pub range: Range<u64>,
    pub at: SourceLine,
    pub discriminator: u32,
}

/// The source files of one compilation unit, indexed by the numbers that the unit uses for them.
pub type FileNames = Arc<[Option<FileName>]>;

#[derive(Clone)]
pub struct FileName {
    pub path: Arc<str>,
    /// The checksum of the text that was compiled, if the compiler recorded one.
    pub md5: Option<[u8; 16]>,
}

/// Where a binary keeps a function's declaration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Dwarf(DieRef),
    Go(GoOrigin),
}

/// A function's name, and where in the source it is declared.
#[derive(Debug, Default)]
pub struct Declaration {
    pub name: Name,
    pub linkage_name: Option<String>,
    pub file: Option<Arc<str>>,
    pub line: Option<NonZeroU32>,
}

impl Body {
    /// The body of code that no debug information describes.
    pub fn without_lines(range: Range<u64>) -> Self {
        Self {
            instances: vec![BodyInstance { origin: None, inlined_at: None, ranges: vec![range] }],
            ..Self::default()
        }
    }
}
