//! Rust names. The legacy mangling keeps a path as it was written, and v0 fills in its types. A
//! method goes under its type in both: `<Map<I, F> as Iterator>::next` is `Map::next`.

use super::Name;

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
    (is_legacy(symbol) || symbol.starts_with("_R"))
        .then(|| rustc_demangle::try_demangle(symbol).ok())?
        .map(|name| format!("{name:#}"))
}

/// `declared` is the name in the debug information, and its generic arguments.
pub fn name(symbol: &str, declared: Option<(&str, &str)>) -> Option<Name> {
    let path = full(symbol)?;
    let (base, arguments) = declared.unwrap_or_default();
    let shortened = |prefer_trait| {
        let mut parts = shorten(&path, prefer_trait);
        // Only the debug information numbers the closures of a legacy name, and only the innermost.
        let last = parts.pop().unwrap_or_default();
        parts
            .iter_mut()
            .filter(|part| part.starts_with("{closure"))
            .for_each(|part| *part = "{closure}".into());
        match base {
            _ if !last.starts_with("{closure") || !base.starts_with('{') => parts.push(last),
            // The body of an `async fn` is that function.
            _ if base.starts_with("{async_fn#") => {}
            _ => parts.push(base.to_owned()),
        }
        parts.join("::")
    };
    let prefers_trait = is_for_any_type(&path, arguments);
    let short = shortened(prefers_trait);
    let has_trait = !prefers_trait && (path.contains(" as ") || path.contains(" for "));
    let lacks_arguments = is_legacy(symbol) && !path.ends_with('>');
    Some(Name {
        at_its_place: short.clone(),
        // The trait tells `Debug::fmt` from `Display::fmt`.
        anywhere: format!("{short} as {}", if has_trait { shortened(true) } else { short.clone() }),
        arguments: if lacks_arguments { arguments.to_owned() } else { String::new() },
        short,
    })
}

/// Whether the type of a method is one of its generic arguments, as in `impl<T> Trait for T` or in a
/// method that a trait provides. The two spell a type's own arguments differently, so those are only
/// looked at to tell `Map<Map<I>>` from `Map<I>`.
fn is_for_any_type(path: &str, arguments: &str) -> bool {
    fn inside(text: &str) -> &str {
        text.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')).unwrap_or_default()
    }
    let [of_type, _, ..] = split(inside(split(path, "::")[0]), " as ")[..] else { return false };
    let outline = |of_type: &str| {
        let of_type = referent(of_type).trim_start_matches("dyn ");
        let start = of_type.find(['<', '[', '*']).map_or(of_type, |end| &of_type[..=end]);
        (start.to_owned(), of_type.matches(start).count())
    };
    of_type.ends_with('}')
        || split(inside(arguments), ", ").into_iter().any(|each| outline(each) == outline(of_type))
}

fn referent(of_type: &str) -> &str {
    match of_type.strip_prefix("&mut ").or(of_type.strip_prefix('&')) {
        Some(rest) => referent(rest),
        None => of_type,
    }
}

/// The parts of `text` between the separators that are outside all brackets.
fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let bytes = text.as_bytes();
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0);
    for (index, byte) in bytes.iter().enumerate() {
        match byte {
            b'<' | b'(' | b'[' | b'{' => depth += 1,
            // The legacy mangling writes the arrow of a function type as `.>`.
            b'>' if matches!(bytes[..index].last(), Some(b'-' | b'.')) => {}
            b'>' | b')' | b']' | b'}' => depth -= 1,
            _ if depth == 0 && index >= start && bytes[index..].starts_with(separator.as_bytes()) => {
                parts.push(&text[start..index]);
                start = index + separator.len();
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}

fn shorten(path: &str, prefer_trait: bool) -> Vec<String> {
    let mut parts = Vec::new();
    for (index, segment) in split(path, "::").into_iter().enumerate() {
        let inside = segment.strip_prefix('<').and_then(|rest| rest.strip_suffix('>'));
        match (inside, inside.and_then(|inside| inside.strip_prefix("impl "))) {
            (_, Some(header)) => match split(header, " for ")[..] {
                [of_trait, of_type, ..] => parts = vec![owner(of_type, Some(of_trait), prefer_trait)],
                _ => parts = vec![owner(header, None, prefer_trait)],
            },
            (Some(inside), _) if index == 0 => match split(inside, " as ")[..] {
                [of_type, of_trait, ..] => parts.push(owner(of_type, Some(of_trait), prefer_trait)),
                _ => parts.push(owner(inside, None, prefer_trait)),
            },
            (Some(_generic_arguments), _) => {}
            (None, _) => parts
                .push(segment.split('<').next().unwrap_or_default().replace("{{", "{").replace("}}", "}")),
        }
    }
    parts
}

/// What a method is filed under: its type or, where that has no name, its trait.
fn owner(of_type: &str, of_trait: Option<&str>, prefer_trait: bool) -> String {
    let plain = |path: &str| shorten(path, false).join("::");
    let referent = referent(of_type);
    let is_path = referent.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && !["fn(", "for<", "unsafe ", "extern "].iter().any(|start| referent.starts_with(start));
    let named = match referent.as_bytes().first() {
        Some(b'[') if split(&referent[1..], ";").len() > 1 => Some("array".to_owned()),
        Some(b'[') => Some("slice".to_owned()),
        Some(b'*') => Some("ptr".to_owned()),
        _ if is_path && (referent.contains("::") || PRIMITIVES.contains(&referent)) => {
            Some(plain(split(referent, " + ")[0]))
        }
        _ => None,
    };
    let reference = &of_type[..of_type.len() - referent.len()];
    match (named, of_trait) {
        (Some(named), None) => format!("{reference}{named}"),
        (Some(named), Some(_)) if !prefer_trait => format!("{reference}{named}"),
        (_, Some(of_trait)) => plain(of_trait),
        (None, None) => of_type.to_owned(),
    }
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
