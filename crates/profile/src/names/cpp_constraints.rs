//! Simplifying the symbols that hold C++20 constraints.
//!
//! clang 18 and gcc 14 mangle concepts and requires-clauses, and `cpp_demangle` cannot parse most of them. A short name
//! needs only the scopes and the function's own name. So the symbol is rewritten, step by step, into others that keep
//! those parts but have different template arguments and parameters.

use regex::{Captures, Regex};
use std::ops::Range;
use std::sync::LazyLock;

/// How many occurrences of `Q`, which starts a requires-clause, are tried as the place to cut a symbol.
const MAX_CUTS: usize = 8;

/// Patterns of the Itanium mangling with their replacements, in the order in which they are applied.
static REWRITES: LazyLock<[(Regex, &str); 5]> = LazyLock::new(|| {
    [
        // A template parameter's declaration is dropped. The concept or type that it names becomes one more argument.
        (r"(Tp)*(Ty|T[kn](?<rest>[0-9A-Za-z]))", "$rest"),
        // A template template parameter's declaration is a list, so it becomes an argument pack.
        (r"(Tp)*Tt(?<rest>[0-9A-Za-z]*?E)", "J$rest"),
        // A parameter of an enclosing template becomes the first parameter of this one.
        (r"TL[0-9]+_[0-9]*_", "T_"),
        // The `F` that marks a constrained friend is dropped.
        (r"(?<before>E|_)F(?<name>[0-9]+[A-Za-z_]|[a-z]{2}[EI])", "$before$name"),
        // The new arguments shift the parameters' numbers, so a parameter may now refer to itself. Each becomes a
        // vendor type called `T`.
        (r"T[0-9]*_", "u1T"),
    ]
    .map(|(pattern, replacement)| (Regex::new(pattern).expect("the pattern is valid"), replacement))
});

/// Returns symbols to try in place of one that does not demangle, starting with the least changed.
pub fn simpler_symbols(symbol: &str) -> Vec<String> {
    let mut candidates = Vec::new();
    if !symbol.starts_with("_Z") {
        return candidates;
    }
    let mut simplest = symbol.to_owned();
    for (pattern, replacement) in REWRITES.iter() {
        let simpler = replace_outside_identifiers(&simplest, pattern, replacement);
        if simpler != simplest {
            candidates.push(simpler.clone());
            simplest = simpler;
        }
    }
    // A requires-clause that follows the function's own name can be cut off with all that comes after it. In a local
    // name, which starts with `_ZZ`, the cut could remove the name itself.
    if !simplest.starts_with("_ZZ") {
        for (cut, _) in simplest.match_indices('Q').take(MAX_CUTS) {
            // Each `E` closes a list that the cut left open, and `vv` is the signature `void()`.
            candidates.extend(["", "Evv", "EEvv"].map(|end| [&simplest[..cut], end].concat()));
        }
    }
    candidates
}

/// Replaces every match except those that start inside an identifier, as `Ty` does in `4Type`.
fn replace_outside_identifiers(symbol: &str, pattern: &Regex, replacement: &str) -> String {
    let identifiers = identifiers(symbol);
    let replace = |found: &Captures| {
        let start = found.get(0).map_or(0, |whole| whole.start());
        let previous = identifiers[..identifiers.partition_point(|range| range.start <= start)].last();
        let is_in_identifier = previous.is_some_and(|range| range.contains(&start));
        let mut text = String::new();
        found.expand(if is_in_identifier { "$0" } else { replacement }, &mut text);
        text
    };
    pattern.replace_all(symbol, replace).into_owned()
}

/// Finds the identifiers in a symbol, in order. Some of the ranges are empty.
fn identifiers(symbol: &str) -> Vec<Range<usize>> {
    // An identifier follows its length. The other alternatives match the numbers that are not lengths.
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"S[0-9A-Z]*_|TL[0-9]+_[0-9]*_|(T|A|Dv|Ut|fp)[0-9]+_|fL[0-9]+p|L[a-z]n?[0-9]+|[CD][0-5]|(?<length>[1-9][0-9]*)")
            .expect("the pattern is valid")
    });
    let (mut identifiers, mut position) = (Vec::new(), 0);
    while symbol.is_char_boundary(position)
        && let Some(found) = NUMBER.captures_at(symbol, position)
    {
        let start = found.get(0).map_or(symbol.len(), |whole| whole.end());
        let length = found.name("length").and_then(|length| length.as_str().parse().ok()).unwrap_or(0);
        // A lambda's number, as in `UlvE0_`, and the value of an enum, as in `L4Mode2E`, are followed by `_` or `E`.
        let rest = &symbol[start..];
        let is_identifier =
            rest.len() >= length && !["_cl", "_E", "EE"].iter().any(|end| rest.starts_with(end));
        position = if is_identifier { start + length } else { start };
        identifiers.push(start..position);
    }
    identifiers
}
