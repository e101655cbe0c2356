//! Extracts what Go's compiler reads from a pprof file or a callsite profile.
//!
//! A profile that the compiler would misread, such as a heap profile, is refused.

use super::{Calls, Frame, Node, OTHER_ADDRESS, SAMPLED_ADDRESS, Weight, rounded_quotient};
use anyhow::{Context, Result, bail, ensure};
use callsite_analysis::reports::exports::stacks;
use callsite_analysis::{Query, Selection};
use callsite_formats::pprof;
use callsite_formats::pprof::units;
use callsite_formats::pprof::units::common_divisor;
use callsite_formats::pprof::{SAMPLES, messages as pb};
use callsite_profile::logging::LogError;
use callsite_profile::{Profile, StackEnd, Unit};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// The name and unit of pprof's sample type for CPU time.
pub(super) const CPU: (&str, &str) = ("cpu", "nanoseconds");
/// The period of Go's own profiler in nanoseconds, which is assumed for a file that states none.
const DEFAULT_PERIOD: u64 = 10_000_000;
/// The shortest period in nanoseconds that is plausible for a CPU profile.
const MIN_PERIOD: u64 = 1_000;
/// The compiler reads only this many locations of each sample, from the innermost.
const LOCATIONS_READ: usize = 2;
/// A limit on the frames in all stacks together, so that a small file cannot demand much memory.
const MAX_FRAMES: usize = 20_000_000;

/// A location of a pprof file.
struct Location {
    address: u64,
    /// The location's frames, the outermost first. Their `address` fields are not set yet.
    nodes: Vec<Node>,
}

impl Calls {
    /// Converts a callsite profile, using its CPU clock if it has one.
    pub fn of_recording(profile: &Profile) -> Result<Self> {
        let events = &profile.recording.metadata.events;
        let clock = events.iter().find(|event| ["cpu-clock", "task-clock", CPU.0].contains(&&*event.name));
        let query =
            Query { event: clock.map(|clock| clock.name.clone()), ..Query::default() }.without_heap(profile);
        // The compiler weighs the innermost call of each stack, which must be one in the program.
        let stacks = stacks::summed(&Selection::new(profile, &query)?).body.without_kernel_frames();
        let mut file = pprof::message(&stacks);
        // The compiler recognises a clock only by the name `cpu`.
        if clock.is_some()
            && let Some(sample_type) = file.sample_types.last_mut()
        {
            sample_type.name = file.strings.len() as i64;
            file.strings.push(CPU.0.into());
        }
        let mut calls = Self::of_pprof(&file)?;
        // callsite's samples can differ in weight, but the compiler counts them all alike.
        for weight in calls.stacks.values_mut() {
            weight.samples = rounded_quotient(weight.nanoseconds.into(), calls.period);
        }
        Ok(calls)
    }

    /// Converts a decoded pprof file.
    pub fn of_pprof(file: &pb::Profile) -> Result<Self> {
        let (weights, period) = weights_and_period(file)?;
        let locations = locations_by_id(file)?;
        // Each key holds the IDs of a sample's innermost locations, the sampled one first.
        let mut stacks = FxHashMap::<&[u64], Weight>::default();
        let mut used_ids = FxHashSet::default();
        for (sample, weight) in file.samples.iter().zip(weights).filter(|(_, weight)| weight.samples > 0) {
            used_ids.extend(&sample.locations);
            let innermost = &sample.locations[..sample.locations.len().min(LOCATIONS_READ)];
            stacks.entry(innermost).or_default().add(weight);
        }
        ensure!(!stacks.is_empty(), "it is empty: it has no samples");

        let mut calls = Self { period, ..Self::default() };
        let mut has_start_lines = false;
        for id in used_ids {
            let location = locations.get(id).context("a sample refers to a location that does not exist")?;
            has_start_lines |= location.nodes.iter().any(|node| node.start_line != 0);
            calls.functions.extend(location.nodes.iter().map(|node| node.name.clone()));
        }
        ensure!(
            may_be_go_program(file),
            "it is not a profile of a Go program. For clang, see `callsite export --format llvm-sample`"
        );
        ensure!(
            has_start_lines,
            "its functions have no start lines. Profiles from Go 1.20 and later have them, unless a tool removed them"
        );
        let frame_count: usize = stacks.keys().copied().flatten().map(|id| locations[id].nodes.len()).sum();
        ensure!(frame_count <= MAX_FRAMES, "its calls have more frames than the limit of {MAX_FRAMES}");

        for (ids, weight) in stacks {
            let mut frames = Vec::new();
            for (depth, id) in ids.iter().enumerate().rev() {
                let (location, sampled) = (&locations[id], &locations[&ids[0]]);
                let address =
                    if location.address == sampled.address { SAMPLED_ADDRESS } else { OTHER_ADDRESS };
                for node in &location.nodes {
                    frames.push(Frame { node: Node { address, ..node.clone() }, is_outer: depth > 0 });
                }
            }
            calls.stacks.entry(frames).or_default().add(weight);
        }
        Ok(calls)
    }
}

/// Whether the profile names a Go source file, or no source file at all.
fn may_be_go_program(file: &pb::Profile) -> bool {
    let paths = file.functions.iter().flat_map(|function| file.text(function.file));
    let paths: Vec<_> = paths.filter(|path| !path.is_empty()).collect();
    paths.is_empty() || paths.iter().any(|path| path.ends_with(".go"))
}

/// Returns the weight of each sample, and the period in nanoseconds.
///
/// A file may have sample counts, CPU times or both. Whichever is missing is derived from the other.
fn weights_and_period(file: &pb::Profile) -> Result<(Vec<Weight>, u64)> {
    let (count_column, time_column) = count_and_time_columns(file)?;
    let mut weights = Vec::new();
    for sample in &file.samples {
        file.check(sample)?;
        ensure!(
            sample.values.iter().all(|value| *value >= 0),
            "it has negative values, as the difference of two profiles does"
        );
        let value = |column: Option<usize>| column.map_or(0, |column| sample.values[column] as u64);
        weights.push(Weight::new(value(count_column), value(time_column)));
    }

    let period = if time_column.is_none() {
        let period = stated_period(file).filter(|period| *period >= MIN_PERIOD).unwrap_or(DEFAULT_PERIOD);
        for weight in &mut weights {
            *weight = Weight::new(weight.samples, weight.samples.saturating_mul(period));
        }
        period
    } else if count_column.is_none() {
        // Pyroscope states a period of one second, whatever it really was, so the times themselves have to tell.
        let period = weights.iter().map(|weight| weight.nanoseconds).fold(0, common_divisor).max(MIN_PERIOD);
        for weight in weights.iter_mut().filter(|weight| weight.nanoseconds > 0) {
            weight.samples = rounded_quotient(weight.nanoseconds.into(), period);
        }
        period
    } else {
        let mut total = Weight::default();
        for weight in weights.iter().filter(|weight| weight.nanoseconds > 0) {
            total.add(*weight);
        }
        rounded_quotient(total.nanoseconds.into(), total.samples)
    };
    Ok((weights, period))
}

/// Returns the positions of the sample count and of the CPU time among a sample's values. At least one of them exists.
fn count_and_time_columns(file: &pb::Profile) -> Result<(Option<usize>, Option<usize>)> {
    let types = file.sample_types.iter().map(|each| file.value_type(each)).collect::<Result<Vec<_>>>()?;
    let column = |wanted| types.iter().position(|(name, unit)| (&**name, &**unit) == wanted);
    let (count_column, time_column) = (column(SAMPLES), column(CPU));
    // Counts beside another measure, such as time spent waiting, are not CPU samples, but the compiler would use them.
    let has_only_counts = count_column.is_some() && types.len() == 1;
    if time_column.is_some() || has_only_counts {
        return Ok((count_column, time_column));
    }
    let names: Vec<&str> =
        types.iter().map(|(name, _)| name.as_str()).filter(|name| *name != SAMPLES.0).collect();
    if names.iter().any(|name| name.starts_with("alloc_") || name.starts_with("inuse_")) {
        bail!("it is a heap profile, and not a CPU profile");
    }
    bail!("it measures {}, and not CPU time", names.join(" and "))
}

/// Returns the file's period in nanoseconds, if it is a time. A period without a unit is in nanoseconds, as Go's is.
fn stated_period(file: &pb::Profile) -> Option<u64> {
    let period = u64::try_from(file.period).ok()?;
    let Some(period_type) = &file.period_type else { return Some(period) };
    let (_, unit_name) = file.value_type(period_type).ok_or_log("read the period type of a pprof file")?;
    match units::meaning(&unit_name)? {
        (Unit::Nanoseconds, scale) => period.checked_mul(scale),
        _ => None,
    }
}

fn locations_by_id(file: &pb::Profile) -> Result<FxHashMap<u64, Location>> {
    let new_node = |name: &str, start_line| Node { name: Arc::from(name), start_line, line: 0, address: 0 };
    let mut functions = FxHashMap::default();
    for function in &file.functions {
        functions.insert(function.id, new_node(&file.text(function.name)?, function.start_line));
    }
    let mut locations = FxHashMap::default();
    for location in &file.locations {
        let mut nodes = Vec::new();
        for line in location.lines.iter().rev() {
            let function = functions
                .get(&line.function)
                .context("a location refers to a function that does not exist")?;
            nodes.push(Node { line: line.line, ..function.clone() });
        }
        match &nodes[..] {
            // A location without symbols still separates its caller from its callee.
            [] => nodes.push(new_node("", 0)),
            // The frame that marks a truncated or broken stack is not a caller.
            [only] if StackEnd::labelled(&only.name).is_some() => nodes.clear(),
            _ => {}
        }
        locations.insert(location.id, Location { address: location.address, nodes });
    }
    Ok(locations)
}
