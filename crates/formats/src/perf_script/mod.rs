//! The text that `perf script` prints, which is what people attach to bug reports.

mod lines;

use crate::import::named_stacks::{NamedFrame, NamedStacks, named_module, numbered_lines};
use crate::import::{DEEPEST_STACK, NO_STACK};
use anyhow::{Context, Result, ensure};
use callsite_profile::names;
use callsite_profile::names::event_name;
use callsite_profile::text::units::count;
use callsite_profile::*;
use lines::{Frame, Header};
use rustc_hash::FxHashMap;

const UNKNOWN_MODULE: &str = "[unknown]";

/// A call chain that has one of these among its outermost frames is as long as it can be.
#[rustfmt::skip]
const THREAD_STARTS: [&str; 17] = [
    "_start", "main", "__libc_start_main", "__libc_start_call_main", "start_thread", "clone", "clone3", "__clone",
    "__clone3", "runtime.goexit", "runtime.goexit.abi0", "ret_from_fork", "ret_from_fork_asm", "kthread",
    "cpu_startup_entry", "secondary_startup_64", "common_startup_64",
];
/// How many of the outermost frames are searched for them.
const NEAR_THE_ROOT: usize = 4;

fn is_comment(line: &str) -> bool {
    line.starts_with('#')
}

/// Whether the text starts as that of `perf script` does. A few lines before the first sample are allowed, since
/// people paste the command along with its output.
pub fn fits(text: &str) -> bool {
    let lines = numbered_lines(text).map(|(_, line)| line);
    let lines = Vec::from_iter(lines.filter(|line| !line.trim().is_empty() && !is_comment(line)).take(20));
    lines.iter().enumerate().any(|(index, line)| {
        let has_chain = || {
            let next = lines.get(index + 1).filter(|next| next.starts_with('\t'));
            next.and_then(|next| Frame::parse(next))
                .is_some_and(|frame| frame.symbol.or(frame.module).is_some())
        };
        Header::parse(line).is_some_and(|header| {
            header.nanoseconds.is_some()
                || has_chain()
                || header.event.is_some() && header.frame().is_some_and(|frame| frame.module.is_some())
        })
    })
}

/// A sample whose lines are being read.
struct Pending<'t> {
    header: Header<'t>,
    /// Innermost first.
    frames: Vec<Frame<'t>>,
    has_chain: bool,
}

#[derive(Default)]
struct Reader<'t> {
    stacks: NamedStacks,
    /// By the name that perf printed.
    events: FxHashMap<&'t str, EventId>,
    modules: FxHashMap<&'t str, ModuleId>,
    /// Short names, by the symbol that perf printed.
    names: FxHashMap<&'t str, String>,
    /// Of the first sample and of the last.
    times: Option<(u64, u64)>,
    metadata: Metadata,
}

pub fn read(text: &str) -> Result<Profile> {
    let (mut reader, mut pending, mut unread) = (Reader::default(), None::<Pending>, Vec::new());
    for (number, line) in numbered_lines(text) {
        let line = line.trim_end();
        if let Some(command) = line.strip_prefix("# cmdline : ") {
            reader.metadata.command = command.split_whitespace().map(str::to_owned).collect();
        }
        if line.is_empty() || is_comment(line) {
            continue;
        }
        // A mail or a web page may have turned the tab before a frame into spaces.
        let is_indented = line.starts_with([' ', '\t']);
        let header = Some(line).filter(|line| !line.starts_with('\t')).and_then(Header::parse);
        match (header.filter(|header| header.is_certain() || !is_indented), &mut pending) {
            (Some(header), _) => {
                let frames = Vec::from_iter(header.frame());
                let finished = pending.replace(Pending { header, frames, has_chain: false });
                finished.map(|sample| reader.add(sample)).transpose()?;
            }
            (None, Some(sample)) if is_indented => {
                sample.add_line(line).with_context(|| format!("in line {number}"))?
            }
            (None, _) => unread.push(number),
        }
    }
    pending.map(|sample| reader.add(sample)).transpose()?;
    reader.finish(&unread)
}

impl<'t> Pending<'t> {
    fn add_line(&mut self, line: &'t str) -> Result<()> {
        match (Frame::parse(line), self.frames.last_mut()) {
            (Some(frame), _) => {
                if !std::mem::replace(&mut self.has_chain, true) {
                    self.frames.clear();
                }
                ensure!(
                    self.frames.len() < DEEPEST_STACK,
                    "a stack is deeper than the limit of {DEEPEST_STACK} frames"
                );
                self.frames.push(frame);
            }
            (None, Some(last)) => last.add_source_line(line),
            (None, None) => {}
        }
        Ok(())
    }

    fn end(&self) -> StackEnd {
        let is_start = |frame: &Frame| frame.symbol.is_some_and(|symbol| THREAD_STARTS.contains(&symbol));
        match self.has_chain {
            false => StackEnd::Truncated(Truncation::NotRecorded),
            true if self.frames.iter().rev().take(NEAR_THE_ROOT).any(is_start) => StackEnd::Complete,
            true => StackEnd::Truncated(Truncation::ChainEnded),
        }
    }
}

impl<'t> Reader<'t> {
    fn add(&mut self, mut sample: Pending<'t>) -> Result<()> {
        if !sample.header.is_sample() {
            return Ok(());
        }
        // Unwinding that fails leaves a last frame with an address of all ones.
        sample.frames.pop_if(|last| last.address == u64::MAX);
        let (stack, event, header) = (self.stack(&sample)?, self.event(&sample.header), sample.header);
        let thread = self.stacks.built.thread(Thread {
            pid: header.pid.unwrap_or(0),
            tid: header.tid.unwrap_or(0),
            name: header.thread_name.to_owned(),
        });
        self.metadata.lacks_times |= header.nanoseconds.is_none();
        let time = header.nanoseconds.map_or(0, |now| {
            let (first, last) = self.times.get_or_insert((now, now));
            *last = now.max(*last);
            now.saturating_sub(*first)
        });
        let weight = header.period.unwrap_or(1);
        let cpu_mode = match self.stacks.built.profile.recording.innermost_module(stack).kind {
            ModuleKind::Kernel => CpuMode::Kernel,
            ModuleKind::File | ModuleKind::Vdso | ModuleKind::Jit => CpuMode::User,
            _ => CpuMode::Unknown,
        };
        let sample = Sample { stack, time, thread, event, weight, cpu_mode, ..Sample::default() };
        self.stacks.built.profile.recording.samples.push(sample);
        Ok(())
    }

    /// Its name is shortened at the end, when all of them are known.
    fn event(&mut self, header: &Header<'t>) -> EventId {
        let (name, events) = (header.event.unwrap_or("samples"), &mut self.metadata.events);
        let id = *self.events.entry(name).or_insert_with(|| {
            let is_clock = ["cpu-clock", "task-clock"].contains(&event_name(name)) && header.period.is_some();
            let unit = if is_clock { Unit::Nanoseconds } else { Unit::Occurrences };
            events.push_and_get_key(EventKind { name: name.to_owned(), unit, period: header.period })
        });
        if events[id].period != header.period || header.period == Some(0) {
            events[id].period = None;
        }
        id
    }

    fn stack(&mut self, sample: &Pending<'t>) -> Result<StackId> {
        let mut unnamed = Vec::new();
        for frame in &sample.frames {
            match frame.symbol {
                Some(symbol) => {
                    self.names.entry(symbol).or_insert_with(|| names::shorten_demangled(symbol));
                }
                None => {
                    let module = names::file_name(frame.module.unwrap_or(UNKNOWN_MODULE));
                    unnamed.push(format!("[{}]", module.trim_matches(['[', ']'])));
                }
            }
        }
        let mut module_of = |path: Option<&'t str>| {
            let path = path.unwrap_or(UNKNOWN_MODULE);
            *self.modules.entry(path).or_insert_with(|| named_module(&mut self.stacks.built, path))
        };
        let (mut frames, mut unnamed, mut caller) = (Vec::new(), unnamed.iter().rev(), None::<&Frame>);
        for frame in sample.frames.iter().rev() {
            frames.push(NamedFrame {
                name: match frame.symbol {
                    Some(symbol) if frame.module.is_some_and(names::is_jit_module) => symbol,
                    Some(symbol) => &self.names[symbol],
                    None => unnamed.next().map_or("", |name| name),
                },
                module: module_of(frame.module),
                file: frame.file,
                line: frame.line,
                // perf also calls a function inlined when its symbol has another name than its debug information.
                is_inlined: frame.is_inlined && caller.is_some_and(|caller| caller.address == frame.address),
            });
            caller = Some(frame);
        }
        if frames.is_empty() {
            frames.push(NamedFrame {
                name: NO_STACK,
                module: module_of(None),
                file: None,
                line: None,
                is_inlined: false,
            });
        }
        self.stacks.stack(sample.end(), &frames).context("a stack has no frame")
    }

    fn finish(self, unread: &[usize]) -> Result<Profile> {
        let Self { stacks, times, mut metadata, .. } = self;
        let mut profile = stacks.built.profile;
        ensure!(!metadata.events.is_empty(), "it has no samples");
        let printed = Vec::from_iter(metadata.events.iter().map(|event| event.name.as_str()));
        let (names, ids) = names::distinct_events(&printed);
        let kinds = names.into_iter().enumerate().filter_map(|(id, name)| {
            let first = ids.iter().position(|merged| *merged == id)?;
            Some(EventKind { name, ..metadata.events.raw[first].clone() })
        });
        metadata.events = kinds.collect();
        for sample in std::mem::take(&mut profile.recording.samples).iter() {
            profile.recording.samples.push(Sample { event: ids[usize::from(sample.event)].into(), ..sample });
        }
        metadata.notes.extend(unread.first().map(|first| {
            format!(
                "Skipped {} that `perf script` does not print, from line {first} on.",
                count(unread.len() as u64, "line")
            )
        }));
        let wall_nanoseconds = times.map_or(0, |(first, last)| last - first);
        metadata.runs.push(Usage { wall_nanoseconds, ..Usage::default() });
        metadata.format = Some("perf script".to_owned());
        profile.recording.metadata = metadata;
        Ok(profile)
    }
}
