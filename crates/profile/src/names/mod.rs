//! Function names, from the symbols that compilers write to the names that reports show.
//!
//! A function has three kinds of name. Its *linkage name* is its symbol, which may be mangled. Its *full name* is that
//! symbol demangled, with parameters and generic arguments. Its *short name* keeps the scopes, but has no parameters,
//! generic arguments, hash or clone suffix.

mod clones;
mod cpp;
mod cpp_constraints;
mod event;
pub mod library_paths;
mod matching;
mod rust;

pub use clones::{clone_suffix, with_clone_suffix, without_clone_suffix};
pub use event::{distinct_events, event_name, is_same_event};
pub use matching::{
    ends_in, is_rust_closure, matching_key, stable_name, without_async_body, without_closure_numbers,
    without_outer_closures,
};

/// The end of the name of a PLT stub, as in `memcpy@plt`.
pub const PLT_SUFFIX: &str = "@plt";

/// The end of the name of an IFUNC resolver, which chooses one of the copies that `target_clones` makes of a function.
pub const RESOLVER_SUFFIX: &str = ".resolver";

/// A function's short name, with the keys that decide which other copies of code are the same function.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Name {
    pub short: String,
    /// The generic arguments, such as `<u8>`. This is empty if the linkage name holds them.
    pub arguments: String,
    /// The result of [`Name::local_key`], if that is not the short name.
    pub local_key: Option<String>,
    /// The result of [`Name::global_key`], if that is not the short name.
    pub global_key: Option<String>,
    pub async_part: Option<AsyncPart>,
}

/// One of the two functions that rustc makes of an async function: the wrapper that returns the future, or the body
/// that runs when the future is polled. The programmer wrote one function, so the symbolizer merges the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsyncPart {
    /// A hash of the path of the function that the programmer wrote. It is the same for both parts.
    pub path: u64,
    pub role: AsyncRole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AsyncRole {
    /// A name does not show whether a function returns a future, so every Rust function but a closure has this role.
    Wrapper,
    /// The body of an `async fn`.
    FnBody,
    /// The async block that the async-trait crate puts the body of a method in.
    BlockBody,
}

impl AsyncPart {
    pub fn is_body(&self) -> bool {
        self.role != AsyncRole::Wrapper
    }
}

impl Name {
    /// Takes a name as it is, without demangling or shortening it.
    pub fn plain(name: impl Into<String>) -> Self {
        Self { short: name.into(), ..Self::default() }
    }

    /// Identifies the function among those that are declared on the same source line. All instantiations of a generic
    /// function have the same key.
    pub fn local_key(&self) -> &str {
        self.local_key.as_ref().unwrap_or(&self.short)
    }

    /// Identifies a function whose declaration line is unknown. As far as a name allows, overloads have different keys
    /// and the instantiations of a generic function have the same one.
    pub fn global_key(&self) -> &str {
        self.global_key.as_ref().unwrap_or(&self.short)
    }

    /// Names a function from its entry in a symbol table.
    pub fn of_symbol(symbol: &str) -> Self {
        // A stub or a resolver is named after the function that it leads to, but is no part of that function.
        for suffix in [PLT_SUFFIX, RESOLVER_SUFFIX] {
            if let Some(target) = symbol.strip_suffix(suffix) {
                let target = Self::of_symbol(target);
                return Self {
                    global_key: target.global_key.map(|key| key + suffix),
                    ..Self::plain(target.short + suffix)
                };
            }
        }
        let symbol = without_clone_suffix(symbol);
        rust::name(symbol, None, false, Vec::new)
            .or_else(|| cpp::name(symbol))
            .unwrap_or_else(|| Self::plain(symbol))
    }

    /// Names a function from its entry in Go's `.gopclntab`.
    pub fn of_go(name: &str) -> Self {
        Self::plain(go_generic(name).unwrap_or(name.to_owned()))
    }

    /// Names a function from its `DW_AT_name`, which is `declared`, and its `DW_AT_linkage_name`.
    ///
    /// `has_line` says whether the file and line of the declaration are known. If they are, the function needs no
    /// global key. `scopes` returns the enclosing namespaces and types, outermost first. Finding them is slow, so it is
    /// called only if the linkage name does not say enough.
    pub fn of_declaration(
        declared: Option<&str>,
        linkage: Option<&str>,
        has_line: bool,
        scopes: impl Fn() -> Vec<String>,
    ) -> Self {
        let linkage = linkage.map(without_clone_suffix);
        let Some(declared) = declared else { return linkage.map(Self::of_symbol).unwrap_or_default() };
        let (base, arguments) = split_arguments(declared);
        if let Some(linkage) = linkage
            && let Some(name) = rust::name(linkage, Some((base, arguments)), has_line, &scopes)
        {
            return name;
        }
        let name = linkage.and_then(cpp::name).unwrap_or_else(|| {
            let mut path = scopes();
            // gcc declares the copies that `target_clones` makes under the names of their symbols.
            path.push(without_clone_suffix(base).to_owned());
            Self { arguments: arguments.to_owned(), ..Self::plain(path.join("::")) }
        });
        // The local key is normally the whole short name, because one macro can declare the same method in several
        // classes. But the name of a conversion operator holds a type, which can differ between instantiations.
        let is_conversion = base.starts_with("operator ");
        Self { local_key: is_conversion.then(|| "operator".into()), ..name }
    }

    /// Whether the `STT_FILE` entry before a local symbol says which source file the function is private to. For Rust
    /// it does not, because rustc lists an instantiation under whichever codegen unit it was put in.
    pub fn can_be_static(symbol: &str) -> bool {
        rust::full(symbol).is_none()
    }
}

/// Removes the type arguments from the name of a generic Go function, so that `list.(*Of[go.shape.int]).Push` becomes
/// `list.(*Of).Push`. Returns `None` for any other kind of name.
pub fn go_generic(name: &str) -> Option<String> {
    let (before, _) = name.split_once('[')?;
    let (_, after) = name.rsplit_once(']')?;
    let is_generic =
        before.contains('.') && !before.contains([':', ' ']) && before.ends_with(is_identifier_character);
    is_generic.then(|| [before, after].concat())
}

fn is_identifier_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Whether this module is a perf map, or one of the ELF files that `perf inject --jit` writes. A runtime names the code
/// in those by rules of its own, so the names must not be shortened.
pub fn is_jit_module(path: &str) -> bool {
    let name = file_name(path);
    name.starts_with("perf-") && name.ends_with(".map")
        || name.starts_with("jitted-") && name.ends_with(".so")
}

/// Recognises the JIT names that could be taken for C++ or Rust, for input that does not say which module a name is
/// from. Java's look like `Lfoo;::<init>`, and Python's like `py::<module>:/app/main.py`.
fn is_jit_name(symbol: &str) -> bool {
    symbol.contains(";::") || symbol.starts_with("py::") && symbol.split("::").any(|part| part.contains(':'))
}

/// Returns the short name of a symbol that another tool has already demangled.
pub fn shorten_demangled(symbol: &str) -> String {
    if is_jit_name(symbol) {
        return symbol.to_owned();
    }
    let unversioned = symbol.split_once("@@").map_or(symbol, |(name, _version)| name);
    let symbol = without_clone_suffix(unversioned);
    // Not every angle bracket holds generic arguments. Node.js writes `JS:*<anonymous> app.js:3`, for example.
    let is_generic =
        symbol.contains("::") && symbol.contains('<') || symbol.ends_with('>') && !symbol.contains(' ');
    match symbol.split_once("operator") {
        _ if !is_generic => symbol.to_owned(),
        Some((scopes, operator)) if !operator.starts_with(is_identifier_character) => {
            rust::without_arguments(scopes) + split_arguments(&symbol[scopes.len()..]).0
        }
        _ => rust::without_arguments(symbol),
    }
}

/// Whether a symbol has the prefix of the Itanium C++ mangling or of one of Rust's two manglings.
pub fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

/// Returns the last component of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Returns a function's full name, with as much of its parameters and generic arguments as is known.
pub fn full(short: &str, linkage: Option<&str>, arguments: &str) -> String {
    linkage.and_then(demangle).unwrap_or_else(|| short.to_owned()) + arguments
}

/// Returns `None` if the symbol says no more than the short name does.
fn demangle(symbol: &str) -> Option<String> {
    if go_generic(symbol).is_some() {
        return Some(symbol.to_owned());
    }
    let (symbol, suffix) =
        symbol.strip_suffix(PLT_SUFFIX).map_or((symbol, ""), |target| (target, PLT_SUFFIX));
    let symbol = without_clone_suffix(symbol);
    Some(rust::full(symbol).or_else(|| cpp::full(symbol))? + suffix)
}

/// Splits a `DW_AT_name` such as `get<Vec<u8>>` or `operator<<<char>` into the name and its generic arguments.
pub fn split_arguments(name: &str) -> (&str, &str) {
    if !name.ends_with('>') {
        return (name, "");
    }
    // Search backwards for the `<` that matches the last `>`. Inside parentheses, those two are operators.
    let (mut angles, mut parentheses) = (0, 0);
    for (index, byte) in name.bytes().enumerate().rev() {
        match byte {
            b')' => parentheses += 1,
            b'(' => parentheses -= 1,
            b'>' if parentheses == 0 && !name[..index].ends_with('-') => angles += 1,
            b'<' if parentheses == 0 => angles -= 1,
            _ => {}
        }
        if angles == 0 {
            let base = name[..index].trim_end();
            let is_arguments = byte == b'<' && !base.is_empty() && base != "operator";
            return if is_arguments { (base, &name[index..]) } else { (name, "") };
        }
    }
    (name, "")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn short(symbol: &str) -> String {
        Name::of_symbol(symbol).short
    }

    #[test]
    fn pieces_and_clones_have_the_name_of_their_function() {
        for symbol in
            ["parse", "parse.cold", "parse.constprop.0.isra.0", "parse.part.1.cold", "parse.llvm.123456"]
        {
            assert_eq!(short(symbol), "parse");
        }
        assert_eq!(short("_ZN7records4rank17h0123456789abcdefE.llvm.8A3F"), "records::rank");
        assert_eq!(short("_ZN2ns5parseEi.cold"), "ns::parse");
        for suffix in [
            "avx2",
            "default",
            "avx512f.0",
            "sse4.2.1",
            "sse4_2",
            "arch_x86-64-v3.0",
            "avx2_fma.cold",
            "_Msve2",
        ] {
            assert_eq!(
                [short(&format!("sum.{suffix}")), short(&format!("_Z3sumi.{suffix}"))],
                ["sum", "sum"]
            );
        }
        assert_eq!(["main.work", "main.fma"].map(short), ["main.work", "main.fma"]);
        assert_eq!(short("_ZN2ns5parseEi@plt"), "ns::parse@plt");
    }

    #[test]
    fn both_rust_manglings_give_one_short_name() {
        let legacy = "_ZN81_$LT$alloc..vec..Vec$LT$T$C$A$GT$$u20$as$u20$core..ops..index..Index$LT$I$GT$$GT$5index17h5b82761378d1d2b4E";
        assert_eq!(short(legacy), "alloc::vec::Vec::index");
        assert_eq!(
            short("_ZN4core3ptr9const_ptr33_$LT$impl$u20$$BP$const$u20$T$GT$3add17h0cf1553f8a8d7e0eE"),
            "ptr::add"
        );
        let v0 =
            "_RINvNtCsgEmfK2I1SDS_4core3ptr13drop_in_placeNtNtNtNtCsjrHSEGnQ3l9_3std2os2fd5owned7OwnedFdEBO_";
        assert_eq!(short(v0), "core::ptr::drop_in_place");
        assert_eq!(
            short("_ZN4core3ptr42drop_in_place$LT$alloc..string..String$GT$17h0123456789abcdefE"),
            short(v0)
        );
        assert_eq!(full("", Some(v0), ""), "core::ptr::drop_in_place::<std::os::fd::owned::OwnedFd>");
    }

    #[test]
    fn cpp_names_lose_parameters_and_template_arguments() {
        assert_eq!(short("_ZNSt6vectorIiSaIiEE9push_backERKi"), "std::vector::push_back");
        assert_eq!(short("_ZL7descendILi200EEmml"), "descend");
        assert_eq!(short("_ZZN2ns3runEiENKUliE_clEi"), "ns::run::{lambda#1}::operator()");
        assert_eq!(short("_ZN12_GLOBAL__N_14stepEv"), "step");
        assert_eq!(short("_ZNK3BoxltERKS_"), "Box::operator<");
        assert_eq!(short("_Z4nameB5cxx11v"), "name");
        assert_eq!(short("_Zli2_ky"), "operator\"\"_k");
        assert_eq!(short("_ZNK3BoxcvPKcEv"), "Box::operator char const*");
        assert_eq!(short("_ZThn8_N3Box4drawEv"), "Box::draw::{thunk}");
        assert_eq!(full("", Some("_ZN2ns5parseEi"), ""), "ns::parse(int)");
    }

    #[test]
    fn a_constrained_friend_has_its_own_name() {
        for (symbol, name) in [
            ("_ZN1GIiEF2frES0_QLb1E", "G::fr"),
            ("_ZN3geo3BoxIiEF2frES1_Qsr3stdE8integralIT_E", "geo::Box::fr"),
            ("_ZN3geo3BoxIiEF3fr2IiQsr3stdE7same_asIT_TL0__EEEiS1_S3_", "geo::Box::fr2"),
            ("_ZN3geo3BoxIiEFplES1_S1_Qsr3stdE8integralIT_E", "geo::Box::operator+"),
            ("_ZZN3geo3BoxIiEF3lamES1_QLb1EENKUliE_clEi", "geo::Box::lam::{lambda#1}::operator()"),
        ] {
            assert_eq!(short(symbol), name);
        }
        assert!(full("G::fr", Some("_ZN1GIiEF2frES0_QLb1E"), "").starts_with("G<int>::fr(G<int>)"));
    }

    #[test]
    fn jit_names_are_not_shortened() {
        for name in [
            "py::<module>:/x/y.py",
            "py::run:<string>",
            "py::Tree.walk.<locals>.<lambda>:tree.py",
            "Lfoo;::<init>",
            "JS:*<anonymous> app.js:3",
        ] {
            assert_eq!(shorten_demangled(name), name);
        }
        assert_eq!(shorten_demangled("py::parse::<u8>"), "py::parse");
        assert_eq!(
            ["/tmp/perf-12.map", "/jit/jitted-12-3.so", "/perf-12.map/app", "libjitted-1.so"]
                .map(is_jit_module),
            [true, true, false, false]
        );
    }

    #[test]
    fn by_name_alone_overloads_differ_and_instantiations_do_not() {
        let key = |symbol| Name::of_symbol(symbol).global_key().to_owned();
        assert_ne!(key("_Z4stepi"), key("_Z4stepd"));
        assert_eq!(key("_Z4stepIiEvT_"), key("_Z4stepIdEvT_"));
    }

    #[test]
    fn a_very_deep_template_is_still_named() {
        let symbol = format!("_Z3useI{}i{}Evv", "3BoxI".repeat(100), "E".repeat(100));
        assert_eq!(short(&symbol), "use");
        let beyond_the_limit = format!("_Z3useI{}i{}Evv", "3BoxI".repeat(5000), "E".repeat(5000));
        assert_eq!(short(&beyond_the_limit), beyond_the_limit);
    }

    #[test]
    fn operators_keep_their_angle_brackets() {
        for name in ["operator<", "operator>", "operator->", "operator>>", "operator<=>", "plain"] {
            assert_eq!(split_arguments(name), (name, ""));
        }
        assert_eq!(split_arguments("operator<<<char>"), ("operator<<", "<char>"));
        assert_eq!(split_arguments("operator< <int>"), ("operator<", "<int>"));
        assert_eq!(split_arguments("call<fn(u8) -> Vec<u8>, (1 > 2)>").0, "call");
    }
}
