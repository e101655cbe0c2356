//! Builds a small C program for the unit tests, so that no binary has to be checked in.

use crate::{Binary, Elf, SearchContext};
use callsite_profile::address::ElfAddress;
use object::{Object, ObjectSymbol};
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

pub const SOURCE: &str = include_str!("program.c");

/// The compilers for arm64, each with a linker.
pub const ARM64_GCC: &str = "aarch64-linux-gnu-gcc";
pub const ARM64_CLANG: &str = "clang-22 --target=aarch64-linux-gnu -fuse-ld=lld";

/// The number of the line of `SOURCE` that contains `text`.
pub fn line_of(text: &str) -> u32 {
    SOURCE.lines().position(|line| line.contains(text)).unwrap() as u32 + 1
}

/// `SOURCE`, compiled as `program` in a temporary folder.
pub struct Program {
    folder: tempfile::TempDir,
    /// The file as it was linked, for looking up symbols after the tests have changed it.
    linked: Vec<u8>,
}

impl Program {
    pub fn build() -> Self {
        Self::build_with("cc -O2 -g -fPIE -pie -Wl,--build-id")
    }

    /// `compiler` is a command with its flags.
    pub fn build_with(compiler: &str) -> Self {
        Self::of_source(SOURCE, compiler)
    }

    /// Builds another source than `SOURCE`.
    pub fn of_source(source: &str, compiler: &str) -> Self {
        let mut program = Self { folder: tempfile::tempdir().unwrap(), linked: Vec::new() };
        std::fs::write(program.file("program.c"), source).unwrap();
        program.run(&format!("{compiler} -o program program.c"));
        program.linked = std::fs::read(program.file("program")).unwrap();
        program
    }

    /// Runs a shell command in the program's folder.
    pub fn run(&self, command: &str) {
        let output = Command::new("sh").args(["-c", command]).current_dir(&self.folder).output().unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    pub fn open(&self, name: &str) -> anyhow::Result<Elf> {
        Elf::open(&self.file(name), &self.file(name))
    }

    pub fn binary(&self) -> Binary {
        Binary::new(Arc::new(self.open("program").unwrap()), SearchContext::default())
    }

    /// The addresses of a function, according to the `object` crate.
    pub fn function(&self, name: &str) -> Range<u64> {
        let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*self.linked).unwrap();
        let symbol = file.symbol_by_name(name).unwrap();
        symbol.address()..symbol.address() + symbol.size()
    }

    pub fn entry_of(&self, name: &str) -> ElfAddress {
        ElfAddress(self.function(name).start)
    }
}
