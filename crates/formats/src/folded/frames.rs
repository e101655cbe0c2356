//! Splitting one folded stack into frames, in the dialects of the tools that write them.

use crate::import::KERNEL;
use crate::import::symbols::without_offset;
use callsite_profile::names::file_name;
use std::num::NonZeroU32;

/// The extensions of the source files that py-spy names, which it does without a line under `--nolineno`.
const SOURCE_EXTENSIONS: [&str; 10] = ["py", "pyx", "pxd", "c", "cc", "cpp", "cxx", "h", "hpp", "rs"];
const BINARY_EXTENSIONS: [&str; 5] = ["so", "dylib", "dll", "pyd", "exe"];

#[derive(Debug, Default, PartialEq)]
pub struct Frame<'t> {
    pub name: &'t str,
    pub module: Option<&'t str>,
    pub file: Option<&'t str>,
    pub line: Option<NonZeroU32>,
    pub is_inlined: bool,
}

/// Returns the frames from the root down.
pub fn split(stack: &str) -> impl Iterator<Item = Frame<'_>> {
    let mut texts = Vec::new();
    let mut start = 0;
    for end in separators(stack).into_iter().chain([stack.len()]) {
        texts.push(stack[start..end].trim());
        start = end + 1;
    }
    texts.into_iter().filter(|text| !text.is_empty()).map(parse)
}

/// Returns the offsets of the semicolons that separate frames. One inside a pair of brackets, as in `sum<[u8; 4]>`,
/// is part of a name.
fn separators(stack: &str) -> Vec<usize> {
    let mut separators = Vec::new();
    // These hold the offsets of the brackets of each kind that are still open.
    let [mut round, mut square, mut angle] = <[Vec<usize>; 3]>::default();
    for (index, byte) in stack.bytes().enumerate() {
        let mut opening = None;
        match byte {
            b';' => {
                separators.push(index);
                // Operators and shortened names leave `<` and `>` unmatched. So a pair of them holds a semicolon only
                // where a type would have one: in `f<A; B>`, or in Java's `List<LItem;>`.
                if !stack[index + 1..].starts_with([' ', '>']) {
                    angle.clear();
                }
            }
            b'(' => round.push(index),
            b'[' => square.push(index),
            b'<' if !is_operator(&stack[..index]) => angle.push(index),
            b')' => opening = round.pop(),
            b']' => opening = square.pop(),
            b'>' if !is_operator(&stack[..index]) && !stack[..index].ends_with(['-', '=']) => {
                opening = angle.pop()
            }
            _ => {}
        }
        if let Some(start) = opening {
            separators.truncate(separators.partition_point(|separator| *separator < start));
        }
    }
    separators
}

/// Whether an angle bracket after this text is an operator's name, as in `operator<<` or Ruby's `Integer#>`.
fn is_operator(before: &str) -> bool {
    let before = before.strip_suffix(['<', '>']).unwrap_or(before);
    before.ends_with("operator") || before.ends_with("operator ") || before.ends_with(['#', '.'])
}

fn parse(text: &str) -> Frame<'_> {
    // FlameGraph and async-profiler end a name with an annotation: `i` for inlined, `k` for the kernel, `w` for a
    // waker, and `j`, `0` or `1` for the tier that compiled it. A function is the same in every tier.
    let (text, annotation) = match text.rsplit_once("_[") {
        Some((name, end @ ("i]" | "k]" | "w]" | "j]" | "0]" | "1]"))) if !name.is_empty() => (name, end),
        _ => (text, ""),
    };
    let mut frame = parse_with_position(text)
        .or_else(|| parse_dtrace(text))
        .unwrap_or(Frame { name: text, ..Frame::default() });
    // In `libc.so.6+0x1f00`, the offset is all that identifies the code.
    let symbol = without_offset(frame.name);
    if !symbol.is_empty() && !is_binary(symbol) {
        frame.name = symbol;
    }
    frame.is_inlined = annotation == "i]";
    if annotation == "k]" {
        frame.module = Some(KERNEL);
    }
    frame
}

/// Parses py-spy's `parse (app.py:10)`, `parse (app.py)` and `munmap (libc.so.6)`, and rbspy's `parse - app.rb:10`.
fn parse_with_position(text: &str) -> Option<Frame<'_>> {
    let is_parenthesized = text.ends_with(')');
    let (name, position) = if is_parenthesized { split_parentheses(text)? } else { text.split_once(" - ")? };
    let (path, line) = match position.rsplit_once(':').map(|(path, line)| (path, line.parse::<u32>())) {
        Some((path, Ok(line))) => (path, Some(line)),
        _ => (position, None),
    };
    let is_source = match line {
        Some(_) => path.contains(['.', '/', '<']) && !is_binary(path),
        None => path.rsplit_once('.').is_some_and(|(_, extension)| SOURCE_EXTENSIONS.contains(&extension)),
    };
    if is_source {
        Some(Frame { name, file: Some(path), line: line.and_then(NonZeroU32::new), ..Frame::default() })
    } else if is_parenthesized && (is_binary(path) || path.starts_with('/') || is_python(path)) {
        Some(Frame { name, module: Some(path), ..Frame::default() })
    } else {
        None
    }
}

/// Splits `name (text)` at the parenthesis that matches the last one. Both parts may hold other parentheses.
fn split_parentheses(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_suffix(')')?;
    let mut depth = 0;
    for (index, byte) in text.bytes().enumerate().rev() {
        match byte {
            b')' => depth += 1,
            b'(' if depth > 0 => depth -= 1,
            b'(' => return Some((text[..index].strip_suffix(' ')?, &text[index + 1..])),
            _ => {}
        }
    }
    None
}

/// Whether a path is that of a library or program by its extension, which a version may follow, as in `libc.so.6`.
fn is_binary(path: &str) -> bool {
    let unversioned = file_name(path).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    unversioned.rsplit_once('.').is_some_and(|(_, extension)| BINARY_EXTENSIONS.contains(&extension))
}

/// Whether a name is that of the Python interpreter, such as `python3.12`.
fn is_python(name: &str) -> bool {
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') == "python"
}

/// Parses a frame of DTrace, which has a module, a backtick and a symbol.
fn parse_dtrace(text: &str) -> Option<Frame<'_>> {
    let (module, name) = text.split_once('`')?;
    // .NET puts the number of a type's parameters after a backtick, and MSVC and Ruby use one to open a quotation.
    let is_symbol = name.starts_with(|c: char| !c.is_ascii_digit()) && !name.contains('\'');
    let is_module = !module.is_empty() && !module.contains([' ', ':', '<', '(']);
    (is_symbol && is_module).then_some(Frame { name, module: Some(module), ..Frame::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(stack: &str) -> Vec<&str> {
        split(stack).map(|frame| frame.name).collect()
    }

    #[test]
    fn only_a_pair_of_brackets_holds_a_semicolon() {
        assert_eq!(names("main;sum<[u8; 4]>;f<A; B>"), ["main", "sum<[u8; 4]>", "f<A; B>"]);
        assert_eq!(names("run(Ljava/lang/String;)V;next"), ["run(Ljava/lang/String;)V", "next"]);
        for stack in [
            "operator<;less;operator>",
            "operator<<;put;operator>>;operator->",
            "cut<vector;Integer#>;operator<=>",
            "operator <;less;operator >",
            "std::vector<std::pai;step;a > b",
            "operator< <int>;Less<;call;Greater>;operator->",
            "cut(int;whole(int);[unknown];<module>",
        ] {
            assert_eq!(names(stack), Vec::from_iter(stack.split(';')));
        }
    }

    #[test]
    fn a_source_position_is_not_part_of_the_name() {
        let position = |text| {
            let frame = parse(text);
            (frame.name, frame.file, frame.line.map(u32::from))
        };
        assert_eq!(
            position("parse (My Apps (old)/app.py:10)"),
            ("parse", Some("My Apps (old)/app.py"), Some(10))
        );
        assert_eq!(position("load (<frozen os>:7)"), ("load", Some("<frozen os>"), Some(7)));
        assert_eq!(position("parse (app.py)"), ("parse", Some("app.py"), None));
        assert_eq!(position("block in each - app.rb:3"), ("block in each", Some("app.rb"), Some(3)));
        for name in ["thread (0x7F00)", "call (int)", "worker (pool:3)", "a - b"] {
            assert_eq!(position(name), (name, None, None));
        }
    }

    #[test]
    fn a_module_and_an_offset_are_not_part_of_the_name() {
        for (text, name, module) in [
            ("munmap (/usr/lib/libc.so.6)", "munmap", Some("/usr/lib/libc.so.6")),
            ("call<void (int)> (_ext.cpython-312.so)", "call<void (int)>", Some("_ext.cpython-312.so")),
            ("gc_collect (python3.12)", "gc_collect", Some("python3.12")),
            ("app`_ZN3foo3barEv+0x12", "_ZN3foo3barEv", Some("app")),
            ("work+0x12", "work", None),
            ("libc.so.6+0x1f00", "libc.so.6+0x1f00", None),
            ("List`1.Add", "List`1.Add", None),
        ] {
            assert_eq!(parse(text), Frame { name, module, ..Frame::default() });
        }
    }
}
