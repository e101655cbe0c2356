//! Parsing the first line of a sample.
//!
//! `perf script -F` can leave out any field, but those that remain always come in this order:
//!
//! ```text
//! comm  pid/tid    cpu   misc  time         period  event           ip and symbol, if there is no call chain
//! work  1201/1207  [003] U     877.782925:  250000  cpu-clock:ppp:  55c809cfa20d spin+0x7d (/app)
//! ```
//!
//! A thread ID, a period, an address and the end of a thread's name can all be bare numbers. perf pads each field to
//! a different width, which tells them apart.

use super::frame::{ADDRESS_WIDTH, Frame, parse_address, without_trailing_fields};
use regex::Regex;
use std::sync::LazyLock;

// The least widths that perf pads its fields to. Newer versions pad a thread ID to 7.
const TID_WIDTH: usize = 5;
const TIME_WIDTH: usize = 13;
const PERIOD_WIDTH: usize = 10;
const MISC_WIDTH: usize = 5;

/// The kernel's `PID_MAX_LIMIT`. A larger number is not a thread ID.
const MAX_TID: u64 = 1 << 22;
/// A hexadecimal number with this many digits is taken for an address even without its padding.
const MIN_UNPADDED_ADDRESS_DIGITS: usize = 12;

#[derive(Debug, Default, PartialEq)]
pub struct Header<'t> {
    pub thread_name: &'t str,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub nanoseconds: Option<u64>,
    pub period: Option<u64>,
    pub event: Option<&'t str>,
    /// A number that was not read as the period, but would be the period if the line has lost its padding.
    pub possible_period: Option<u64>,
    /// The sampled instruction, which is on this line if the sample has no call chain.
    pub frame: Option<Frame<'t>>,
}

/// A run of characters between spaces.
#[derive(Clone, Copy)]
struct Word<'t> {
    text: &'t str,
    /// The offset in the line at which the word ends.
    end: usize,
    /// The word's length with the padding before it, not counting the one space that separates two fields.
    width: usize,
}

fn split_words(line: &str) -> Vec<Word<'_>> {
    let mut words = Vec::new();
    let (mut field_start, mut start) = (0, 0);
    for text in line.split([' ', '\t']) {
        let end = start + text.len();
        if !text.is_empty() {
            words.push(Word { text, end, width: end - field_start });
            field_start = end + 1;
        }
        start = end + 1;
    }
    words
}

impl<'t> Word<'t> {
    fn start(&self) -> usize {
        self.end - self.text.len()
    }

    fn is_padded(&self) -> bool {
        self.width > self.text.len()
    }

    fn number(&self) -> Option<u64> {
        self.text.parse().ok()
    }

    /// Whether this is a process or thread ID. perf prints -1 for one that it does not know.
    fn is_id(&self) -> bool {
        self.text.parse::<i32>().is_ok()
    }

    fn pid_and_tid(&self) -> Option<(i32, i32)> {
        let (pid, tid) = self.text.split_once('/')?;
        pid.parse().ok().zip(tid.parse().ok())
    }

    fn is_cpu(&self) -> bool {
        let inside = self.text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        inside.is_some_and(|cpu| cpu.len() >= 3 && cpu.parse::<i32>().is_ok())
    }

    /// Whether this could be the `misc` field, whose letters stand for kernel, user, hypervisor and guest mode.
    fn is_misc(&self) -> bool {
        self.text.len() <= 3 && self.text.chars().all(|letter| "KUHGg".contains(letter))
    }

    /// Whether this is the date or the clock time of the `tod` field: `2024-05-01 12:30:59.123456`.
    fn is_time_of_day(&self) -> bool {
        self.text.matches(['-', ':']).count() == 2
            && self.text.chars().all(|c| c.is_ascii_digit() || "-:.".contains(c))
    }

    fn nanoseconds(&self) -> Option<u64> {
        let (seconds, fraction) = self.text.strip_suffix(':')?.split_once('.')?;
        if seconds.is_empty() || !(6..=9).contains(&fraction.len()) {
            return None;
        }
        format!("{seconds}{fraction:0<9}").parse().ok()
    }

    fn event(&self) -> Option<&'t str> {
        self.text.strip_suffix(':').filter(|name| name.starts_with(|c: char| c.is_ascii_alphabetic()))
    }

    fn is_address(&self) -> bool {
        // A thread's name is padded to the same width as an address, and may be hexadecimal, as `dd` is. At the start
        // of a line, only an address has a further space before it.
        let is_first = self.width == self.end;
        let is_wide = self.width >= ADDRESS_WIDTH + usize::from(is_first);
        (is_wide || self.text.len() >= MIN_UNPADDED_ADDRESS_DIGITS) && parse_address(self.text).is_some()
    }
}

impl<'t> Header<'t> {
    /// Reads any line as a header. Whatever is no other field is the thread's name, so the caller must judge from the
    /// fields and from the lines around it whether the line is a header at all.
    ///
    /// `is_padded` says whether the text around the line still has perf's padding.
    pub fn parse(line: &'t str, is_padded: bool) -> Self {
        let line = without_trailing_fields(line);
        let words = split_words(line);
        let mut header = Self::default();
        let time = words.iter().enumerate().find_map(|(index, word)| Some((index, word.nanoseconds()?)));
        let rest = match time {
            Some((index, nanoseconds)) => {
                header.nanoseconds = Some(nanoseconds);
                header.read_timed(line, &words, index, is_padded)
            }
            None => header.read_untimed(line, &words, is_padded),
        };
        header.frame = sampled_frame(line, rest);
        header
    }

    /// Whether the line has a time or an event, which a thread's name alone would not have.
    pub fn has_time_or_event(&self) -> bool {
        self.nanoseconds.is_some() || self.event.is_some()
    }

    /// Whether any field comes before the sampled instruction.
    pub fn has_fields(&self) -> bool {
        self.has_time_or_event()
            || !self.thread_name.is_empty()
            || self.tid.is_some()
            || self.period.is_some()
    }

    /// Reads the fields on both sides of the time, and returns the words after them.
    fn read_timed<'w>(
        &mut self,
        line: &'t str,
        words: &'w [Word<'t>],
        time_index: usize,
        is_padded: bool,
    ) -> &'w [Word<'t>] {
        let time = words[time_index];
        let mut is_padded = time.width >= TIME_WIDTH && (is_padded || time.is_padded());
        let mut rest = &words[time_index + 1..];
        if let [period, after @ ..] = rest
            && period.number().is_some()
            && (!period.is_address() || after.first().is_some_and(|next| next.event().is_some()))
        {
            self.period = period.number();
            is_padded &= period.width >= PERIOD_WIDTH;
            rest = after;
        }
        if let [event, after @ ..] = rest
            && event.event().is_some()
        {
            self.event = event.event();
            rest = after;
        }
        self.read_thread(line, &words[..time_index], time.width.saturating_sub(TIME_WIDTH), is_padded);
        rest
    }

    /// Reads the fields of a line without a time, and returns the words after them.
    fn read_untimed<'w>(&mut self, line: &'t str, words: &'w [Word<'t>], is_padded: bool) -> &'w [Word<'t>] {
        let address_index = first_address(words).unwrap_or(words.len());
        let event_index = (0..address_index).find(|index| is_event(words, *index));
        let (mut leading, rest) = match event_index {
            Some(index) => (&words[..index], &words[index + 1..]),
            None => words.split_at(address_index),
        };
        self.event = event_index.and_then(|index| words[index].event());
        let mut spare_width = match (words.get(leading.len()), leading.last()) {
            (Some(event), _) if self.event.is_some() => event.width - event.text.len(),
            (Some(address), _) => address.width.saturating_sub(ADDRESS_WIDTH + 1),
            (None, last) => last.map_or(0, |last| line.len() - last.end),
        };
        if let [before @ .., last] = leading
            && let Some(number) = last.number()
        {
            let follows_tid = before.last().is_some_and(|word| {
                let is_whole_tid = word.is_id() && word.width >= TID_WIDTH;
                word.pid_and_tid().is_some() || word.is_cpu() || is_whole_tid && !is_padded
            });
            if last.width >= PERIOD_WIDTH || number > MAX_TID || follows_tid {
                self.period = Some(number);
                spare_width = last.width.saturating_sub(PERIOD_WIDTH);
                leading = before;
            } else if !last.is_padded() && (!is_padded || before.is_empty() && !rest.is_empty()) {
                self.possible_period = Some(number);
            }
        }
        self.read_thread(line, leading, spare_width, is_padded);
        rest
    }

    /// Reads the fields from `comm` to `tod`, from right to left, since a thread's name may hold anything.
    ///
    /// `spare_width` is the number of spaces after these words that are not the padding of the next field.
    fn read_thread(&mut self, line: &'t str, mut words: &[Word<'t>], spare_width: usize, is_padded: bool) {
        if let [before @ .., date, time] = words
            && date.is_time_of_day()
            && time.is_time_of_day()
        {
            words = before;
        }
        if let [before @ .., misc] = words
            && misc.is_misc()
        {
            let follows_field = before
                .last()
                .is_some_and(|word| word.is_id() || word.is_cpu() || word.pid_and_tid().is_some());
            if follows_field || misc.text.len() + spare_width >= MISC_WIDTH {
                words = before;
            }
        }
        if let [before @ .., cpu] = words
            && cpu.is_cpu()
        {
            words = before;
        }
        if let [before @ .., ids] = words {
            if let Some((pid, tid)) = ids.pid_and_tid() {
                (self.pid, self.tid) = (pid.try_into().ok(), tid.try_into().ok());
                words = before;
            } else if ids.is_id() && (ids.width >= TID_WIDTH || !is_padded || before.is_empty()) {
                self.tid = ids.text.parse().ok();
                words = before;
            }
        }
        self.thread_name = words.last().map_or("", |last| line[..last.end].trim_start());
    }
}

/// Finds the first address that has a symbol or a module after it.
fn first_address(words: &[Word]) -> Option<usize> {
    words.windows(2).position(|pair| {
        // The spaces after `pid/tid` and `misc` can make a period look as wide as an address.
        let is_period = pair[0].number().is_some()
            && pair[0].text.len() <= PERIOD_WIDTH
            && (pair[1].is_address() || pair[1].event().is_some());
        pair[0].is_address() && !is_period
    })
}

/// Whether a word of a line without a time is the event, and not part of a thread's name such as `tmux: server`.
fn is_event(words: &[Word], index: usize) -> bool {
    let Some(name) = words[index].event() else { return false };
    let follows_number = words[..index].last().is_some_and(|word| word.number().is_some());
    let is_tracepoint = name.contains(':');
    follows_number || is_tracepoint || words.get(index + 1).is_none_or(Word::is_address)
}

/// Finds the sampled instruction among the words after the event. A tracepoint's fields and the data address of
/// `-F +addr` come before it.
fn sampled_frame<'t>(line: &'t str, rest: &[Word<'t>]) -> Option<Frame<'t>> {
    static UNPADDED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^.*\s([0-9a-f]{6,16} \S.* \([/\[].*\))$").expect("the pattern is valid")
    });
    let mut text = line[rest.first()?.start()..].trim_end();
    // Fields such as `phys_addr` follow the module, and have no label to recognise them by.
    if let Some(module_end) = text.rfind(") ")
        && !text.ends_with(')')
        && (text[..module_end].contains(" (/") || text[..module_end].contains(" (["))
    {
        text = &text[..=module_end];
    }
    let end = rest[0].start() + text.len();
    let padded = rest.iter().rfind(|word| word.end < end && word.width >= ADDRESS_WIDTH && word.is_address());
    if let Some(address) = padded {
        return Frame::parse(&line[address.start()..end]);
    }
    let unpadded = UNPADDED.captures(text).and_then(|captures| captures.get(1));
    Frame::parse(unpadded.map_or(text, |frame| frame.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_has_the_fields_that_were_printed() {
        let whole =
            Header::parse("  my worker 1 1201/1207 [003]   877.782925:   250000 cpu/cycles/P: ", true);
        let expected = Header {
            thread_name: "my worker 1",
            pid: Some(1201),
            tid: Some(1207),
            nanoseconds: Some(877_782_925_000),
            period: Some(250_000),
            event: Some("cpu/cycles/P"),
            ..Header::default()
        };
        assert_eq!(whole, expected);
        let untimed = Header::parse("java 25607 cycles:", true);
        assert_eq!((untimed.thread_name, untimed.tid, untimed.event), ("java", Some(25607), Some("cycles")));
        let tracepoint = "ls 7 [000] 1.000000: sched:sched_switch: prev_pid=7 ffffffff81793cd1 schedule+0xb1 ([kernel.kallsyms])";
        let tracepoint = Header::parse(tracepoint, false);
        assert_eq!(
            (tracepoint.event, tracepoint.frame.unwrap().symbol),
            (Some("sched:sched_switch"), Some("schedule"))
        );
    }

    #[test]
    fn the_width_of_a_number_tells_which_field_it_is() {
        for (line, expected) in [
            ("worker 1 ", ("worker 1", None, None)),
            ("worker     1 ", ("worker", Some(1), None)),
            ("worker          1 ", ("worker", None, Some(1))),
            ("worker 1   322.586507: ", ("worker 1", None, None)),
            ("worker 1 12095 cycles: ", ("worker 1", Some(12095), None)),
            ("    250000 cycles: ", ("", None, Some(250_000))),
            ("tmux: server 12095 ", ("tmux: server", Some(12095), None)),
            ("init     1/1     U         250000 cycles: ", ("init", Some(1), Some(250_000))),
            ("app 12095 [000] K       322.586507:        100 cycles: ", ("app", Some(12095), Some(100))),
            ("app U     ", ("app", None, None)),
            ("plan K   322.586507: ", ("plan K", None, None)),
            ("app 12095 2024-05-01 12:30:59.152577   348.368956: ", ("app", Some(12095), None)),
            ("              dd   322.586507:            401136 main", ("dd", None, None)),
        ] {
            let header = Header::parse(line, true);
            assert_eq!((header.thread_name, header.tid, header.period), expected, "{line}");
        }
    }

    #[test]
    fn the_fields_around_the_sampled_instruction_are_not_part_of_its_name() {
        for rest in [
            "     55c809cfa20d work+0x7d (/app) ilen: 2 insn: 48 3d",
            "     55c809cfa20d work insn: 48 3d",
            "     55c809cfa20d work (/app) ABI:2    AX:0x0    BX:0x3 ",
            "     55c809cfa20d work (/app)               0 N/A 4K",
            "    5612949e71e0 table+0x0 (/app)     55c809cfa20d work+0x40 (/app)",
        ] {
            for fields in
                ["             app 12092   321.428668:          1 page-faults: ", "             app "]
            {
                let line = format!("{fields}{rest}");
                let header = Header::parse(&line, true);
                assert_eq!(
                    (header.thread_name, header.frame.unwrap().symbol),
                    ("app", Some("work")),
                    "{line}"
                );
            }
        }
    }
}
