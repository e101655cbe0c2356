//! Putting the records of several ring buffers back in the order in which they happened.
//!
//! This works in rounds, as perf's `PERF_RECORD_FINISHED_ROUND` does. A round reads every buffer once. A mapping is in its
//! buffer before any sample of its code is taken, so after one more round, nothing that a record depends on can still
//! be unread.

pub struct OrderedEvents<T> {
    /// The items that have not been flushed, with their timestamps.
    queued: Vec<(u64, T)>,
    max_timestamp: u64,
    /// The latest timestamp that was seen before the current round. Items up to that time can be flushed.
    flush_limit: u64,
}

impl<T> OrderedEvents<T> {
    pub fn new() -> Self {
        Self { queued: Vec::new(), max_timestamp: 0, flush_limit: 0 }
    }

    pub fn begin_round(&mut self) {
        self.flush_limit = self.max_timestamp;
    }

    pub fn push(&mut self, time: u64, item: T) {
        self.max_timestamp = self.max_timestamp.max(time);
        self.queued.push((time, item));
    }

    /// Removes the items whose order is now certain, and returns them oldest first.
    pub fn flush(&mut self) -> impl Iterator<Item = T> {
        self.queued.sort_by_key(|(time, _)| *time);
        let count = self.queued.partition_point(|(time, _)| *time <= self.flush_limit);
        self.queued.drain(..count).map(|(_, item)| item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_waits_for_an_earlier_mapping_in_another_buffer() {
        let mut events = OrderedEvents::new();
        events.begin_round();
        events.push(20, "sample");
        assert_eq!(events.flush().count(), 0);
        events.begin_round();
        events.push(10, "mapping");
        events.push(30, "later");
        assert_eq!(events.flush().collect::<Vec<_>>(), ["mapping", "sample"]);
        events.begin_round();
        assert_eq!(events.flush().collect::<Vec<_>>(), ["later"]);
    }
}
