//! Compiles this crate a second time, with `--cfg preload`, into the shared library that `lib.rs` embeds.
//!
//! Stable Cargo cannot make one crate depend on another's shared library, so this script calls the compiler itself.

use std::env::var_os;
use std::path::PathBuf;
use std::process::Command;

#[rustfmt::skip]
const FLAGS: [&str; 12] = [
    "--crate-name=callsite_heap", "--crate-type=cdylib", "--edition=2024", "--cfg=preload",
    "-Copt-level=3", "-Cpanic=abort", "-Clto", "-Cstrip=debuginfo",
    // CPU samples that fall into the library must be unwound too.
    "-Cforce-unwind-tables",
    // The program's own C library is the one to use, even if callsite is linked statically.
    "-Ctarget-feature=-crt-static",
    // A symbol that nothing defines would otherwise be noticed only by the program that loads the library.
    "-Clink-arg=-Wl,-z,defs",
    "-Dclippy::undocumented_unsafe_blocks",
];

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-check-cfg=cfg(preload)");
    let required = |name| var_os(name).unwrap_or_else(|| panic!("Cargo did not set {name}"));
    // Under `cargo clippy`, the wrapper is the linter, which then checks the library's code too.
    let wrapper = var_os("RUSTC_WORKSPACE_WRAPPER").filter(|wrapper| !wrapper.is_empty());
    let mut words = wrapper.into_iter().chain([required("RUSTC")]);
    let mut rustc = Command::new(words.next().expect("there is a compiler"));
    rustc.args(words).arg("src/lib.rs").args(FLAGS).arg("--target").arg(required("TARGET"));
    rustc.arg("-o").arg(PathBuf::from(required("OUT_DIR")).join("preload.so"));
    if let Some(linker) = var_os("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={}", linker.display()));
    }
    assert!(rustc.status().expect("cannot run rustc").success(), "cannot build the preloaded library");
}
