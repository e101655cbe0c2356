//! Joining profiles into one. Each input keeps its own runs. Symbols and functions that no stack uses are dropped.

use super::metadata::SEVERAL_FORMATS;
use super::*;
use anyhow::{Result, ensure};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::BuildHasher;

#[derive(Default)]
struct Merger {
    built: Builder,
    /// Functions without a declaration are the same only within one module, so their key includes the module. The
    /// number separates functions that one input keeps apart although their keys are equal, such as overloads.
    functions: FxHashMap<(Function, Option<ModuleId>, usize), FunctionId>,
    /// The symbols that have machine code, by module, entry address and `jit_identity`.
    symbols: FxHashMap<(ModuleId, u64, u64), SymbolId>,
    files_that_differ: Vec<String>,
}

/// One input profile, with the IDs that its rows have got in the merged profile.
struct Input<'a> {
    merger: &'a mut Merger,
    tables: &'a SymbolTables,
    modules: Table<ModuleId, ModuleId>,
    files: Table<FileId, FileId>,
    functions: FxHashMap<FunctionId, FunctionId>,
    /// The merged functions that some function of this input already maps to.
    taken: FxHashSet<FunctionId>,
}

pub fn merge(profiles: impl IntoIterator<Item = Result<Profile>>) -> Result<Profile> {
    let mut merger = Merger::default();
    for profile in profiles {
        let mut profile = profile?;
        align_units(&mut merger.built.profile.recording, &mut profile.recording)?;
        merger.add(&profile)?;
    }
    let mut profile = merger.built.profile;
    profile.recording.metadata.notes.extend(merger.files_that_differ.first().map(|path| {
        format!("The merged profiles have different source for {path}, so their lines do not match. The first is shown.")
    }));
    profile.recording.validate()?;
    Ok(profile)
}

/// Adds an input's metadata to `all`, and returns the ID that each of its events has there.
fn add_metadata(all: &mut Metadata, metadata: &Metadata) -> Result<Table<EventId, EventId>> {
    if all.runs.is_empty() {
        *all = metadata.clone();
        return Ok(metadata.events.keys().collect());
    }
    let mut events = Table::new();
    for event in &metadata.events {
        let id = all.events.position(|known| crate::names::is_same_event(&known.name, &event.name));
        let id = id.unwrap_or_else(|| all.events.push_and_get_key(event.clone()));
        ensure!(all.events[id].unit == event.unit, "the inputs count `{}` in different units", event.name);
        if all.events[id].period != event.period {
            all.events[id].period = None;
        }
        events.push(id);
    }
    let reported = all.default_event.unwrap_or_default();
    if !events.raw.contains(&reported) {
        let [first, other] =
            [&all.events[reported], &metadata.events[metadata.default_event.unwrap_or_default()]]
                .map(|event| &event.name);
        let note = format!(
            "An input has no `{first}`, and is left out of reports on it. `--event {other}` shows that input."
        );
        if !all.notes.contains(&note) {
            all.notes.push(note);
        }
    }
    all.runs.extend(metadata.runs.iter().copied());
    all.losses = all.losses.and(metadata.losses);
    let new_notes = Vec::from_iter(metadata.notes.iter().filter(|note| !all.notes.contains(note)).cloned());
    all.notes.extend(new_notes);
    all.stack_size = all.stack_size.max(metadata.stack_size);
    all.source_withheld |= metadata.source_withheld;
    all.is_traced &= metadata.is_traced;
    all.has_kernel_frames &= metadata.has_kernel_frames;
    all.has_runnable_frames &= metadata.has_runnable_frames;
    all.traced_system_nanoseconds = all
        .traced_system_nanoseconds
        .into_iter()
        .chain(metadata.traced_system_nanoseconds)
        .reduce(u64::saturating_add);
    all.branches = all.branches.into_iter().chain(metadata.branches).reduce(BranchSampling::and);
    all.heap = all.heap.take().into_iter().chain(metadata.heap.clone()).reduce(HeapSampling::and);
    all.script_frames = all.script_frames.take().max(metadata.script_frames.clone());
    all.is_unfinished |= metadata.is_unfinished;
    // The runs of two series that are merged in the same order on both sides still belong together.
    all.series = all.series.zip(metadata.series).map(|(first, second)| first.rotate_right(1) ^ second);
    all.lacks_times |= metadata.lacks_times;
    all.lacks_sample_counts |= metadata.lacks_sample_counts;
    all.started = all.started.into_iter().chain(metadata.started).min();
    if all.format != metadata.format {
        all.format = Some(SEVERAL_FORMATS.to_owned());
    }
    Ok(events)
}

impl Merger {
    fn add(&mut self, Profile { recording, tables }: &Profile) -> Result<()> {
        let first_run = self.built.profile.recording.metadata.runs.len();
        let events = add_metadata(&mut self.built.profile.recording.metadata, &recording.metadata)?;
        let threads: Table<ThreadId, _> =
            recording.threads.iter().map(|thread| self.built.thread(thread.clone())).collect();
        let label_sets: Table<LabelSetId, _> =
            recording.label_sets.iter().map(|labels| self.built.label_set(labels.clone())).collect();
        let modules = recording.modules.iter().zip(&tables.modules);
        let modules = modules
            .map(|(module, debug_status)| self.built.module(module.clone(), debug_status.clone()))
            .collect();
        let files = tables.files.iter().map(|file| self.file(file)).collect();
        let (functions, taken) = Default::default();
        let mut input = Input { merger: self, tables, modules, files, functions, taken };

        let locations =
            recording.locations.iter_enumerated().map(|(id, location)| input.location(id, *location));
        let locations: Table<LocationId, _> = locations.collect();
        let remarks = Vec::from_iter(
            tables.remarks.iter().map(|remark| Remark { at: input.line(remark.at), ..remark.clone() }),
        );
        let mut stacks = Table::<StackId, StackId>::new();
        for stack in &recording.stacks {
            let caller = if let Caller::Stack(caller) = stack.caller {
                Caller::Stack(stacks[caller])
            } else {
                stack.caller
            };
            stacks.push(self.built.stack(locations[stack.location], caller));
        }
        let all = &mut self.built.profile;
        all.recording.samples.extend(recording.samples.iter().map(|sample| Sample {
            stack: stacks[sample.stack],
            thread: threads[sample.thread],
            labels: sample.labels.and_then(|set| label_sets[set]),
            event: events[sample.event],
            run: RunId::from(first_run + usize::from(sample.run)),
            ..sample
        }));
        for mut row in recording.heap.iter().copied() {
            row.run = RunId::from(first_run + usize::from(row.run));
            if let Some((stack, thread)) = row.change.origin_mut() {
                (*stack, *thread) = (stacks[*stack], threads[*thread]);
            }
            all.recording.heap.push(row);
        }
        let branches = recording.branches.iter();
        all.recording
            .branches
            .extend(branches.map(|(range, count)| (range.map(|end| locations[end]), count)));
        let key = |remark: &Remark| (remark.at, remark.pass.clone(), remark.kind, remark.text.clone());
        all.tables.remarks.extend(remarks);
        all.tables.remarks.sort_by_cached_key(key);
        all.tables.remarks.dedup_by_key(|remark| key(remark));
        Ok(())
    }

    fn file(&mut self, file: &SourceFile) -> FileId {
        let id = self.built.file(&file.path, Source::NotSampled);
        let compiled = &mut self.built.profile.tables.files[id].compiled;
        *compiled = Compiled {
            md5: compiled.md5.or(file.compiled.md5),
            binary: compiled.binary.or(file.compiled.binary),
        };
        match (&mut self.built.profile.tables.files[id].source, &file.source) {
            (Source::Text { text, .. }, Source::Text { text: other, .. }) if text != other => {
                self.files_that_differ.push(file.path.clone());
            }
            (Source::Text { .. }, _) | (_, Source::NotSampled) => {}
            (known, source) => source.clone_into(known),
        }
        id
    }
}

impl Input<'_> {
    fn line(&self, at: SourceLine) -> SourceLine {
        SourceLine { file: at.file.map(|file| self.files[file]), ..at }
    }

    fn instantiation(&mut self, id: InstantiationId, module: ModuleId) -> InstantiationId {
        let row = &self.tables.instantiations[id];
        let function = self.function(row.function, module);
        self.merger.built.instantiation(Instantiation { function, ..row.clone() })
    }

    fn function(&mut self, id: FunctionId, module: ModuleId) -> FunctionId {
        if let Some(merged) = self.functions.get(&id) {
            return *merged;
        }
        let Function { name, declared } = &self.tables.functions[id];
        let function = Function { name: name.clone(), declared: self.line(*declared) };
        let scope = declared.file.is_none().then_some(module);
        let Merger { functions, built, .. } = &mut *self.merger;
        let mut number = 0;
        loop {
            let entry = functions.entry((function.clone(), scope, number));
            let merged =
                *entry.or_insert_with(|| built.profile.tables.functions.push_and_get_key(function.clone()));
            if self.taken.insert(merged) {
                self.functions.insert(id, merged);
                return merged;
            }
            number += 1;
        }
    }

    fn location(&mut self, id: LocationId, location: Location) -> LocationId {
        let (tables, module) = (self.tables, self.modules[location.module]);
        let resolved = tables.resolved[id];
        let symbol = &tables.symbols[resolved.symbol];
        let resolved = match symbol.pieces.first() {
            Some(entry) => ResolvedLocation {
                symbol: self.symbol(symbol, module, entry.address, resolved.instance),
                at: self.line(resolved.at),
                ..resolved
            },
            None => {
                let steps = tables
                    .chain(id)
                    .map(|frame| (self.instantiation(frame.instantiation, module), self.line(frame.at)));
                let mut steps = Vec::from_iter(steps);
                steps.reverse();
                let merged = self.merger.built.resolved_location(module, steps[0], &steps[1..]);
                ResolvedLocation { is_tail_call: resolved.is_tail_call, ..merged }
            }
        };
        // The merged profile has no table of script functions, and needs none.
        let is_interpreted = matches!(location.address, Address::Interpreted { .. });
        let address = if is_interpreted { Address::None } else { location.address };
        self.merger.built.location(Location { module, address }, resolved)
    }

    /// Returns the merged symbol. One from an earlier input is reused only if it has `instance`, because a damaged file
    /// may claim to have the same module with different symbols.
    fn symbol(&mut self, symbol: &Symbol, module: ModuleId, entry: u64, instance: InstanceId) -> SymbolId {
        let (symbols, key) =
            (&self.merger.built.profile.tables.symbols, (module, entry, jit_identity(symbol)));
        if let Some(known) =
            self.merger.symbols.get(&key).filter(|known| symbols[**known].instances.get(instance).is_some())
        {
            return *known;
        }
        let mut symbol = Symbol { module, ..symbol.clone() };
        for span in symbol.pieces.iter_mut().flat_map(|piece| &mut piece.spans) {
            span.at = self.line(span.at);
        }
        for instance in &mut symbol.instances {
            instance.instantiation = self.instantiation(instance.instantiation, module);
            if let Some(site) = &mut instance.inlined_at {
                site.at = self.line(site.at);
            }
        }
        let id = self.merger.built.profile.tables.symbols.push_and_get_key(symbol);
        self.merger.symbols.insert(key, id);
        id
    }
}

/// A hash that tells apart the pieces of JIT code that had the same address. It is 0 for other code.
fn jit_identity(symbol: &Symbol) -> u64 {
    let jit_code = symbol.pieces.first().filter(|_| symbol.kind == FrameKind::Jit);
    jit_code.map_or(0, |piece| FxBuildHasher.hash_one((&symbol.linkage_name, &piece.code)))
}
