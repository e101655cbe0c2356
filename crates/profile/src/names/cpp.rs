//! Short and full names for C++ functions, from their symbols in the Itanium mangling.

use super::Name;
use super::cpp_constraints::simpler_symbols;
use cpp_demangle::{DemangleNodeType, DemangleOptions, DemangleWrite, ParseOptions, Symbol};
use regex::Regex;
use std::{fmt, sync::LazyLock};

/// Expression templates, such as Eigen's, nest far deeper than the demangler allows by default.
const RECURSION_LIMIT: u32 = 2048;
/// The stack space to reserve for each byte of a symbol, because one byte can open several levels of recursion.
const STACK_PER_BYTE: usize = 4 << 10;
/// Substitutions let a demangled name grow exponentially with the length of its symbol, so its size needs a limit.
const MAX_NAME_BYTES: usize = 256 << 10;

/// Collects the demangler's output, with or without the template arguments.
#[derive(Default)]
struct Writer {
    text: String,
    keeps_arguments: bool,
    /// The nodes that the demangler is inside, outermost first.
    nodes: Vec<DemangleNodeType>,
    /// How many of `nodes` are lists of template arguments.
    argument_depth: usize,
    saw_arguments: bool,
    /// The size of the output so far, including the parts that were left out.
    bytes_written: usize,
}

impl DemangleWrite for Writer {
    fn push_demangle_node(&mut self, node: DemangleNodeType) {
        self.nodes.push(node);
        if node == DemangleNodeType::TemplateArgs {
            self.argument_depth += 1;
            self.saw_arguments = true;
        }
    }

    fn pop_demangle_node(&mut self) {
        if self.nodes.pop() == Some(DemangleNodeType::TemplateArgs) {
            self.argument_depth -= 1;
        }
    }

    fn write_string(&mut self, text: &str) -> fmt::Result {
        // The demangler writes this before the name of a constrained friend, but it is no part of the name.
        let is_friend_marker = text == "friend ";
        if !is_friend_marker && (self.keeps_arguments || self.argument_depth == 0) {
            self.text.push_str(text);
        }
        self.bytes_written += text.len();
        if self.bytes_written > MAX_NAME_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

fn demangle(symbol: &str, options: DemangleOptions, keeps_arguments: bool) -> Option<Writer> {
    // The demangler accepts bare types too, so it would take a C function called `f` for `float`.
    if !symbol.starts_with("_Z") {
        return None;
    }
    let stack = symbol.len().min(RECURSION_LIMIT as usize) * STACK_PER_BYTE;
    stacker::maybe_grow(stack, 2 * stack, || {
        let parse_options = ParseOptions::default().recursion_limit(RECURSION_LIMIT);
        let parsed = Symbol::new_with_options(symbol, &parse_options).ok()?;
        let mut writer = Writer { keeps_arguments, ..Writer::default() };
        let options = options.no_return_type().recursion_limit(RECURSION_LIMIT);
        parsed.structured_demangle(&mut writer, &options).ok()?;
        Some(writer)
    })
}

/// Demangles a symbol, with its parameters and template arguments. Returns `None` if it does not demangle.
pub fn full(symbol: &str) -> Option<String> {
    Some(demangle(symbol, DemangleOptions::new(), true)?.text)
}

/// Names a function from its symbol. Returns `None` if that does not demangle.
pub fn name(symbol: &str) -> Option<Name> {
    // This matches emptied template brackets, anonymous namespaces, ABI tags and the qualifiers of methods.
    static OMITTED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r" ?< ?>|\(anonymous namespace\)::|\[abi:[^\]]*\]|( const| volatile| &&?)+ ?(?<next>::|$)")
            .expect("the pattern is valid")
    });
    let demangle_short = |symbol: &str| demangle(symbol, DemangleOptions::new().no_params(), false);
    let written = demangle_short(symbol)
        .or_else(|| simpler_symbols(symbol).iter().find_map(|simpler| demangle_short(simpler)))?;
    let mut short = without_parameters(&OMITTED.replace_all(&written.text, "$next"));
    // The demangler writes the suffix of a literal operator as if it were a scope.
    if let Some((scopes, suffix)) =
        short.strip_suffix("::operator \"\"").and_then(|rest| rest.rsplit_once("operator"))
    {
        short = format!("{scopes}operator\"\"{suffix}");
    }
    // A thunk adjusts `this` and jumps to its method, so it is named after that method.
    if let Some(method) = thunk_target(symbol).and_then(|method| name(&method)) {
        short = method.short + "::{thunk}";
    }
    // The parameters in a symbol tell overloads apart, but in a template they also differ between instantiations.
    let global_key = (!written.saw_arguments).then(|| symbol.to_owned());
    Some(Name { global_key, ..Name::plain(short) })
}

/// Returns the symbol of the method that a thunk jumps to, or `None` if this symbol is not a thunk.
fn thunk_target(symbol: &str) -> Option<String> {
    static THUNK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^_ZTc?(hn?[0-9]+_|vn?[0-9]+_n?[0-9]+_)+").expect("the pattern is valid")
    });
    THUNK.find(symbol).map(|prefix| format!("_Z{}", &symbol[prefix.end()..]))
}

/// Removes the parameter lists that the demangler writes in spite of `no_params`: those of a lambda, and those of the
/// function around a local name.
fn without_parameters(name: &str) -> String {
    let mut short = String::new();
    let mut depth = 0_usize;
    for character in name.chars() {
        match character {
            '(' if depth == 0 && (short.ends_with("::operator") || short == "operator") => short.push('('),
            '(' => depth += 1,
            ')' if depth > 0 => depth -= 1,
            _ if depth == 0 => short.push(character),
            _ => {}
        }
    }
    short.replace(" ::", "::").trim_end().to_owned()
}
