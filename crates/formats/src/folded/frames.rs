//! The frames of one folded stack, in the dialects of the tools that write them.

use std::num::NonZeroU32;

#[derive(Debug, Default, PartialEq)]
pub struct Frame<'t> {
    pub name: &'t str,
    pub file: Option<&'t str>,
    pub line: Option<NonZeroU32>,
    pub is_inlined: bool,
    pub is_kernel: bool,
}

/// From the root down. A semicolon inside a pair of brackets, as in `sum<[u8; 4]>`, is part of a name.
pub fn split(stack: &str) -> impl Iterator<Item = Frame<'_>> {
    let mut ends = separators(stack);
    ends.push(stack.len());
    let starts = Vec::from_iter(std::iter::once(0).chain(ends.iter().map(|end| end + 1)));
    let texts = starts.into_iter().zip(ends).map(|(start, end)| stack[start..end].trim());
    texts.filter(|text| !text.is_empty()).map(parse)
}

/// The positions of the semicolons that no pair of brackets encloses.
fn separators(stack: &str) -> Vec<usize> {
    let mut separators = Vec::new();
    // For each kind of bracket, where the ones that are still open stand.
    let [mut round, mut square, mut angle] = <[Vec<usize>; 3]>::default();
    for (index, byte) in stack.bytes().enumerate() {
        let mut opened = None;
        match byte {
            b';' => separators.push(index),
            b'(' => round.push(index),
            b'[' => square.push(index),
            b'<' if !is_operator(&stack[..index]) => angle.push(index),
            b')' => opened = round.pop(),
            b']' => opened = square.pop(),
            b'>' if !is_operator(&stack[..index]) && !stack[..index].ends_with(['-', '=']) => {
                opened = angle.pop()
            }
            _ => {}
        }
        if let Some(start) = opened {
            separators.truncate(separators.partition_point(|separator| *separator < start));
        }
    }
    separators
}

/// Whether an angle bracket after this text is an operator's name, as in `operator<<` or Ruby's `Integer#>`.
fn is_operator(before: &str) -> bool {
    let before = before.strip_suffix(['<', '>']).unwrap_or(before);
    before.ends_with("operator") || before.ends_with(['#', '.'])
}

/// FlameGraph and async-profiler end a name with a mark: `i` for inlined, `k` for the kernel, `w` for a waker, and
/// `j`, `0` or `1` for the tier that compiled it. A function is the same in every tier.
fn parse(text: &str) -> Frame<'_> {
    let (text, mark) = match text.rsplit_once("_[") {
        Some((name, mark @ ("i]" | "k]" | "w]" | "j]" | "0]" | "1]"))) if !name.is_empty() => (name, mark),
        _ => (text, ""),
    };
    let plain = Frame { name: text, is_inlined: mark == "i]", is_kernel: mark == "k]", ..Frame::default() };
    match source_place(text) {
        Some((name, file, line)) => Frame { name, file: Some(file), line, ..plain },
        None => plain,
    }
}

/// The name, file and line of py-spy's `parse (app.py:10)` or `parse (app.py)`, or of rbspy's `parse - app.rb:10`.
fn source_place(text: &str) -> Option<(&str, &str, Option<NonZeroU32>)> {
    let (name, place) = match text.strip_suffix(')') {
        Some(rest) => rest.split_once(" (")?,
        None => text.split_once(" - ")?,
    };
    match place.rsplit_once(':').map(|(file, line)| (file, line.parse::<u32>())) {
        Some((file, Ok(line))) if file.contains(['.', '/', '<']) => Some((name, file, NonZeroU32::new(line))),
        _ => place.ends_with(".py").then_some((name, place, None)),
    }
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
            "cut(int;whole(int);[unknown];<module>",
        ] {
            assert_eq!(names(stack), Vec::from_iter(stack.split(';')));
        }
    }

    #[test]
    fn a_place_in_source_is_not_part_of_the_name() {
        let place = |text| {
            let frame = parse(text);
            (frame.name, frame.file, frame.line.map(u32::from))
        };
        assert_eq!(
            place("parse (My Apps (old)/app.py:10)"),
            ("parse", Some("My Apps (old)/app.py"), Some(10))
        );
        assert_eq!(place("load (<frozen os>:7)"), ("load", Some("<frozen os>"), Some(7)));
        assert_eq!(place("parse (app.py)"), ("parse", Some("app.py"), None));
        assert_eq!(place("block in each - app.rb:3"), ("block in each", Some("app.rb"), Some(3)));
        for name in ["thread (0x7F00)", "call (int)", "worker (pool:3)", "a - b"] {
            assert_eq!(place(name), (name, None, None));
        }
    }
}
