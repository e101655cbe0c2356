//! The text of one report, with the parts that all reports share.

use super::paths;
use super::table::Table;
use super::text::{BOLD, DIM, PATH, PLAIN, Text, WARNING};
use anstyle::AnsiColor;
use callsite_analysis::{EventTotal, MissingSource, Omitted, Position, Report};
use callsite_profile::text::units;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::os::fd::AsFd;
use std::path::PathBuf;

pub struct Page {
    text: String,
    /// `usize::MAX` where there is no terminal to fit.
    pub(super) width: usize,
    pub(super) coloured: bool,
    /// The folder that paths are given from.
    pub(super) here: PathBuf,
    /// Whether `here` is no longer the current folder.
    has_moved: bool,
}

impl Page {
    pub fn for_stream(stream: &(impl AsFd + anstream::stream::RawStream)) -> Self {
        let measured = terminal_size::terminal_size_of(stream).map(|(width, _)| usize::from(width.0));
        let stated = || std::env::var("COLUMNS").ok()?.parse().ok().filter(|columns| *columns > 0);
        Self {
            text: String::new(),
            width: measured.or_else(stated).unwrap_or(usize::MAX),
            coloured: anstream::AutoStream::choice(stream) != anstream::ColorChoice::Never,
            has_moved: false,
            here: std::env::current_dir().unwrap_or_default(),
        }
    }

    pub fn cut_nothing(&mut self) {
        self.width = usize::MAX;
    }

    pub fn into_text(self) -> String {
        if self.coloured { self.text } else { anstream::adapter::strip_str(&self.text).to_string() }
    }

    pub(super) fn line(&mut self, line: Text) {
        self.uncut(line.head(self.width));
    }

    /// For a command, which must be whole to be of use.
    pub(super) fn uncut(&mut self, line: Text) {
        let _ = writeln!(self.text, "{line}");
    }

    /// Sets what follows apart from a program's own output.
    pub(super) fn begin_apart(&mut self) {
        self.text.push('\n');
    }

    /// At most one, however often it is asked for.
    pub(super) fn blank(&mut self) {
        if self.text.len() > 1 && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    pub(super) fn paragraph(&mut self, text: Text) {
        self.indented(0, text);
    }

    /// A paragraph that starts at this column.
    pub(super) fn indented(&mut self, indent: usize, text: Text) {
        for line in text.wrapped(self.width.saturating_sub(indent)) {
            self.line(Text::spaces(indent).then(line));
        }
    }

    pub fn note(&mut self, text: impl AsRef<str>) {
        self.paragraph(Text::new(DIM, text));
    }

    pub(super) fn table(&mut self, table: Table) {
        table.lines(self.width).into_iter().for_each(|line| self.line(line));
    }

    /// A table in which `under` may add lines under each row. Without rows, it has no titles either.
    pub(super) fn table_with<'r, Row>(
        &mut self,
        table: Table,
        rows: &'r [Row],
        mut under: impl FnMut(&mut Self, &'r Row),
    ) {
        let mut lines = table.lines(self.width).into_iter();
        if let Some(titles) = lines.next().filter(|_| !rows.is_empty()) {
            self.line(titles);
        }
        for (line, row) in lines.zip(rows) {
            self.line(line);
            under(self, row);
        }
    }

    /// If these files all lie in one folder far from here, paths are given from there.
    pub(super) fn move_to_files<'a>(&mut self, files: impl Iterator<Item = &'a str>) {
        if let Some(folder) = paths::distant_folder(files, &self.here) {
            (self.here, self.has_moved) = (folder, true);
        }
    }

    pub(super) fn say_where_files_are(&mut self) {
        if self.has_moved {
            self.note(format!("The files are under {}.", self.here.display()));
        }
    }

    /// The event with the cost that shares are of, which in a scope is that of the scope.
    pub(super) fn shares_of(&mut self, event: &EventTotal, scope: Option<u64>) -> EventTotal {
        if let Some(cost) = scope {
            self.note(format!("Shares are of the {} in this scope.", amount(cost, event)));
            self.blank();
        }
        EventTotal { total: scope.unwrap_or(event.total), ..event.clone() }
    }

    /// Empty without a file.
    pub(super) fn position(&self, at: &Position) -> Text {
        Text::new(PATH, paths::position(at, &self.here))
    }

    pub(super) fn heading<Body>(&mut self, title: &str, Report { event, selected, .. }: &Report<Body>) {
        let all = units::amount(
            event.total,
            event.unit,
            &event.name,
            event.has_sample_counts.then_some(event.samples),
        );
        let mut heading = Text::new(BOLD, title).and(PLAIN, format!(": {all}"));
        if selected.samples != event.samples {
            heading = heading.and(
                PLAIN,
                format!(". The filters keep {}, and shares are of the whole", amount(selected.total, event)),
            );
        }
        self.paragraph(heading);
        self.blank();
    }

    pub(super) fn omitted(&mut self, omitted: Omitted, noun: &str, event: &EventTotal, flag: &str) {
        if omitted.rows > 0 {
            let rows = units::count(omitted.rows as u64, &format!("more {noun}"));
            self.note(format!("{rows} with {}. {flag} shows more.", amount(omitted.cost, event)));
        }
    }

    pub(super) fn missing_source(&mut self, missing: &[MissingSource]) {
        let mut by_reason = BTreeMap::<&str, Vec<&str>>::new();
        missing.iter().for_each(|missing| by_reason.entry(&missing.reason).or_default().push(&missing.file));
        for (reason, files) in by_reason {
            let others = if files.len() > 1 {
                format!(" and {}", units::count(files.len() as u64 - 1, "more file"))
            } else {
                String::new()
            };
            self.note(format!("No source for {}{others}: {reason}.", paths::short(files[0], &self.here)));
        }
    }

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

/// `120 ms (4.0%)`.
pub fn amount(cost: u64, event: &EventTotal) -> String {
    format!("{} ({})", units::cost(cost, event.unit), units::percent(cost, event.total))
}

/// A share of the event, in a colour for its heat. A cost of 0 is left blank.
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

pub fn cost(cost: u64, event: &EventTotal) -> Text {
    Text::plain(if cost == 0 { String::new() } else { units::cost(cost, event.unit) })
}
