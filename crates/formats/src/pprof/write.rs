//! Writing summed stacks as a gzipped pprof file.

use super::{PID_LABEL, SAMPLES, THREAD_LABEL, TID_LABEL, messages as pb};
use callsite_analysis::reports::exports::stacks::{StackCosts, Sum};
use callsite_profile::names::go_generic;
use callsite_profile::{
    EventId, Frame, HeapEvent, Label, LocationId, ModuleId, ModuleKind, Profile, StackEnd, Table, Thread,
    Unit,
};
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::{Result, Write};

/// The distance between the starts of two mappings. The ELF addresses of all libraries start near 0, but pprof expects
/// mappings that do not overlap.
const MAPPING_SPACING: u64 = 1 << 36;

/// What a location in the file stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum LocationKey {
    Code(LocationId),
    /// The missing callers of an incomplete stack. This location's function is named with the label of the end.
    End(StackEnd),
}

/// The fields of a function in the file, apart from its ID. The first three are indexes into the string table.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct FunctionKey {
    name: i64,
    system_name: i64,
    file: i64,
    start_line: i64,
}

struct Writer<'p> {
    profile: &'p Profile,
    file: pb::Profile,
    strings: FxHashMap<&'p str, i64>,
    /// The ID of each module's mapping, and the bias that is added to its addresses.
    mappings: Table<ModuleId, (u64, u64)>,
    functions: FxHashMap<FunctionKey, u64>,
    locations: FxHashMap<LocationKey, u64>,
}

pub fn write(summed: &StackCosts, out: &mut dyn Write) -> Result<()> {
    encode(&message(summed), out)
}

/// Writes a message as a gzipped pprof file.
pub fn encode(file: &pb::Profile, out: &mut dyn Write) -> Result<()> {
    let mut compressor = flate2::write::GzEncoder::new(out, flate2::Compression::default());
    compressor.write_all(&file.encode_to_vec())?;
    compressor.finish().map(drop)
}

/// A value of each sample in the file.
enum Column {
    /// The index in `StackCosts::events`.
    Cost(usize),
    UnfreedBlocks,
}

/// The heap's columns are in the order of Go's heap profiles, which some tools rely on. The peak follows them.
fn columns(summed: &StackCosts) -> Vec<Column> {
    let metadata = &summed.profile.recording.metadata;
    if metadata.heap_event(summed.reported).is_none() {
        return (0..summed.events.len()).map(Column::Cost).collect();
    }
    let cost =
        |event| summed.events.iter().position(|id| metadata.heap_event(*id) == Some(event)).map(Column::Cost);
    let [allocated, allocations, peak, unfreed] = HeapEvent::ALL.map(cost);
    let blocks = unfreed.as_ref().map(|_| Column::UnfreedBlocks);
    [allocations, allocated, blocks, unfreed, peak].into_iter().flatten().collect()
}

/// Converts summed stacks to pprof's message.
pub fn message(summed: &StackCosts) -> pb::Profile {
    message_of_rows(summed, &summed.rows, |_| true)
}

/// Converts some of the rows. `has_mapping` must hold for every module that is on their stacks.
pub(super) fn message_of_rows(
    summed: &StackCosts,
    rows: &[Sum],
    has_mapping: impl Fn(ModuleId) -> bool,
) -> pb::Profile {
    let (profile, metadata) = (summed.profile, &summed.profile.recording.metadata);
    let (file, strings, mappings, functions, locations) = Default::default();
    let mut writer = Writer { profile, file, strings, mappings, functions, locations };
    // The string table must start with the empty string.
    writer.intern("");
    writer.add_mappings(has_mapping);

    // Go's compiler and Pyroscope look for `samples` and `cpu`.
    let has_counts = metadata.pprof.is_none()
        && !metadata.lacks_sample_counts
        && metadata.heap_event(summed.reported).is_none()
        && summed.events.iter().all(|event| metadata.events[*event].name != SAMPLES.0);
    let counts = has_counts.then(|| writer.value_type(SAMPLES.0, SAMPLES.1));
    let columns = columns(summed);
    let types = Vec::from_iter(columns.iter().map(|column| match column {
        Column::Cost(index) => writer.event_type(summed.events[*index]),
        Column::UnfreedBlocks => writer.value_type("inuse_objects", SAMPLES.1),
    }));
    for row in rows {
        let mut locations = Vec::new();
        for location in profile.recording.locations_of(row.stack) {
            locations.push(writer.location(LocationKey::Code(location)));
        }
        if row.end != StackEnd::Complete {
            locations.push(writer.location(LocationKey::End(row.end)));
        }
        let thread = row.thread.map(|thread| &profile.recording.threads[thread]);
        let count = has_counts.then_some(row.samples);
        let values = columns.iter().map(|column| match column {
            Column::Cost(index) => row.costs[*index],
            Column::UnfreedBlocks => row.unfreed_blocks,
        });
        let sample = pb::Sample {
            locations,
            values: count.into_iter().chain(values).map(|value| value as i64).collect(),
            labels: writer.labels(thread, profile.recording.labels(row.labels)),
        };
        writer.file.samples.push(sample);
    }

    let reported = writer.event_type(summed.reported);
    let (period_type, period) = match &metadata.pprof {
        Some(extras) => {
            (extras.period_type.as_ref().map(|(name, unit)| writer.value_type(name, unit)), extras.period)
        }
        None if metadata.heap_event(summed.reported).is_some() => {
            let interval = metadata.heap.as_ref().and_then(|heap| heap.interval);
            (Some(writer.value_type("space", "bytes")), interval.unwrap_or(1) as i64)
        }
        None => {
            (Some(reported), metadata.events[summed.reported].period.unwrap_or(summed.mean_weight) as i64)
        }
    };
    let comments = metadata
        .pprof
        .iter()
        .flat_map(|extras| &extras.comments)
        .map(|comment| writer.intern(comment))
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
    /// Returns the index of a string in the string table.
    fn intern(&mut self, text: &'p str) -> i64 {
        *self.strings.entry(text).or_insert_with(|| {
            self.file.strings.push(text.into());
            self.file.strings.len() as i64 - 1
        })
    }

    fn value_type(&mut self, name: &'p str, unit: &'p str) -> pb::ValueType {
        pb::ValueType { name: self.intern(name), unit: self.intern(unit) }
    }

    fn event_type(&mut self, event: EventId) -> pb::ValueType {
        let metadata = &self.profile.recording.metadata;
        let (heap_event, event) = (metadata.heap_event(event), &metadata.events[event]);
        let stated_unit =
            metadata.pprof.iter().flat_map(|extras| &extras.units).find(|(name, _)| *name == event.name);
        let unit = match event.unit {
            Unit::Nanoseconds => "nanoseconds",
            Unit::Bytes => "bytes",
            Unit::Millionths => "millionths",
            Unit::Occurrences => stated_unit.map_or(SAMPLES.1, |(_, unit)| unit),
        };
        let name = match heap_event {
            Some(HeapEvent::Allocated) => "alloc_space",
            Some(HeapEvent::Allocations) => "alloc_objects",
            Some(HeapEvent::Peak) => "peak_space",
            Some(HeapEvent::Unfreed) => "inuse_space",
            None if event.name == "cpu-clock" => "cpu",
            None => &event.name,
        };
        self.value_type(name, unit)
    }

    /// Adds a mapping for each module. The program comes first, because that is where pprof looks for it.
    fn add_mappings(&mut self, has_mapping: impl Fn(ModuleId) -> bool) {
        let Profile { recording, tables } = self.profile;
        let mut end_addresses: Table<ModuleId, u64> = vec![0; recording.modules.len()].into();
        for location in &recording.locations {
            let end = &mut end_addresses[location.module];
            *end = location.address.number().saturating_add(1).max(*end);
        }
        let mut modules = Vec::from_iter(recording.modules.iter_enumerated());
        modules.retain(|(id, module)| {
            has_mapping(*id) && (module.kind != ModuleKind::NotGiven || module.is_mapped)
        });
        modules.sort_by_key(|(_, module)| !module.executable);
        self.mappings = vec![(0, 0); recording.modules.len()].into();
        for (index, (id, module)) in modules.into_iter().enumerate() {
            let bias = if module.is_mapped || module.kind == ModuleKind::Jit {
                0
            } else {
                index as u64 * MAPPING_SPACING
            };
            let (address, offset, size) =
                module.code.map_or((0, 0, 0), |code| (code.address, code.offset, code.size));
            let debug_status = &tables.modules[id];
            let has_lines = debug_status.debug_file.is_some() || debug_status.is_named_by_profile;
            let mapping = pb::Mapping {
                id: index as u64 + 1,
                start: address.wrapping_add(bias),
                limit: address.saturating_add(size).max(end_addresses[id]).saturating_add(bias),
                offset,
                file: self.intern(if module.kind == ModuleKind::NotGiven { "" } else { &module.path }),
                build_id: self.intern(module.build_id.as_deref().unwrap_or_default()),
                has_functions: has_lines || debug_status.symbol_table,
                has_files: has_lines,
                has_lines,
                has_inlined_frames: has_lines,
            };
            self.mappings[id] = (mapping.id, bias);
            self.file.mappings.push(mapping);
        }
    }

    fn labels(&mut self, thread: Option<&'p Thread>, others: &'p [Label]) -> Vec<pb::Label> {
        let mut labels = Vec::new();
        let mut add = |key, text, number, unit| {
            labels.push(pb::Label {
                key: self.intern(key),
                text: self.intern(text),
                number,
                unit: self.intern(unit),
            })
        };
        if let Some(thread) = thread {
            if !thread.name.is_empty() {
                add(THREAD_LABEL, &thread.name, 0, "");
            }
            for (key, id) in [(PID_LABEL, thread.pid), (TID_LABEL, thread.tid)] {
                if id != 0 {
                    add(key, "", id.into(), "");
                }
            }
        }
        for label in others {
            match &label.unit {
                Some(unit) => add(&label.key, "", label.value.parse().unwrap_or(0), unit),
                None => add(&label.key, &label.value, 0, ""),
            }
        }
        labels
    }

    fn function(&mut self, key: FunctionKey) -> u64 {
        *self.functions.entry(key).or_insert_with(|| {
            let id = self.file.functions.len() as u64 + 1;
            let FunctionKey { name, system_name, file, start_line } = key;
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
        let linkage_name = instantiation.linkage_name.as_deref().unwrap_or_default();
        // Go's compiler knows an instantiation by its full name.
        let is_go_instantiation = go_generic(linkage_name).is_some_and(|short| short == function.name);
        // Text that is included from another file gets an entry of its own, which has no start line.
        let has_start_line = frame.at.file == function.declared.file || is_go;
        let key = FunctionKey {
            name: self.intern(if is_go_instantiation { linkage_name } else { &function.name }),
            system_name: self.intern(linkage_name),
            file: self.intern(tables.path(frame.at.file).unwrap_or_default()),
            start_line: if has_start_line {
                number(instantiation.moved_to.or(function.declared.line))
            } else {
                0
            },
        };
        pb::Line { function: self.function(key), line: number(frame.at.line) }
    }

    /// Returns the ID of a location in the file, and adds the location if it is new.
    fn location(&mut self, key: LocationKey) -> u64 {
        if let Some(id) = self.locations.get(&key) {
            return *id;
        }
        let (Profile { recording, tables }, id) = (self.profile, self.file.locations.len() as u64 + 1);
        let location = match key {
            LocationKey::Code(location) => {
                let at = recording.locations[location];
                let (mapping, bias) = self.mappings[at.module];
                // Code that callsite knows only by its offset gets no lines, so that pprof can symbolize it later.
                let has_names = recording.modules[at.module].unreadable.is_none()
                    || tables.modules[at.module].symbol_table;
                let lines =
                    tables.chain(location).filter(|_| has_names).map(|frame| self.line(frame)).collect();
                pb::Location { id, mapping, address: at.address.number().wrapping_add(bias), lines }
            }
            LocationKey::End(end) => {
                self.file.strings.push(end.label().unwrap_or_default().into());
                let name = self.file.strings.len() as i64 - 1;
                let function = self.function(FunctionKey { name, ..FunctionKey::default() });
                pb::Location { id, mapping: 0, address: 0, lines: vec![pb::Line { function, line: 0 }] }
            }
        };
        self.file.locations.push(location);
        self.locations.insert(key, id);
        id
    }
}
