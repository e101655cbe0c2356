//! From summed stacks to a gzipped pprof file.

use super::{ID_LABELS, SAMPLES, THREAD_LABEL, messages as pb};
use callsite_analysis::reports::exports::stacks::Summed;
use callsite_profile::names::go_generic;
use callsite_profile::{
    EventId, Frame, Label, LocationId, ModuleId, ModuleKind, Profile, StackEnd, Table, Thread, Unit,
};
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::{Result, Write};

/// Libraries all start near 0, and pprof expects mappings that do not overlap.
const BETWEEN_MAPPINGS: u64 = 1 << 36;

struct Writer<'p> {
    profile: &'p Profile,
    file: pb::Profile,
    strings: FxHashMap<&'p str, i64>,
    /// The ID of each module's mapping, and what is added to its addresses.
    mappings: Table<ModuleId, (u64, u64)>,
    functions: FxHashMap<[i64; 4], u64>,
    locations: FxHashMap<std::result::Result<LocationId, StackEnd>, u64>,
}

pub fn write(summed: &Summed, out: &mut dyn Write) -> Result<()> {
    encode(&message(summed), out)
}

pub fn encode(file: &pb::Profile, out: &mut dyn Write) -> Result<()> {
    let mut compressor = flate2::write::GzEncoder::new(out, flate2::Compression::default());
    compressor.write_all(&file.encode_to_vec())?;
    compressor.finish().map(drop)
}

pub fn message(summed: &Summed) -> pb::Profile {
    let (profile, metadata) = (summed.profile, &summed.profile.recording.metadata);
    let (file, strings, mappings, functions, locations) = Default::default();
    let mut writer = Writer { profile, file, strings, mappings, functions, locations };
    writer.text("");
    writer.add_mappings();

    // Go's compiler and Pyroscope look for `samples` and `cpu`.
    let has_counts = metadata.pprof.is_none()
        && !metadata.lacks_sample_counts
        && summed.events.iter().all(|event| metadata.events[*event].name != SAMPLES.0);
    let counts = has_counts.then(|| writer.value_type(SAMPLES.0, SAMPLES.1));
    let types = Vec::from_iter(summed.events.iter().map(|event| writer.event_type(*event)));
    for row in &summed.rows {
        let locations = profile
            .recording
            .locations_of(row.stack)
            .map(Ok)
            .chain((row.end != StackEnd::Complete).then_some(Err(row.end)));
        let sample = pb::Sample {
            locations: locations.map(|location| writer.location(location)).collect(),
            values: counts.map(|_| row.samples).iter().chain(&row.costs).map(|value| *value as i64).collect(),
            labels: writer
                .labels(&profile.recording.threads[row.thread], profile.recording.labels(row.labels)),
        };
        writer.file.samples.push(sample);
    }

    let reported = writer.event_type(summed.reported);
    let (period_type, period) = match &metadata.pprof {
        Some(extras) => {
            (extras.period_type.as_ref().map(|(name, unit)| writer.value_type(name, unit)), extras.period)
        }
        None => {
            (Some(reported), metadata.events[summed.reported].period.unwrap_or(summed.mean_weight) as i64)
        }
    };
    let comments = metadata
        .pprof
        .iter()
        .flat_map(|extras| &extras.comments)
        .map(|comment| writer.text(comment))
        .collect();
    pb::Profile {
        sample_types: counts.into_iter().chain(types).collect(),
        time_nanos: metadata.started.unwrap_or(0) as i64,
        duration_nanos: metadata.usage().wall_nanoseconds as i64,
        period_type,
        period,
        comments,
        default_sample_type: reported.name,
        ..writer.file
    }
}

impl<'p> Writer<'p> {
    fn text(&mut self, text: &'p str) -> i64 {
        *self.strings.entry(text).or_insert_with(|| {
            self.file.strings.push(text.into());
            self.file.strings.len() as i64 - 1
        })
    }

    fn value_type(&mut self, name: &'p str, unit: &'p str) -> pb::ValueType {
        pb::ValueType { name: self.text(name), unit: self.text(unit) }
    }

    fn event_type(&mut self, event: EventId) -> pb::ValueType {
        let metadata = &self.profile.recording.metadata;
        let event = &metadata.events[event];
        let stated =
            metadata.pprof.iter().flat_map(|extras| &extras.units).find(|(name, _)| *name == event.name);
        let unit = match event.unit {
            Unit::Nanoseconds => "nanoseconds",
            Unit::Bytes => "bytes",
            Unit::Millionths => "millionths",
            Unit::Occurrences => stated.map_or(SAMPLES.1, |(_, unit)| unit),
        };
        self.value_type(if event.name == "cpu-clock" { "cpu" } else { &event.name }, unit)
    }

    /// The first is taken to be the program's.
    fn add_mappings(&mut self) {
        let Profile { recording, tables } = self.profile;
        let mut ends: Table<ModuleId, u64> = vec![0; recording.modules.len()].into();
        recording
            .locations
            .iter()
            .for_each(|at| ends[at.module] = ends[at.module].max(at.address.number().saturating_add(1)));
        let mut modules = Vec::from_iter(recording.modules.iter_enumerated());
        modules.retain(|(_, module)| module.kind != ModuleKind::NotGiven || module.is_mapped);
        modules.sort_by_key(|(_, module)| !module.executable);
        self.mappings = vec![(0, 0); recording.modules.len()].into();
        for (number, (id, module)) in modules.into_iter().enumerate() {
            let base = if module.is_mapped || module.kind == ModuleKind::Jit {
                0
            } else {
                number as u64 * BETWEEN_MAPPINGS
            };
            let (address, offset, size) =
                module.code.map_or((0, 0, 0), |code| (code.address, code.offset, code.size));
            let debug_status = &tables.modules[id];
            let has_lines = debug_status.debug_file.is_some() || debug_status.is_named_by_profile;
            let mapping = pb::Mapping {
                id: number as u64 + 1,
                start: address.wrapping_add(base),
                limit: address.saturating_add(size).max(ends[id]).saturating_add(base),
                offset,
                file: self.text(if module.kind == ModuleKind::NotGiven { "" } else { &module.path }),
                build_id: self.text(module.build_id.as_deref().unwrap_or_default()),
                has_functions: has_lines || debug_status.symbol_table,
                has_files: has_lines,
                has_lines,
                has_inlined_frames: has_lines,
            };
            self.mappings[id] = (mapping.id, base);
            self.file.mappings.push(mapping);
        }
    }

    fn labels(&mut self, thread: &'p Thread, others: &'p [Label]) -> Vec<pb::Label> {
        let mut labels = Vec::new();
        let mut add = |key, text, number, unit| {
            labels.push(pb::Label {
                key: self.text(key),
                text: self.text(text),
                number,
                unit: self.text(unit),
            })
        };
        if !thread.name.is_empty() {
            add(THREAD_LABEL, &thread.name, 0, "");
        }
        for (key, id) in ID_LABELS.into_iter().zip([thread.pid, thread.tid]).filter(|(_, id)| *id != 0) {
            add(key, "", id.into(), "");
        }
        for label in others {
            match &label.unit {
                Some(unit) => add(&label.key, "", label.value.parse().unwrap_or(0), unit),
                None => add(&label.key, &label.value, 0, ""),
            }
        }
        labels
    }

    fn function(&mut self, key: [i64; 4]) -> u64 {
        *self.functions.entry(key).or_insert_with(|| {
            let (id, [name, system_name, file, start_line]) = (self.file.functions.len() as u64 + 1, key);
            self.file.functions.push(pb::Function { id, name, system_name, file, start_line });
            id
        })
    }

    fn line(&mut self, frame: Frame) -> pb::Line {
        let tables = &self.profile.tables;
        let (function, instantiation) =
            (&tables.functions[frame.function], &tables.instantiations[frame.instantiation]);
        let number = |line: Option<std::num::NonZeroU32>| line.map_or(0, |line| line.get().into());
        let is_go = tables.path(function.declared.file).is_some_and(|path| path.ends_with(".go"));
        let key = [
            // Go's compiler knows an instantiation by its full name.
            self.text(
                instantiation
                    .linkage_name
                    .as_deref()
                    .filter(|name| go_generic(name).is_some_and(|short| short == function.name))
                    .unwrap_or(&function.name),
            ),
            self.text(instantiation.linkage_name.as_deref().unwrap_or_default()),
            self.text(tables.path(frame.at.file).unwrap_or_default()),
            number(
                instantiation
                    .moved_to
                    .or(function.declared.line)
                    .filter(|_| frame.at.file == function.declared.file || is_go),
            ),
        ];
        pb::Line { function: self.function(key), line: number(frame.at.line) }
    }

    /// The end of a stack that is not complete is a location with its label for a name.
    fn location(&mut self, key: std::result::Result<LocationId, StackEnd>) -> u64 {
        if let Some(id) = self.locations.get(&key) {
            return *id;
        }
        let (Profile { recording, tables }, id) = (self.profile, self.file.locations.len() as u64 + 1);
        let location = match key {
            Ok(location) => {
                let at = recording.locations[location];
                let (mapping, base) = self.mappings[at.module];
                // Whoever has the binary can name what has only an offset.
                let has_names = recording.modules[at.module].unreadable.is_none()
                    || tables.modules[at.module].symbol_table;
                let lines =
                    tables.chain(location).filter(|_| has_names).map(|frame| self.line(frame)).collect();
                pb::Location { id, mapping, address: at.address.number().wrapping_add(base), lines }
            }
            Err(end) => {
                self.file.strings.push(end.label().unwrap_or_default().into());
                let function = self.function([self.file.strings.len() as i64 - 1, 0, 0, 0]);
                pb::Location { id, mapping: 0, address: 0, lines: vec![pb::Line { function, line: 0 }] }
            }
        };
        self.file.locations.push(location);
        self.locations.insert(key, id);
        id
    }
}
