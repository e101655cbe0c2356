//! Times the variants in rounds. Each round runs every remaining variant once, in a random order.

use super::launch::TimedRun;
use super::{BASELINE, Variant};
use crate::rounds::{Limits, Rounds};
use callsite_analysis::comparisons::timings::{MIN_ROUNDS, Timings};
use std::time::Duration;

/// A run is killed once it has taken this many times as long as the baseline, and also longer than the budget.
const MAX_SLOWDOWN: f64 = 100.0;
/// No run is killed before it has taken this long.
const MIN_TIMEOUT: Duration = Duration::from_secs(10);
/// If a variant's output differs, the baseline is run this many more times to see whether its own output varies.
const BASELINE_RECHECKS: usize = 2;

/// What running the variants showed. Each list has an entry for each variant.
pub struct Measurements {
    pub timings: Timings,
    /// Why the variant failed to run, if it did.
    pub failures: Vec<Option<String>>,
    /// Whether the variant prints what the baseline prints. It is `None` if the variant did not run, or if the
    /// baseline's own output varies.
    pub same_output: Vec<Option<bool>>,
    /// Whether the rounds ended because the intervals were narrow enough, and not because the budget ran out.
    pub has_settled: bool,
}

/// Times the variants until their confidence intervals settle or the budget runs out.
///
/// `progress` gets the number of each round and the time so far. Round 0 is a warm-up, which is not timed.
pub fn measure(
    variants: &[Variant],
    budget: Duration,
    by_cpu_time: bool,
    mut progress: impl FnMut(usize, Duration),
) -> Measurements {
    let mut rounds = Rounds::new(Limits { min_rounds: MIN_ROUNDS, max_rounds: usize::MAX, budget });
    let mut measurements = Measurements {
        timings: Timings(vec![Vec::new(); variants.len()]),
        failures: vec![None; variants.len()],
        same_output: vec![None; variants.len()],
        has_settled: false,
    };
    let mut runner = Runner { variants, failures: &mut measurements.failures, timeout: Duration::MAX };

    // The warm-up fills the caches, and shows what each variant prints.
    progress(0, Duration::ZERO);
    let Some(baseline) = runner.run(BASELINE, true) else { return measurements };
    runner.timeout = Duration::from_secs_f64(baseline.seconds * MAX_SLOWDOWN).max(budget).max(MIN_TIMEOUT);
    measurements.same_output = runner.compare_outputs(&baseline);

    loop {
        let mut contenders = measurements.timings.contenders();
        contenders.retain(|index| runner.can_run(*index));
        measurements.has_settled = contenders.is_empty();
        let Some(order) = contenders.contains(&BASELINE).then(|| rounds.next(contenders)).flatten() else {
            break;
        };
        progress(rounds.number(), rounds.elapsed());
        for index in order {
            let times = &mut measurements.timings.0[index];
            match runner.run(index, false) {
                Some(run) => times.push(if by_cpu_time { run.cpu_seconds } else { run.seconds }),
                None => times.clear(),
            }
        }
    }
    measurements
}

/// Runs variants, and never runs one again after it has failed.
struct Runner<'a> {
    variants: &'a [Variant],
    failures: &'a mut [Option<String>],
    timeout: Duration,
}

impl Runner<'_> {
    fn can_run(&self, index: usize) -> bool {
        self.variants[index].build.is_ok() && self.failures[index].is_none()
    }

    /// Runs a variant once. Returns `None` if it fails now, has failed before, or was not built.
    fn run(&mut self, index: usize, with_digest: bool) -> Option<TimedRun> {
        let (Ok(build), None) = (&self.variants[index].build, &self.failures[index]) else { return None };
        match build.launch.run(with_digest, self.timeout) {
            Ok(run) => Some(run),
            Err(error) => {
                self.failures[index] = Some(format!("{error:#}"));
                None
            }
        }
    }

    /// Runs a variant once, and returns whether it printed what that run of the baseline printed.
    fn prints_the_same(&mut self, index: usize, baseline: &TimedRun) -> Option<bool> {
        Some(self.run(index, true)?.output_digest == baseline.output_digest)
    }

    /// Runs each variant other than the baseline once, and returns the value for `Measurements::same_output`.
    fn compare_outputs(&mut self, baseline: &TimedRun) -> Vec<Option<bool>> {
        let mut same_output = vec![Some(true)];
        for index in 1..self.variants.len() {
            same_output.push(self.prints_the_same(index, baseline));
        }
        if same_output.contains(&Some(false)) {
            // A difference means nothing if the baseline also differs from itself.
            for _ in 0..BASELINE_RECHECKS {
                if self.prints_the_same(BASELINE, baseline) == Some(false) {
                    return vec![None; self.variants.len()];
                }
            }
        }
        same_output
    }
}
