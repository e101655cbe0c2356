//! Converting the units that `go tool pprof` knows into callsite's.

use callsite_profile::Unit;

/// Returns callsite's unit for the one that a file states, and the factor that converts values to it.
pub fn meaning(stated: &str) -> Option<(Unit, u64)> {
    let stated = stated.to_lowercase();
    let singular = stated.strip_suffix('s').filter(|rest| rest.chars().count() > 1).unwrap_or(&stated);
    Some(match singular {
        "nanosecond" | "ns" => (Unit::Nanoseconds, 1),
        "microsecond" | "us" | "μs" => (Unit::Nanoseconds, 1_000),
        "millisecond" | "ms" => (Unit::Nanoseconds, 1_000_000),
        "second" | "sec" | "s" => (Unit::Nanoseconds, 1_000_000_000),
        "minute" => (Unit::Nanoseconds, 60_000_000_000),
        "hour" | "hr" => (Unit::Nanoseconds, 3_600_000_000_000),
        "millionth" => (Unit::Millionths, 1),
        "byte" | "b" => (Unit::Bytes, 1),
        "kilobyte" | "kbyte" | "kb" => (Unit::Bytes, 1 << 10),
        "megabyte" | "mbyte" | "mb" => (Unit::Bytes, 1 << 20),
        "gigabyte" | "gbyte" | "gb" => (Unit::Bytes, 1 << 30),
        "terabyte" | "tbyte" | "tb" => (Unit::Bytes, 1 << 40),
        "petabyte" | "pbyte" | "pb" => (Unit::Bytes, 1 << 50),
        _ => return None,
    })
}

/// Returns the greatest common divisor. That of a clock's values is its sampling period.
pub fn common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

#[test]
fn a_unit_may_be_plural_or_short() {
    let scales = ["Seconds", "secs", "s", "μs", "ms", "kbytes", "count"]
        .map(|unit| meaning(unit).map(|(_, scale)| scale));
    let second = Some(1_000_000_000);
    assert_eq!(scales, [second, second, second, Some(1_000), Some(1_000_000), Some(1024), None]);
}
