//! A buffer for the text of one report or message, with methods for the parts that all reports share.

use super::paths;
use super::table::Table;
use super::text::{BOLD, DIM, PATH, PLAIN, Text, WARNING};
use anstyle::AnsiColor;
use callsite_analysis::{EventTotal, MissingSource, Omitted, Position, Report};
use callsite_profile::logging::LogError;
use callsite_profile::text::units;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::os::fd::AsFd;
use std::path::PathBuf;

/// The greatest width of the text that [`share`] returns.
pub const SHARE_WIDTH: usize = "100.0%".len();

/// Text that is being laid out for one output stream.
pub struct Page {
    text: String,
    /// The number of columns that a line may take. It is `usize::MAX` if there is no terminal to fit.
    pub(super) width: usize,
    pub(super) coloured: bool,
    /// The folder that paths are shown relative to. At first it is the working directory.
    pub(super) base_dir: PathBuf,
    /// Whether `base_dir` was changed, which the reader must then be told.
    has_changed_base_dir: bool,
}

impl Page {
    /// Creates an empty page with the width and the colour support of `stream`.
    pub fn for_stream(stream: &(impl AsFd + anstream::stream::RawStream)) -> Self {
        let terminal_width = terminal_size::terminal_size_of(stream).map(|(width, _)| usize::from(width.0));
        let columns_variable = || std::env::var("COLUMNS").ok()?.parse().ok().filter(|columns| *columns > 0);
        Self {
            text: String::new(),
            width: terminal_width.or_else(columns_variable).unwrap_or(usize::MAX),
            coloured: anstream::AutoStream::choice(stream) != anstream::ColorChoice::Never,
            has_changed_base_dir: false,
            base_dir: std::env::current_dir().ok_or_log("find the working directory").unwrap_or_default(),
        }
    }

    pub fn ignore_terminal_width(&mut self) {
        self.width = usize::MAX;
    }

    pub fn into_text(self) -> String {
        if self.coloured { self.text } else { anstream::adapter::strip_str(&self.text).to_string() }
    }

    /// Adds a line, truncated to the width of the page.
    pub(super) fn line(&mut self, line: Text) {
        self.uncut(line.head(self.width));
    }

    /// Adds a line without truncating it. This is for a command that the user may copy.
    pub(super) fn uncut(&mut self, line: Text) {
        let _ = writeln!(self.text, "{line}");
    }

    /// Starts with a blank line, to separate the page from the output of the recorded program.
    pub(super) fn start_with_blank_line(&mut self) {
        self.text.push('\n');
    }

    /// Adds a blank line, unless the page is empty or already ends with one.
    pub(super) fn blank(&mut self) {
        if self.text.len() > 1 && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// Adds text that is wrapped to the width of the page.
    pub(super) fn paragraph(&mut self, text: Text) {
        self.indented(0, text);
    }

    /// Adds a paragraph whose lines all start at the column `indent`.
    pub(super) fn indented(&mut self, indent: usize, text: Text) {
        for line in text.wrapped(self.width.saturating_sub(indent)) {
            self.line(Text::spaces(indent).then(line));
        }
    }

    /// Adds a dimmed paragraph.
    pub fn note(&mut self, text: impl AsRef<str>) {
        self.paragraph(Text::new(DIM, text));
    }

    pub(super) fn table(&mut self, table: Table) {
        for line in table.lines(self.width) {
            self.line(line);
        }
    }

    /// Adds a table, and calls `add_details` after each row so that it can add lines below that row.
    ///
    /// `rows` must have one item for each row of the table. If it is empty, the titles are left out too.
    pub(super) fn table_with_details<'r, Row>(
        &mut self,
        table: Table,
        rows: &'r [Row],
        mut add_details: impl FnMut(&mut Self, &'r Row),
    ) {
        let mut lines = table.lines(self.width).into_iter();
        if let Some(titles) = lines.next()
            && !rows.is_empty()
        {
            self.line(titles);
        }
        for (line, row) in lines.zip(rows) {
            self.line(line);
            add_details(self, row);
        }
    }

    /// If all these files are in one folder with a long path, shows paths relative to that folder from now on.
    pub(super) fn choose_base_dir<'a>(&mut self, files: impl Iterator<Item = &'a str>) {
        if let Some(folder) = paths::long_common_folder(files, &self.base_dir) {
            (self.base_dir, self.has_changed_base_dir) = (folder, true);
        }
    }

    /// Names the folder that `choose_base_dir` chose, if it chose one.
    pub(super) fn note_base_dir(&mut self) {
        if self.has_changed_base_dir {
            self.note(format!("The files are under {}.", self.base_dir.display()));
        }
    }

    /// Returns the event with the total that shares are relative to. With a scope, that is the cost of the scope, and
    /// the page says so.
    pub(super) fn shares_of(&mut self, event: &EventTotal, scope: Option<u64>) -> EventTotal {
        if let Some(cost) = scope {
            self.note(format!("Shares are of the {} in this scope.", amount(cost, event)));
            self.blank();
        }
        EventTotal { total: scope.unwrap_or(event.total), ..event.clone() }
    }

    /// Formats a position as `FILE:LINE`. The text is empty if the file is unknown.
    pub(super) fn position(&self, at: &Position) -> Text {
        Text::new(PATH, paths::position(at, &self.base_dir))
    }

    /// Adds the title of a report, with the total cost and the part of it that the filters keep.
    pub(super) fn heading<Body>(&mut self, title: &str, report: &Report<Body>) {
        let Report { event, selected, .. } = report;
        let all = units::amount(
            event.total,
            event.unit,
            &event.name,
            event.has_sample_counts.then_some(event.samples),
        );
        let mut heading = Text::new(BOLD, title).and(PLAIN, format!(": {all}"));
        if let Some(seconds) = event.at_seconds {
            heading = heading.and(PLAIN, format!(", live at {}", units::duration((seconds * 1e9) as u64)));
        }
        if report.summed_runs > 1 {
            heading = heading.and(PLAIN, format!(", the sum of {} runs", report.summed_runs));
        }
        if let Some(missing) = report.missing_system_time {
            let share = units::percent(missing, missing.saturating_add(event.total));
            heading = heading.and(
                WARNING,
                format!(", without {} of system time ({share} of all)", units::duration(missing)),
            );
        }
        if selected.samples != event.samples {
            heading = heading.and(
                PLAIN,
                format!(". The filters keep {}, and shares are of the whole", amount(selected.total, event)),
            );
        }
        self.paragraph(heading);
        self.blank();
    }

    /// Says how many rows a limit left out, what they cost, and that `flag` shows them.
    pub(super) fn omitted(&mut self, omitted: Omitted, noun: &str, event: &EventTotal, flag: &str) {
        if omitted.rows > 0 {
            let rows = units::count(omitted.rows as u64, &format!("more {noun}"));
            self.note(format!("{rows} with {}. {flag} shows more.", amount(omitted.cost, event)));
        }
    }

    /// Says which files have no source text, with one note for each reason.
    pub(super) fn missing_source(&mut self, missing: &[MissingSource]) {
        let mut by_reason = BTreeMap::<&str, Vec<&str>>::new();
        for source in missing {
            by_reason.entry(&source.reason).or_default().push(&source.file);
        }
        for (reason, files) in by_reason {
            let others = if files.len() > 1 {
                format!(" and {}", units::count(files.len() as u64 - 1, "more file"))
            } else {
                String::new()
            };
            self.note(format!("No source for {}{others}: {reason}.", paths::short(files[0], &self.base_dir)));
        }
    }

    /// Says which code was treated as own code because nothing counted as such by default.
    pub(super) fn assumed_own(&mut self, assumed: Option<&str>) {
        if let Some(assumed) = assumed {
            self.note(format!(
                "No code counts as your own, so {assumed} is taken as own code. --own PATH adds more."
            ));
        }
    }

    pub fn warnings(&mut self, warnings: &[String]) {
        if !warnings.is_empty() {
            self.blank();
        }
        for warning in warnings {
            self.paragraph(Text::new(WARNING, "warning: ").and(PLAIN, warning));
        }
    }
}

/// Formats a cost with its share of the event, as in `120 ms (4.0%)`.
pub fn amount(cost: u64, event: &EventTotal) -> String {
    format!("{} ({})", units::cost(cost, event.unit), units::percent(cost, event.total))
}

/// Formats a cost as a share of the event, in a colour that shows how hot it is. A cost of 0 is left blank.
pub fn share(cost: u64, event: &EventTotal) -> Text {
    let style = match cost as f64 * 100.0 / event.total.max(1) as f64 {
        _ if cost == 0 => return Text::default(),
        20.0.. => AnsiColor::Red.on_default().bold(),
        5.0.. => AnsiColor::Yellow.on_default(),
        1.0.. => PLAIN,
        _ => DIM,
    };
    Text::new(style, units::percent(cost, event.total))
}

/// Formats a cost in the event's unit. A cost of 0 is left blank.
pub fn cost(cost: u64, event: &EventTotal) -> Text {
    Text::plain(if cost == 0 { String::new() } else { units::cost(cost, event.unit) })
}
