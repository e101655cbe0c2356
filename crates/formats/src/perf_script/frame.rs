//! Parsing one frame, such as `1ce3 work+0xf3 (/app/program)`, and the source line that may follow it.

use crate::import::symbols::without_offset;
use regex::Regex;
use std::num::NonZeroU32;
use std::sync::LazyLock;

/// The width that perf pads an address to. A tab comes before it in a call chain, and a space elsewhere.
pub const ADDRESS_WIDTH: usize = 16;
const INLINED: &str = "(inlined)";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Frame<'t> {
    pub address: u64,
    /// The function's name, or `None` if perf printed none or `[unknown]`.
    pub symbol: Option<&'t str>,
    pub module: Option<&'t str>,
    pub is_inlined: bool,
    pub file: Option<&'t str>,
    pub line: Option<NonZeroU32>,
}

impl<'t> Frame<'t> {
    /// Returns `None` if the line does not start with an address.
    pub fn parse(line: &'t str) -> Option<Self> {
        let line = line.trim();
        let (address, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let address = parse_address(address)?;
        let (symbol, module) = match rest.strip_suffix(INLINED) {
            Some(symbol) => (symbol, None),
            None => split_module(rest),
        };
        Some(Self {
            address,
            symbol: Some(without_offset(symbol.trim())).filter(|symbol| !["", "[unknown]"].contains(symbol)),
            // `-F +dsoff` adds an offset to the module.
            module: module.map(|path| without_offset(path).trim_end_matches(" (deleted)")),
            is_inlined: rest.ends_with(INLINED),
            ..Self::default()
        })
    }

    /// Whether the frame has a module that is an absolute path, or a region such as `[vdso]`.
    pub fn has_module_path(&self) -> bool {
        self.module.is_some_and(|module| module.starts_with(['/', '[']))
    }

    /// Adds the line that `-F +srcline` prints under a frame, such as `sort.c:17 (inlined)`.
    pub fn add_source_line(&mut self, text: &'t str) {
        let text = without_trailing_fields(text).trim();
        self.is_inlined |= text.ends_with(INLINED);
        let text = text.trim_end_matches(INLINED);
        let position = text.split_once(" (discriminator").map_or(text, |(position, _)| position).trim();
        if let Some((file, line)) = position.rsplit_once(':')
            && let Ok(line) = line.parse()
            && !["", "??"].contains(&file)
        {
            (self.file, self.line) = (Some(file), NonZeroU32::new(line));
        }
    }
}

pub fn parse_address(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

/// Whether a line ends as those of `-F +srcline` do. Where perf knows no line, it prints `??:0`, `module[address]` or
/// `symbol+offset`.
pub fn is_source_line(line: &str) -> bool {
    static ENDING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:[:+][0-9?]+|\S\[[0-9a-f]+\]|\(discriminator [0-9]+\)|\(inlined\))\s*$")
            .expect("the pattern is valid")
    });
    ENDING.is_match(without_trailing_fields(line))
}

/// Removes the fields that perf prints after the frames: `insn`, `insnlen`, `iregs`, `uregs`, `ipc` and `brstack`.
pub fn without_trailing_fields(line: &str) -> &str {
    static FIELD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:^|\s)(?:insn:|ilen:|IPC:|ABI:[0-9]|0x[0-9a-f]+(?:\([^)]*\))?/0x)")
            .expect("the pattern is valid")
    });
    FIELD.find(line).map_or(line, |field| &line[..field.start()])
}

/// Splits `work+0xf3 (/app/program)` into the symbol and the module. Both may hold spaces and parentheses.
fn split_module(text: &str) -> (&str, Option<&str>) {
    let Some(text_inside) = text.strip_suffix(')') else { return (text, None) };
    let mut opening = None;
    for (index, _) in text_inside.match_indices('(') {
        if index == 0 || text[..index].ends_with(' ') {
            opening = Some(index);
            if text[index + 1..].starts_with(['/', '[']) {
                break;
            }
        }
    }
    match opening {
        Some(index) => (&text[..index], Some(&text_inside[index + 1..])),
        None => (text, None),
    }
}

#[test]
fn a_symbol_and_its_module_may_hold_parentheses() {
    let parts = |line| Frame::parse(line).map(|frame| (frame.symbol, frame.module)).unwrap();
    assert_eq!(
        parts("\t 1a call<void (int)>+0x7 (/my (old)/app (deleted))"),
        (Some("call<void (int)>"), Some("/my (old)/app"))
    );
    assert_eq!(parts("\t 1a main.(*Tree).Add"), (Some("main.(*Tree).Add"), None));
    assert_eq!(parts("\t 1a [unknown] ([vdso])"), (None, Some("[vdso]")));
    assert_eq!(parts("\t 1a ([vdso])"), (None, Some("[vdso]")));
    assert_eq!(parts("\t 1a work (/app+0x101a)"), (Some("work"), Some("/app")));
}
