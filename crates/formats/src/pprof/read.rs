//! From a pprof file to a profile. Each sample type becomes an event.

use super::functions::{Functions, Written};
use super::limits::decode;
use super::pruning::Pruning;
use super::{ID_LABELS, SAMPLES, THREAD_LABEL, differences, messages as pb, units};
use crate::import::{NO_STACK, no_module};
use anyhow::{Context, Result, bail};
use callsite_profile::address::ProcessAddress;
use callsite_profile::*;

use rustc_hash::{FxHashMap, FxHashSet};
use std::num::NonZeroU32;

/// A smaller divisor of all times is chance.
const SHORTEST_PERIOD: u64 = 10_000;

struct Reader<'a> {
    file: &'a pb::Profile,
    built: Builder,
    functions: Functions,
}

pub fn read(bytes: &[u8]) -> Result<Profile> {
    let mut file = decode(bytes)?;
    differences::cancel_out(&mut file)?;
    let mut reader = Reader { file: &file, built: Builder::default(), functions: Functions::default() };
    let scales = reader.metadata()?;
    let locations = reader.locations()?;
    let (counts, events) = (reader.counts(), &reader.built.profile.recording.metadata.events);
    let clock = events.iter().position(|event| event.unit == Unit::Nanoseconds && event.period.is_some());
    let clock =
        clock.and_then(|index| Some((index, i64::try_from(events.raw[index].period? / scales[index]).ok()?)));
    let counts_samples = counts.is_some_and(|index| events.raw[index].name.contains("sample"));
    let metadata = &mut reader.built.profile.recording.metadata;
    let columns = differences::split_events(&file, metadata);
    let is_difference = file.samples.iter().flat_map(|sample| &sample.values).any(|value| *value < 0);
    metadata.lacks_sample_counts = is_difference || !counts_samples && clock.is_none();
    let mut threads = FxHashMap::default();
    for sample in &file.samples {
        file.check(sample)?;
        let stack = reader.stack(sample, &locations)?;
        let (thread, labels) = match threads.get(&sample.labels) {
            Some(known) => *known,
            None => *threads.entry(&sample.labels).or_insert(reader.thread_and_labels(&sample.labels)?),
        };
        let by_period = || clock.map(|(index, period)| sample.values[index] / period);
        let count =
            counts.map(|index| sample.values[index]).or_else(by_period).unwrap_or(1).unsigned_abs().max(1);
        for ((value, scale), column) in sample.values.iter().zip(&scales).zip(&columns) {
            let event = match value.signum() {
                0 => continue,
                1 => column.positive,
                _ => column.negative,
            };
            let weight = value.unsigned_abs().checked_mul(*scale).context("its costs overflow")?;
            let sample = Sample { stack, thread, labels, event, weight, count, ..Sample::default() };
            reader.built.profile.recording.samples.push(sample);
        }
    }
    Ok(reader.built.profile)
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

impl Reader<'_> {
    /// Returns what each sample type's values are multiplied by.
    fn metadata(&mut self) -> Result<Vec<u64>> {
        let file = self.file;
        let mut extras = PprofExtras {
            period: file.period,
            period_type: file.period_type.as_ref().map(|each| file.value_type(each)).transpose()?,
            comments: file
                .comments
                .iter()
                .map(|index| Ok(self.file.text(*index)?.into_owned()))
                .collect::<Result<_>>()?,
            units: Vec::new(),
        };
        let (mut events, mut scales) = (Table::<EventId, EventKind>::new(), Vec::new());
        for each in &file.sample_types {
            let (mut name, stated) = file.value_type(each)?;
            if events.iter().any(|event| event.name == name) {
                name = format!("{name}#{}", events.len() + 1);
            }
            let (unit, scale) = units::meaning(&stated).unwrap_or_else(|| {
                extras.units.extend((stated != SAMPLES.1).then(|| (name.clone(), stated.clone())));
                (Unit::Occurrences, 1)
            });
            let period = (file.period_type == Some(*each) && file.period > 0)
                .then(|| self.true_period(scales.len(), unit))
                .flatten();
            events.push(EventKind {
                name,
                unit,
                period: period.and_then(|period| period.checked_mul(scale)),
            });
            scales.push(scale);
        }
        let default = self.file.text(file.default_sample_type)?;
        self.built.profile.recording.metadata = Metadata {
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
            ..Metadata::default()
        };
        Ok(scales)
    }

    /// Nothing binds the values to the stated period, and Pyroscope's is one second whatever it was.
    fn true_period(&self, column: usize, unit: Unit) -> Option<u64> {
        let values =
            self.file.samples.iter().filter_map(|sample| Some(sample.values.get(column)?.unsigned_abs()));
        match unit == Unit::Nanoseconds && self.counts().is_none() {
            true => Some(values.fold(self.file.period as u64, units::common_divisor))
                .filter(|divisor| *divisor >= SHORTEST_PERIOD.min(self.file.period as u64)),
            false => Some(self.file.period as u64),
        }
    }

    /// The sample type that says how many samples a row stands for. By convention that is a first one which is a
    /// count, but a heap profile has estimates there.
    fn counts(&self) -> Option<usize> {
        let mut types =
            self.file.sample_types.iter().map(|each| self.file.value_type(each).unwrap_or_default());
        let counts_samples = |(name, unit): (String, String)| unit == SAMPLES.1 && !name.ends_with("objects");
        let named = types.clone().position(|(name, unit)| (&*name, &*unit) == SAMPLES);
        named.or(types.next().is_some_and(counts_samples).then_some(0))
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
            let text = |index| {
                self.file.text(index).map(|text| Some(text.into_owned()).filter(|text| !text.is_empty()))
            };
            let is_named = named.contains(&mapping.id) || !nameless.contains(&mapping.id);
            let module = Module {
                build_id: text(mapping.build_id)?,
                executable: index == 0,
                unreadable: (!is_named).then(|| "the pprof file has no names for it".to_owned()),
                is_mapped: true,
                code: Some(Segment {
                    address: mapping.start,
                    offset: mapping.offset,
                    size: mapping.limit.saturating_sub(mapping.start),
                }),
                ..text(mapping.file)?.map_or(Module::of_kind(ModuleKind::NotGiven), Module::from_path)
            };
            modules.insert(
                mapping.id,
                self.built.module(
                    module,
                    DebugInfoStatus { is_named_by_profile: is_named, ..DebugInfoStatus::default() },
                ),
            );
        }
        Ok(modules)
    }

    /// For code that the file has no name for.
    fn stand_in(&mut self, name: String, module: ModuleId) -> (InstantiationId, SourceLine) {
        (
            self.functions.instantiation(&mut self.built, &Written { name, ..Written::default() }, module),
            SourceLine::default(),
        )
    }

    fn locations(&mut self) -> Result<FxHashMap<u64, Step>> {
        let (pruning, note) = Pruning::of(self.file)?;
        self.built.profile.recording.metadata.notes.extend(note);
        let mut functions = FxHashMap::default();
        for function in &self.file.functions {
            let (name, path) = (self.file.text(function.name)?, self.file.text(function.file)?);
            let file = (!path.is_empty()).then(|| self.built.file(&path, Source::NotOpened));
            let declared = SourceLine { file, line: line_number(function.start_line) };
            let (is_dropped, label) = (pruning.drops(&name), StackEnd::labelled(&name));
            let written = Written {
                name: name.into_owned(),
                system_name: self.file.text(function.system_name)?.into_owned(),
                declared,
            };
            functions.insert(function.id, (written, is_dropped, label));
        }
        self.functions = Functions::new(functions.values().map(|(written, ..)| written));

        let (modules, mut steps, mut instantiations) =
            (self.modules()?, FxHashMap::default(), FxHashMap::default());
        for location in &self.file.locations {
            let module =
                modules.get(&location.mapping).copied().unwrap_or_else(|| no_module(&mut self.built));
            let (mut chain, mut first_dropped, mut end) = (Vec::new(), None, None);
            for line in location.lines.iter().rev() {
                let Some((written, is_dropped, label)) = functions.get(&line.function) else {
                    bail!("a location refers to a function that is not there");
                };
                let new = || self.functions.instantiation(&mut self.built, written, module);
                let (instantiation, file) = (
                    *instantiations.entry((line.function, module)).or_insert_with(new),
                    written.declared.file,
                );
                (first_dropped, end) = (first_dropped.or(is_dropped.then_some(chain.len())), *label);
                chain.push((instantiation, SourceLine { file, line: line_number(line.line) }));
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
        module: ModuleId,
        address: u64,
        chain: &[(InstantiationId, SourceLine)],
    ) -> LocationId {
        let address = if address == 0 { Address::None } else { Address::Process(ProcessAddress(address)) };
        let place = match chain.split_first() {
            Some((outermost, inlined)) => self.built.place(module, *outermost, inlined),
            None => {
                let row = &self.built.profile.recording.modules[module];
                let name = format!("[{}+{:#x}]", row.bare_name(), row.offset_of(address).0);
                let frame = self.stand_in(name, module);
                self.built.place(module, frame, &[])
            }
        };
        self.built.location(Location { module, address }, place)
    }

    /// As in pprof's own tool, a frame that `drop_frames` fits goes with all that it calls, unless
    /// only such frames are above it.
    fn stack(&mut self, sample: &pb::Sample, steps: &FxHashMap<u64, Step>) -> Result<StackId> {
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
                let module = no_module(&mut self.built);
                let nothing = self.stand_in(NO_STACK.to_owned(), module);
                let location = self.location(module, 0, &[nothing]);
                self.built.stack(location, caller)
            }
        })
    }

    /// Separates the labels that name a sample's thread from its other labels.
    fn thread_and_labels(&mut self, labels: &[pb::Label]) -> Result<(ThreadId, Option<LabelSetId>)> {
        let (mut thread, mut others) = (Thread::default(), Vec::new());
        for label in labels {
            let (key, text) =
                (self.file.text(label.key)?.into_owned(), self.file.text(label.text)?.into_owned());
            let id = u32::try_from(label.number).ok().filter(|id| *id > 0 && label.unit == 0);
            match id {
                _ if key == THREAD_LABEL && label.text != 0 && thread.name.is_empty() => thread.name = text,
                Some(id) if key == ID_LABELS[0] => thread.pid = id,
                Some(id) if key == ID_LABELS[1] => thread.tid = id,
                _ if label.text != 0 => others.push(Label { key, value: text, unit: None }),
                _ => others.push(Label {
                    key,
                    value: label.number.to_string(),
                    unit: Some(self.file.text(label.unit)?.into_owned()),
                }),
            }
        }
        Ok((self.built.thread(thread), self.built.label_set(others)))
    }
}
