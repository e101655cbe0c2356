//! Parsers for the times and percentages that several commands take as arguments.

use anyhow::{Context, Result, ensure};
use std::ops::Range;
use std::time::Duration;

/// Parses a duration such as `1.5`, `1.5s` or `1500ms`.
pub fn seconds(text: &str) -> Result<Duration> {
    let text = text.trim();
    let (number, scale) = match text.strip_suffix("ms") {
        Some(number) => (number, 1e-3),
        None => (text.strip_suffix('s').unwrap_or(text), 1.0),
    };
    let seconds =
        number.trim().parse::<f64>().ok().and_then(|number| Duration::try_from_secs_f64(number * scale).ok());
    seconds.with_context(|| format!("`{text}` is not a number of seconds, such as 2.5"))
}

/// Parses a percentage such as `95` or `95%`. It may be above 100.
pub fn percentage(text: &str) -> Result<f64> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .context("give a percentage, such as 95")
}

/// Parses a percentage of a whole, which is at most 100.
pub fn share(text: &str) -> Result<f64> {
    let percent = percentage(text)?;
    ensure!(percent <= 100.0, "a share is at most 100%");
    Ok(percent)
}

/// Parses `FROM..TO` into a range of nanoseconds. Either bound may be left out.
pub fn time_range(text: &str) -> Result<Range<u64>> {
    let (from, to) = text.split_once("..").context("write it as FROM..TO, such as 1.5..4, 2.. or ..500ms")?;
    let bound = |text: &str, default| {
        if text.trim().is_empty() {
            Ok(default)
        } else {
            seconds(text).map(|time| time.as_nanos().try_into().unwrap_or(u64::MAX))
        }
    };
    let range = bound(from, 0)?..bound(to, u64::MAX)?;
    ensure!(!range.is_empty(), "the range ends before it starts");
    Ok(range)
}

/// Parses the amounts of work of two sides, such as `1200,3400`.
pub fn work(text: &str) -> Result<[f64; 2]> {
    const RANGE: std::ops::RangeInclusive<f64> = 1e-6..=1e18;
    let amounts = Option::<Vec<f64>>::from_iter(
        text.split(',').map(|amount| amount.trim().parse().ok().filter(|amount| RANGE.contains(amount))),
    );
    amounts
        .and_then(|amounts| amounts.try_into().ok())
        .context("it must be two numbers above 0 with a comma between them, such as 1200,3400")
}

#[test]
fn a_time_range_may_be_open_and_have_units() {
    assert_eq!(time_range("1.5..4").unwrap(), 1_500_000_000..4_000_000_000);
    assert_eq!(time_range("..500ms").unwrap(), 0..500_000_000);
    assert_eq!(time_range("2s..").unwrap(), 2_000_000_000..u64::MAX);
    assert!(["3..1", "5", "a..b", "-1..2", "nan.."].iter().all(|text| time_range(text).is_err()));
}
