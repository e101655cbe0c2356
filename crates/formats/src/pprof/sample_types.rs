//! Reading a pprof file's sample types as events, and working out how many samples each row stands for.

use super::differences::{self, Column};
use super::{SAMPLES, messages as pb, units};
use anyhow::Result;
use callsite_profile::{EventId, EventKind, Metadata, PprofExtras, Table, Unit, Usage};

/// The shortest period that is inferred, in the file's unit of time. A smaller common divisor is a coincidence.
const MIN_INFERRED_PERIOD: u64 = 10_000;

/// How to interpret the values of a row.
pub struct SampleTypes {
    /// For each sample type, the factor that converts its values to the unit of its events.
    pub scales: Vec<u64>,
    /// For each sample type, the events that its values go to.
    pub columns: Vec<Column>,
    /// The index of the sample type that counts samples.
    count_index: Option<usize>,
    /// The index of the first clock whose period is known, and that period in the file's unit.
    clock: Option<(usize, i64)>,
}

impl SampleTypes {
    /// Reads the sample types, and the metadata that holds their events.
    pub fn read(file: &pb::Profile) -> Result<(Self, Metadata)> {
        let types = file.sample_types.iter().map(|sample_type| file.value_type(sample_type));
        let types = types.collect::<Result<Vec<_>>>()?;
        let count_index = count_index(&types);
        let mut extras = read_extras(file)?;
        let (mut events, mut scales, mut clock) = (Table::<EventId, EventKind>::new(), Vec::new(), None);
        for (index, (mut name, stated_unit)) in types.into_iter().enumerate() {
            if events.iter().any(|event| event.name == name) {
                name = format!("{name}#{}", index + 1);
            }
            let known_unit = units::meaning(&stated_unit);
            if known_unit.is_none() && stated_unit != SAMPLES.1 {
                extras.units.push((name.clone(), stated_unit));
            }
            let (unit, scale) = known_unit.unwrap_or((Unit::Occurrences, 1));
            let is_clock = unit == Unit::Nanoseconds;
            let file_period = if file.period_type != Some(file.sample_types[index]) || file.period <= 0 {
                None
            } else if is_clock && count_index.is_none() {
                infer_period(file, index)
            } else {
                Some(file.period as u64)
            };
            let period = file_period.and_then(|period| period.checked_mul(scale));
            if is_clock && period.is_some() && clock.is_none() {
                clock = file_period.map(|period| (index, period as i64));
            }
            events.push(EventKind { name, unit, period });
            scales.push(scale);
        }

        let counts_samples = count_index.is_some_and(|index| events.raw[index].name.contains("sample"));
        let default_name = file.text(file.default_sample_type)?;
        let named_default = events.position(|event| !default_name.is_empty() && event.name == default_name);
        let run = Usage { wall_nanoseconds: file.duration_nanos.max(0) as u64, ..Usage::default() };
        let mut metadata = Metadata {
            default_event: named_default.or(events.last_key()),
            events,
            runs: vec![run].into(),
            format: Some("pprof".to_owned()),
            lacks_times: true,
            lacks_sample_counts: differences::has_negative_values(file) || !counts_samples && clock.is_none(),
            started: u64::try_from(file.time_nanos).ok().filter(|time| *time > 0),
            pprof: Some(extras),
            ..Metadata::default()
        };
        let columns = differences::split_events(file, &mut metadata);
        Ok((Self { scales, columns, count_index, clock }, metadata))
    }

    /// Returns how many samples a row stands for, or 1 if that is unknown.
    pub fn sample_count(&self, row: &pb::Sample) -> u64 {
        let count = match (self.count_index, self.clock) {
            (Some(index), _) => row.values[index],
            (None, Some((index, period))) => row.values[index] / period,
            (None, None) => 1,
        };
        count.unsigned_abs().max(1)
    }
}

fn read_extras(file: &pb::Profile) -> Result<PprofExtras> {
    let comments = file.comments.iter().map(|index| Ok(file.text(*index)?.into_owned()));
    Ok(PprofExtras {
        period: file.period,
        period_type: file.period_type.map(|period_type| file.value_type(&period_type)).transpose()?,
        comments: comments.collect::<Result<_>>()?,
        units: Vec::new(),
    })
}

/// Finds the sample type that says how many samples a row stands for, given the name and the unit of each. If none is
/// called `samples`, the convention is a first one that is a count, but a heap profile has estimates of objects there.
fn count_index(types: &[(String, String)]) -> Option<usize> {
    let named = types.iter().position(|(name, unit)| (name.as_str(), unit.as_str()) == SAMPLES);
    let is_first_a_count =
        types.first().is_some_and(|(name, unit)| unit == SAMPLES.1 && !name.ends_with("objects"));
    named.or(is_first_a_count.then_some(0))
}

/// Infers a clock's period from its values. The stated period need not be the true one: Pyroscope always states one
/// second.
fn infer_period(file: &pb::Profile, index: usize) -> Option<u64> {
    let stated = file.period as u64;
    let values = file.samples.iter().filter_map(|sample| sample.values.get(index));
    let divisor = values.map(|value| value.unsigned_abs()).fold(stated, units::common_divisor);
    (divisor >= MIN_INFERRED_PERIOD.min(stated)).then_some(divisor)
}
