//! The lexical rules of each language that is highlighted.

use std::path::Path;

pub struct Language {
    pub line_comment: &'static str,
    pub block_comments: BlockComments,
    /// Whether `#include` and the like are directives, and a backslash continues a line comment.
    pub has_preprocessor: bool,
    /// Whether `'a` is a lifetime or a label, as opposed to the start of a character literal.
    pub has_lifetimes: bool,
    /// Whether `1.` is a whole literal. In Rust, its dot may start a method call or a range.
    pub has_trailing_decimal_point: bool,
    pub digit_separator: char,
    /// The reserved words, separated by whitespace. `types` and `constants` have the same form.
    pub keywords: &'static str,
    pub types: &'static str,
    pub constants: &'static str,
    /// If the text starts with a string or character literal, this gives the length of its opening delimiter,
    /// with any prefix, and the rule that ends it.
    pub open_string: fn(text: &str) -> Option<(usize, StringEnd)>,
    /// Tells from the rest of its line whether an identifier is the name in a definition.
    /// Both arguments come without the whitespace next to the identifier.
    pub is_definition: fn(before: &str, after: &str) -> bool,
}

#[derive(PartialEq)]
pub enum BlockComments {
    None,
    /// A comment ends at the first `*/`.
    Flat,
    /// Each `/*` inside a comment needs its own `*/`.
    Nested,
}

/// How a string literal ends.
pub struct StringEnd {
    pub delimiter: String,
    /// Whether a backslash keeps the next character from ending the literal.
    pub has_escapes: bool,
    /// Whether the literal goes on past the end of a line, even without a backslash there.
    pub is_multiline: bool,
}

impl StringEnd {
    fn single_line(delimiter: &str) -> Self {
        Self { delimiter: delimiter.to_owned(), has_escapes: true, is_multiline: false }
    }

    fn multiline(delimiter: &str) -> Self {
        Self { delimiter: delimiter.to_owned(), has_escapes: true, is_multiline: true }
    }

    fn raw(delimiter: String) -> Self {
        Self { delimiter, has_escapes: false, is_multiline: true }
    }
}

impl Language {
    pub fn of_file(path: &str) -> Option<&'static Self> {
        // The headers of the C++ standard library have no extension.
        let Some(extension) = Path::new(path).extension() else { return Some(&CPP) };
        match extension.to_str()? {
            "rs" => Some(&RUST),
            "c" => Some(&C),
            "C" | "cc" | "cp" | "cpp" | "cxx" | "c++" | "cppm" | "ixx" | "cu" => Some(&CPP),
            "H" | "h" | "hh" | "hpp" | "hxx" | "h++" | "inc" | "inl" | "ipp" | "tcc" | "tpp" | "cuh" => {
                Some(&CPP)
            }
            "go" => Some(&GO),
            "py" | "pyi" | "pyw" | "pyx" | "pxd" | "pxi" => Some(&PYTHON),
            _ => None,
        }
    }
}

const RUST: Language = Language {
    line_comment: "//",
    block_comments: BlockComments::Nested,
    has_preprocessor: false,
    has_lifetimes: true,
    has_trailing_decimal_point: false,
    digit_separator: '_',
    keywords: "as async await break const continue crate dyn else enum extern fn for if impl in let loop \
               macro_rules match mod move mut pub ref return self static struct super trait type unsafe use \
               where while yield",
    types: "bool char f16 f32 f64 f128 i8 i16 i32 i64 i128 isize str u8 u16 u32 u64 u128 usize \
            Box Option Result Self String Vec",
    constants: "false true",
    open_string: open_rust_string,
    is_definition: |before, _| {
        ends_with_word(before, &["enum", "fn", "mod", "struct", "trait", "type", "union"])
    },
};

const C: Language = Language {
    keywords: "alignas alignof asm auto break case const constexpr continue default do else enum extern for \
               goto if inline register restrict return sizeof static static_assert struct switch thread_local \
               typedef typeof union volatile while _Alignas _Alignof _Atomic _Generic _Noreturn _Static_assert \
               _Thread_local __asm__ __attribute__ __inline __restrict __volatile__",
    ..CPP
};

const CPP: Language = Language {
    line_comment: "//",
    block_comments: BlockComments::Flat,
    has_preprocessor: true,
    has_lifetimes: false,
    has_trailing_decimal_point: true,
    digit_separator: '\'',
    keywords: "alignas alignof and asm auto break case catch class co_await co_return co_yield concept const \
               const_cast consteval constexpr constinit continue decltype default delete do dynamic_cast else \
               enum explicit export extern final for friend goto if inline mutable namespace new noexcept not \
               operator or override private protected public register reinterpret_cast requires return sizeof \
               static static_assert static_cast struct switch template this thread_local throw try typedef \
               typeid typename union using virtual volatile while __asm__ __attribute__ __inline __restrict \
               __volatile__",
    types: "bool char char8_t char16_t char32_t double float int long short signed unsigned void wchar_t \
            int8_t int16_t int32_t int64_t intptr_t ptrdiff_t size_t ssize_t uint8_t uint16_t uint32_t \
            uint64_t uintptr_t _Bool _Complex __int128",
    constants: "false nullptr true NULL",
    open_string: open_c_string,
    is_definition: is_c_definition,
};

const GO: Language = Language {
    line_comment: "//",
    block_comments: BlockComments::Flat,
    has_preprocessor: false,
    has_lifetimes: false,
    has_trailing_decimal_point: true,
    digit_separator: '_',
    keywords: "break case chan const continue default defer else fallthrough for func go goto if import \
               interface map package range return select struct switch type var",
    types: "any bool byte comparable complex64 complex128 error float32 float64 int int8 int16 int32 int64 \
            rune string uint uint8 uint16 uint32 uint64 uintptr",
    constants: "false iota nil true",
    open_string: open_go_string,
    is_definition: |before, after| {
        let is_method = before.starts_with("func (") && before.ends_with(')') && after.starts_with('(');
        is_method || ends_with_word(before, &["func", "type"])
    },
};

const PYTHON: Language = Language {
    line_comment: "#",
    block_comments: BlockComments::None,
    has_preprocessor: false,
    has_lifetimes: false,
    has_trailing_decimal_point: true,
    digit_separator: '_',
    keywords: "and as assert async await break class continue def del elif else except finally for from \
               global if import in is lambda nonlocal not or pass raise return try while with yield",
    types: "bool bytearray bytes complex dict float frozenset int list object set str tuple",
    constants: "False None True",
    open_string: open_python_string,
    is_definition: |before, _| ends_with_word(before, &["class", "def"]),
};

pub fn is_identifier_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Splits `text` after the identifier that it starts with. The first part is empty if there is none.
pub fn split_identifier(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c| !is_identifier_char(c)).unwrap_or(text.len()))
}

fn ends_with_word(text: &str, words: &[&str]) -> bool {
    words.contains(&&text[text.trim_end_matches(is_identifier_char).len()..])
}

/// Returns the single or double quote that `text` starts with.
fn leading_quote(text: &str) -> Option<&'static str> {
    ["\"", "'"].into_iter().find(|quote| text.starts_with(quote))
}

fn open_rust_string(text: &str) -> Option<(usize, StringEnd)> {
    let (prefix, rest) = split_identifier(text);
    if ["r", "br", "cr"].contains(&prefix) {
        let hashes = &rest[..rest.find(|c| c != '#')?];
        let is_raw_string = rest[hashes.len()..].starts_with('"');
        return is_raw_string
            .then(|| (prefix.len() + hashes.len() + 1, StringEnd::raw(format!("\"{hashes}"))));
    }
    let end = match (prefix, leading_quote(rest)?) {
        ("" | "b" | "c", "\"") => StringEnd::multiline("\""),
        ("" | "b", "'") => StringEnd::single_line("'"),
        _ => return None,
    };
    Some((prefix.len() + 1, end))
}

/// GNU C has the raw strings of C++ too: `R"tag(text)tag"`.
fn open_c_string(text: &str) -> Option<(usize, StringEnd)> {
    let (prefix, rest) = split_identifier(text);
    match (prefix, leading_quote(rest)?) {
        ("" | "L" | "u" | "u8" | "U", quote) => Some((prefix.len() + 1, StringEnd::single_line(quote))),
        ("R" | "LR" | "uR" | "u8R" | "UR", "\"") => {
            let (tag, _) = rest[1..].split_once('(')?;
            Some((prefix.len() + tag.len() + "\"(".len(), StringEnd::raw(format!("){tag}\""))))
        }
        _ => None,
    }
}

fn open_go_string(text: &str) -> Option<(usize, StringEnd)> {
    if text.starts_with('`') {
        return Some((1, StringEnd::raw("`".to_owned())));
    }
    Some((1, StringEnd::single_line(leading_quote(text)?)))
}

/// Even in a raw string, a backslash keeps the quote after it from ending the literal.
fn open_python_string(text: &str) -> Option<(usize, StringEnd)> {
    const PREFIXES: [&str; 12] = ["", "b", "f", "r", "t", "u", "br", "rb", "fr", "rf", "tr", "rt"];
    let (prefix, rest) = split_identifier(text);
    let quote = leading_quote(rest)?;
    if !PREFIXES.iter().any(|known| known.eq_ignore_ascii_case(prefix)) {
        return None;
    }
    let triple = quote.repeat(3);
    let end =
        if rest.starts_with(&triple) { StringEnd::multiline(&triple) } else { StringEnd::single_line(quote) };
    Some((prefix.len() + end.delimiter.len(), end))
}

/// No keyword introduces a function in C or C++, so this goes by layout. A function's name follows its return type
/// on a line that is not indented, comes before the first parenthesis, and is not part of a statement.
fn is_c_definition(before: &str, after: &str) -> bool {
    if ends_with_word(before, &["class", "enum", "namespace", "struct", "union"]) {
        return after.is_empty() || (after.starts_with(['{', ':']) && !after.starts_with("::"));
    }
    before.starts_with(is_identifier_char)
        && !before.contains(['(', '=', '.'])
        && !ends_with_word(before, &["else", "return"])
        && after.starts_with('(')
        && !after.ends_with(';')
}
