//! Text from a profile, made safe to show.

/// Without control characters, and without those that reorder what is shown.
pub fn sanitize(text: &str) -> String {
    text.replace(
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'),
        "\u{fffd}",
    )
}
