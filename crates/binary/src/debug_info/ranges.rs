//! A flat index from addresses to the ranges that contain them. Ranges may overlap.

use std::ops::Range;

pub struct RangeIndex<T> {
    /// The entries, sorted by start. Those with the same start keep the order in which they were given.
    entries: Vec<(Range<u64>, T)>,
    /// For each entry, the greatest end among it and the entries before it. This tells a search when to stop.
    max_ends: Vec<u64>,
}

impl<T> FromIterator<(Range<u64>, T)> for RangeIndex<T> {
    fn from_iter<I: IntoIterator<Item = (Range<u64>, T)>>(entries: I) -> Self {
        let mut entries: Vec<_> = entries.into_iter().filter(|(range, _)| !range.is_empty()).collect();
        // A stable sort allocates a buffer as large as its input, so it is avoided where possible.
        if !entries.is_sorted_by_key(|(range, _)| range.start) {
            entries.sort_by_key(|(range, _)| range.start);
        }
        let (mut max_ends, mut max_end) = (Vec::with_capacity(entries.len()), 0);
        for (range, _) in &entries {
            max_end = range.end.max(max_end);
            max_ends.push(max_end);
        }
        Self { entries, max_ends }
    }
}

impl<T> RangeIndex<T> {
    /// The entries that overlap `range`, from the last to the first.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &(Range<u64>, T)> {
        let after = self.entries.partition_point(|(entry, _)| entry.start < range.end);
        let candidates = (0..after).rev().take_while(move |index| self.max_ends[*index] > range.start);
        candidates.map(|index| &self.entries[index]).filter(move |(entry, _)| entry.end > range.start)
    }

    /// The entries that contain `address`, from the last to the first.
    pub fn containing(&self, address: u64) -> impl Iterator<Item = &(Range<u64>, T)> {
        self.overlapping(address..address.saturating_add(1))
    }

    /// The range that contains `address` and starts nearest to it. If several do, this is the first that was given.
    pub fn find(&self, address: u64) -> Option<&(Range<u64>, T)> {
        let mut containing = self.containing(address).peekable();
        let nearest = containing.peek()?.0.start;
        containing.take_while(|(range, _)| range.start == nearest).last()
    }

    /// The first start after `address`.
    pub fn next_start(&self, address: u64) -> Option<u64> {
        let after = self.entries.partition_point(|(range, _)| range.start <= address);
        self.entries.get(after).map(|(range, _)| range.start)
    }

    pub fn entries(&self) -> impl Iterator<Item = &(Range<u64>, T)> {
        self.entries.iter()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_range_wins_and_a_gap_has_none() {
        let index: RangeIndex<&str> =
            [(0..100, "outer"), (10..20, "inner"), (10..20, "twin"), (200..210, "far")].into_iter().collect();
        let found = |address| index.find(address).map(|(_, name)| *name);
        assert_eq!(
            [5, 10, 20, 100, 209, 210].map(found),
            [Some("outer"), Some("inner"), Some("outer"), None, Some("far"), None]
        );
        assert_eq!(index.next_start(10), Some(200));
    }
}
