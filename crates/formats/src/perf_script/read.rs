//! Building a profile from the samples in the text of `perf script`.

use super::frame::Frame;
use super::header::Header;
use super::samples::{TextSample, for_each_sample};
use crate::import::NO_STACK;
use crate::import::named_stacks::{FileRole, NamedFrame, StackBuilder};
use anyhow::{Context, Result, ensure};
use callsite_profile::names::{self, event_name};
use callsite_profile::*;
use rustc_hash::FxHashMap;

const UNKNOWN_MODULE: &str = "[unknown]";

/// A call chain is complete if one of these functions is among its outermost frames.
#[rustfmt::skip]
const THREAD_STARTS: [&str; 17] = [
    "_start", "main", "__libc_start_main", "__libc_start_call_main", "start_thread", "clone", "clone3", "__clone",
    "__clone3", "runtime.goexit", "runtime.goexit.abi0", "ret_from_fork", "ret_from_fork_asm", "kthread",
    "cpu_startup_entry", "secondary_startup_64", "common_startup_64",
];
/// How many of the outermost frames are searched for one of `THREAD_STARTS`.
const THREAD_START_DEPTH: usize = 4;

pub fn read(text: &str) -> Result<Profile> {
    let mut reader = Reader::default();
    reader.metadata.notes = for_each_sample(text, |sample| reader.add_sample(sample))?;
    // `perf script --header` prints the command in a comment.
    if let Some((_, rest)) = text.split_once("# cmdline : ") {
        let command = rest.split(['\n', '\r']).next().unwrap_or(rest);
        reader.metadata.command = command.split_whitespace().map(str::to_owned).collect();
    }
    reader.finish()
}

pub fn is_thread_start(frame: &Frame) -> bool {
    frame.symbol.is_some_and(|symbol| THREAD_STARTS.contains(&symbol))
}

fn stack_end(sample: &TextSample) -> StackEnd {
    if !sample.has_call_chain {
        StackEnd::Truncated(Truncation::NotRecorded)
    } else if sample.frames.iter().rev().take(THREAD_START_DEPTH).any(is_thread_start) {
        StackEnd::Complete
    } else {
        StackEnd::Truncated(Truncation::ChainEnded)
    }
}

/// What a function's name is made from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum NameSource<'t> {
    Symbol(&'t str),
    /// A runtime's name for JIT-compiled code, which is not a C++ or Rust name and is not shortened like one.
    JitSymbol(&'t str),
    /// All the code without a symbol in a module is one function, which is named after the module.
    Module(&'t str),
}

impl<'t> NameSource<'t> {
    fn of(frame: &Frame<'t>) -> Self {
        match frame.symbol {
            Some(symbol) if frame.module.is_some_and(names::is_jit_module) => Self::JitSymbol(symbol),
            Some(symbol) => Self::Symbol(symbol),
            None => Self::Module(frame.module.unwrap_or(UNKNOWN_MODULE)),
        }
    }

    fn function_name(self) -> String {
        match self {
            Self::Symbol(symbol) => names::shorten_demangled(symbol),
            Self::JitSymbol(symbol) => symbol.to_owned(),
            Self::Module(path) => format!("[{}]", names::file_name(path).trim_matches(['[', ']'])),
        }
    }
}

#[derive(Default)]
struct Reader<'t> {
    stacks: StackBuilder,
    /// The events, by the name that perf printed.
    events: FxHashMap<&'t str, EventId>,
    function_names: FxHashMap<NameSource<'t>, String>,
    /// The time of the first sample and the latest time of any sample, in nanoseconds.
    time_range: Option<(u64, u64)>,
    has_inlined_without_module: bool,
    metadata: Metadata,
}

impl<'t> Reader<'t> {
    fn add_sample(&mut self, mut sample: TextSample<'t>) -> Result<()> {
        // Unwinding that fails leaves a last frame with an address of all ones.
        sample.frames.pop_if(|last| last.address == u64::MAX);
        let stack = self.add_stack(&sample)?;
        let header = sample.header;
        let event = self.add_event(&header);
        let thread = self.stacks.builder.thread(Thread {
            process_name: None,
            pid: header.pid.unwrap_or(0),
            tid: header.tid.unwrap_or(0),
            name: header.thread_name.to_owned(),
        });
        let mut time = 0;
        if let Some(now) = header.nanoseconds {
            let (first, latest) = self.time_range.get_or_insert((now, now));
            *latest = now.max(*latest);
            time = now.saturating_sub(*first);
        } else {
            self.metadata.lacks_times = true;
        }
        let weight = header.period.unwrap_or(1);
        let cpu_mode = match self.stacks.builder.profile.recording.innermost_module(stack).kind {
            ModuleKind::Kernel => CpuMode::Kernel,
            ModuleKind::File | ModuleKind::Vdso | ModuleKind::Jit => CpuMode::User,
            _ => CpuMode::Unknown,
        };
        let sample = Sample { stack, time, thread, event, weight, cpu_mode, ..Sample::default() };
        self.stacks.builder.profile.recording.samples.push(sample);
        Ok(())
    }

    /// Returns the event of a sample. It keeps the name that perf printed until `finish` knows all the names.
    fn add_event(&mut self, header: &Header<'t>) -> EventId {
        let (name, events) = (header.event.unwrap_or("samples"), &mut self.metadata.events);
        let id = *self.events.entry(name).or_insert_with(|| {
            let is_clock = ["cpu-clock", "task-clock"].contains(&event_name(name)) && header.period.is_some();
            let unit = if is_clock { Unit::Nanoseconds } else { Unit::Occurrences };
            // The event `samples` is reported as a count of samples, which a sum of periods is not.
            let name = if header.event.is_none() && header.period.is_some() { "period" } else { name };
            events.push_and_get_key(EventKind { name: name.to_owned(), unit, period: header.period })
        });
        if events[id].period != header.period || header.period == Some(0) {
            events[id].period = None;
        }
        id
    }

    fn add_stack(&mut self, sample: &TextSample<'t>) -> Result<StackId> {
        for source in sample.frames.iter().map(NameSource::of) {
            self.function_names.entry(source).or_insert_with(|| source.function_name());
        }
        self.has_inlined_without_module |=
            sample.frames.iter().any(|frame| frame.is_inlined && frame.module.is_none());
        let mut frames = Vec::with_capacity(sample.frames.len());
        let mut caller_address = None;
        for frame in sample.frames.iter().rev() {
            frames.push(NamedFrame {
                name: &self.function_names[&NameSource::of(frame)],
                module: self.stacks.module(frame.module.unwrap_or(UNKNOWN_MODULE)),
                file: frame.file,
                line: frame.line,
                file_role: FileRole::LineTable { address: frame.address },
                // perf also calls a function inlined when its symbol has another name than its debug information.
                is_inlined: frame.is_inlined && caller_address == Some(frame.address),
            });
            caller_address = Some(frame.address);
        }
        if frames.is_empty() {
            frames.push(NamedFrame::new(NO_STACK, self.stacks.module(UNKNOWN_MODULE)));
        }
        self.stacks.stack(stack_end(sample), &frames).context("a stack has no frame")
    }

    fn finish(self) -> Result<Profile> {
        let Self { stacks, time_range, has_inlined_without_module, mut metadata, .. } = self;
        ensure!(!metadata.events.is_empty(), "it has no samples, or is cut short in its first one");
        let wall_nanoseconds = time_range.map_or(0, |(first, latest)| latest - first);
        metadata.runs.push(Usage { wall_nanoseconds, ..Usage::default() });
        metadata.format = Some("perf script".to_owned());
        if has_inlined_without_module {
            metadata.notes.push(
                "perf printed `(inlined)` in place of the module of some functions, so they are listed under \
                 [unknown]. Read the perf.data file itself, or run `perf script --no-inline`."
                    .to_owned(),
            );
        }
        let mut profile = stacks.builder.profile;
        profile.recording.metadata = metadata;
        merge_events(&mut profile.recording);
        Ok(profile)
    }
}

/// Gives the events their plain names, and merges those that are one event on different kinds of core.
fn merge_events(recording: &mut Recording) {
    let printed = std::mem::take(&mut recording.metadata.events);
    let printed_names = Vec::from_iter(printed.iter().map(|event| event.name.as_str()));
    let (names, merged_indexes) = names::distinct_events(&printed_names);
    for (event, &index) in printed.iter().zip(&merged_indexes) {
        // The merged events are numbered in the order in which they first appear.
        if index == recording.metadata.events.len() {
            recording.metadata.events.push(EventKind { name: names[index].clone(), ..event.clone() });
        }
    }
    for sample in std::mem::take(&mut recording.samples).iter() {
        let event = merged_indexes[usize::from(sample.event)].into();
        recording.samples.push(Sample { event, ..sample });
    }
}
