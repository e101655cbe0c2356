//! C++ names, from the Itanium mangling.

use super::Name;
use cpp_demangle::{DemangleNodeType, DemangleOptions, DemangleWrite, ParseOptions, Symbol};
use regex::Regex;
use std::{fmt, sync::LazyLock};

/// Expression templates, such as Eigen's, nest far deeper than the demangler allows by default.
const RECURSION_LIMIT: u32 = 2048;
/// One byte of a name can open several levels of that recursion.
const STACK_FOR_EACH_BYTE: usize = 4 << 10;
/// Back references let a name grow exponentially.
const LONGEST_NAME: usize = 256 << 10;

#[derive(Default)]
struct Writer {
    text: String,
    keeps_arguments: bool,
    nodes: Vec<DemangleNodeType>,
    arguments_open: usize,
    saw_arguments: bool,
    written: usize,
}

impl DemangleWrite for Writer {
    fn push_demangle_node(&mut self, node: DemangleNodeType) {
        self.nodes.push(node);
        self.arguments_open += usize::from(node == DemangleNodeType::TemplateArgs);
        self.saw_arguments |= self.arguments_open > 0;
    }

    fn pop_demangle_node(&mut self) {
        self.arguments_open -= usize::from(self.nodes.pop() == Some(DemangleNodeType::TemplateArgs));
    }

    fn write_string(&mut self, text: &str) -> fmt::Result {
        if self.keeps_arguments || self.arguments_open == 0 {
            self.text.push_str(text);
        }
        self.written += text.len();
        if self.written > LONGEST_NAME { Err(fmt::Error) } else { Ok(()) }
    }
}

fn demangle(symbol: &str, options: DemangleOptions, keeps_arguments: bool) -> Option<Writer> {
    // Without the prefix, the demangler would take a C function called `f` for the type `float`.
    symbol.strip_prefix("_Z")?;
    let stack = symbol.len().min(RECURSION_LIMIT as usize) * STACK_FOR_EACH_BYTE;
    stacker::maybe_grow(stack, 2 * stack, || {
        let parsed =
            Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(RECURSION_LIMIT))
                .ok()?;
        let mut writer = Writer { keeps_arguments, ..Writer::default() };
        parsed
            .structured_demangle(&mut writer, &options.no_return_type().recursion_limit(RECURSION_LIMIT))
            .ok()?;
        Some(writer)
    })
}

pub fn full(symbol: &str) -> Option<String> {
    Some(demangle(symbol, DemangleOptions::new(), true)?.text)
}

pub fn name(symbol: &str) -> Option<Name> {
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r" ?< ?>|\(anonymous namespace\)::|\[abi:[^\]]*\]|( const| volatile| &&?)+ ?(?<next>::|$)")
            .expect("a valid pattern")
    });
    let written = demangle(symbol, DemangleOptions::new().no_params(), false)?;
    let mut short = without_parameters(&NOISE.replace_all(&written.text, "$next"));
    // The demangler writes the suffix of a literal operator as if it were a scope.
    if let Some((scopes, suffix)) =
        short.strip_suffix("::operator \"\"").and_then(|rest| rest.rsplit_once("operator"))
    {
        short = format!("{scopes}operator\"\"{suffix}");
    }
    // A thunk adjusts `this` and jumps to its method.
    if let Some(method) = thunk_target(symbol).and_then(|method| name(&method)) {
        short = method.short + "::{thunk}";
    }
    // Parameters tell overloads apart, but in a template they differ for every instantiation.
    let anywhere = (!written.saw_arguments).then(|| symbol.to_owned());
    Some(Name { anywhere, ..Name::plain(short) })
}

fn thunk_target(symbol: &str) -> Option<String> {
    static THUNK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^_ZTc?(hn?[0-9]+_|vn?[0-9]+_n?[0-9]+_)+").expect("a valid pattern"));
    THUNK.find(symbol).map(|prefix| format!("_Z{}", &symbol[prefix.end()..]))
}

/// Those of lambdas, and of the function around a local name, are written whatever the options.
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
