//! What debug information of any kind says about one symbol, and about the functions in it.

use super::dwarf::DieRef;
use super::gopclntab::GoOrigin;
use callsite_profile::names::Name;
use callsite_profile::{CallSite, SourceLine};
use std::num::NonZeroU32;
use std::{ops::Range, sync::Arc};

#[derive(Default)]
pub struct Body {
    /// The symbol's own function first, and each before those inlined into it.
    pub instances: Vec<BodyInstance>,
    pub lines: Vec<LineRange>,
    pub files: FileNames,
}

pub struct BodyInstance {
    pub origin: Option<Origin>,
    pub inlined_at: Option<CallSite>,
    pub ranges: Vec<Range<u64>>,
}

pub struct LineRange {
    pub range: Range<u64>,
    pub at: SourceLine,
    pub discriminator: u32,
}

/// Paths, by the numbers that one unit uses for them.
pub type FileNames = Arc<[Option<FileName>]>;

pub struct FileName {
    pub path: Arc<str>,
    /// Of the text that was compiled, where the compiler gives it.
    pub md5: Option<[u8; 16]>,
}

/// Where a binary keeps a function's declaration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Dwarf(DieRef),
    Go(GoOrigin),
}

#[derive(Debug, Default)]
pub struct Declaration {
    pub name: Name,
    pub linkage_name: Option<String>,
    pub file: Option<Arc<str>>,
    pub line: Option<NonZeroU32>,
}

impl Body {
    pub fn bare(range: Range<u64>) -> Self {
        Self {
            instances: vec![BodyInstance { origin: None, inlined_at: None, ranges: vec![range] }],
            ..Self::default()
        }
    }
}
