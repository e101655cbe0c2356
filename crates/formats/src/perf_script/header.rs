//! The kinds of line that `perf script` prints. Its `-F` option can leave out most fields.

use regex::Regex;
use std::num::NonZeroU32;
use std::sync::LazyLock;

/// The first line of a sample: `worker 1201/1207 [003] 877.782925: 250000 cpu-clock:ppp:`.
#[derive(Debug, Default, PartialEq)]
pub struct Header<'t> {
    pub thread_name: &'t str,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub nanoseconds: Option<u64>,
    pub period: Option<u64>,
    pub event: Option<&'t str>,
    /// A tracepoint's fields, and the sampled instruction where there is no call chain.
    pub rest: &'t str,
}

/// One frame: `1ce3 work+0xf3 (/app/program)`.
#[derive(Debug, Default, PartialEq)]
pub struct Frame<'t> {
    pub address: u64,
    /// `None` for `[unknown]`.
    pub symbol: Option<&'t str>,
    pub module: Option<&'t str>,
    pub is_inlined: bool,
    pub file: Option<&'t str>,
    pub line: Option<NonZeroU32>,
}

const INLINED: &str = "(inlined)";

/// A thread's name may hold spaces and numbers, so the forms with more fields to go by are tried first.
static HEADERS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    let thread = r"^\s*(?:(?<name>\S.*?)\s+)??(?:(?<pid>-?[0-9]+)/)?(?<tid>-?[0-9]+)(?:\s+\[-?[0-9]+\])?";
    let time = r"\s+(?<seconds>[0-9]+)\.(?<fraction>[0-9]{6,9}):";
    let (period, event) = (r"(?:\s+(?<period>[0-9]+))?", r"\s+(?<event>[A-Za-z]\S*):");
    [
        format!(r"{thread}{time}{period}(?:{event})?(?:\s|$)"),
        format!(r"{thread}{period}{event}(?:\s|$)"),
        format!(r"{thread}\s*$"),
    ]
    .map(|pattern| Regex::new(&pattern).expect("a valid pattern"))
});

impl<'t> Header<'t> {
    pub fn parse(line: &'t str) -> Option<Self> {
        let found = HEADERS.iter().find_map(|pattern| pattern.captures(line))?;
        let text = |name| found.name(name).map(|part| part.as_str());
        let nanoseconds = text("seconds").zip(text("fraction"));
        Some(Self {
            thread_name: text("name").unwrap_or_default(),
            pid: text("pid").and_then(|pid| pid.parse().ok()),
            tid: text("tid").and_then(|tid| tid.parse().ok()),
            nanoseconds: nanoseconds
                .and_then(|(seconds, fraction)| format!("{seconds}{fraction:0<9}").parse().ok()),
            period: text("period").and_then(|period| period.parse().ok()),
            event: text("event"),
            rest: line[found.get(0)?.end()..].trim(),
        })
    }

    /// Whether it has a field that no other kind of text would have there.
    pub fn is_certain(&self) -> bool {
        self.nanoseconds.is_some() || self.event.is_some()
    }

    /// `--show-mmap-events` and its like print records that are no samples.
    pub fn is_sample(&self) -> bool {
        !self.rest.starts_with("PERF_RECORD_")
            && !self.event.is_some_and(|event| event.starts_with("PERF_RECORD_"))
    }

    /// The sampled instruction of a sample without a call chain. A tracepoint's fields come before it.
    pub fn frame(&self) -> Option<Frame<'t>> {
        static AFTER_FIELDS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^.*\s([0-9a-f]{6,16} \S.* \([/\[].*\))$").expect("a valid pattern")
        });
        let after_fields = || AFTER_FIELDS.captures(self.rest)?.get(1).map(|frame| frame.as_str());
        Frame::parse(after_fields().unwrap_or(self.rest))
    }
}

impl<'t> Frame<'t> {
    pub fn parse(line: &'t str) -> Option<Self> {
        let (address, rest) = line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), ""));
        let address = u64::from_str_radix(address, 16).ok()?;
        let (symbol, module) = match rest.strip_suffix(INLINED) {
            Some(symbol) => (symbol, None),
            None => split_module(rest),
        };
        let symbol = match symbol.trim().rsplit_once("+0x") {
            Some((name, offset)) if offset.bytes().all(|byte| byte.is_ascii_hexdigit()) => name,
            _ => symbol.trim(),
        };
        Some(Self {
            address,
            symbol: Some(symbol).filter(|symbol| !["", "[unknown]"].contains(symbol)),
            module: module.map(|path| path.trim_end_matches(" (deleted)")),
            is_inlined: rest.ends_with(INLINED),
            ..Self::default()
        })
    }

    /// Takes the line that `-F +srcline` prints under a frame, such as `sort.c:17 (inlined)`.
    pub fn add_source_line(&mut self, line: &'t str) {
        self.is_inlined |= line.ends_with(INLINED);
        let place = line.trim_end_matches(INLINED).split(" (discriminator").next().unwrap_or_default().trim();
        if let Some((file, Ok(number))) = place.rsplit_once(':').map(|(file, number)| (file, number.parse()))
            && !["", "??"].contains(&file)
        {
            (self.file, self.line) = (Some(file), NonZeroU32::new(number));
        }
    }
}

/// Parts `work+0xf3 (/app/program)`. Both the symbol and the path may hold spaces and parentheses.
fn split_module(text: &str) -> (&str, Option<&str>) {
    let Some(inner) = text.strip_suffix(')') else { return (text, None) };
    let is_start = |index: &usize| *index == 0 || inner[..*index].ends_with(' ');
    let starts = || inner.match_indices('(').map(|(index, _)| index).filter(is_start);
    let of_path = starts().find(|index| inner[index + 1..].starts_with(['/', '[']));
    match of_path.or_else(|| starts().next_back()) {
        Some(index) => (&inner[..index], Some(&inner[index + 1..])),
        None => (text, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_has_the_fields_that_were_printed() {
        let whole =
            Header::parse("  my worker 1 1201/1207 [003]   877.782925:   250000 cpu/cycles/P: ").unwrap();
        let expected = Header {
            thread_name: "my worker 1",
            pid: Some(1201),
            tid: Some(1207),
            nanoseconds: Some(877_782_925_000),
            period: Some(250_000),
            event: Some("cpu/cycles/P"),
            rest: "",
        };
        assert_eq!(whole, expected);
        let untimed = Header::parse("java 25607 cycles:").unwrap();
        assert_eq!((untimed.thread_name, untimed.tid, untimed.event), ("java", Some(25607), Some("cycles")));
        let tracepoint = "ls 7 [000] 1.000000: sched:sched_switch: prev_pid=7 ffffffff81793cd1 schedule+0xb1 ([kernel.kallsyms])";
        let tracepoint = Header::parse(tracepoint).unwrap();
        assert_eq!(
            (tracepoint.event, tracepoint.frame().unwrap().symbol),
            (Some("sched:sched_switch"), Some("schedule"))
        );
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
    }
}
