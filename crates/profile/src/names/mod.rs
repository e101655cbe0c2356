//! Names of functions: from what compilers write to what a person reads. A short name has its
//! scopes, and no parameters, generic arguments, hash or clone suffix.

mod cpp;
mod event;
pub mod library_paths;
mod rust;

pub use event::{distinct_events, event_name, is_same_event};

pub const PLT_SUFFIX: &str = "@plt";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Name {
    pub short: String,
    /// Generic arguments, where the linkage name does not hold them.
    pub arguments: String,
    /// These two are `None` where the short name does.
    pub at_its_place: Option<String>,
    pub anywhere: Option<String>,
    pub async_part: Option<AsyncPart>,
}

/// rustc compiles an `async fn` into two functions: one that makes the future, and its body, which is polled. The
/// programmer wrote one. Any Rust function that is no closure may be the first kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AsyncPart {
    /// A hash of the whole path of the function that was written.
    pub path: u64,
    pub is_body: bool,
}

impl Name {
    pub fn plain(name: impl Into<String>) -> Self {
        Self { short: name.into(), ..Self::default() }
    }

    /// With the place of a declaration, this tells functions apart and joins instantiations.
    pub fn at_its_place(&self) -> &str {
        self.at_its_place.as_ref().unwrap_or(&self.short)
    }

    /// Does the same as far as a name alone can.
    pub fn anywhere(&self) -> &str {
        self.anywhere.as_ref().unwrap_or(&self.short)
    }

    pub fn of_symbol(symbol: &str) -> Self {
        if let Some(target) = symbol.strip_suffix(PLT_SUFFIX) {
            let target = Self::of_symbol(target);
            return Self {
                anywhere: target.anywhere.map(|name| name + PLT_SUFFIX),
                ..Self::plain(target.short + PLT_SUFFIX)
            };
        }
        let symbol = without_clone_suffix(symbol);
        rust::name(symbol, None, false, Vec::new)
            .or_else(|| cpp::name(symbol))
            .unwrap_or_else(|| Self::plain(symbol))
    }

    pub fn of_go(name: &str) -> Self {
        Self::plain(go_generic(name).unwrap_or(name.to_owned()))
    }

    /// From the debug information. `scopes` is asked only if the linkage name does not give them. A function
    /// that `has_place` needs no name for anywhere else.
    pub fn of_declaration(
        declared: Option<&str>,
        linkage: Option<&str>,
        has_place: bool,
        scopes: impl Fn() -> Vec<String>,
    ) -> Self {
        let linkage = linkage.map(without_clone_suffix);
        let Some(declared) = declared else { return linkage.map(Self::of_symbol).unwrap_or_default() };
        let (base, arguments) = split_arguments(declared);
        if let Some(name) =
            linkage.and_then(|linkage| rust::name(linkage, Some((base, arguments)), has_place, &scopes))
        {
            return name;
        }
        let name = linkage.and_then(cpp::name).unwrap_or_else(|| {
            let mut path = scopes();
            // gcc declares the copies of `target_clones` under the names of their symbols.
            path.push(without_clone_suffix(base).to_owned());
            Self { arguments: arguments.to_owned(), ..Self::plain(path.join("::")) }
        });
        // One macro can declare a function of one name in several classes, so the scopes count. But the
        // type of a conversion can differ from one instantiation to the next.
        let is_conversion = base.starts_with("operator ");
        Self { at_its_place: is_conversion.then(|| "operator".into()), ..name }
    }

    /// Whether the symbol table's idea of a static function applies. rustc lists instantiations
    /// under whichever unit it put them in.
    pub fn can_be_static(symbol: &str) -> bool {
        rust::full(symbol).is_none()
    }
}

/// `list.(*Of).Push` for Go's `list.(*Of[go.shape.int]).Push`. `None` for any other kind of name.
pub fn go_generic(name: &str) -> Option<String> {
    let ((before, _), (_, after)) = name.split_once('[').zip(name.rsplit_once(']'))?;
    let is_generic = before.contains('.')
        && !before.contains([':', ' '])
        && before.ends_with(|c: char| c.is_alphanumeric() || c == '_');
    is_generic.then(|| [before, after].concat())
}

/// The short name of a symbol that another tool has demangled: without generic arguments or a clone suffix.
pub fn shorten_demangled(symbol: &str) -> String {
    let symbol = without_clone_suffix(symbol.split("@@").next().unwrap_or(symbol));
    // JIT runtimes list their code with spaces and brackets of their own, as in `JS:*<anonymous> app.js:3`.
    let is_generic =
        symbol.contains("::") && symbol.contains('<') || symbol.ends_with('>') && !symbol.contains(' ');
    match symbol.split_once("operator") {
        _ if !is_generic => symbol.to_owned(),
        Some((scopes, operator)) if !operator.starts_with(|c: char| c.is_alphanumeric() || c == '_') => {
            rust::without_arguments(scopes) + split_arguments(&symbol[scopes.len()..]).0
        }
        _ => rust::without_arguments(symbol),
    }
}

/// Whether a symbol starts as the manglings of C++ and Rust do.
pub fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

/// A path without its folders.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether `end` is the last parts of `name`. Go parts its names with dots.
pub fn ends_in(name: &str, end: &str) -> bool {
    name.strip_suffix(end).is_some_and(|start| start.ends_with("::") || start.ends_with(['.', '/', '&']))
}

/// What stays the same of a symbol from one build to the next. That of a Rust function has a hash.
pub fn lasting(symbol: &str) -> String {
    rust::full(symbol).unwrap_or_else(|| without_clone_suffix(symbol).to_owned())
}

/// Without the numbers that compilers give to closures, which change when one is added.
pub fn unnumbered(name: &str) -> std::borrow::Cow<'_, str> {
    static NUMBERS: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
        regex::Regex::new(r"(#|\$_|\.func|\.gowrap|\.deferwrap|-range|'lambda)[0-9]+(\.[0-9]+)*")
            .expect("the pattern is valid")
    });
    NUMBERS.replace_all(name, "$1")
}

/// With parameters and generic arguments, as far as they are known.
pub fn full(short: &str, linkage: Option<&str>, arguments: &str) -> String {
    let demangled = linkage.and_then(|linkage| {
        if go_generic(linkage).is_some() {
            return Some(linkage.to_owned());
        }
        let (linkage, suffix) =
            linkage.strip_suffix(PLT_SUFFIX).map_or((linkage, ""), |target| (target, PLT_SUFFIX));
        let linkage = without_clone_suffix(linkage);
        Some(rust::full(linkage).or_else(|| cpp::full(linkage))? + suffix)
    });
    demangled.unwrap_or_else(|| short.to_owned()) + arguments
}

/// Takes off what a compiler adds to name a piece or a special copy of a function.
pub fn without_clone_suffix(mut symbol: &str) -> &str {
    #[rustfmt::skip]
    const WORDS: [&str; 15] = [
        "cold", "constprop", "isra", "part", "lto_priv", "localalias", "clone", "llvm", "specialized", "__uniq",
        "__part", "eh", "warm", "argprom", "_omp_fn",
    ];
    while let Some((rest, suffix)) = symbol.rsplit_once('.').filter(|(rest, _)| !rest.is_empty()) {
        let is_number = !suffix.is_empty() && suffix.bytes().all(|byte| byte.is_ascii_digit());
        if !(is_number || WORDS.contains(&suffix) || rest.ends_with(".llvm") || is_target(rest, suffix)) {
            break;
        }
        symbol = rest;
    }
    symbol
}

/// Whether `suffix` names the processor that `target_clones` or `target` made a copy of the function `rest` for.
fn is_target(rest: &str, suffix: &str) -> bool {
    #[rustfmt::skip]
    const TARGETS: [&str; 22] = [
        "default", "resolver", "ifunc", "cmov", "mmx", "popcnt", "sse", "sse2", "sse3", "ssse3", "sse4", "sse4a", "fma",
        "fma4", "xop", "bmi", "bmi2", "aes", "pclmul", "gfni", "f16c", "vpclmulqdq",
    ];
    // Several features are joined by `_`, and gcc writes `sse4.2` as `sse4_2`.
    let first = suffix.split('_').next().unwrap_or(suffix);
    let is_avx = first
        .strip_prefix("avx")
        .is_some_and(|kind| kind.is_empty() || kind == "vnni" || kind.starts_with(['1', '2', '5']));
    let is_known =
        TARGETS.contains(&first) || is_avx || suffix.starts_with("arch_") || suffix.starts_with("_M");
    // In Go, `main.fma` and `crypto/sha256.avx2` are whole names.
    is_known && rest != "main" && !rest.contains(['/', ' '])
}

/// What tells a piece or a special copy from its function. LTO's suffixes tell nothing.
pub fn clone_suffix(symbol: &str) -> &str {
    let suffix = &symbol[without_clone_suffix(symbol).len()..];
    [".llvm.", ".lto_priv.", ".__uniq."]
        .iter()
        .fold(suffix, |suffix, noise| suffix.split(noise).next().unwrap_or_default())
}

/// Parts a declared name from the generic arguments at its end: `get<Vec<u8>>`, `operator<<<char>`.
pub fn split_arguments(name: &str) -> (&str, &str) {
    let (mut angles, mut brackets) = (0, 0);
    for (index, byte) in name.bytes().enumerate().rev().take_while(|_| name.ends_with('>')) {
        match byte {
            b')' => brackets += 1,
            b'(' => brackets -= 1,
            b'>' if brackets == 0 && !name[..index].ends_with('-') => angles += 1,
            b'<' if brackets == 0 => angles -= 1,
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
    fn by_name_alone_overloads_differ_and_instantiations_do_not() {
        let anywhere = |symbol| Name::of_symbol(symbol).anywhere().to_owned();
        assert_ne!(anywhere("_Z4stepi"), anywhere("_Z4stepd"));
        assert_eq!(anywhere("_Z4stepIiEvT_"), anywhere("_Z4stepIdEvT_"));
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
