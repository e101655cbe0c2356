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
    let short_form = |symbol: &str| demangle(symbol, DemangleOptions::new().no_params(), false);
    let written = short_form(symbol)
        .or_else(|| without_constraints(symbol).find_map(|simpler| short_form(&simpler)))?;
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

/// clang 18 and gcc 14 mangle C++20's constraints, most of which the demangler does not know. These are simpler
/// symbols to try instead. They have the same scopes and name, but not the same template arguments or parameters.
fn without_constraints(symbol: &str) -> impl Iterator<Item = String> {
    /// How many requires-clauses are tried as the place to cut the symbol.
    const MAX_CUTS: usize = 8;
    static REWRITES: LazyLock<[(Regex, &str); 5]> = LazyLock::new(|| {
        [
            // The declaration of a template parameter. The concept or type that it names becomes one more argument.
            (r"(Tp)*(Ty|T[kn](?<rest>[0-9A-Za-z]))", "$rest"),
            // That of a template template parameter is a list, as a pack is.
            (r"(Tp)*Tt(?<rest>[0-9A-Za-z]*?E)", "J$rest"),
            // A parameter of an enclosing template.
            (r"TL[0-9]+_[0-9]*_", "T_"),
            // The mark of a friend that is constrained by its class.
            (r"(?<before>E|_)F(?<name>[0-9]+[A-Za-z_]|[a-z]{2}[EI])", "$before$name"),
            // The new arguments shift the numbers of parameters, which may then refer to themselves. This is a type.
            (r"T[0-9]*_", "u1T"),
        ]
        .map(|(pattern, replacement)| (Regex::new(pattern).expect("a valid pattern"), replacement))
    });
    let mut rewritten = vec![symbol.to_owned()];
    for (pattern, replacement) in REWRITES.iter().filter(|_| symbol.starts_with("_Z")) {
        let last = &rewritten[rewritten.len() - 1];
        let simpler = outside_identifiers(last, pattern, replacement);
        rewritten.extend((simpler != *last).then_some(simpler));
    }
    // A requires-clause that follows the function's own name can be cut off with all that comes after it.
    let simplest = rewritten.last().filter(|symbol| symbol.starts_with("_Z") && !symbol.starts_with("_ZZ"));
    let starts =
        simplest.iter().flat_map(|symbol| symbol.match_indices('Q').map(|(index, _)| &symbol[..index]));
    let cuts = starts.take(MAX_CUTS).flat_map(|start| ["", "Evv", "EEvv"].map(|end| format!("{start}{end}")));
    let cuts = Vec::from_iter(cuts);
    rewritten.into_iter().skip(1).chain(cuts)
}

/// Replaces the matches that do not start inside an identifier, such as the `Ty` of `4Type`.
fn outside_identifiers(symbol: &str, pattern: &Regex, replacement: &str) -> String {
    // An identifier follows its length. The other alternatives are the numbers that are no such length.
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"S[0-9A-Z]*_|TL[0-9]+_[0-9]*_|(T|A|Dv|Ut|fp)[0-9]+_|fL[0-9]+p|L[a-z]n?[0-9]+|[CD][0-5]|(?<length>[1-9][0-9]*)")
            .expect("a valid pattern")
    });
    let (mut identifiers, mut position) = (Vec::new(), 0);
    while let Some(found) = symbol.get(position..).and_then(|_| NUMBER.captures_at(symbol, position)) {
        let end = found.get(0).map_or(symbol.len(), |whole| whole.end());
        let length = found.name("length").and_then(|length| length.as_str().parse().ok()).unwrap_or(0);
        // A lambda's number, as in `UlvE0_`, and the value of an enum, as in `L4Mode2E`, stand before `_` or `E`.
        let is_identifier = symbol.get(end..).is_some_and(|rest| {
            rest.len() >= length
                && !rest.starts_with("_cl")
                && !rest.starts_with("_E")
                && !rest.starts_with("EE")
        });
        position = end + if is_identifier { length } else { 0 };
        identifiers.push(end..position);
    }
    let replace = |found: &regex::Captures| {
        let (start, mut text) = (found.get(0).map_or(0, |whole| whole.start()), String::new());
        let before = identifiers[..identifiers.partition_point(|range| range.start <= start)].last();
        found.expand(
            if before.is_some_and(|range| range.contains(&start)) { "$0" } else { replacement },
            &mut text,
        );
        text
    };
    pattern.replace_all(symbol, replace).into_owned()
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
