//! Running the variants in shuffled rounds.

use super::Variant;
use callsite_analysis::comparisons::timings::{MIN_ROUNDS, Timings};
use std::time::{Duration, Instant};

/// A run is taken to hang after so many times the baseline's, if the budget has passed too.
const SLOWEST: f64 = 100.0;
const SHORTEST_WAIT: Duration = Duration::from_secs(10);

pub struct Race {
    pub timings: Timings,
    /// For each variant that failed to run, why.
    pub failures: Vec<Option<String>>,
    /// Unknown where the baseline's own output varies.
    pub same_output: Vec<Option<bool>>,
    pub has_settled: bool,
}

/// `progress` is told the number of each round, from 0 for the one that is not timed.
pub fn race(variants: &[Variant], budget: Duration, mut progress: impl FnMut(usize, Duration)) -> Race {
    let (count, started) = (variants.len(), Instant::now());
    let mut race = Race {
        timings: Timings(vec![Vec::new(); count]),
        failures: vec![None; count],
        same_output: vec![None; count],
        has_settled: false,
    };
    let run = |race: &mut Race, variant: usize, wants_digest, limit| {
        let built = variants[variant].built.as_ref().ok().filter(|_| race.failures[variant].is_none())?;
        let ran = built.launch.run(wants_digest, limit);
        ran.map_err(|error| race.failures[variant] = Some(format!("{error:#}"))).ok()
    };

    // This round fills the caches, and shows what each variant prints.
    progress(0, Duration::ZERO);
    let Some(first) = run(&mut race, 0, true, Duration::MAX) else { return race };
    let limit = Duration::from_secs_f64(first.seconds * SLOWEST).max(budget).max(SHORTEST_WAIT);
    let mut same = Vec::from_iter((0..count).map(|variant| match variant {
        0 => Some(true),
        _ => run(&mut race, variant, true, limit).map(|ran| ran.digest == first.digest),
    }));
    // A difference means nothing if the baseline differs from itself.
    if same.contains(&Some(false))
        && (0..2).any(|_| run(&mut race, 0, true, limit).is_some_and(|ran| ran.digest != first.digest))
    {
        same.fill(None);
    }
    race.same_output = same;

    let mut last_round = Duration::ZERO;
    for round in 1.. {
        let mut order = race.timings.contenders();
        order.retain(|variant| variants[*variant].built.is_ok() && race.failures[*variant].is_none());
        race.has_settled = order.is_empty();
        if !order.contains(&0) || round > MIN_ROUNDS && started.elapsed() + last_round > budget {
            break;
        }
        progress(round, started.elapsed());
        fastrand::shuffle(&mut order);
        let began = Instant::now();
        for variant in order {
            match run(&mut race, variant, false, limit) {
                Some(ran) => race.timings.0[variant].push(ran.seconds),
                None => race.timings.0[variant].clear(),
            }
        }
        last_round = began.elapsed();
    }
    race
}
