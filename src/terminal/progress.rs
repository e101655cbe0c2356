//! The status line that shows the progress of a long recording.
//!
//! The recorded program writes to the same terminal. So the status line takes the bottom row out of the scrolling
//! region, and the program's output neither overwrites it nor scrolls it away.

use super::text::{DIM, Text};
use callsite_profile::text::units;
use callsite_record::session::live::Progress;
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::{getpgrp, tcgetpgrp};
use std::io::{Write, stderr};
use std::time::Duration;

/// A recording that is shorter than this shows no status line.
const INITIAL_DELAY: Duration = Duration::from_millis(1500);

// These are control sequences of the VT100, with their names in its manual.
/// DECSC saves the position of the cursor.
const SAVE_CURSOR: &str = "\x1b7";
/// DECRC moves the cursor back to the saved position.
const RESTORE_CURSOR: &str = "\x1b8";
/// IND moves down a row and scrolls if necessary, and RI moves up again. The cursor is then above the bottom row.
const LEAVE_BOTTOM_ROW: &str = "\x1bD\x1bM";
/// DECSTBM without parameters lets the whole screen scroll again.
const RESET_SCROLLING_REGION: &str = "\x1b[r";
/// EL with the parameter 2 erases the row that the cursor is in.
const ERASE_ROW: &str = "\x1b[2K";

#[derive(Default)]
pub struct StatusLine {
    /// The row of the terminal that the status line occupies, if it is shown.
    row: Option<u16>,
}

/// Returns the width and height of the terminal, if a status line may be drawn on it.
///
/// It may not if callsite is a background job, or if the program has left canonical mode, as full-screen programs do.
fn usable_terminal_size() -> Option<(u16, u16)> {
    let (width, height) = terminal_size::terminal_size_of(stderr())?;
    let is_canonical = tcgetattr(stderr()).ok()?.local_flags.contains(LocalFlags::ICANON);
    let is_in_background = tcgetpgrp(stderr()).is_ok_and(|group| group != getpgrp());
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    (is_canonical && !is_in_background && !is_dumb && height.0 > 2).then_some((width.0, height.0))
}

impl StatusLine {
    /// Draws or updates the status line. `None` removes it.
    pub fn show(&mut self, progress: Option<Progress>) {
        let Some(Progress { run, elapsed, samples, lost }) = progress else { return self.clear() };
        let is_first_run = run.is_none_or(|(run, _)| run <= 1);
        if is_first_run && elapsed < INITIAL_DELAY {
            return self.clear();
        }
        let Some((width, height)) = usable_terminal_size() else { return self.clear() };
        if self.row != Some(height) {
            self.clear();
            let scroll_rows_above = format!("\x1b[1;{}r", height - 1);
            send(&format!("{LEAVE_BOTTOM_ROW}{SAVE_CURSOR}{scroll_rows_above}{RESTORE_CURSOR}"));
            self.row = Some(height);
        }
        let lost = if lost > 0 { format!(", {} lost", units::grouped(lost)) } else { String::new() };
        let text = format!(
            "Recording{}: {} s, {}{lost}. Ctrl-C stops.",
            run.map(|(run, runs)| format!(" run {run} of {runs}")).unwrap_or_default(),
            elapsed.as_secs(),
            units::count(samples as u64, "sample")
        );
        let is_coloured = anstream::AutoStream::choice(&stderr()) != anstream::ColorChoice::Never;
        let line = Text::new(DIM, text).head(usize::from(width)).to_string();
        let line = if is_coloured { line } else { anstream::adapter::strip_str(&line).to_string() };
        send(&format!("{SAVE_CURSOR}{}\r{ERASE_ROW}{line}{RESTORE_CURSOR}", move_to_row(height)));
    }

    fn clear(&mut self) {
        if let Some(row) = self.row.take() {
            send(&format!(
                "{SAVE_CURSOR}{RESET_SCROLLING_REGION}{}{ERASE_ROW}{RESTORE_CURSOR}",
                move_to_row(row)
            ));
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.clear();
    }
}

fn move_to_row(row: u16) -> String {
    format!("\x1b[{row}H")
}

/// Sends the sequence in a single write, so that the program's output cannot land in the middle of it.
fn send(sequence: &str) {
    let _ = stderr().write_all(sequence.as_bytes());
}
