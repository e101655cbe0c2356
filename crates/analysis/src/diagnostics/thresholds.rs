//! The limits that keep warnings few and short.

/// A warning lists at most this many files or functions by name.
pub const MAX_NAMES: usize = 3;

/// Whether `cost` is above zero, and at least this percentage of `whole`.
pub fn reaches(cost: u64, percentage: u64, whole: u64) -> bool {
    cost > 0 && u128::from(cost) * 100 >= u128::from(whole) * u128::from(percentage)
}
