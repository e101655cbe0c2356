//! Putting the records of several rings back in the order in which they happened.

/// A mapping is in its ring before any sample of its code is taken. So once every ring has been
/// read again, nothing that an earlier record depends on is still to come.
pub struct Sorter<T> {
    waiting: Vec<(u64, T)>,
    latest: u64,
    /// The latest time that was seen before the last pass over the rings.
    settled: u64,
}

impl<T> Sorter<T> {
    pub fn new() -> Self {
        Self { waiting: Vec::new(), latest: 0, settled: 0 }
    }

    pub fn begin_pass(&mut self) {
        self.settled = self.latest;
    }

    pub fn push(&mut self, time: u64, item: T) {
        self.latest = self.latest.max(time);
        self.waiting.push((time, item));
    }

    pub fn take_settled(&mut self) -> impl Iterator<Item = T> {
        self.waiting.sort_by_key(|(time, _)| *time);
        let count = self.waiting.partition_point(|(time, _)| *time <= self.settled);
        self.waiting.drain(..count).map(|(_, item)| item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_waits_for_the_mapping_that_another_ring_had_yet_to_give() {
        let mut sorter = Sorter::new();
        sorter.begin_pass();
        sorter.push(20, "sample");
        assert_eq!(sorter.take_settled().count(), 0);
        sorter.begin_pass();
        sorter.push(10, "mapping");
        sorter.push(30, "later");
        assert_eq!(sorter.take_settled().collect::<Vec<_>>(), ["mapping", "sample"]);
        sorter.begin_pass();
        assert_eq!(sorter.take_settled().collect::<Vec<_>>(), ["later"]);
    }
}
