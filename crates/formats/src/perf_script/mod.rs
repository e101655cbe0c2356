//! Reading the text that `perf script` prints, which is what people attach to bug reports.
//!
//! `header` and `frame` parse single lines, `lines` tells which kind each line is, `samples` groups the lines into
//! samples, and `read` builds a profile from those.

mod frame;
mod header;
mod lines;
mod read;
mod samples;
#[cfg(test)]
mod tests;

pub use read::read;

use frame::{Frame, without_trailing_fields};
use lines::{Line, classify_start, has_padded_address};

/// How many lines are searched for a sample. People paste the command and its warnings along with the output.
const MAX_LINES_BEFORE_SAMPLE: usize = 20;
/// Addresses from here on have at least 12 digits, as those of shared libraries and of the kernel do.
const MIN_LONG_ADDRESS: u64 = 1 << 44;

/// Whether the text starts as that of `perf script` does.
pub fn fits(text: &str) -> bool {
    let lines = classify_start(text).filter(|(.., kind)| !matches!(kind, Line::Blank));
    let mut follows_time_or_event = false;
    for (_, line, kind) in lines.take(MAX_LINES_BEFORE_SAMPLE) {
        // Folded stacks can look like frames, as `add 30` does, but each of their lines ends in a number.
        let last_word = without_trailing_fields(line).split_whitespace().next_back();
        let ends_in_number = last_word.is_some_and(|word| word.parse::<f64>().is_ok());
        let is_sample = match &kind {
            Line::Header(header) if header.nanoseconds.is_some() => {
                header.tid.is_some() || header.frame.is_some()
            }
            Line::SideBand => !ends_in_number || line.contains(": PERF_RECORD_"),
            _ if ends_in_number => false,
            Line::Header(header) => header.frame.is_some_and(|frame| {
                has_name(&frame) && (header.event.is_some() || line.contains("  ") || is_distinctive(&frame))
            }),
            Line::Frame(frame) => {
                let is_in_place = follows_time_or_event || line.starts_with('\t') || has_padded_address(line);
                // perf prints no leading zeros, unlike `nm` and `objdump`.
                let has_leading_zero = line.trim_start().starts_with("00");
                has_name(frame) && !has_leading_zero && (is_in_place || is_distinctive(frame))
            }
            _ => false,
        };
        if is_sample {
            return true;
        }
        follows_time_or_event = matches!(kind, Line::Header(header) if header.has_time_or_event());
    }
    false
}

fn has_name(frame: &Frame) -> bool {
    frame.symbol.is_some() || frame.module.is_some()
}

/// Whether a frame is unlikely to be other text that starts with a hexadecimal word.
fn is_distinctive(frame: &Frame) -> bool {
    frame.has_module_path() || frame.address >= MIN_LONG_ADDRESS || read::is_thread_start(frame)
}
