//! Writing the Firefox Profiler's processed format. The profiler upgrades a file of an earlier version as it loads it,
//! so the version that is written here stays readable.

use callsite_analysis::reports::exports::timeline::{Timeline, Track};
use callsite_profile::{
    Caller, FileId, Frame, FunctionId, LocationId, ModuleId, Profile, StackEnd, StackId, SymbolId, Unit,
};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Map, Value, json};
use std::io::{Result, Write};

const PROCESSED_VERSION: u32 = 48;
const GECKO_VERSION: u32 = 29;
const CATEGORIES: [(&str, &str); 3] = [("Other", "grey"), ("Own code", "orange"), ("Libraries", "blue")];
// These are indexes into `CATEGORIES`.
const OTHER: usize = 0;
const OWN_CODE: usize = 1;
const LIBRARIES: usize = 2;
/// The `type` of a resource that is a native library.
const LIBRARY_RESOURCE: u32 = 1;
/// The format's value for an address or a resource that is absent.
const ABSENT: i32 = -1;
/// The start of a library is estimated by rounding down to a multiple of this.
const LIBRARY_ALIGNMENT: u64 = 1 << 20;
const NULL: Value = Value::Null;

const RESOURCE_COLUMNS: [&str; 4] = ["lib", "name", "host", "type"];
const SYMBOL_COLUMNS: [&str; 4] = ["libIndex", "address", "name", "functionSize"];
const FUNCTION_COLUMNS: [&str; 7] =
    ["name", "isJS", "relevantForJS", "resource", "fileName", "lineNumber", "columnNumber"];
const FRAME_COLUMNS: [&str; 10] = [
    "address",
    "inlineDepth",
    "category",
    "subcategory",
    "func",
    "nativeSymbol",
    "innerWindowID",
    "implementation",
    "line",
    "column",
];
const STACK_COLUMNS: [&str; 4] = ["frame", "prefix", "category", "subcategory"];

/// Makes a row from cells of different types, which are in the order of the table's columns.
macro_rules! row {
    ($($cell:expr),*) => { [$(Value::from($cell)),*] };
}

/// A table that is filled by row and written as one JSON array for each column.
struct ColumnTable<const N: usize> {
    names: [&'static str; N],
    rows: Vec<[Value; N]>,
}

impl<const N: usize> ColumnTable<N> {
    fn new(names: [&'static str; N]) -> Self {
        Self { names, rows: Vec::new() }
    }

    /// Adds a row and returns its index.
    fn push(&mut self, row: [Value; N]) -> usize {
        self.rows.push(row);
        self.rows.len() - 1
    }

    fn into_json(mut self) -> Value {
        let mut table = Map::from_iter([("length".to_owned(), self.rows.len().into())]);
        for (index, name) in self.names.into_iter().enumerate() {
            table.insert(name.to_owned(), self.rows.iter_mut().map(|row| row[index].take()).collect());
        }
        table.into()
    }
}

/// The tables of one thread.
struct ThreadTables<'a> {
    timeline: &'a Timeline<'a>,
    resources: ColumnTable<4>,
    symbols: ColumnTable<4>,
    functions: ColumnTable<7>,
    frames: ColumnTable<10>,
    stacks: ColumnTable<4>,
    added: RowIndexes,
}

/// The index of the row that was added for each part of the profile, so that none is added twice.
#[derive(Default)]
struct RowIndexes {
    strings: FxHashMap<String, usize>,
    resources: FxHashMap<ModuleId, usize>,
    symbols: FxHashMap<SymbolId, usize>,
    functions: FxHashMap<(FunctionId, Option<FileId>), usize>,
    frames: FxHashMap<LocationId, Vec<FrameRow>>,
    stacks: FxHashMap<Caller, Option<usize>>,
}

#[derive(Clone, Copy)]
struct FrameRow {
    index: usize,
    category: usize,
}

pub fn write(timeline: &Timeline, out: &mut dyn Write) -> Result<()> {
    let recording = &timeline.profile.recording;
    let libraries = recording.modules.iter().map(|module| {
        json!({
            "name": module.file_name(), "path": module.path, "debugName": module.file_name(), "debugPath": module.path,
            "breakpadId": module.build_id.as_deref().and_then(breakpad_id).unwrap_or_default(),
            "codeId": module.build_id, "arch": null,
        })
    });
    let period = timeline.event.period.filter(|_| timeline.event.unit == Unit::Nanoseconds);
    let mut meta = json!({
        "version": GECKO_VERSION, "preprocessedProfileVersion": PROCESSED_VERSION,
        "product": recording.metadata.command.first().map_or("callsite", |program| program), "importedFrom": "callsite",
        "arguments": recording.metadata.command.join(" "),
        "interval": period.map_or(1.0, milliseconds), "startTime": milliseconds(recording.metadata.started.unwrap_or(0)),
        "processType": 0, "stackwalk": 1, "symbolicated": true, "markerSchema": [],
        "usesOnlyOneStackType": true, "doesNotUseFrameImplementation": true, "sourceCodeIsNotOnSearchfox": true,
        "categories": CATEGORIES.map(|(name, color)| json!({"name": name, "color": color, "subcategories": ["Other"]})),
    });
    if timeline.event.unit == Unit::Nanoseconds {
        meta["sampleUnits"] = json!({"time": "ms", "eventDelay": "ms", "threadCPUDelta": "µs"});
    }
    write!(out, r#"{{"meta":{meta},"libs":{},"threads":["#, Value::from_iter(libraries))?;
    let mut ids = FxHashSet::default();
    for (number, track) in timeline.tracks.iter().enumerate() {
        // A thread has a track for each name that it has had, and each track needs an ID of its own.
        let id = if ids.insert(track.thread.tid) {
            track.thread.tid.into()
        } else {
            json!(format!("{}.{number}", track.thread.tid))
        };
        write!(out, "{}{}", if number > 0 { "," } else { "" }, thread(timeline, track, id))?;
    }
    writeln!(out, "]}}")
}

fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

/// Converts a build ID to Breakpad's form: its first 16 bytes as a little-endian GUID, followed by an age of 0.
fn breakpad_id(build_id: &str) -> Option<String> {
    let mut bytes = hex::decode(build_id).ok()?;
    bytes.resize(16, 0);
    for guid_field in [0..4, 4..6, 6..8] {
        bytes[guid_field].reverse();
    }
    Some(hex::encode_upper(bytes) + "0")
}

fn thread(timeline: &Timeline, track: &Track, id: Value) -> Value {
    let mut tables = ThreadTables {
        timeline,
        resources: ColumnTable::new(RESOURCE_COLUMNS),
        symbols: ColumnTable::new(SYMBOL_COLUMNS),
        functions: ColumnTable::new(FUNCTION_COLUMNS),
        frames: ColumnTable::new(FRAME_COLUMNS),
        stacks: ColumnTable::new(STACK_COLUMNS),
        added: RowIndexes::default(),
    };
    let (unit, mut samples) = (timeline.event.unit, ColumnTable::new(["stack", "time", "weight"]));
    for sample in &track.samples {
        let weight = match unit {
            Unit::Nanoseconds => milliseconds(sample.weight).into(),
            Unit::Millionths => (sample.weight as f64 / Unit::MILLION as f64).into(),
            Unit::Occurrences | Unit::Bytes => sample.weight.into(),
        };
        samples.push([tables.stack(sample.stack).into(), milliseconds(sample.time).into(), weight]);
    }
    let mut samples = samples.into_json();
    if unit == Unit::Nanoseconds {
        samples["threadCPUDelta"] = track.samples.iter().map(|sample| sample.weight / 1000).collect();
    }
    samples["weightType"] = match unit {
        Unit::Nanoseconds => "tracing-ms",
        Unit::Bytes => "bytes",
        Unit::Occurrences | Unit::Millionths => "samples",
    }
    .into();
    let mut strings = Vec::from_iter(tables.added.strings);
    strings.sort_unstable_by_key(|(_, index)| *index);
    let name = if track.thread.name.is_empty() { "all" } else { &track.thread.name };
    json!({
        "name": name, "processName": track.process_name, "processType": "default",
        "pid": track.thread.pid.to_string(), "tid": id, "isMainThread": id == track.thread.pid,
        "processStartupTime": 0, "processShutdownTime": null, "registerTime": 0, "unregisterTime": null, "pausedRanges": [],
        "samples": samples,
        "markers": ColumnTable::new(["data", "name", "startTime", "endTime", "phase", "category"]).into_json(),
        "stackTable": tables.stacks.into_json(), "frameTable": tables.frames.into_json(),
        "funcTable": tables.functions.into_json(), "resourceTable": tables.resources.into_json(),
        "nativeSymbols": tables.symbols.into_json(),
        "stringArray": Value::from_iter(strings.into_iter().map(|(text, _)| text)),
    })
}

impl ThreadTables<'_> {
    /// Returns the index of a string in the thread's `stringArray`.
    fn intern(&mut self, text: &str) -> Value {
        let next = self.added.strings.len();
        (*self.added.strings.entry(text.to_owned()).or_insert(next)).into()
    }

    fn function(&mut self, frame: &Frame) -> usize {
        let Profile { recording, tables } = self.timeline.profile;
        // A frame takes its file from its function, so a function needs a row for each file that it has lines in.
        if let Some(row) = self.added.functions.get(&(frame.function, frame.at.file)) {
            return *row;
        }
        let function = &tables.functions[frame.function];
        let library = self.intern(recording.modules[frame.module].file_name());
        let resource =
            *self.added.resources.entry(frame.module).or_insert_with(|| {
                self.resources.push(row![frame.module.0, library, NULL, LIBRARY_RESOURCE])
            });
        let name = self.intern(&function.name);
        let file = tables.path(frame.at.file).map(|path| self.intern(path));
        let line = function.declared.line.filter(|_| function.declared.file == frame.at.file).map(u32::from);
        let row = self.functions.push(row![name, false, false, resource, file, line, NULL]);
        self.added.functions.insert((frame.function, frame.at.file), row);
        row
    }

    /// Returns the frames of a location, from its symbol inwards.
    fn chain(&mut self, location: LocationId) -> Vec<FrameRow> {
        if let Some(row) = self.added.frames.get(&location) {
            return row.clone();
        }
        let Profile { recording, tables } = self.timeline.profile;
        let (at, chain) = (recording.locations[location], Vec::from_iter(tables.chain(location)));
        // The format's addresses are relative to the start of the library.
        let base = recording.modules[at.module]
            .code
            .map_or(0, |code| code.address.saturating_sub(code.offset) & !(LIBRARY_ALIGNMENT - 1));
        let relative =
            |address: u64| address.checked_sub(base).and_then(|address| i32::try_from(address).ok());
        let mut symbol = None;
        if let Some(outermost) = chain.last()
            && let Some(entry) = tables.symbols[outermost.symbol].pieces.first()
            && let Some(address) = relative(entry.address)
        {
            let name = self.intern(&tables.functions[outermost.function].name);
            let row = row![at.module.0, address, name, entry.code.len()];
            symbol =
                Some(*self.added.symbols.entry(outermost.symbol).or_insert_with(|| self.symbols.push(row)));
        }
        let address = relative(at.address.number()).unwrap_or(ABSENT);
        let mut frames = Vec::new();
        for (depth, frame) in chain.iter().rev().enumerate() {
            let category = if self.timeline.is_own(frame) { OWN_CODE } else { LIBRARIES };
            let function = self.function(frame);
            let line = frame.at.line.map(u32::from);
            let index =
                self.frames.push(row![address, depth, category, 0, function, symbol, 0, NULL, line, NULL]);
            frames.push(FrameRow { index, category });
        }
        self.added.frames.insert(location, frames.clone());
        frames
    }

    /// Adds the root that stands in for the callers of an incomplete stack. A complete stack has none.
    fn missing_callers(&mut self, end: StackEnd) -> Option<usize> {
        let name = self.intern(&end.label()?);
        let function = self.functions.push(row![name, false, false, ABSENT, NULL, NULL, NULL]);
        let frame = self.frames.push(row![ABSENT, 0, OTHER, 0, function, NULL, 0, NULL, NULL, NULL]);
        Some(self.stacks.push(row![frame, NULL, OTHER, 0]))
    }

    /// Returns the row of a stack, after adding those of its callers that have none yet.
    fn stack(&mut self, stack: StackId) -> Option<usize> {
        let stacks = &self.timeline.profile.recording.stacks;
        let (mut node, mut new_nodes) = (Caller::Stack(stack), Vec::new());
        while !self.added.stacks.contains_key(&node) {
            new_nodes.push(node);
            let Caller::Stack(id) = node else { break };
            node = stacks[id].caller;
        }
        for node in new_nodes.into_iter().rev() {
            let row = match node {
                Caller::None(end) => self.missing_callers(end),
                Caller::Stack(id) => {
                    let mut prefix = self.added.stacks[&stacks[id].caller];
                    for frame in self.chain(stacks[id].location) {
                        prefix = Some(self.stacks.push(row![frame.index, prefix, frame.category, 0]));
                    }
                    prefix
                }
            };
            self.added.stacks.insert(node, row);
        }
        self.added.stacks[&Caller::Stack(stack)]
    }
}
