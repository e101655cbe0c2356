//! Wasmtime, which compiles WebAssembly. It names a function as `wasm[0]::function[3]::parse`, or by its name alone.

use crate::{JitFunction, Runtime};

pub struct Wasmtime;

impl Runtime for Wasmtime {
    fn name(&self) -> &'static str {
        "Wasmtime"
    }

    fn binaries(&self) -> &'static [&'static str] {
        &["wasmtime", "_libwasmtime"]
    }

    fn jit_function(&self, whole: &str) -> Option<JitFunction> {
        if whole.starts_with("wasmtime_builtin_") || whole.starts_with("signatures[") {
            return Some(JitFunction::of_runtime(whole));
        }
        let (_module, rest) = whole.strip_prefix("wasm[")?.split_once("]::")?;
        if !rest.starts_with("function[") {
            return Some(JitFunction::of_runtime(whole));
        }
        let name = rest.split_once("]::").map_or(whole, |(_index, name)| name);
        Some(JitFunction { signature: whole.to_owned(), ..JitFunction::own(name) })
    }

    fn naming_advice(&self) -> Option<&'static str> {
        Some("Run wasmtime with `--profile=jitdump`.")
    }
}

#[test]
fn trampolines_are_the_runtimes() {
    let parse =
        |name| Wasmtime.jit_function(name).map(|function| (function.name, function.is_runtime)).unwrap();
    assert_eq!(parse("wasm[0]::function[3]::parse"), ("parse".to_owned(), false));
    assert_eq!(parse("wasm[0]::function[3]"), ("wasm[0]::function[3]".to_owned(), false));
    assert!(parse("wasm[0]::array_to_wasm_trampoline[3]").1);
}
