//! Grouping the lines of the text into samples.

use super::frame::{Frame, parse_address};
use super::header::Header;
use super::lines::{Line, classify, classify_start, is_bare_sample};
use crate::import::MAX_STACK_DEPTH;
use anyhow::{Result, bail, ensure};
use callsite_profile::text::units::count;
use rustc_hash::FxHashSet;

/// One sample, as the text gives it.
#[derive(Default)]
pub struct TextSample<'t> {
    pub header: Header<'t>,
    /// The frames, innermost first.
    pub frames: Vec<Frame<'t>>,
    /// Whether the frames are a call chain, and not only the sampled instruction.
    pub has_call_chain: bool,
}

/// What marks the start of a sample.
#[derive(Clone, Copy, PartialEq)]
enum Separator {
    /// Each sample has a header with a time or an event.
    Header,
    /// A blank line ends each call chain, and a header is optional.
    BlankLine,
    /// There are no headers and no call chains, so each frame is a sample.
    LineEnd,
}

impl Separator {
    fn of(text: &str) -> Result<Self> {
        let (mut has_header, mut has_tab, mut has_bare_sample) = (false, false, false);
        let (mut frames, mut blank_lines, mut blank_lines_between_frames) = (0, 0, 0);
        for (_, line, kind) in classify_start(text) {
            match kind {
                Line::Header(header) if header.has_time_or_event() => return Ok(Self::Header),
                Line::Header(_) => has_header = true,
                Line::Frame(_) => {
                    has_tab |= line.starts_with('\t');
                    has_bare_sample |= is_bare_sample(line);
                    blank_lines_between_frames = blank_lines;
                    frames += 1;
                }
                Line::Blank if frames > 0 => blank_lines += 1,
                _ => {}
            }
        }
        // perf puts two blank lines between call chains that have no header, so a single one may be a stray.
        if has_header || has_tab || frames <= 1 || blank_lines_between_frames >= 2 {
            Ok(Self::BlankLine)
        } else if has_bare_sample {
            Ok(Self::LineEnd)
        } else if blank_lines_between_frames == 1 {
            Ok(Self::BlankLine)
        } else {
            bail!(
                "it has only frames, and they have lost perf's indentation, so they could be one call chain or one \
                 sample each. Run `perf script` again without -F, and redirect its output to a file"
            )
        }
    }
}

/// Calls `visit` with each sample in turn, and returns warnings about what could not be read.
pub fn for_each_sample<'t>(
    text: &'t str,
    visit: impl FnMut(TextSample<'t>) -> Result<()>,
) -> Result<Vec<String>> {
    let mut grouper = Grouper {
        visit,
        separator: Separator::of(text)?,
        sample: None,
        last_frames: Vec::new(),
        symbols: FxHashSet::default(),
        possible_period: None,
        skipped: None,
    };
    let content_end = text.trim_end().len();
    let has_final_newline = text[content_end..].contains(['\n', '\r']);
    let (mut follows_blank_line, mut cut_line) = (false, None);
    for (number, line, mut kind) in classify(text) {
        // Every line is a slice of the text, so its address gives its offset.
        let line_end = line.as_ptr().addr() - text.as_ptr().addr() + line.len();
        let is_blank = matches!(kind, Line::Blank);
        let is_last = line_end >= content_end;
        // A frame that is cut inside its address is no longer aligned with the others.
        if is_last
            && matches!(kind, Line::Ignored)
            && let Some(address) = parse_address(line.trim())
        {
            kind = Line::Frame(Frame { address, ..Frame::default() });
        }
        if is_last && grouper.is_cut_short(&kind, has_final_newline) {
            cut_line = Some(number);
            // If the cut took a sample's only frame, nothing says where that sample was.
            let has_no_frames = grouper.sample.as_ref().is_some_and(|sample| sample.frames.is_empty());
            if has_no_frames && matches!(kind, Line::Frame(_)) {
                grouper.sample = None;
            }
            break;
        }
        grouper.add_line(number, line, kind, follows_blank_line)?;
        follows_blank_line = is_blank;
    }
    grouper.finish_sample()?;

    let mut warnings = Vec::new();
    if let Some(SkippedLines { first, total }) = grouper.skipped {
        warnings.push(format!(
            "Skipped {} that `perf script` does not print or that belong to no sample, from line {first} on.",
            count(total, "line")
        ));
    }
    if let Some(number) = cut_line {
        warnings.push(format!(
            "The text of `perf script` seems to be cut short in line {number}, so that line was left out. The report \
             covers the samples up to there."
        ));
    }
    if let Some(number) = grouper.possible_period {
        warnings.push(format!(
            "Each sample has a number, such as {number}, that could be a thread ID or a period. It was not read as a period, so each \
             sample counts as 1. Add `time` to the fields of `perf script -F` to tell them apart."
        ));
    }
    Ok(warnings)
}

struct SkippedLines {
    /// The number of the first line that was skipped.
    first: usize,
    total: u64,
}

struct Grouper<'t, Visit> {
    visit: Visit,
    separator: Separator,
    /// The sample whose lines are being read.
    sample: Option<TextSample<'t>>,
    /// The frames of the last finished sample that had any. They show which fields a whole frame has.
    last_frames: Vec<Frame<'t>>,
    /// The symbols of the frames so far that had no module after them.
    symbols: FxHashSet<&'t str>,
    /// The `possible_period` of the first header that had one.
    possible_period: Option<u64>,
    skipped: Option<SkippedLines>,
}

impl<'t, Visit: FnMut(TextSample<'t>) -> Result<()>> Grouper<'t, Visit> {
    fn add_line(
        &mut self,
        number: usize,
        line: &'t str,
        kind: Line<'t>,
        follows_blank_line: bool,
    ) -> Result<()> {
        match kind {
            Line::Header(header) => {
                self.finish_sample()?;
                self.check_possible_period(number, &header)?;
                let frames = Vec::from_iter(header.frame);
                self.sample = Some(TextSample { header, frames, has_call_chain: false });
            }
            Line::Frame(frame) => self.add_frame(number, frame)?,
            Line::Source => {
                if let Some(frame) = self.sample.as_mut().and_then(|sample| sample.frames.last_mut()) {
                    frame.add_source_line(line);
                }
            }
            Line::Blank if self.separator == Separator::BlankLine => self.finish_sample()?,
            Line::SideBand => self.finish_sample()?,
            Line::Blank | Line::Ignored => {}
            Line::Unknown => {
                // The line may be a damaged header, whose frames must not be added to the sample before it.
                if follows_blank_line {
                    self.finish_sample()?;
                }
                self.skip(number);
            }
        }
        Ok(())
    }

    fn add_frame(&mut self, number: usize, frame: Frame<'t>) -> Result<()> {
        if self.separator == Separator::LineEnd {
            self.finish_sample()?;
            self.sample = Some(TextSample { frames: vec![frame], ..TextSample::default() });
            return Ok(());
        }
        if self.separator == Separator::Header && self.sample.is_none() {
            self.skip(number);
            return Ok(());
        }
        let sample = self.sample.get_or_insert_default();
        if !sample.has_call_chain {
            // What looked like a frame in the header was a data address or a tracepoint's field.
            sample.frames.clear();
            sample.has_call_chain = true;
        }
        ensure!(
            sample.frames.len() < MAX_STACK_DEPTH,
            "in line {number}, a stack is deeper than the limit of {MAX_STACK_DEPTH} frames"
        );
        sample.frames.push(frame);
        Ok(())
    }

    fn finish_sample(&mut self) -> Result<()> {
        let Some(sample) = self.sample.take() else { return Ok(()) };
        if !sample.frames.is_empty() {
            self.last_frames.clone_from(&sample.frames);
        }
        let without_module = sample.frames.iter().filter(|frame| frame.module.is_none());
        self.symbols.extend(without_module.filter_map(|frame| frame.symbol));
        (self.visit)(sample)
    }

    fn skip(&mut self, number: usize) {
        self.skipped.get_or_insert(SkippedLines { first: number, total: 0 }).total += 1;
    }

    /// Refuses a number that may be the period if it varies, because the shares then depend on what it is.
    fn check_possible_period(&mut self, line_number: usize, header: &Header) -> Result<()> {
        let Some(number) = header.possible_period else { return Ok(()) };
        let first = *self.possible_period.get_or_insert(number);
        // Intact text of `-F tid,ip,sym` looks like this too, and has a different number for each thread.
        let is_likely_tid = header.event.is_none() && header.frame.is_some() && header.thread_name.is_empty();
        ensure!(
            number == first || is_likely_tid,
            "the number {number} in line {line_number} could be a thread ID or a period, because the line has no time \
             and no padding. Add `time` to the fields of `perf script -F`"
        );
        Ok(())
    }

    /// Whether the last line of the text is only the start of a line. A missing newline does not prove that, since
    /// pasting often loses it, and an editor may add one to a line that was cut.
    fn is_cut_short(&self, kind: &Line<'t>, has_final_newline: bool) -> bool {
        let current_frames = self.sample.iter().flat_map(|sample| &sample.frames);
        let earlier_frames = Vec::from_iter(self.last_frames.iter().chain(current_frames));
        let frame = match kind {
            Line::Frame(frame) | Line::Header(Header { frame: Some(frame), .. }) => frame,
            Line::Header(_) => return !earlier_frames.is_empty(),
            Line::Source | Line::Unknown => return !has_final_newline,
            Line::Blank | Line::SideBand | Line::Ignored => return false,
        };
        if frame.has_module_path() || frame.is_inlined {
            return false;
        }
        if earlier_frames.iter().any(|earlier| earlier.has_module_path()) {
            return true;
        }
        let is_known = frame.symbol.is_some_and(|symbol| {
            self.symbols.contains(symbol)
                || earlier_frames.iter().any(|earlier| earlier.symbol == Some(symbol))
        });
        !has_final_newline && !is_known
    }
}
