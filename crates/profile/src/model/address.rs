//! The three spaces that a number can name code in. Mixing them up works with some linkers and
//! gives wrong names with others, so each has a type.

/// An address in a running process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessAddress(pub u64);

/// A position in the file that a process mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileOffset(pub u64);

/// An address as the ELF file, its symbols and its debug information state it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ElfAddress(pub u64);
