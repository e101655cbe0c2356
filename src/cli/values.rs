//! Parsers for the times, sizes and percentages that several commands take as arguments.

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

/// Parses a size such as `4096`, `64k` or `1MiB`. Every unit is a power of 1024.
pub fn byte_count(text: &str) -> Result<u64> {
    let lower = text.trim().to_lowercase();
    let (number, unit) = lower.split_at(lower.find(|c: char| !c.is_ascii_digit()).unwrap_or(lower.len()));
    let units = [["", "b", "b"], ["k", "kb", "kib"], ["m", "mb", "mib"], ["g", "gb", "gib"]];
    let power = units.iter().position(|names| names.contains(&unit.trim()));
    let bytes = number
        .parse::<u64>()
        .ok()
        .zip(power)
        .and_then(|(number, power)| number.checked_mul(1 << (10 * power)));
    bytes.filter(|bytes| *bytes > 0).context("give a whole number of bytes above 0, such as 1, 4096 or 64k")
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

#[test]
fn a_size_may_have_a_unit() {
    assert_eq!(
        ["1", "64k", "2 MiB", "1G"].map(|text| byte_count(text).unwrap()),
        [1, 64 << 10, 2 << 20, 1 << 30]
    );
    assert!(["0", "", "k", "1.5k", "-1", "4x", "99999999999g"].iter().all(|text| byte_count(text).is_err()));
}
