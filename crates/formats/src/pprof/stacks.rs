//! Reading a pprof file's mappings, functions and locations, and building stacks from them.

use super::functions::{Functions, RawFunction};
use super::messages as pb;
use super::pruning::Pruning;
use crate::import::{NO_STACK, no_module};
use anyhow::{Context, Result};
use callsite_profile::address::ProcessAddress;
use callsite_profile::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::num::NonZeroU32;

/// One of the file's functions, and what it means for the stacks that it is on.
struct FunctionEntry {
    raw: RawFunction,
    /// Whether `drop_frames` asks for it to be left out.
    is_dropped: bool,
    /// The end of a stack, if the function's name is the label that callsite exports for one.
    end: Option<StackEnd>,
}

/// One of the file's locations, and what it means for the stacks that it is on.
struct LocationEntry {
    location: LocationId,
    role: Role,
}

#[derive(Clone, Copy)]
enum Role {
    Ordinary,
    /// `drop_frames` matches one of its frames. `outer_frames` holds the frames outside that one, if there are any.
    Dropped {
        outer_frames: Option<LocationId>,
    },
    /// It stands in for the missing callers of a stack that callsite exported.
    End(StackEnd),
}

pub struct StackReader<'a> {
    pub builder: Builder,
    file: &'a pb::Profile,
    functions: Functions,
    /// The locations, by their IDs in the file.
    locations: FxHashMap<u64, LocationEntry>,
}

fn line_number(line: i64) -> Option<NonZeroU32> {
    u32::try_from(line).ok().and_then(NonZeroU32::new)
}

impl<'a> StackReader<'a> {
    /// Adds all the file's mappings and locations to `builder`.
    pub fn new(file: &'a pb::Profile, mut builder: Builder) -> Result<Self> {
        let entries = read_functions(file, &mut builder)?;
        let modules = read_mappings(file, &mut builder)?;
        let functions = Functions::new(entries.values().map(|entry| &entry.raw));
        let mut reader = Self { builder, file, functions, locations: FxHashMap::default() };
        reader.read_locations(&entries, &modules)?;
        Ok(reader)
    }

    fn read_locations(
        &mut self,
        functions: &FxHashMap<u64, FunctionEntry>,
        modules: &FxHashMap<u64, ModuleId>,
    ) -> Result<()> {
        let mut instantiations = FxHashMap::default();
        for location in &self.file.locations {
            let module =
                modules.get(&location.mapping).copied().unwrap_or_else(|| no_module(&mut self.builder));
            let (mut chain, mut first_dropped, mut end) = (Vec::new(), None, None);
            for line in location.lines.iter().rev() {
                let function = functions
                    .get(&line.function)
                    .context("a location refers to a function that is not there")?;
                let instantiation = *instantiations.entry((line.function, module)).or_insert_with(|| {
                    self.functions.instantiation(&mut self.builder, &function.raw, module)
                });
                if function.is_dropped && first_dropped.is_none() {
                    first_dropped = Some(chain.len());
                }
                end = function.end;
                let at = SourceLine { file: function.raw.declared.file, line: line_number(line.line) };
                chain.push((instantiation, at));
            }
            let whole = self.add_location(module, location.address, &chain);
            let role = match (end, first_dropped) {
                (Some(end), _) => Role::End(end),
                (None, None) => Role::Ordinary,
                (None, Some(0)) => Role::Dropped { outer_frames: None },
                (None, Some(index)) => Role::Dropped {
                    outer_frames: Some(self.add_location(module, location.address, &chain[..index])),
                },
            };
            self.locations.insert(location.id, LocationEntry { location: whole, role });
        }
        Ok(())
    }

    /// Adds a location whose `chain` goes from its symbol inwards. If that is empty, the address gives it its name.
    fn add_location(
        &mut self,
        module: ModuleId,
        address: u64,
        chain: &[(InstantiationId, SourceLine)],
    ) -> LocationId {
        let address = if address == 0 { Address::None } else { Address::Process(ProcessAddress(address)) };
        let resolved = match chain.split_first() {
            Some((outermost, inlined)) => self.builder.resolved_location(module, *outermost, inlined),
            None => {
                let row = &self.builder.profile.recording.modules[module];
                let name = format!("[{}+{:#x}]", row.bare_name(), row.offset_of(address).0);
                let frame = self.placeholder(name, module);
                self.builder.resolved_location(module, frame, &[])
            }
        };
        self.builder.location(Location { module, address }, resolved)
    }

    /// Makes a frame for code that the file has no name for.
    fn placeholder(&mut self, name: String, module: ModuleId) -> (InstantiationId, SourceLine) {
        let function = RawFunction { name, ..RawFunction::default() };
        (self.functions.instantiation(&mut self.builder, &function, module), SourceLine::default())
    }

    /// Adds the stack of a sample. As in `go tool pprof`, a frame that `drop_frames` matches is left out with all that
    /// it calls, unless all of its callers match too.
    pub fn stack(&mut self, sample: &pb::Sample) -> Result<StackId> {
        let (mut caller, mut has_ordinary_caller) = (Caller::None(StackEnd::Complete), false);
        for (depth, id) in sample.locations.iter().rev().enumerate() {
            let entry = self.locations.get(id).context("a sample refers to a location that is not there")?;
            match entry.role {
                Role::End(end) if depth == 0 => {
                    caller = Caller::None(end);
                    continue;
                }
                Role::Dropped { outer_frames } if has_ordinary_caller => {
                    if let Some(location) = outer_frames {
                        caller = Caller::Stack(self.builder.stack(location, caller));
                    }
                    break;
                }
                Role::Ordinary => has_ordinary_caller = true,
                Role::End(_) | Role::Dropped { .. } => {}
            }
            caller = Caller::Stack(self.builder.stack(entry.location, caller));
        }
        if let Caller::Stack(stack) = caller {
            return Ok(stack);
        }
        let module = no_module(&mut self.builder);
        let frame = self.placeholder(NO_STACK.to_owned(), module);
        let location = self.add_location(module, 0, &[frame]);
        Ok(self.builder.stack(location, caller))
    }
}

/// Returns the functions, by their IDs in the file.
fn read_functions(file: &pb::Profile, builder: &mut Builder) -> Result<FxHashMap<u64, FunctionEntry>> {
    let (pruning, warning) = Pruning::of(file)?;
    builder.profile.recording.metadata.notes.extend(warning);
    let mut entries = FxHashMap::default();
    for function in &file.functions {
        let (name, path) = (file.text(function.name)?, file.text(function.file)?);
        let source_file = if path.is_empty() { None } else { Some(builder.file(&path, Source::NotOpened)) };
        let entry = FunctionEntry {
            is_dropped: pruning.drops(&name),
            end: StackEnd::labelled(&name),
            raw: RawFunction {
                name: name.into_owned(),
                system_name: file.text(function.system_name)?.into_owned(),
                declared: SourceLine { file: source_file, line: line_number(function.start_line) },
            },
        };
        entries.insert(function.id, entry);
    }
    Ok(entries)
}

/// Adds a module for each mapping, and returns the modules by the IDs of their mappings.
fn read_mappings(file: &pb::Profile, builder: &mut Builder) -> Result<FxHashMap<u64, ModuleId>> {
    let (mut with_names, mut without_names) = (FxHashSet::default(), FxHashSet::default());
    for location in &file.locations {
        let mappings = if location.lines.is_empty() { &mut without_names } else { &mut with_names };
        mappings.insert(location.mapping);
    }
    let mut modules = FxHashMap::default();
    for (index, mapping) in file.mappings.iter().enumerate() {
        let (path, build_id) = (file.text(mapping.file)?, file.text(mapping.build_id)?);
        let is_named = with_names.contains(&mapping.id) || !without_names.contains(&mapping.id);
        let module = Module {
            build_id: (!build_id.is_empty()).then(|| build_id.into_owned()),
            // By pprof's convention, the first mapping is the program's.
            executable: index == 0,
            unreadable: (!is_named).then(|| "the pprof file has no names for it".to_owned()),
            is_mapped: true,
            code: Some(Segment {
                address: mapping.start,
                offset: mapping.offset,
                size: mapping.limit.saturating_sub(mapping.start),
            }),
            ..if path.is_empty() { Module::of_kind(ModuleKind::NotGiven) } else { Module::from_path(path) }
        };
        let status = DebugInfoStatus { is_named_by_profile: is_named, ..DebugInfoStatus::default() };
        modules.insert(mapping.id, builder.module(module, status));
    }
    Ok(modules)
}
