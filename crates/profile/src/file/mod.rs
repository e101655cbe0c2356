//! The profile file: a header, then chunks. `docs/file-format.md` describes it.

pub mod chunk;
mod folder;
mod output;
mod overflow;
mod read;
pub mod temporary;
#[cfg(test)]
mod tests;
mod version_1;
mod write;

pub use folder::Folder;
pub use output::{Output, previous_path};
pub use read::{Contents, parse};
pub use write::Draft;

pub const MAGIC: &[u8; 8] = b"CALLSITE";
const VERSION: u16 = 2;

/// The last field of the header.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Log = 0,
    Finished = 1,
}

fn header(state: State) -> Vec<u8> {
    [MAGIC.as_slice(), &VERSION.to_le_bytes(), &(state as u16).to_le_bytes()].concat()
}

/// Small tables have lower-case tags. They are stored as JSON, so their rows can gain fields. Large tables are stored
/// with postcard, whose rows are fixed. To add to one of those, use a chunk with a new tag or raise `VERSION`.
mod tag {
    use super::chunk::Tag;

    pub const METADATA: Tag = *b"abou";
    pub const THREADS: Tag = *b"thre";
    pub const LABEL_SETS: Tag = *b"labe";
    pub const MODULES: Tag = *b"modu";
    pub const SCRIPT_FUNCTIONS: Tag = *b"scri";
    pub const DEBUG_STATUS: Tag = *b"find";
    pub const LOCATIONS: Tag = *b"LOCA";
    pub const STACKS: Tag = *b"STAC";
    pub const SAMPLES: Tag = *b"SAMP";
    pub const BRANCHES: Tag = *b"BRAN";
    pub const HEAP: Tag = *b"HEAP";
    pub const RESOLVED_LOCATIONS: Tag = *b"PLAC";
    pub const SYMBOLS: Tag = *b"SYMB";
    pub const CALL_COLUMNS: Tag = *b"COLU";
    pub const INSTANTIATIONS: Tag = *b"INST";
    pub const FUNCTIONS: Tag = *b"FUNC";
    pub const FILES: Tag = *b"FILE";
    pub const SOURCES: Tag = *b"SOUR";
    pub const REMARKS: Tag = *b"rema";
    pub const OVERFLOW: Tag = *b"OVER";
    pub const END: Tag = *b"END.";
}
