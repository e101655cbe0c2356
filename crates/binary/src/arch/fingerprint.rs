//! A summary of a function's code that leaves out addresses, so that it is the same however the function was linked.

#[derive(Debug, Default)]
pub struct Fingerprint {
    /// A hash of the instructions and of all their operands other than `wide_constants`.
    pub digest: u64,
    /// A hash of the mnemonics in any order, without moves and jumps. It selects the code that may be equivalent.
    pub mnemonics: u64,
    /// The constants that are wide enough for a linker to have written an address or an offset into them.
    pub wide_constants: Vec<i64>,
    /// Whether the code accesses thread-local storage.
    pub uses_thread_pointer: bool,
    /// For each instruction, a hash of its operation without its registers and constants.
    pub operations: Vec<u32>,
}
