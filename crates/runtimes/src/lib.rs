//! What callsite knows about language runtimes: how to read an interpreter's frames, and what a JIT compiler's names mean.
//!
//! Each runtime has a module that implements [`Runtime`]. No other crate knows one runtime from another, and this one
//! does no I/O.

mod interpreter;
mod jvm;
mod python;
mod v8;
mod wasmtime;

pub use interpreter::{Exports, Interpreter, Invocation, Memory, ScriptFrame, ThreadState};

use std::num::NonZeroU32;

const RUNTIMES: [&dyn Runtime; 4] = [&python::CPython, &v8::V8, &jvm::Jvm, &wasmtime::Wasmtime];

pub trait Runtime: Sync {
    /// The name that messages use, and that a profile's modules store.
    fn name(&self) -> &'static str;

    /// The file names of the runtime's own binaries, without `lib`, versions and extensions.
    fn binaries(&self) -> &'static [&'static str];

    /// Interprets a name from a perf map or a jitdump file, if it has a form that this runtime uses.
    fn jit_function(&self, name: &str) -> Option<JitFunction>;

    /// Whether JIT code whose name `jit_function` does not recognise is a stub of the runtime itself.
    fn are_other_names_stubs(&self) -> bool {
        false
    }

    /// Says how to make the runtime name its JIT code. This is `None` if it has no JIT compiler.
    fn naming_advice(&self) -> Option<&'static str> {
        None
    }

    /// The native function that runs scripts, if callsite can read the frames of this runtime's interpreter.
    fn eval_function(&self) -> Option<&'static str> {
        None
    }

    /// Prepares to read frames, if `binary` holds this runtime's interpreter. The error says why that is impossible.
    fn interpreter(&self, _binary: &dyn Exports) -> Option<Result<Box<dyn Interpreter>, String>> {
        None
    }

    /// Adds its scopes to the name of a script's function that starts at `first_line` of `source`.
    fn qualified_name(&self, name: &str, _first_line: u32, _source: &str) -> String {
        name.to_owned()
    }
}

/// What the name of a piece of JIT code says.
#[derive(Debug, Default, PartialEq)]
pub struct JitFunction {
    /// The function's name, which is the same in every tier of the compiler.
    pub name: String,
    /// What tells the function from others with the same name and line, such as its parameters.
    pub signature: String,
    pub file: Option<String>,
    pub line: Option<NonZeroU32>,
    /// Whether the code is part of the runtime or of its standard library.
    pub is_runtime: bool,
    pub line_table: LineTable,
}

/// How to read the line table that a jitdump file has for a piece of code.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LineTable {
    #[default]
    Exact,
    /// The runtime has added this many bytes to each address.
    Shifted(u64),
    /// Its addresses count in the function's bytecode, so they say nothing about the machine code.
    OfBytecode,
}

impl JitFunction {
    fn own(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    fn of_runtime(name: &str) -> Self {
        Self { is_runtime: true, ..Self::own(name) }
    }

    /// Interprets the name of JIT code. `runtime` is the name of the runtime in its process, if that is known.
    pub fn parse(name: &str, runtime: Option<&str>) -> Self {
        let is_stub = || runtime.and_then(named).is_some_and(|runtime| runtime.are_other_names_stubs());
        let recognised = all().find_map(|runtime| runtime.jit_function(name));
        recognised.unwrap_or_else(|| Self { is_runtime: is_stub(), ..Self::own(name) })
    }
}

pub fn all() -> impl Iterator<Item = &'static dyn Runtime> {
    RUNTIMES.into_iter()
}

pub fn named(name: &str) -> Option<&'static dyn Runtime> {
    all().find(|runtime| runtime.name() == name)
}

/// The runtime that a binary with this file name is part of, as with `python3.13t` or `libnode.so.108`.
pub fn of_binary(file_name: &str) -> Option<&'static dyn Runtime> {
    let name = file_name.strip_prefix("lib").unwrap_or(file_name);
    let stem = name.split('.').next()?.trim_end_matches(|character: char| character.is_ascii_digit());
    all().find(|runtime| runtime.binaries().contains(&stem))
}

/// Converts the name that a runtime gives a source file, which may be a `file:` URL, to a path.
pub fn source_path(name: &str) -> String {
    match name.strip_prefix("file://") {
        Some(path) => percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned(),
        None => name.to_owned(),
    }
}

#[test]
fn a_binary_is_known_by_its_whole_stem() {
    let names =
        ["python3.13t", "libpython3.10.so.1.0", "libnode.so.108", "libjvm.so", "nodes", "python-helper"];
    assert_eq!(
        names.map(|name| of_binary(name).map(|runtime| runtime.name())),
        [Some("Python"), Some("Python"), Some("V8"), Some("Java"), None, None]
    );
}

#[test]
fn a_plain_name_is_a_stub_only_in_a_runtime_that_marks_its_functions() {
    let is_runtime = |runtime| JitFunction::parse("Interpreter", runtime).is_runtime;
    assert_eq!([Some("Java"), Some("Wasmtime"), None].map(is_runtime), [true, false, false]);
}
