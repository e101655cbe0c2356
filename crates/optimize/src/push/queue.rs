//! The bounded queue of requests, and the thread that sends them. Adding to the queue never waits for the server.

use super::requests::{Body, bodies};
use crate::http::{Address, pyroscope};
use anyhow::Result;
use callsite_profile::text::units::count;
use callsite_profile::{Label, Profile};
use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const ENDPOINT: &str = "/push.v1.PusherService/Push";
/// Beyond this size, the oldest requests are dropped.
const MAX_QUEUED_BYTES: usize = 16 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The wait before a retry doubles from the first of these to the second.
const BACKOFF: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(60)];
/// After each run of this many failures, a request lets the others go first. The server may never take that one.
const FAILURES_PER_TURN: u32 = 3;
/// A server cannot ask for a longer wait than this.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);
/// This is three quarters of the rate that a default server allows.
const BYTES_PER_SECOND: f64 = 3e6;
/// How long the end of a recording waits for a server that takes no request.
const FINISH_TIMEOUT: Duration = Duration::from_secs(3);

/// What has become of the samples that were to be pushed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub sent: u64,
    pub dropped: u64,
}

#[derive(Default)]
struct Queue {
    /// The requests that wait, oldest first.
    waiting: VecDeque<Body>,
    /// The number of samples in the request that is being sent.
    in_flight: Option<u64>,
    totals: Totals,
    is_finishing: bool,
}

impl Queue {
    /// Adds requests, and returns how many samples had to be dropped for them.
    fn add(&mut self, bodies: Vec<Body>) -> u64 {
        self.waiting.extend(bodies);
        let mut bytes: usize = self.waiting.iter().map(|body| body.encoded.len()).sum();
        let mut dropped = 0;
        while let Some(oldest) = (bytes > MAX_QUEUED_BYTES).then(|| self.waiting.pop_front()).flatten() {
            bytes -= oldest.encoded.len();
            dropped += oldest.samples;
        }
        self.totals.dropped += dropped;
        dropped
    }

    /// Takes out the oldest of the requests that have had the fewest turns.
    fn take_next(&mut self) -> Option<Body> {
        let index =
            (0..self.waiting.len()).min_by_key(|index| self.waiting[*index].failures / FAILURES_PER_TURN)?;
        self.waiting.remove(index).inspect(|body| self.in_flight = Some(body.samples))
    }

    fn unsent_samples(&self) -> u64 {
        self.waiting.iter().map(|body| body.samples).chain(self.in_flight).sum()
    }
}

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    server: Address,
    warn: fn(&str),
}

pub struct Pusher(Arc<Shared>);

impl Pusher {
    /// Starts the sending thread. `warn` tells the user of failures and of dropped samples.
    pub fn start(server: Address, warn: fn(&str)) -> Result<Self> {
        let shared = Arc::new(Shared { queue: Mutex::default(), changed: Condvar::new(), server, warn });
        let of_thread = shared.clone();
        std::thread::Builder::new().name("push".into()).spawn(move || of_thread.send_forever())?;
        Ok(Self(shared))
    }

    /// Queues a profile, with `tags` as the labels of its series.
    pub fn push(&self, profile: &Profile, tags: &[Label]) -> Result<()> {
        let bodies = bodies(profile, tags)?;
        let dropped = self.0.lock().add(bodies);
        self.0.changed.notify_all();
        if dropped > 0 {
            let dropped = count(dropped, "sample");
            (self.0.warn)(&format!(
                "The queue for {} is full, so callsite dropped the oldest {dropped}.",
                self.0.server
            ));
        }
        Ok(())
    }

    /// Waits for as long as the server keeps taking requests. Those that are left count as dropped.
    pub fn finish(self) -> Totals {
        let mut queue = self.0.lock();
        queue.is_finishing = true;
        self.0.changed.notify_all();
        loop {
            let sent = queue.totals.sent;
            let is_unchanged = |queue: &mut Queue| queue.totals.sent == sent && queue.unsent_samples() > 0;
            queue = self.0.wait_while(queue, FINISH_TIMEOUT, is_unchanged);
            if queue.totals.sent == sent {
                break;
            }
        }
        let unsent = queue.unsent_samples();
        if unsent > 0 {
            let (server, unsent) = (&self.0.server, count(unsent, "sample"));
            (self.0.warn)(&format!(
                "The recording has ended, and {server} has not confirmed {unsent} in time."
            ));
        }
        Totals { dropped: queue.totals.dropped + unsent, ..queue.totals }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_while<'a>(
        &self,
        queue: MutexGuard<'a, Queue>,
        timeout: Duration,
        condition: impl FnMut(&mut Queue) -> bool,
    ) -> MutexGuard<'a, Queue> {
        self.changed.wait_timeout_while(queue, timeout, condition).unwrap_or_else(PoisonError::into_inner).0
    }

    fn send_forever(&self) {
        let (mut backoff, mut reported) = (BACKOFF[0], None);
        loop {
            let next =
                self.wait_while(self.lock(), Duration::MAX, |queue| queue.waiting.is_empty()).take_next();
            let Some(body) = next else { continue };
            let request = pyroscope::request(&self.server, ENDPOINT, body.encoded.clone());
            let result = request.send_once(REQUEST_TIMEOUT);
            if let Err((message, Some(retry_after))) = result {
                if reported.as_ref() != Some(&message) {
                    (self.warn)(&format!("callsite will keep trying to push to {message}."));
                    reported = Some(message);
                }
                backoff = self.retry_later(body, backoff, retry_after.min(MAX_RETRY_AFTER));
                continue;
            }
            // A retry is pointless if the server refuses the credentials or the profile.
            if let Err((message, _)) = &result {
                let samples = count(body.samples, "sample");
                (self.warn)(&format!("callsite dropped {samples} that it could not push to {message}."));
            }
            (backoff, reported) = (BACKOFF[0], None);
            let mut queue = self.lock();
            *(if result.is_ok() { &mut queue.totals.sent } else { &mut queue.totals.dropped }) +=
                body.samples;
            queue.in_flight = None;
            drop(queue);
            self.changed.notify_all();
            std::thread::sleep(Duration::from_secs_f64(body.decompressed_bytes as f64 / BYTES_PER_SECOND));
        }
    }

    /// Puts a request back into the queue and waits. Returns the next backoff.
    fn retry_later(&self, body: Body, backoff: Duration, retry_after: Duration) -> Duration {
        let (started, mut queue) = (Instant::now(), self.lock());
        queue.waiting.push_front(Body { failures: body.failures + 1, ..body });
        queue.in_flight = None;
        let was_finishing = queue.is_finishing;
        // The random part keeps the machines of a fleet from all returning at the same moment.
        let delay = backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
        let is_finishing =
            self.wait_while(queue, delay, |queue| queue.is_finishing == was_finishing).is_finishing;
        std::thread::sleep(retry_after.saturating_sub(started.elapsed()));
        if is_finishing { BACKOFF[0] } else { (backoff * 2).min(BACKOFF[1]) }
    }
}

#[test]
fn a_request_that_keeps_failing_lets_the_others_go_first() {
    let mut queue = Queue::default();
    let body = |(samples, failures)| Body { samples, failures, ..Body::default() };
    queue.add([(1, FAILURES_PER_TURN), (2, FAILURES_PER_TURN - 1), (3, 0)].map(body).into());
    assert_eq!([(); 3].map(|()| queue.take_next().unwrap().samples), [2, 3, 1]);
}

#[test]
fn a_full_queue_drops_its_oldest_requests_and_counts_their_samples() {
    let body = |samples| Body { encoded: vec![0; MAX_QUEUED_BYTES / 2], samples, ..Body::default() };
    let mut queue = Queue::default();
    assert_eq!(queue.add(vec![body(1), body(10)]), 0);
    assert_eq!(queue.add(vec![body(100)]), 1);
    assert_eq!(queue.add(vec![body(1000), body(10_000)]), 110);
    assert_eq!((queue.totals.dropped, queue.unsent_samples()), (111, 11_000));
}
