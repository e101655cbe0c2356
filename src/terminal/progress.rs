//! The live line of a long recording. The program shares the terminal, so the line takes the bottom
//! row out of the scrolling region, where the program's output neither hits it nor carries it along.

use super::text::{DIM, Text};
use callsite_profile::text::units;
use callsite_record::session::live::Progress;
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::{getpgrp, tcgetpgrp};
use std::io::{Write, stderr};
use std::time::Duration;

const QUIET_AT_FIRST: Duration = Duration::from_millis(1500);
const SAVE: &str = "\x1b7";
const RESTORE: &str = "\x1b8";
/// Down a row, scrolling if need be, and up again: the cursor is then not on the bottom row.
const MAKE_ROOM: &str = "\x1bD\x1bM";

#[derive(Default)]
pub struct StatusLine {
    /// The row that it has taken.
    row: Option<u16>,
}

/// Not from the background, and not over a program that has taken the terminal for itself.
fn size_if_free() -> Option<(u16, u16)> {
    let (width, height) = terminal_size::terminal_size_of(stderr())?;
    let is_free = tcgetattr(stderr()).ok()?.local_flags.contains(LocalFlags::ICANON)
        && tcgetpgrp(stderr()).ok().is_none_or(|group| group == getpgrp())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    (is_free && height.0 > 2).then_some((width.0, height.0))
}

impl StatusLine {
    pub fn show(&mut self, progress: Option<Progress>) {
        let Some(Progress { run, elapsed, samples, lost }) = progress else { return self.clear() };
        let Some((width, height)) =
            size_if_free().filter(|_| elapsed >= QUIET_AT_FIRST || run.is_some_and(|(run, _)| run > 1))
        else {
            return self.clear();
        };
        if self.row != Some(height) {
            self.clear();
            send(&format!("{MAKE_ROOM}{SAVE}\x1b[1;{}r{RESTORE}", height - 1));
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
        send(&format!("{SAVE}\x1b[{height}H\r\x1b[2K{line}{RESTORE}"));
    }

    fn clear(&mut self) {
        if let Some(row) = self.row.take() {
            send(&format!("{SAVE}\x1b[r\x1b[{row}H\x1b[2K{RESTORE}"));
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.clear();
    }
}

/// In one write, so that the program's output cannot come in between.
fn send(sequence: &str) {
    let _ = stderr().write_all(sequence.as_bytes());
}
