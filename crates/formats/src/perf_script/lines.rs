//! Telling which kind each line of the text is.
//!
//! perf indents frames with a tab, but mail and web pages turn that into spaces or remove it. A header may be as
//! little as a thread's name. So the kind of a line can depend on its neighbours, and on the layout of the whole text.

use super::frame::{ADDRESS_WIDTH, Frame, is_source_line, parse_address, without_trailing_fields};
use super::header::Header;
use crate::import::lines::numbered_lines;

/// How many lines at the start of a text decide its layout.
const LAYOUT_LINES: usize = 2_000;
/// The column at which an address ends if one tab or one space comes before its padding.
const ADDRESS_END: usize = ADDRESS_WIDTH + 1;

pub enum Line<'t> {
    Blank,
    Header(Header<'t>),
    Frame(Frame<'t>),
    /// The file and line of the frame above.
    Source,
    /// A record that is not a sample, as `--show-mmap-events` prints.
    SideBand,
    /// A comment, or a field that callsite has no use for.
    Ignored,
    /// Text that `perf script` does not print.
    Unknown,
}

/// What the start of a text shows about all of its lines.
#[derive(Clone, Copy, Default)]
struct Layout {
    /// Whether addresses still have the padding that perf gave them.
    is_padded: bool,
    has_times: bool,
}

fn is_comment(line: &str) -> bool {
    line.starts_with('#')
}

fn is_indented(line: &str) -> bool {
    line.starts_with([' ', '\t'])
}

/// Returns the column at which a line's first word ends, if that word is an address.
fn address_end(line: &str) -> Option<usize> {
    let text = line.trim_start();
    let address = text.split_whitespace().next()?;
    parse_address(address)?;
    Some(line.len() - text.len() + address.len())
}

/// Whether a line starts with an address that has its indentation and padding.
pub fn has_padded_address(line: &str) -> bool {
    address_end(line).is_some_and(|end| end >= ADDRESS_END)
}

/// Whether a line starts with an address as a sample without a header or a call chain does.
pub fn is_bare_sample(line: &str) -> bool {
    !line.starts_with('\t') && address_end(line) == Some(ADDRESS_END)
}

impl Layout {
    fn of(text: &str) -> Self {
        let mut layout = Self::default();
        let lines = numbered_lines(text).map(|(_, line)| line).filter(|line| !is_comment(line));
        for line in lines.take(LAYOUT_LINES) {
            let header = Header::parse(line, false);
            layout.has_times |= header.nanoseconds.is_some();
            layout.is_padded |=
                has_padded_address(line) || header.frame.is_some() && line.trim().contains("  ");
        }
        layout
    }
}

/// Returns each line of a text with its number and its kind.
pub fn classify(text: &str) -> impl Iterator<Item = (usize, &str, Line<'_>)> {
    let mut classifier = Classifier { layout: Layout::of(text), is_in_sample: false, is_at_start: true };
    let mut lines = numbered_lines(text).peekable();
    std::iter::from_fn(move || {
        let (number, line) = lines.next()?;
        let kind = classifier.classify(line, lines.peek().map_or("", |(_, next)| next));
        classifier.is_in_sample = matches!(kind, Line::Header(_) | Line::Frame(_) | Line::Source);
        classifier.is_at_start &= !classifier.is_in_sample;
        Some((number, line, kind))
    })
}

/// Classifies the first lines of a text, which is enough to tell how its samples are separated.
pub fn classify_start(text: &str) -> impl Iterator<Item = (usize, &str, Line<'_>)> {
    classify(text).filter(|(_, line, _)| !is_comment(line)).take(LAYOUT_LINES)
}

struct Classifier {
    layout: Layout,
    /// Whether the previous line was a header, a frame or a source line.
    is_in_sample: bool,
    /// Whether no line of a sample has come yet.
    is_at_start: bool,
}

impl Classifier {
    fn classify<'t>(&self, line: &'t str, next: &str) -> Line<'t> {
        if line.trim().is_empty() {
            return Line::Blank;
        }
        let frame = self.frame(line);
        if let Some(frame) = frame.filter(|_| line.starts_with('\t')) {
            return Line::Frame(frame);
        }
        // `-F +srccode` starts its lines with a bar.
        if is_comment(line) || line.starts_with('|') || without_trailing_fields(line).trim().is_empty() {
            return Line::Ignored;
        }
        if line.split_whitespace().any(|word| word.starts_with("PERF_RECORD_")) {
            return Line::SideBand;
        }
        let header = Header::parse(line, self.layout.is_padded);
        if header.nanoseconds.is_some() {
            return Line::Header(header);
        }
        let is_surely_frame = has_padded_address(line) || self.layout.has_times && header.event.is_none();
        if let Some(frame) = frame.filter(|_| is_surely_frame) {
            return Line::Frame(frame);
        }
        if self.is_whole_sample(&header, frame.is_some()) {
            return Line::Header(header);
        }
        if self.is_in_sample && frame.is_none() && is_source_line(line) {
            return Line::Source;
        }
        if self.starts_call_chain(&header, line, next) {
            return Line::Header(header);
        }
        match frame {
            Some(frame) => Line::Frame(frame),
            None if self.is_in_sample && is_indented(line) => Line::Ignored,
            None => Line::Unknown,
        }
    }

    /// Parses a line that could be a frame.
    fn frame<'t>(&self, line: &'t str) -> Option<Frame<'t>> {
        let frame = Frame::parse(if line.starts_with('\t') { line } else { without_trailing_fields(line) })?;
        // Other indented lines can start with a hexadecimal word, such as a period, or `add` in a disassembly.
        let is_misaligned = !frame.has_module_path()
            && self.layout.is_padded
            && is_indented(line)
            && !has_padded_address(line);
        if is_misaligned { None } else { Some(frame) }
    }

    /// Whether a line without a time is a sample even if no call chain follows it.
    fn is_whole_sample(&self, header: &Header, could_be_frame: bool) -> bool {
        if self.layout.has_times {
            return header.event.is_some() && header.frame.is_some() && !could_be_frame;
        }
        // A bare `Warning:` from perf's standard error looks like an event.
        let has_thread_or_period =
            !header.thread_name.is_empty() || header.tid.is_some() || header.period.is_some();
        header.frame.is_some() && header.has_fields() || header.event.is_some() && has_thread_or_period
    }

    /// Whether a line without a time is the header of the call chain that starts on the next line.
    fn starts_call_chain(&self, header: &Header, line: &str, next: &str) -> bool {
        if self.frame(next).is_none() || header.frame.is_some() {
            return false;
        }
        if header.event.is_some() {
            return true;
        }
        if self.layout.has_times || is_bare_sample(next) {
            return false;
        }
        if self.frame(line).is_none() {
            return true;
        }
        // The line is either a frame without its indentation, or a thread with a name such as `dd` or `db writer`.
        // Pasting often strips the indentation of the first line alone. perf ends a header with a space.
        let is_outdented =
            is_indented(next) && !is_indented(line) && (!self.is_at_start || line.ends_with(' '));
        is_outdented || !self.is_in_sample && !header.thread_name.contains(' ')
    }
}
