//! Matching a name against what a user typed, or against a name from another build.

use super::{rust, without_clone_suffix};
use regex::Regex;
use std::borrow::Cow;
use std::sync::LazyLock;

/// Whether `end` is the last components of `name`, as `rank` is of `records::rank`. Go separates its components with
/// dots and slashes.
pub fn ends_in(name: &str, end: &str) -> bool {
    name.strip_suffix(end).is_some_and(|start| start.ends_with("::") || start.ends_with(['.', '/', '&']))
}

/// Returns the part of a symbol that stays the same from one build to the next. It has no clone suffix, and a Rust
/// symbol is demangled to remove its hash.
pub fn stable_name(symbol: &str) -> String {
    rust::full(symbol).unwrap_or_else(|| without_clone_suffix(symbol).to_owned())
}

/// Whether a short or demangled Rust name is that of a closure or an async block. Both manglings call the body of an
/// `async fn` a closure too.
pub fn is_rust_closure(name: &str) -> bool {
    name.ends_with('}')
}

/// Removes the numbers that compilers give to closures, because they change when a closure is added.
pub fn without_closure_numbers(name: &str) -> Cow<'_, str> {
    static NUMBERS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(#|\$_|\.func|\.gowrap|\.deferwrap|-range|'lambda)[0-9]+(\.[0-9]+)*")
            .expect("the pattern is valid")
    });
    NUMBERS.replace_all(name, "$1")
}

/// Removes the closures and async bodies around a Rust closure, so that `run::{closure}::{closure#0}` becomes
/// `run::{closure#0}`. A saved profile may name an enclosing async body as a closure, or leave it out.
pub fn without_outer_closures(name: &str) -> Cow<'_, str> {
    static OUTER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(::\{(closure|async_[a-z]+#[0-9]+)\})+::\{").expect("the pattern is valid")
    });
    OUTER.replace_all(name, "::{")
}

/// Turns rustc's name for the body of an async function, such as `Disk::store::{async_block#0}`, into the function's.
pub fn without_async_body(name: &str) -> Option<&str> {
    name.strip_suffix("::{async_block#0}").or_else(|| name.strip_suffix("::{async_fn#0}"))
}

/// Returns a key that is equal for all the short names that one function can have in two profiles. Other functions may
/// share the key, so it only selects the candidates for a match.
pub fn matching_key(name: &str) -> Cow<'_, str> {
    if !is_rust_closure(name) {
        return without_closure_numbers(name);
    }
    let innermost = without_outer_closures(name);
    let key = without_closure_numbers(&innermost);
    key.strip_suffix("::{async_block#}").unwrap_or(&key).to_owned().into()
}

#[test]
fn every_spelling_of_an_async_function_has_one_key() {
    for name in ["Disk::store", "Disk::store::{async_block#0}", "Disk::store::{closure}::{async_block#1}"] {
        assert_eq!(matching_key(name), "Disk::store");
    }
    for name in ["run::{closure#1}", "run::{closure}::{closure#0}", "run::{async_block#0}::{closure#0}"] {
        assert_eq!(matching_key(name), "run::{closure#}");
    }
    assert_eq!(matching_key("main.run.func2"), "main.run.func");
}
