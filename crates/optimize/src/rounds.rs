//! Running programs in shuffled rounds, so that a drift in the machine's speed affects all of them alike.

use std::time::{Duration, Instant};

/// When the rounds have to end, even if their result is not clear yet.
#[derive(Clone, Copy)]
pub struct Limits {
    /// This many rounds run however long they take.
    pub min_rounds: usize,
    pub max_rounds: usize,
    /// No round starts that would probably end later than this.
    pub budget: Duration,
}

pub struct Rounds {
    limits: Limits,
    started: Instant,
    /// How many rounds have started.
    count: usize,
    latest_start: Option<Instant>,
}

impl Rounds {
    /// The budget counts from now on, so it includes any warm-up.
    pub fn new(limits: Limits) -> Self {
        Self { limits, started: Instant::now(), count: 0, latest_start: None }
    }

    /// Starts a round, and returns its programs in a new order. Returns `None` once the limits allow no further round.
    pub fn next(&mut self, mut programs: Vec<usize>) -> Option<Vec<usize>> {
        let Limits { min_rounds, max_rounds, budget } = self.limits;
        let latest_length = self.latest_start.map_or(Duration::ZERO, |start| start.elapsed());
        if self.count >= max_rounds || self.count >= min_rounds && self.elapsed() + latest_length > budget {
            return None;
        }
        (self.count, self.latest_start) = (self.count + 1, Some(Instant::now()));
        fastrand::shuffle(&mut programs);
        Some(programs)
    }

    /// The number of the current round, counting from 1.
    pub fn number(&self) -> usize {
        self.count
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }
}
