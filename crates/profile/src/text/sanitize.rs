//! Making text from a profile safe to print in a terminal.

/// Replaces control characters, and Unicode's bidirectional embeddings, overrides and isolates, with U+FFFD.
pub fn sanitize(text: &str) -> String {
    text.replace(
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'),
        "\u{fffd}",
    )
}
