//! The interface for reading the frames of an interpreter from the memory of a stopped thread.

use std::num::NonZeroU32;
use std::rc::Rc;

/// The symbols that a binary exports.
pub trait Exports {
    /// The symbol's address in the ELF file, and the file's bytes from there on. A symbol in `.bss` has no bytes.
    fn symbol(&self, name: &str) -> Option<(u64, &[u8])>;
}

/// The memory of a process that has loaded an interpreter.
pub struct Memory<'a> {
    /// Fills a buffer from an address on, and returns the number of bytes that could be read.
    pub read: &'a dyn Fn(u64, &mut [u8]) -> usize,
    /// What has to be added to an address of the interpreter's ELF file to get its address in the process.
    pub load_bias: u64,
}

/// The address of the interpreter's record of one thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ThreadState(pub u64);

/// One call of the interpreter's native eval function, with the frames that it is running.
#[derive(Debug, PartialEq)]
pub struct Invocation {
    /// The address of a local variable of that call, which tells its native frame.
    pub stack_address: u64,
    /// The frames, innermost first.
    pub frames: Vec<ScriptFrame>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ScriptFrame {
    pub name: Rc<str>,
    /// Whether `name` includes the function's class and its other scopes.
    pub is_qualified: bool,
    pub file: Rc<str>,
    pub first_line: u32,
    /// The line that is running. Some instructions belong to no line.
    pub line: Option<NonZeroU32>,
}

/// Reads the state of one build of an interpreter. Its other threads keep running, so no value in memory is trusted.
pub trait Interpreter: Send + Sync {
    fn threads(&self, memory: &Memory) -> Vec<ThreadState>;

    /// The `stack_address` of a thread's innermost invocation, if it has one. This tells which native thread it is.
    fn stack_address(&self, memory: &Memory, thread: ThreadState) -> Option<u64>;

    /// The invocations of a stopped thread, innermost first. Returns `None` if the thread was changing them.
    fn invocations(&self, memory: &Memory, thread: ThreadState) -> Option<Vec<Invocation>>;

    /// Whether a futex at this address is part of the global interpreter lock (GIL).
    fn is_gil(&self, memory: &Memory, address: u64) -> bool;
}

impl Memory<'_> {
    /// Reads as many of `length` bytes as are mapped.
    pub(crate) fn bytes(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let count = (self.read)(address, &mut bytes);
        bytes.truncate(count);
        bytes
    }

    /// Reads the word at `offset` in the structure at `address`.
    pub(crate) fn field(&self, address: u64, offset: usize) -> Option<u64> {
        word_at(&self.bytes(address.checked_add(offset as u64)?, size_of::<u64>()), 0)
    }
}

pub(crate) fn word_at(bytes: &[u8], offset: usize) -> Option<u64> {
    bytes.get(offset..)?.first_chunk().map(|word| u64::from_le_bytes(*word))
}

pub(crate) fn int_at(bytes: &[u8], offset: usize) -> Option<i32> {
    bytes.get(offset..)?.first_chunk().map(|int| i32::from_le_bytes(*int))
}
