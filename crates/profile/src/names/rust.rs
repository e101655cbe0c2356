//! Short names for Rust functions.
//!
//! rustc has two manglings. The legacy one keeps a path as it was written, and v0 fills in its generic arguments. Both
//! give the same short name here, in which a method is listed under its type: `<Map<I, F> as Iterator>::next` becomes
//! `Map::next`.

use super::{AsyncPart, AsyncRole, Name};
use rustc_hash::FxBuildHasher;
use std::borrow::Cow;
use std::fmt::Write;
use std::hash::BuildHasher;

const PRIMITIVES: [&str; 17] = [
    "bool", "char", "str", "f32", "f64", "i8", "i16", "i32", "i64", "i128", "isize", "u8", "u16", "u32",
    "u64", "u128", "usize",
];

/// The name that the debug information gives to the first async block in a function.
const FIRST_ASYNC_BLOCK: &str = "{async_block#0}";

/// A legacy symbol differs from a C++ one only in its last component, which is `h` and a hash.
fn is_legacy(symbol: &str) -> bool {
    const HASH_LENGTH: usize = "17h0123456789abcdefE".len();
    let end = symbol.len().checked_sub(HASH_LENGTH).and_then(|start| symbol.get(start..));
    let hash = end.and_then(|end| end.strip_prefix("17h")?.strip_suffix('E'));
    symbol.starts_with("_ZN") && hash.is_some_and(|hash| hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Demangles a symbol, without its hash. Returns `None` if it is not a Rust symbol.
pub fn full(symbol: &str) -> Option<String> {
    let symbol = super::without_clone_suffix(symbol);
    if !is_legacy(symbol) && !symbol.starts_with("_R") {
        return None;
    }
    let demangled = rustc_demangle::try_demangle(symbol).ok()?;
    let mut text = String::with_capacity(symbol.len());
    // Writing to a string cannot fail.
    let _ = write!(text, "{demangled:#}");
    Some(text)
}

/// Names a function from its symbol. Returns `None` if that is not a Rust symbol.
///
/// `declared` is the function's `DW_AT_name`, split into the name and its generic arguments. `scopes` returns the
/// enclosing namespaces, outermost first. It is called only for an async block, and for a function inside a closure or
/// an async body.
pub fn name(
    symbol: &str,
    declared: Option<(&str, &str)>,
    has_line: bool,
    scopes: impl FnOnce() -> Vec<String>,
) -> Option<Name> {
    let path = full(symbol)?;
    let (base, arguments) = declared.unwrap_or_default();
    // If this function is a closure or an async body, `parent` is the path of the function around it.
    let parent = path.ends_with('}').then(|| path.rsplit_once("::{")).flatten().map(|(parent, _)| parent);
    let is_nested =
        declared.is_some() && path.contains('{') && split(parent.unwrap_or(&path), "::").any(is_closure);
    let names_trait = path.contains(" as ") || path.contains(" for ");
    let needs_scopes = is_nested || base == FIRST_ASYNC_BLOCK && !names_trait;
    let scopes = if needs_scopes { scopes() } else { Vec::new() };
    let is_trait_method = names_trait || is_in_default_method(&scopes);

    let shortened =
        |prefer_trait| name_closures(shorten(&path, prefer_trait), base, &scopes, is_trait_method).join("::");
    let prefers_trait = is_generic_over_self(&path, arguments);
    let short = shortened(prefers_trait);
    // Without a declaration line, only the trait tells `Debug::fmt` from `Display::fmt`.
    let needs_trait = !has_line && !prefers_trait && names_trait;
    let lacks_arguments = is_legacy(symbol) && !path.ends_with('>');

    let role = match parent {
        None => Some(AsyncRole::Wrapper),
        Some(_) if is_nested => None,
        Some(_) => async_body_role(base, is_trait_method),
    };
    // A v0 path has the implementing type in it, but a default method is one function for all those types.
    let written_path = if prefers_trait { &short } else { parent.unwrap_or(&path) };
    Some(Name {
        global_key: needs_trait.then(|| format!("{short} as {}", shortened(true))),
        arguments: if lacks_arguments { arguments.to_owned() } else { String::new() },
        async_part: role.map(|role| AsyncPart { path: FxBuildHasher.hash_one(written_path), role }),
        ..Name::plain(short)
    })
}

/// Whether a component of a demangled path is a closure. Both manglings call async bodies closures too.
fn is_closure(component: &str) -> bool {
    component.starts_with("{closure") || component == "{{closure}}"
}

/// Whether a DWARF namespace is that of a closure or an async body.
fn is_anonymous_scope(scope: &str) -> bool {
    scope.starts_with("{closure") || scope.starts_with("{async_")
}

/// Whether these are the DWARF namespaces of a closure in a trait's default method.
///
/// A legacy symbol spells a default method just as it does an inherent one. In DWARF, an inherent method is inside
/// `{impl#0}`, a free function is inside its module, and a default method is inside its trait. Only the capital letter
/// of the trait's name tells it from a module.
fn is_in_default_method(scopes: &[String]) -> bool {
    let end = scopes.iter().position(|scope| is_anonymous_scope(scope)).unwrap_or(scopes.len());
    matches!(&scopes[..end], [_crate, .., owner, _method] if owner.starts_with(char::is_uppercase))
}

/// Returns a role if the function with this `DW_AT_name` is the whole body of the function around it. The async-trait
/// crate moves the body of a trait's method into its first async block, as people do who box a future by hand.
fn async_body_role(declared: &str, is_trait_method: bool) -> Option<AsyncRole> {
    if declared.starts_with("{async_fn#") {
        Some(AsyncRole::FnBody)
    } else if is_trait_method && declared == FIRST_ASYNC_BLOCK {
        Some(AsyncRole::BlockBody)
    } else {
        None
    }
}

/// Gives the closures in a path the names that the debug information has for them, and drops those that are the body
/// of an async function. The legacy mangling does not number closures, so the outer ones lose their numbers in v0 too.
fn name_closures<'a>(
    components: Vec<Cow<'a, str>>,
    base: &'a str,
    scopes: &'a [String],
    is_trait_method: bool,
) -> Vec<Cow<'a, str>> {
    let mut outer_names = scopes.iter().map(String::as_str).filter(|scope| is_anonymous_scope(scope));
    let last = components.len().saturating_sub(1);
    let mut is_outermost = true;
    let mut named = Vec::new();
    for (index, component) in components.into_iter().enumerate() {
        if !is_closure(&component) {
            named.push(component);
            continue;
        }
        let is_last = index == last;
        let declared = if is_last { base } else { outer_names.next().unwrap_or_default() };
        let is_async_body = async_body_role(declared, is_trait_method && is_outermost).is_some();
        is_outermost = false;
        if is_async_body {
            continue;
        }
        if declared.starts_with("{async_") || is_last && declared.starts_with('{') {
            named.push(declared.into());
        } else if is_last {
            named.push(component);
        } else {
            named.push("{closure}".into());
        }
    }
    named
}

/// Whether a method's `Self` type is one of its generic arguments, as in `impl<T> Trait for T` or in a trait's default
/// method.
///
/// The path and the arguments spell a type's own arguments differently. So two types are compared by their outermost
/// name, and by how often that name occurs, which tells `Map<Map<I>>` from `Map<I>`.
fn is_generic_over_self(path: &str, arguments: &str) -> bool {
    fn outermost_name(full_type: &str) -> &str {
        let full_type = referent(full_type).trim_start_matches("dyn ");
        full_type.find(['<', '[', '*']).map_or(full_type, |end| &full_type[..=end])
    }
    let qualifier = inside_angle_brackets(first_two(path, "::").0).unwrap_or_default();
    let (self_type, Some(_trait)) = first_two(qualifier, " as ") else { return false };
    let name = outermost_name(self_type);
    let is_self = |other| {
        outermost_name(other) == name && other.matches(name).count() == self_type.matches(name).count()
    };
    // A closure's type cannot be named, so only a generic impl can apply to it.
    self_type.ends_with('}') || split(inside_angle_brackets(arguments).unwrap_or_default(), ", ").any(is_self)
}

fn inside_angle_brackets(text: &str) -> Option<&str> {
    text.strip_prefix('<')?.strip_suffix('>')
}

/// Removes every leading `&` and `&mut` from a type.
fn referent(full_type: &str) -> &str {
    match full_type.strip_prefix("&mut ").or(full_type.strip_prefix('&')) {
        Some(rest) => referent(rest),
        None => full_type,
    }
}

/// Splits `text` at the separators that are outside all brackets.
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
    // Most bytes are parts of identifiers. They are passed over first, which is much faster than the `match`.
    let punctuation =
        text.iter().enumerate().filter(|(_, byte)| **byte != b'_' && !byte.is_ascii_lowercase());
    for (index, byte) in punctuation {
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

/// Returns the first two parts that `split` gives.
fn first_two<'a>(text: &'a str, separator: &'a str) -> (&'a str, Option<&'a str>) {
    let mut parts = split(text, separator);
    (parts.next().unwrap_or_default(), parts.next())
}

/// Removes the generic arguments from a path that is already demangled. This works for C++ names too.
pub fn without_arguments(path: &str) -> String {
    shorten(path, false).join("::")
}

/// Returns the components of a demangled path, without generic arguments and with each `impl` replaced by its `owner`.
fn shorten(path: &str, prefer_trait: bool) -> Vec<Cow<'_, str>> {
    let mut components = Vec::with_capacity(8);
    for (index, component) in split(path, "::").enumerate() {
        let Some(inside) = inside_angle_brackets(component) else {
            let name =
                &component[..component.bytes().position(|byte| byte == b'<').unwrap_or(component.len())];
            // The legacy mangling doubles braces, as in `{{closure}}`.
            let is_doubled = name.starts_with("{{") && name.ends_with("}}");
            components.push(if is_doubled { &name[1..name.len() - 1] } else { name }.into());
            continue;
        };
        if let Some(header) = inside.strip_prefix("impl ") {
            // In `module::<impl Trait for Type>::method`, the module that holds the impl is of no interest.
            components.clear();
            components.push(match first_two(header, " for ") {
                (trait_path, Some(self_type)) => owner(self_type, Some(trait_path), prefer_trait),
                (self_type, None) => owner(self_type, None, prefer_trait),
            });
        } else if index == 0 {
            // This is `<Type as Trait>::method`. Later in a path, angle brackets hold only generic arguments.
            let (self_type, trait_path) = first_two(inside, " as ");
            components.push(owner(self_type, trait_path, prefer_trait));
        }
    }
    components
}

/// Returns the scope that a method is listed under. That is its type or, if the type has no name, its trait.
fn owner<'a>(self_type: &'a str, trait_path: Option<&str>, prefer_trait: bool) -> Cow<'a, str> {
    let referent = referent(self_type);
    let is_path = referent.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && !["fn(", "for<", "unsafe ", "extern "].iter().any(|start| referent.starts_with(start));
    let type_name: Option<Cow<str>> = match referent.as_bytes().first() {
        _ if prefer_trait && trait_path.is_some() => None,
        Some(b'[') if first_two(&referent[1..], ";").1.is_some() => Some("array".into()),
        Some(b'[') => Some("slice".into()),
        Some(b'*') => Some("ptr".into()),
        // A name without a path is a primitive type or a type parameter.
        _ if is_path && (referent.contains("::") || PRIMITIVES.contains(&referent)) => {
            Some(without_arguments(first_two(referent, " + ").0).into())
        }
        _ => None,
    };
    let ampersands = Cow::Borrowed(&self_type[..self_type.len() - referent.len()]);
    match (type_name, trait_path) {
        (Some(type_name), _) => ampersands + type_name,
        (None, Some(trait_path)) => without_arguments(trait_path).into(),
        (None, None) => self_type.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_in_a_trait_method_is_the_first_async_block_the_body() {
        let short = |owner: &str| {
            let scopes = || ["app", owner, "run"].map(String::from).to_vec();
            let symbol = "_ZN3app5Store3run28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE";
            name(symbol, Some((FIRST_ASYNC_BLOCK, "")), true, scopes).unwrap().short
        };
        assert_eq!(short("Store"), "app::Store::run");
        assert_eq!(["{impl#0}", "store"].map(short), ["app::Store::run::{async_block#0}"; 2]);
    }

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
