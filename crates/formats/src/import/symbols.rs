//! Function names from symbols that another tool has printed, which may be mangled, demangled or halfway between.

use callsite_profile::names::{Name, is_mangled, without_clone_suffix};

/// Escapes of Rust's legacy mangling. Every escaped path has at least one of these.
const RUST_ESCAPES: [&str; 6] = ["$LT$", "$GT$", "$RF$", "$LP$", "$u20$", "$u7b$"];
const RUST_HASH_DIGITS: usize = 16;

/// Removes the offset from `work+0xf3`.
pub fn without_offset(symbol: &str) -> &str {
    match symbol.rsplit_once("+0x") {
        Some((name, offset)) if offset.bytes().all(|byte| byte.is_ascii_hexdigit()) => name,
        _ => symbol,
    }
}

/// Returns the function's name, and its linkage name if the symbol is mangled.
pub fn parse_symbol(symbol: &str) -> (Name, Option<String>) {
    if is_mangled(symbol) {
        let symbol = symbol.split_once("@@").map_or(symbol, |(symbol, _version)| symbol);
        return (Name::of_symbol(symbol), Some(symbol.to_owned()));
    }
    // Mach-O starts every symbol with one more underscore.
    if let Some(symbol) = symbol.strip_prefix('_').filter(|symbol| is_mangled(symbol))
        && let Some(name) = demangle(symbol)
    {
        return (name, Some(symbol.to_owned()));
    }
    if RUST_ESCAPES.iter().any(|escape| symbol.contains(escape)) {
        let (path, hash) = split_rust_hash(without_clone_suffix(symbol));
        let mangled = mangle_rust(path, hash.unwrap_or(&"0".repeat(RUST_HASH_DIGITS)));
        if let Some(name) = demangle(&mangled) {
            return (name, hash.and(Some(mangled)));
        }
    }
    (Name::plain(split_rust_hash(symbol).0), None)
}

fn demangle(symbol: &str) -> Option<Name> {
    Some(Name::of_symbol(symbol)).filter(|name| name.short != without_clone_suffix(symbol))
}

/// Splits off the hash that `perf` and older Rust tools leave at the end of a legacy Rust name.
fn split_rust_hash(name: &str) -> (&str, Option<&str>) {
    match name.rsplit_once("::h") {
        Some((path, hash))
            if hash.len() == RUST_HASH_DIGITS && hash.bytes().all(|byte| byte.is_ascii_hexdigit()) =>
        {
            (path, Some(hash))
        }
        _ => (name, None),
    }
}

/// Restores the legacy Rust symbol of a path that a C++ demangler has split up but left escaped, so that the Rust
/// demangler can decode it.
fn mangle_rust(path: &str, hash: &str) -> String {
    let segments = String::from_iter(path.split("::").map(|segment| format!("{}{segment}", segment.len())));
    format!("_ZN{segments}17h{hash}E")
}

#[test]
fn a_symbol_is_demangled_however_far_another_tool_got() {
    for (symbol, expected) in [
        ("__ZN3foo3barEv", "foo::bar"),
        ("_ZN3foo3barEv@@LIB_1.0", "foo::bar"),
        ("__Reset", "__Reset"),
        ("app::rank::h0123456789abcdef", "app::rank"),
        (
            "_$LT$alloc..vec..Vec$LT$T$GT$$u20$as$u20$core..ops..Drop$GT$::drop::h0123456789abcdef",
            "alloc::vec::Vec::drop",
        ),
        ("core::ptr::drop_in_place$LT$alloc..string..String$GT$", "core::ptr::drop_in_place"),
        ("app::main::_$u7b$$u7b$closure$u7d$$u7d$", "app::main::{closure}"),
        ("App$$Lambda$12.run", "App$$Lambda$12.run"),
    ] {
        assert_eq!(parse_symbol(symbol).0.short, expected);
    }
}
