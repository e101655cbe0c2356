//! Formatting durations, counts, costs, percentages and lists.

use crate::model::Unit;

/// Formats a time as `80 ns`, `250 µs`, `40 ms`, `1.20 s` or `600 s`.
pub fn duration(nanoseconds: u64) -> String {
    let milliseconds = nanoseconds as f64 / 1e6;
    // Each bound is the value that would be rounded up into the next format.
    match milliseconds {
        _ if (1..1000).contains(&nanoseconds) => format!("{nanoseconds} ns"),
        ..0.9995 if nanoseconds > 0 => format!("{:.0} µs", milliseconds * 1e3),
        ..999.5 => format!("{milliseconds:.0} ms"),
        ..99_995.0 => format!("{:.2} s", milliseconds / 1e3),
        _ => format!("{:.0} s", milliseconds / 1e3),
    }
}

/// Formats a time in the largest whole unit that fits, rounded down, as in `3 days`.
pub fn age(time: std::time::Duration) -> String {
    let units = [(86_400, "day"), (3_600, "hour"), (60, "minute")];
    let (seconds, noun) =
        units.into_iter().find(|(seconds, _)| time.as_secs() >= *seconds).unwrap_or((1, "second"));
    count(time.as_secs() / seconds, noun)
}

/// Formats a number with commas between the thousands.
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// Formats a number with a noun that agrees with it, as in `1 sample` and `2,000 samples`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// Formats a list as `a, b, c and 2 more`, with at most `limit` names. Returns `None` if the list is empty.
pub fn listed(names: impl IntoIterator<Item = impl Into<String>>, limit: usize) -> Option<String> {
    let mut names = names.into_iter();
    let named: Vec<String> = names.by_ref().take(limit).map(Into::into).collect();
    let more = match names.count() {
        0 => String::new(),
        more => format!(" and {} more", grouped(more as u64)),
    };
    (!named.is_empty()).then(|| named.join(", ") + &more)
}

/// Formats a cost in the unit of its event.
pub fn cost(cost: u64, unit: Unit) -> String {
    match unit {
        Unit::Nanoseconds => duration(cost),
        Unit::Occurrences => grouped(cost),
        Unit::Millionths => grouped(cost / Unit::MILLION) + &fraction(cost),
        Unit::Bytes => bytes(cost),
    }
}

fn bytes(bytes: u64) -> String {
    const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
    match (bytes.max(1).ilog(1024) as usize).min(UNITS.len() - 1) {
        0 => format!("{bytes} B"),
        power => format!("{:.1} {}", bytes as f64 / 1024_f64.powi(power as i32), UNITS[power]),
    }
}

/// Formats the decimal point and the digits after it. The result is empty for a whole number.
pub fn fraction(millionths: u64) -> String {
    format!(".{:06}", millionths % Unit::MILLION).trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// Formats a total as `1.20 s of cpu-clock in 1,200 samples`. `samples` is `None` if their number is unknown.
pub fn amount(total: u64, unit: Unit, event: &str, samples: Option<u64>) -> String {
    let total = cost(total, unit);
    match (event, samples) {
        ("samples", Some(samples)) => count(samples, "sample"),
        ("samples", None) => format!("{total} samples"),
        // These are the two columns of folded stacks, and both count samples.
        ("before" | "after", _) if matches!(unit, Unit::Occurrences | Unit::Millionths) => {
            format!("{} ({event})", samples.map_or(format!("{total} samples"), |n| count(n, "sample")))
        }
        ("allocated" | "allocations" | "unfreed", Some(samples)) => {
            format!("{total} {event}, in {}", count(samples, "sample"))
        }
        ("peak", Some(samples)) => format!("{total} at the peak, in {}", count(samples, "sample")),
        (_, Some(samples)) => format!("{total} of {event} in {}", count(samples, "sample")),
        (_, None) => format!("{total} of {event}"),
    }
}

/// Formats a share with one decimal place. A share that is not exactly 0% or 100% is never rounded to those values.
pub fn percent(part: u64, whole: u64) -> String {
    match part as f64 * 100.0 / whole.max(1) as f64 {
        ..0.05 if part > 0 => "<0.1%".to_owned(),
        99.95.. if part < whole => ">99.9%".to_owned(),
        share => format!("{share:.1}%"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_changes_the_meaning() {
        assert_eq!(
            [0, 250_000, 999_900, 999_600_000, 600_000_000_000].map(duration),
            ["0 ms", "250 µs", "1 ms", "1.00 s", "600 s"]
        );
        assert_eq!(
            [0, 1, 5_000, 9_999, 10_000].map(|part| percent(part, 10_000)),
            ["0.0%", "<0.1%", "50.0%", ">99.9%", "100.0%"]
        );
        assert_eq!(count(1_002_003, "sample"), "1,002,003 samples");
    }

    #[test]
    fn a_long_list_counts_what_it_does_not_name() {
        let first = |count: usize| listed(["a", "b", "c"].into_iter().take(count), 2);
        assert_eq!(
            [first(0), first(2), first(3)],
            [None, Some("a, b".into()), Some("a, b and 1 more".into())]
        );
    }
}
