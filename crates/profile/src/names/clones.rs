//! The suffixes that compilers add to a symbol to name a piece or a specialised copy of a function, such as `.cold`,
//! `.constprop.0` and `.avx2`.

/// The suffixes that optimisation passes and LTO add.
#[rustfmt::skip]
const PASS_SUFFIXES: [&str; 15] = [
    "cold", "constprop", "isra", "part", "lto_priv", "localalias", "clone", "llvm", "specialized", "__uniq",
    "__part", "eh", "warm", "argprom", "_omp_fn",
];

/// The suffixes that the attributes `target_clones` and `target` add, apart from the AVX family.
#[rustfmt::skip]
const TARGET_SUFFIXES: [&str; 21] = [
    "default", "ifunc", "cmov", "mmx", "popcnt", "sse", "sse2", "sse3", "ssse3", "sse4", "sse4a", "fma",
    "fma4", "xop", "bmi", "bmi2", "aes", "pclmul", "gfni", "f16c", "vpclmulqdq",
];

/// Removes all clone suffixes, so that `parse.part.1.cold` becomes `parse`.
pub fn without_clone_suffix(mut symbol: &str) -> &str {
    while let Some((rest, suffix)) = symbol.rsplit_once('.').filter(|(rest, _)| !rest.is_empty()) {
        let is_number = !suffix.is_empty() && suffix.bytes().all(|byte| byte.is_ascii_digit());
        let is_llvm_hash = rest.ends_with(".llvm");
        if !(is_number || is_llvm_hash || PASS_SUFFIXES.contains(&suffix) || is_target_suffix(rest, suffix)) {
            break;
        }
        symbol = rest;
    }
    symbol
}

/// Whether `suffix` names the CPU features for which a copy of `function` was compiled.
fn is_target_suffix(function: &str, suffix: &str) -> bool {
    // Several features are joined by `_`, and gcc writes `sse4.2` as `sse4_2`.
    let feature = suffix.split('_').next().unwrap_or(suffix);
    let is_avx = feature
        .strip_prefix("avx")
        .is_some_and(|kind| kind.is_empty() || kind == "vnni" || kind.starts_with(['1', '2', '5']));
    let is_known = TARGET_SUFFIXES.contains(&feature)
        || is_avx
        || suffix.starts_with("arch_")
        || suffix.starts_with("_M");
    // In Go, `main.fma` and `crypto/sha256.avx2` are whole names.
    is_known && function != "main" && !function.contains(['/', ' '])
}

/// Returns the suffix that says which piece or copy of its function a symbol is. The suffixes that only make a name
/// unique, such as LTO's `.llvm.123`, are left out.
pub fn clone_suffix(symbol: &str) -> &str {
    let mut suffix = &symbol[without_clone_suffix(symbol).len()..];
    for marker in [".llvm.", ".lto_priv.", ".__uniq."] {
        if let Some((before, _)) = suffix.split_once(marker) {
            suffix = before;
        }
    }
    suffix
}

/// Adds the clone suffix of `symbol` to the name of its function. A JIT name was never shortened, so it gets none.
pub fn with_clone_suffix(name: String, symbol: Option<&str>) -> String {
    match symbol {
        Some(symbol) if symbol != name => name + clone_suffix(symbol),
        _ => name,
    }
}

#[test]
fn a_suffix_is_added_once() {
    assert_eq!(with_clone_suffix("parse".into(), Some("parse.cold.llvm.12")), "parse.cold");
    assert_eq!(with_clone_suffix("Tree.clone".into(), Some("Tree.clone")), "Tree.clone");
}
