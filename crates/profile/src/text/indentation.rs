//! The indentation of source code, from which the extent of a function or a loop is judged.

/// The width of a tab in the GNU style, which indents with spaces and replaces each eight of them with a tab.
pub const GNU_TAB_WIDTH: usize = 8;

/// The number of columns before a line's first character.
pub fn indentation(line: &str) -> usize {
    let blanks = line.chars().take_while(|c| matches!(c, ' ' | '\t'));
    blanks.fold(
        0,
        |column, blank| if blank == ' ' { column + 1 } else { (column + 1).next_multiple_of(GNU_TAB_WIDTH) },
    )
}
