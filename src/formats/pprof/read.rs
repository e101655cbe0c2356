//! From a pprof file to a profile. Each sample type becomes an event.

use super::{ID_LABELS, SAMPLES, THREAD_LABEL, messages as pb};
use crate::formats::{DEEPEST_STACK, NO_MODULE};
use crate::names::Name;
use crate::profile::*;
use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use regex::Regex;
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;
use std::num::NonZeroU32;

/// Of samples, locations, functions and strings together.
const MOST_ENTRIES: usize = 20_000_000;
const LONGEST_CHAIN: usize = 10_000;
const MOST_SAMPLE_TYPES: usize = 1_000;
const LONGEST_STRING: usize = 1 << 20;

struct Reader<'a> {
    file: &'a pb::Profile,
    built: Builder,
    functions: FxHashMap<(String, Option<NonZeroU32>, Option<FileId>), FunctionId>,
}

pub fn read(bytes: &[u8]) -> Result<Profile> {
    let file = decode(bytes)?;
    let mut reader = Reader { file: &file, built: Builder::default(), functions: FxHashMap::default() };
    let scales = reader.about()?;
    let locations = reader.locations()?;
    let counts = file
        .sample_types
        .iter()
        .position(|each| reader.value_type(each).is_ok_and(|(name, unit)| (&*name, &*unit) == SAMPLES));
    let mut threads = FxHashMap::default();
    for sample in &file.samples {
        ensure!(
            sample.values.len() == scales.len(),
            "a sample has {} values for {} sample types",
            sample.values.len(),
            scales.len()
        );
        ensure!(
            sample.values.iter().all(|value| *value >= 0),
            "it has negative values, as the difference of two profiles does"
        );
        let stack = reader.stack(sample, &locations)?;
        let thread = match threads.get(&sample.labels) {
            Some(thread) => *thread,
            None => *threads.entry(&sample.labels).or_insert(reader.thread(&sample.labels)?),
        };
        let count = counts.map_or(1, |index| sample.values[index].max(1) as u64);
        for (event, (value, scale)) in
            sample.values.iter().zip(&scales).enumerate().filter(|(_, (value, _))| **value > 0)
        {
            let weight = (*value as u64).checked_mul(*scale).context("its costs overflow")?;
            let sample = Sample { stack, time: 0, thread, event: event.into(), weight, count, run: RunId(0) };
            reader.built.profile.recording.samples.push(sample);
        }
    }
    Ok(reader.built.profile)
}

/// Two bytes of a file can stand for a hundred in memory, so the entries are counted first.
fn decode(bytes: &[u8]) -> Result<pb::Profile> {
    use prost::encoding::{DecodeContext, decode_key, skip_field};
    const DAMAGED: &str = "it is cut short or damaged";
    let (mut rest, mut entries) = (bytes, 0);
    while !rest.is_empty() {
        let skipped = decode_key(&mut rest)
            .and_then(|(tag, kind)| skip_field(kind, tag, &mut rest, DecodeContext::default()));
        skipped.ok().context(DAMAGED)?;
        entries += 1;
        ensure!(entries <= MOST_ENTRIES, "it has more entries than the limit of {MOST_ENTRIES}");
    }
    let file = pb::Profile::decode(bytes).ok().context(DAMAGED)?;
    ensure!(
        file.strings.first().is_some_and(Vec::is_empty),
        "it has no table of strings, and may be cut short"
    );
    ensure!(
        file.strings.iter().all(|text| text.len() <= LONGEST_STRING),
        "it has a name longer than the limit of 1 MB"
    );
    ensure!(!file.sample_types.is_empty(), "it has no sample type");
    ensure!(
        file.sample_types.len() <= MOST_SAMPLE_TYPES,
        "it has more sample types than the limit of {MOST_SAMPLE_TYPES}"
    );
    Ok(file)
}

fn line_number(line: i64) -> Option<NonZeroU32> {
    u32::try_from(line).ok().and_then(NonZeroU32::new)
}

/// What a location is to a stack.
enum Step {
    Frames {
        location: LocationId,
        /// If `drop_frames` fits one of its frames: what is left above that one.
        pruned: Option<Option<LocationId>>,
    },
    /// callsite's own name for callers that are missing.
    End(StackEnd, LocationId),
}

impl<'a> Reader<'a> {
    fn text(&self, index: i64) -> Result<Cow<'a, str>> {
        let bytes = usize::try_from(index).ok().and_then(|index| self.file.strings.get(index));
        Ok(String::from_utf8_lossy(
            bytes.context("it refers to a string that it does not have, and may be cut short")?,
        ))
    }

    fn value_type(&self, each: &pb::ValueType) -> Result<(String, String)> {
        Ok((self.text(each.name)?.into_owned(), self.text(each.unit)?.into_owned()))
    }

    /// Returns what each sample type's values are multiplied by.
    fn about(&mut self) -> Result<Vec<u64>> {
        let file = self.file;
        let mut extras = PprofExtras {
            period: file.period,
            period_type: file.period_type.as_ref().map(|each| self.value_type(each)).transpose()?,
            comments: file
                .comments
                .iter()
                .take(MOST_SAMPLE_TYPES)
                .map(|index| Ok(self.text(*index)?.into_owned()))
                .collect::<Result<_>>()?,
            units: Vec::new(),
        };
        let (mut events, mut scales) = (Table::<EventId, EventKind>::new(), Vec::new());
        for each in &file.sample_types {
            let (mut name, stated) = self.value_type(each)?;
            if events.iter().any(|event| event.name == name) {
                name = format!("{name}#{}", events.len() + 1);
            }
            let (unit, scale) = match stated.to_lowercase().as_str() {
                "nanoseconds" | "nanosecond" | "ns" => (Unit::Nanoseconds, 1),
                "microseconds" | "microsecond" | "us" => (Unit::Nanoseconds, 1_000),
                "milliseconds" | "millisecond" | "ms" => (Unit::Nanoseconds, 1_000_000),
                "seconds" | "second" | "s" => (Unit::Nanoseconds, 1_000_000_000),
                "bytes" | "byte" => (Unit::Bytes, 1),
                other => {
                    extras.units.extend((other != SAMPLES.1).then(|| (name.clone(), stated.clone())));
                    (Unit::Occurrences, 1)
                }
            };
            let period = u64::try_from(file.period)
                .ok()
                .filter(|period| *period > 0 && file.period_type == Some(*each));
            events.push(EventKind {
                name,
                unit,
                period: period.and_then(|period| period.checked_mul(scale)),
            });
            scales.push(scale);
        }
        let default = self.text(file.default_sample_type)?;
        self.built.profile.recording.about = About {
            default_event: events
                .position(|event| !default.is_empty() && event.name == default)
                .or(events.last_key()),
            events,
            runs: vec![Usage { wall_nanoseconds: file.duration_nanos.max(0) as u64, ..Usage::default() }]
                .into(),
            format: Some("pprof".to_owned()),
            lacks_times: true,
            started: u64::try_from(file.time_nanos).ok().filter(|time| *time > 0),
            pprof: Some(extras),
            ..About::default()
        };
        Ok(scales)
    }

    fn modules(&mut self) -> Result<FxHashMap<u64, ModuleId>> {
        let with = |named: bool| {
            FxHashSet::from_iter(
                self.file.locations.iter().filter(|at| at.lines.is_empty() != named).map(|at| at.mapping),
            )
        };
        let (named, nameless) = (with(true), with(false));
        let mut modules = FxHashMap::default();
        for (index, mapping) in self.file.mappings.iter().enumerate() {
            let text =
                |index| self.text(index).map(|text| Some(text.into_owned()).filter(|text| !text.is_empty()));
            let is_named = named.contains(&mapping.id) || !nameless.contains(&mapping.id);
            let module = Module {
                path: text(mapping.file)?.unwrap_or(NO_MODULE.to_owned()),
                build_id: text(mapping.build_id)?,
                executable: index == 0,
                unreadable: (!is_named).then(|| "the pprof file has no names for it".to_owned()),
                is_mapped: true,
                code: Some(Segment {
                    address: mapping.start,
                    offset: mapping.offset,
                    size: mapping.limit.saturating_sub(mapping.start),
                }),
                stamp: None,
            };
            modules.insert(
                mapping.id,
                self.built.module(module, Findings { is_named_by_profile: is_named, ..Findings::default() }),
            );
        }
        Ok(modules)
    }

    /// Go gives each function one name, wherever a build starts it. Elsewhere the start tells overloads apart.
    fn instantiation(&mut self, name: &str, system_name: &str, declared: SourceLine) -> InstantiationId {
        let short = match (name, Name::of_symbol(system_name).short) {
            (_, demangled)
                if name.is_empty()
                    || name == system_name && (name.starts_with("_Z") || name.starts_with("_R")) =>
            {
                demangled
            }
            _ => name.to_owned(),
        };
        let start = declared.line.filter(|_| short != system_name);
        let key = (short, start, declared.file.filter(|_| declared.line.is_none() && name != system_name));
        let functions = &mut self.built.profile.program.functions;
        let function = *self.functions.entry(key).or_insert_with_key(|(name, ..)| {
            functions.push_and_get_key(Function { name: name.clone(), declared })
        });
        let moved_to = declared.line.filter(|line| Some(*line) != functions[function].declared.line);
        let linkage_name = (!system_name.is_empty()).then(|| system_name.to_owned());
        self.built.instantiation(Instantiation { function, linkage_name, arguments: String::new(), moved_to })
    }

    fn locations(&mut self) -> Result<FxHashMap<u64, Step>> {
        let pattern = |index| {
            let text = self.text(index)?;
            anyhow::Ok(Regex::new(&format!("^(?:{text})$")).ok().filter(|_| !text.is_empty()))
        };
        let (dropped, kept) = (pattern(self.file.drop_frames)?, pattern(self.file.keep_frames)?);
        let fits = |pattern: &Option<Regex>, name: &str| {
            pattern.as_ref().is_some_and(|pattern| pattern.is_match(name))
        };
        let mut functions = FxHashMap::default();
        for function in &self.file.functions {
            let (name, path) = (self.text(function.name)?, self.text(function.file)?);
            let file = (!path.is_empty()).then(|| self.built.file(&path, Source::NotOpened));
            let declared = SourceLine { file, line: file.and(line_number(function.start_line)) };
            let instantiation = self.instantiation(&name, &self.text(function.system_name)?, declared);
            let is_dropped = fits(&dropped, &name) && !fits(&kept, &name);
            functions.insert(function.id, (instantiation, file, is_dropped, StackEnd::labelled(&name)));
        }

        let (modules, mut steps) = (self.modules()?, FxHashMap::default());
        for location in &self.file.locations {
            ensure!(
                location.lines.len() <= LONGEST_CHAIN,
                "a location has more inlined frames than the limit of {LONGEST_CHAIN}"
            );
            let module = modules.get(&location.mapping).copied();
            let (mut chain, mut first_dropped, mut end) = (Vec::new(), None, None);
            for line in location.lines.iter().rev() {
                let Some(&(instantiation, file, is_dropped, label)) = functions.get(&line.function) else {
                    bail!("a location refers to a function that is not there");
                };
                (first_dropped, end) = (first_dropped.or(is_dropped.then_some(chain.len())), label);
                chain.push((instantiation, SourceLine { file, line: file.and(line_number(line.line)) }));
            }
            let whole = self.location(module, location.address, &chain);
            let pruned = first_dropped
                .map(|kept| (kept > 0).then(|| self.location(module, location.address, &chain[..kept])));
            steps.insert(
                location.id,
                end.map_or(Step::Frames { location: whole, pruned }, |end| Step::End(end, whole)),
            );
        }
        Ok(steps)
    }

    fn location(
        &mut self,
        module: Option<ModuleId>,
        address: u64,
        chain: &[(InstantiationId, SourceLine)],
    ) -> LocationId {
        let module = module.unwrap_or_else(|| crate::formats::no_module(&mut self.built));
        let place = match chain.split_first() {
            Some((outermost, inlined)) => self.built.place(module, *outermost, inlined),
            None => {
                let row = &self.built.profile.recording.modules[module];
                let name = format!("[{}+{:#x}]", row.bare_name(), row.offset_of(address));
                let instantiation = self.instantiation(&name, "", SourceLine::default());
                self.built.place(module, (instantiation, SourceLine::default()), &[])
            }
        };
        self.built.location(Location { module, address }, place)
    }

    /// As in pprof's own tool, a frame that `drop_frames` fits goes with all that it calls, unless
    /// only such frames are above it.
    fn stack(&mut self, sample: &pb::Sample, steps: &FxHashMap<u64, Step>) -> Result<StackId> {
        ensure!(
            sample.locations.len() <= DEEPEST_STACK,
            "a stack is deeper than the limit of {DEEPEST_STACK} frames"
        );
        let (mut caller, mut has_kept_frame) = (Caller::None(StackEnd::Complete), false);
        for (depth, id) in sample.locations.iter().rev().enumerate() {
            let (location, is_last) =
                match *steps.get(id).context("a sample refers to a location that is not there")? {
                    Step::End(end, _) if depth == 0 => {
                        caller = Caller::None(end);
                        continue;
                    }
                    Step::Frames { pruned: Some(left), .. } if has_kept_frame => (left, true),
                    Step::Frames { location, pruned: Some(_) } | Step::End(_, location) => {
                        (Some(location), false)
                    }
                    Step::Frames { location, pruned: None } => {
                        has_kept_frame = true;
                        (Some(location), false)
                    }
                };
            caller = location.map_or(caller, |location| Caller::Stack(self.built.stack(location, caller)));
            if is_last {
                break;
            }
        }
        Ok(match caller {
            Caller::Stack(stack) => stack,
            Caller::None(_) => {
                let nothing =
                    (self.instantiation("[no stack]", "", SourceLine::default()), SourceLine::default());
                let location = self.location(None, 0, &[nothing]);
                self.built.stack(location, caller)
            }
        })
    }

    fn thread(&mut self, labels: &[pb::Label]) -> Result<ThreadId> {
        let mut thread = Thread::default();
        for label in labels {
            let (key, text) = (self.text(label.key)?.into_owned(), self.text(label.text)?.into_owned());
            let id = u32::try_from(label.number).ok().filter(|id| *id > 0 && label.unit == 0);
            match id {
                _ if key == THREAD_LABEL && label.text != 0 && thread.name.is_empty() => thread.name = text,
                Some(id) if key == ID_LABELS[0] => thread.pid = id,
                Some(id) if key == ID_LABELS[1] => thread.tid = id,
                _ if label.text != 0 => thread.labels.push(Label { key, value: text, unit: None }),
                _ => thread.labels.push(Label {
                    key,
                    value: label.number.to_string(),
                    unit: Some(self.text(label.unit)?.into_owned()),
                }),
            }
        }
        thread.labels.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(self.built.thread(thread))
    }
}
