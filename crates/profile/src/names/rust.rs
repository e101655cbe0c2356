//! Rust names. The legacy mangling keeps a path as it was written, and v0 fills in its types. A
//! method goes under its type in both: `<Map<I, F> as Iterator>::next` is `Map::next`.

use super::{AsyncPart, Name};
use rustc_hash::FxBuildHasher;
use std::borrow::Cow;
use std::fmt::Write;
use std::hash::BuildHasher;

const PRIMITIVES: [&str; 17] = [
    "bool", "char", "str", "f32", "f64", "i8", "i16", "i32", "i64", "i128", "isize", "u8", "u16", "u32",
    "u64", "u128", "usize",
];

fn is_legacy(symbol: &str) -> bool {
    // Without the hash at its end, such a name is one of C++.
    let end = symbol.len().checked_sub(20).and_then(|start| symbol.get(start..));
    let hash = end.and_then(|end| end.strip_prefix("17h")?.strip_suffix('E'));
    symbol.starts_with("_ZN") && hash.is_some_and(|hash| hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

pub fn full(symbol: &str) -> Option<String> {
    let symbol = super::without_clone_suffix(symbol);
    (is_legacy(symbol) || symbol.starts_with("_R")).then(|| rustc_demangle::try_demangle(symbol).ok())?.map(
        |name| {
            let mut text = String::with_capacity(symbol.len());
            // Writing to a string cannot fail.
            let _ = write!(text, "{name:#}");
            text
        },
    )
}

/// `declared` is the name in the debug information, and its generic arguments. `scopes` gives the namespaces around
/// it there, outermost first, and is asked only for a function inside a closure or an async body.
pub fn name(
    symbol: &str,
    declared: Option<(&str, &str)>,
    has_place: bool,
    scopes: impl FnOnce() -> Vec<String>,
) -> Option<Name> {
    let path = full(symbol)?;
    let (base, arguments) = declared.unwrap_or_default();
    let outer_path = path.rsplit_once("::{").map(|(outer, _)| outer).filter(|_| path.ends_with('}'));
    let is_nested = declared.is_some() && split(outer_path.unwrap_or(&path), "::").any(is_closure);
    let scopes = if is_nested { scopes() } else { Vec::new() };
    let is_trait_method = path.contains(" as ") || path.contains(" for ");
    let is_body = !is_nested && is_async_body(base, is_trait_method);
    let shortened =
        |prefer_trait| name_closures(shorten(&path, prefer_trait), base, &scopes, is_trait_method).join("::");
    let prefers_trait = is_for_any_type(&path, arguments);
    // The trait tells `Debug::fmt` from `Display::fmt`.
    let needs_trait = !has_place && !prefers_trait && is_trait_method;
    let lacks_arguments = is_legacy(symbol) && !path.ends_with('>');
    let short = shortened(prefers_trait);
    Some(Name {
        anywhere: needs_trait.then(|| format!("{short} as {}", shortened(true))),
        arguments: if lacks_arguments { arguments.to_owned() } else { String::new() },
        async_part: (is_body || outer_path.is_none())
            .then(|| AsyncPart { path: FxBuildHasher.hash_one(outer_path.unwrap_or(&path)), is_body }),
        ..Name::plain(short)
    })
}

/// Both manglings call async bodies closures too.
fn is_closure(part: &str) -> bool {
    part.starts_with("{closure") || part == "{{closure}}"
}

/// Whether a name in the debug information is that of the whole body of the function around it. The async-trait crate
/// turns the body of a trait's method into its first async block, as people do who box a future by hand.
fn is_async_body(declared: &str, is_trait_method: bool) -> bool {
    declared.starts_with("{async_fn#") || is_trait_method && declared == "{async_block#0}"
}

/// Gives the closures in a path the names that the debug information has for them, and drops those that are the body
/// of an async function. A legacy name does not number its closures, so outer ones are not numbered in either mangling.
fn name_closures<'a>(
    parts: Vec<Cow<'a, str>>,
    base: &'a str,
    scopes: &'a [String],
    is_trait_method: bool,
) -> Vec<Cow<'a, str>> {
    let is_anonymous = |scope: &&String| scope.starts_with("{closure") || scope.starts_with("{async_");
    let mut outer_names = scopes.iter().filter(is_anonymous).map(String::as_str);
    let (last, mut is_outermost, mut named) = (parts.len().saturating_sub(1), true, Vec::new());
    for (index, part) in parts.into_iter().enumerate() {
        if !is_closure(&part) {
            named.push(part);
            continue;
        }
        let declared = if index == last { base } else { outer_names.next().unwrap_or_default() };
        match declared {
            _ if is_async_body(declared, is_trait_method && is_outermost) => {}
            _ if declared.starts_with("{async_") || index == last && declared.starts_with('{') => {
                named.push(declared.into())
            }
            _ if index == last => named.push(part),
            _ => named.push("{closure}".into()),
        }
        is_outermost = false;
    }
    named
}

/// Whether the type of a method is one of its generic arguments, as in `impl<T> Trait for T` or in a
/// method that a trait provides. The two spell a type's own arguments differently, so those are only
/// looked at to tell `Map<Map<I>>` from `Map<I>`.
fn is_for_any_type(path: &str, arguments: &str) -> bool {
    fn inside(text: &str) -> &str {
        text.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')).unwrap_or_default()
    }
    fn outline(of_type: &str) -> &str {
        let of_type = referent(of_type).trim_start_matches("dyn ");
        of_type.find(['<', '[', '*']).map_or(of_type, |end| &of_type[..=end])
    }
    let (of_type, Some(_)) = first_two(inside(first_two(path, "::").0), " as ") else { return false };
    let start = outline(of_type);
    let is_same =
        |other| outline(other) == start && other.matches(start).count() == of_type.matches(start).count();
    of_type.ends_with('}') || split(inside(arguments), ", ").any(is_same)
}

fn referent(of_type: &str) -> &str {
    match of_type.strip_prefix("&mut ").or(of_type.strip_prefix('&')) {
        Some(rest) => referent(rest),
        None => of_type,
    }
}

/// The parts of `text` between the separators that are outside all brackets.
fn split<'a>(text: &'a str, separator: &'a str) -> impl Iterator<Item = &'a str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let Some(end) = find_outside_brackets(text.as_bytes(), separator.as_bytes()) else {
            return Some(text);
        };
        rest = Some(&text[end + separator.len()..]);
        Some(&text[..end])
    })
}

fn find_outside_brackets(text: &[u8], separator: &[u8]) -> Option<usize> {
    let mut depth = 0;
    for (index, byte) in text.iter().enumerate() {
        match byte {
            b'<' | b'(' | b'[' | b'{' => depth += 1,
            // The legacy mangling writes the arrow of a function type as `.>`.
            b'>' if matches!(text[..index].last(), Some(b'-' | b'.')) => {}
            b'>' | b')' | b']' | b'}' => depth -= 1,
            _ if *byte == separator[0] && depth == 0 && text[index..].starts_with(separator) => {
                return Some(index);
            }
            _ => {}
        }
    }
    None
}

fn first_two<'a>(text: &'a str, separator: &'a str) -> (&'a str, Option<&'a str>) {
    let mut parts = split(text, separator);
    (parts.next().unwrap_or_default(), parts.next())
}

/// For a path that is already demangled. It serves C++ too.
pub fn without_arguments(path: &str) -> String {
    shorten(path, false).join("::")
}

fn shorten(path: &str, prefer_trait: bool) -> Vec<Cow<'_, str>> {
    let mut parts = Vec::with_capacity(8);
    for (index, segment) in split(path, "::").enumerate() {
        let inside = segment.strip_prefix('<').and_then(|rest| rest.strip_suffix('>'));
        match (inside, inside.and_then(|inside| inside.strip_prefix("impl "))) {
            (_, Some(header)) => {
                parts.clear();
                parts.push(match first_two(header, " for ") {
                    (of_trait, Some(of_type)) => owner(of_type, Some(of_trait), prefer_trait),
                    (of_type, None) => owner(of_type, None, prefer_trait),
                });
            }
            (Some(inside), _) if index == 0 => {
                let (of_type, of_trait) = first_two(inside, " as ");
                parts.push(owner(of_type, of_trait, prefer_trait));
            }
            (Some(_generic_arguments), _) => {}
            (None, _) => {
                let name = &segment[..segment.bytes().position(|byte| byte == b'<').unwrap_or(segment.len())];
                // The legacy mangling doubles braces.
                let is_doubled = name.starts_with("{{") && name.ends_with("}}");
                parts.push(if is_doubled { &name[1..name.len() - 1] } else { name }.into());
            }
        }
    }
    parts
}

/// What a method is filed under: its type or, where that has no name, its trait.
fn owner<'a>(of_type: &'a str, of_trait: Option<&str>, prefer_trait: bool) -> Cow<'a, str> {
    let plain = |path: &str| Cow::Owned(shorten(path, false).join("::"));
    let referent = referent(of_type);
    let is_path = referent.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && !["fn(", "for<", "unsafe ", "extern "].iter().any(|start| referent.starts_with(start));
    let named = match referent.as_bytes().first() {
        _ if prefer_trait && of_trait.is_some() => None,
        Some(b'[') if first_two(&referent[1..], ";").1.is_some() => Some("array".into()),
        Some(b'[') => Some("slice".into()),
        Some(b'*') => Some("ptr".into()),
        _ if is_path && (referent.contains("::") || PRIMITIVES.contains(&referent)) => {
            Some(plain(first_two(referent, " + ").0))
        }
        _ => None,
    };
    let reference = Cow::Borrowed(&of_type[..of_type.len() - referent.len()]);
    named.map(|named| reference + named).or_else(|| of_trait.map(plain)).unwrap_or(of_type.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_method_goes_under_its_type_or_else_its_trait() {
        for (path, short) in [
            ("<core::iter::Map<I,F> as core::iter::Iterator>::next", "core::iter::Map::next"),
            ("core::num::<impl u32>::wrapping_mul", "u32::wrapping_mul"),
            ("core::slice::<impl [T]>::sort_by_key::{{closure}}", "slice::sort_by_key::{closure}"),
            (
                "core::iter::range::<impl core::iter::Iterator for core::ops::Range<A>>::next",
                "core::ops::Range::next",
            ),
            ("<T as core::convert::Into<U>>::into", "core::convert::Into::into"),
            ("<&a::List as core::iter::IntoIterator>::into_iter", "&a::List::into_iter"),
            ("<[u8; 4] as a::Sum>::sum", "array::sum"),
            ("<fn(u8) -> u8 as a::Call<(u8,)>>::call", "a::Call::call"),
            ("<a::Table<fn() .> u8>>::get::<b::Key<u8>>", "a::Table::get"),
        ] {
            assert_eq!(shorten(path, false).join("::"), short);
        }
    }
}
