//! Splitting text into lines, however it was saved.

const BYTE_ORDER_MARK: char = '\u{feff}';

/// Returns the lines of a text with their numbers, which start at 1. A line may end in LF, CRLF or CR. A byte-order
/// mark also starts a new line, because it shows where two files were joined.
pub fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r'));
    (1..).zip(lines).flat_map(|(number, line)| line.split(BYTE_ORDER_MARK).map(move |part| (number, part)))
}
