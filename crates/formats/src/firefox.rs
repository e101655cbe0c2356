//! The Firefox Profiler's processed format. The profiler upgrades every earlier version as it loads
//! it, so this one stays readable.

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
/// Indexes of `CATEGORIES`.
const OTHER: usize = 0;
const OWN_CODE: usize = 1;
const LIBRARIES: usize = 2;
const LIBRARY_RESOURCE: u32 = 1;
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

/// Cells of different types, in the order of a table's columns.
macro_rules! row {
    ($($cell:expr),*) => { [$(Value::from($cell)),*] };
}

/// Rows, stored by column.
struct Columns<const N: usize> {
    names: [&'static str; N],
    rows: Vec<[Value; N]>,
}

impl<const N: usize> Columns<N> {
    fn new(names: [&'static str; N]) -> Self {
        Self { names, rows: Vec::new() }
    }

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
struct Tables<'a> {
    timeline: &'a Timeline<'a>,
    resources: Columns<4>,
    symbols: Columns<4>,
    functions: Columns<7>,
    frames: Columns<10>,
    stacks: Columns<4>,
    known: Known,
}

/// The rows that parts of the profile have got so far.
#[derive(Default)]
struct Known {
    strings: FxHashMap<String, usize>,
    resources: FxHashMap<ModuleId, usize>,
    symbols: FxHashMap<SymbolId, usize>,
    functions: FxHashMap<(FunctionId, Option<FileId>), usize>,
    /// Each with its category.
    frames: FxHashMap<LocationId, Vec<(usize, usize)>>,
    stacks: FxHashMap<Caller, Option<usize>>,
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
        "product": recording.metadata.command.first().map_or("callsite", |tables| tables), "importedFrom": "callsite",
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
        // A thread has a track for each name that it has had.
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

/// The first 16 bytes as a little-endian GUID, and an age of 0.
fn breakpad_id(build_id: &str) -> Option<String> {
    let mut bytes = hex::decode(build_id).ok()?;
    bytes.resize(16, 0);
    [0..4, 4..6, 6..8].into_iter().for_each(|field| bytes[field].reverse());
    Some(hex::encode_upper(bytes) + "0")
}

fn thread(timeline: &Timeline, track: &Track, id: Value) -> Value {
    let mut firefox_tables = Tables {
        timeline,
        resources: Columns::new(RESOURCE_COLUMNS),
        symbols: Columns::new(SYMBOL_COLUMNS),
        functions: Columns::new(FUNCTION_COLUMNS),
        frames: Columns::new(FRAME_COLUMNS),
        stacks: Columns::new(STACK_COLUMNS),
        known: Known::default(),
    };
    let (unit, mut samples) = (timeline.event.unit, Columns::new(["stack", "time", "weight"]));
    for sample in &track.samples {
        let weight = match unit {
            Unit::Nanoseconds => milliseconds(sample.weight).into(),
            Unit::Millionths => (sample.weight as f64 / Unit::MILLION as f64).into(),
            Unit::Occurrences | Unit::Bytes => sample.weight.into(),
        };
        samples.push([firefox_tables.stack(sample.stack).into(), milliseconds(sample.time).into(), weight]);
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
    let mut strings = Vec::from_iter(firefox_tables.known.strings);
    strings.sort_unstable_by_key(|(_, index)| *index);
    let name = if track.thread.name.is_empty() { "all" } else { &track.thread.name };
    json!({
        "name": name, "processName": track.process_name, "processType": "default",
        "pid": track.thread.pid.to_string(), "tid": id, "isMainThread": id == track.thread.pid,
        "processStartupTime": 0, "processShutdownTime": null, "registerTime": 0, "unregisterTime": null, "pausedRanges": [],
        "samples": samples,
        "markers": Columns::new(["data", "name", "startTime", "endTime", "phase", "category"]).into_json(),
        "stackTable": firefox_tables.stacks.into_json(), "frameTable": firefox_tables.frames.into_json(),
        "funcTable": firefox_tables.functions.into_json(), "resourceTable": firefox_tables.resources.into_json(),
        "nativeSymbols": firefox_tables.symbols.into_json(),
        "stringArray": Value::from_iter(strings.into_iter().map(|(text, _)| text)),
    })
}

impl Tables<'_> {
    fn text(&mut self, text: &str) -> Value {
        let next = self.known.strings.len();
        (*self.known.strings.entry(text.to_owned()).or_insert(next)).into()
    }

    fn function(&mut self, frame: &Frame) -> usize {
        let Profile { recording, tables } = self.timeline.profile;
        // The format gives a line its file through its function.
        if let Some(known) = self.known.functions.get(&(frame.function, frame.at.file)) {
            return *known;
        }
        let function = &tables.functions[frame.function];
        let library = self.text(recording.modules[frame.module].file_name());
        let resource =
            *self.known.resources.entry(frame.module).or_insert_with(|| {
                self.resources.push(row![frame.module.0, library, NULL, LIBRARY_RESOURCE])
            });
        let name = self.text(&function.name);
        let file = tables.path(frame.at.file).map(|path| self.text(path));
        let line = function.declared.line.filter(|_| function.declared.file == frame.at.file).map(u32::from);
        let row = self.functions.push(row![name, false, false, resource, file, line, NULL]);
        *self.known.functions.entry((frame.function, frame.at.file)).or_insert(row)
    }

    /// The frames of a location from its symbol inwards, each with its category.
    fn chain(&mut self, location: LocationId) -> Vec<(usize, usize)> {
        if let Some(known) = self.known.frames.get(&location) {
            return known.clone();
        }
        let Profile { recording, tables } = self.timeline.profile;
        let (at, chain) = (recording.locations[location], Vec::from_iter(tables.chain(location)));
        // Addresses count from the start of the library.
        let base = recording.modules[at.module]
            .code
            .map_or(0, |code| code.address.saturating_sub(code.offset) & !0xf_ffff);
        let relative =
            |address: u64| address.checked_sub(base).and_then(|address| i32::try_from(address).ok());
        let symbol = chain.last().and_then(|outermost| {
            let entry = tables.symbols[outermost.symbol].pieces.first()?;
            let address = relative(entry.address)?;
            let name = self.text(&tables.functions[outermost.function].name);
            let row = row![at.module.0, address, name, entry.code.len()];
            Some(*self.known.symbols.entry(outermost.symbol).or_insert_with(|| self.symbols.push(row)))
        });
        let frames = Vec::from_iter(chain.iter().rev().enumerate().map(|(depth, frame)| {
            let category = if self.timeline.is_own(frame) { OWN_CODE } else { LIBRARIES };
            let function = self.function(frame);
            let address = relative(at.address.number()).unwrap_or(-1);
            let line = frame.at.line.map(u32::from);
            let row = row![address, depth, category, 0, function, symbol, 0, NULL, line, NULL];
            (self.frames.push(row), category)
        }));
        self.known.frames.entry(location).or_insert(frames).clone()
    }

    fn missing_callers(&mut self, end: StackEnd) -> Option<usize> {
        let name = self.text(&end.label()?);
        let function = self.functions.push(row![name, false, false, -1, NULL, NULL, NULL]);
        let frame = self.frames.push(row![-1, 0, OTHER, 0, function, NULL, 0, NULL, NULL, NULL]);
        Some(self.stacks.push(row![frame, NULL, OTHER, 0]))
    }

    fn stack(&mut self, stack: StackId) -> Option<usize> {
        let stacks = &self.timeline.profile.recording.stacks;
        let above =
            |node: &Caller| if let Caller::Stack(id) = node { Some(stacks[*id].caller) } else { None };
        let new = std::iter::successors(Some(Caller::Stack(stack)), above)
            .take_while(|node| !self.known.stacks.contains_key(node));
        for node in Vec::from_iter(new).into_iter().rev() {
            let row = match node {
                Caller::None(end) => self.missing_callers(end),
                Caller::Stack(id) => self
                    .chain(stacks[id].location)
                    .into_iter()
                    .fold(self.known.stacks[&stacks[id].caller], |prefix, (frame, category)| {
                        Some(self.stacks.push(row![frame, prefix, category, 0]))
                    }),
            };
            self.known.stacks.insert(node, row);
        }
        self.known.stacks[&Caller::Stack(stack)]
    }
}
