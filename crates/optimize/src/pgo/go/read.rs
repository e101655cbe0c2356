//! From a pprof file or a recording to what Go's compiler reads of it. What it would misread is refused.

use super::{Calls, Frame, Node, Weight, periods};
use anyhow::{Context, Result, bail, ensure};
use callsite_analysis::reports::exports::stacks;
use callsite_analysis::{Query, Selection};
use callsite_formats::pprof;
use callsite_formats::pprof::units;
use callsite_formats::pprof::units::common_divisor;
use callsite_formats::pprof::{SAMPLES, messages as pb};
use callsite_profile::{Profile, StackEnd, Unit};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

pub(super) const CPU: (&str, &str) = ("cpu", "nanoseconds");
/// That of Go's own profiler, for a file that states none.
const USUAL_PERIOD: u64 = 10_000_000;
const SHORTEST_PERIOD: u64 = 1_000;
const MAX_FRAMES: usize = 20_000_000;

impl Calls {
    pub fn of_recording(profile: &Profile) -> Result<Self> {
        let about = &profile.recording.metadata;
        let clock =
            about.events.iter().find(|event| ["cpu-clock", "task-clock", CPU.0].contains(&&*event.name));
        let query = Query { event: clock.map(|clock| clock.name.clone()), ..Query::default() };
        let mut file = pprof::message(&stacks::summed(&Selection::new(profile, &query)?).body);
        // The compiler knows a clock only as `cpu`.
        if let (Some(_), Some(last)) = (clock, file.sample_types.last_mut()) {
            last.name = file.strings.len() as i64;
            file.strings.push(CPU.0.into());
        }
        let mut calls = Self::of_pprof(&file)?;
        // Samples can differ in weight, which Go's own never do.
        for weight in calls.rows.values_mut() {
            weight.samples = periods(weight.nanoseconds.into(), calls.period);
        }
        Ok(calls)
    }

    pub fn of_pprof(file: &pb::Profile) -> Result<Self> {
        let (weights, period) = weights(file)?;
        let locations = locations(file)?;
        let (mut pairs, mut seen) = (FxHashMap::<&[u64], Weight>::default(), FxHashSet::default());
        for (sample, weight) in file.samples.iter().zip(weights).filter(|(_, weight)| weight.samples > 0) {
            seen.extend(&sample.locations);
            pairs.entry(&sample.locations[..sample.locations.len().min(2)]).or_default().add(weight);
        }
        ensure!(!pairs.is_empty(), "it is empty: it has no samples");
        let mut calls = Self { period, ..Self::default() };
        let mut has_start_lines = false;
        for id in seen {
            let (_, nodes) = locations.get(id).context("a sample refers to a location that is not there")?;
            has_start_lines |= nodes.iter().any(|node| node.start_line != 0);
            calls.ran.extend(nodes.iter().map(|node| node.name.clone()));
        }
        ensure!(
            may_be_of_go(file),
            "it is not of a Go program. For clang, see `callsite export --format llvm-sample`"
        );
        ensure!(
            has_start_lines,
            "its functions have no start lines. Profiles of Go 1.20 and later have them, unless a tool dropped them"
        );
        let frames: usize = pairs.keys().copied().flatten().map(|id| locations[id].1.len()).sum();
        ensure!(frames <= MAX_FRAMES, "its calls have more frames than the limit of {MAX_FRAMES}");

        for (ids, weight) in pairs {
            let frames = ids.iter().enumerate().rev().flat_map(|(depth, id)| {
                let (address, nodes) = &locations[id];
                let address = if *address == locations[&ids[0]].0 { 1 } else { 2 };
                nodes
                    .iter()
                    .map(move |node| Frame { node: Node { address, ..node.clone() }, is_outer: depth > 0 })
            });
            calls.rows.entry(frames.collect()).or_default().add(weight);
        }
        Ok(calls)
    }
}

fn may_be_of_go(file: &pb::Profile) -> bool {
    let paths = file.functions.iter().flat_map(|function| file.text(function.file));
    let paths = Vec::from_iter(paths.filter(|path| !path.is_empty()));
    paths.is_empty() || paths.iter().any(|path| path.ends_with(".go"))
}

/// The weight of each sample, and the period. A file may have counts, times or both.
fn weights(file: &pb::Profile) -> Result<(Vec<Weight>, u64)> {
    let types = file.sample_types.iter().map(|each| file.value_type(each)).collect::<Result<Vec<_>>>()?;
    let column = |wanted| types.iter().position(|(name, unit)| (&**name, &**unit) == wanted);
    let (counts, times) = (column(SAMPLES), column(CPU));
    // The compiler would take the counts of a profile of waiting for those of work.
    if times.is_none() && (counts.is_none() || types.len() > 1) {
        let names =
            Vec::from_iter(types.iter().map(|(name, _)| name.as_str()).filter(|name| *name != SAMPLES.0));
        match names.iter().any(|name| name.starts_with("alloc_") || name.starts_with("inuse_")) {
            true => bail!("it is a heap profile, and not one of CPU time"),
            false => bail!("it measures {}, and not CPU time", names.join(" and ")),
        }
    }
    let mut weights = Vec::new();
    for sample in &file.samples {
        file.check(sample)?;
        ensure!(
            sample.values.iter().all(|value| *value >= 0),
            "it has negative values, as the difference of two profiles does"
        );
        let [samples, nanoseconds] =
            [counts, times].map(|column| column.map_or(0, |at| sample.values[at] as u64));
        weights.push(Weight::new(samples, nanoseconds));
    }
    let mut timed = Weight::default();
    weights.iter().filter(|weight| weight.nanoseconds > 0).for_each(|weight| timed.add(*weight));
    let period = match (counts, times) {
        (_, None) => stated_period(file).filter(|period| *period >= SHORTEST_PERIOD).unwrap_or(USUAL_PERIOD),
        (Some(_), _) => periods(timed.nanoseconds.into(), timed.samples),
        // Pyroscope states a period of one second, whatever it was.
        (None, _) => {
            weights.iter().map(|weight| weight.nanoseconds).fold(0, common_divisor).max(SHORTEST_PERIOD)
        }
    };
    for weight in &mut weights {
        match (counts, times) {
            (_, None) => *weight = Weight::new(weight.samples, weight.samples.saturating_mul(period)),
            (None, _) if weight.nanoseconds > 0 => {
                weight.samples = periods(weight.nanoseconds.into(), period)
            }
            _ => {}
        }
    }
    Ok((weights, period))
}

/// In nanoseconds, if it is a time. A file that states no unit is taken to be Go's.
fn stated_period(file: &pb::Profile) -> Option<u64> {
    let scale = match &file.period_type {
        Some(kind) => {
            units::meaning(&file.value_type(kind).ok()?.1).filter(|(unit, _)| *unit == Unit::Nanoseconds)?.1
        }
        None => 1,
    };
    u64::try_from(file.period).ok()?.checked_mul(scale)
}

/// The address of each, and its frames from the outermost inwards.
fn locations(file: &pb::Profile) -> Result<FxHashMap<u64, (u64, Vec<Node>)>> {
    let node = |name: &str, start_line| Node { name: Arc::from(name), start_line, line: 0, address: 0 };
    let mut functions = FxHashMap::default();
    for function in &file.functions {
        functions.insert(function.id, node(&file.text(function.name)?, function.start_line));
    }
    let mut locations = FxHashMap::default();
    for location in &file.locations {
        let mut nodes = Vec::new();
        for line in location.lines.iter().rev() {
            let function =
                functions.get(&line.function).context("a location refers to a function that is not there")?;
            nodes.push(Node { line: line.line, ..function.clone() });
        }
        match &nodes[..] {
            [] => nodes.push(node("", 0)),
            [only] if StackEnd::labelled(&only.name).is_some() => nodes.clear(),
            _ => {}
        }
        locations.insert(location.id, (location.address, nodes));
    }
    Ok(locations)
}
