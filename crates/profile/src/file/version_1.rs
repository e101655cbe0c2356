//! Migrating a profile of format version 1.
//!
//! That version stored a location's address as a bare number, told kinds of module apart by their paths, and kept
//! labels on threads, with one thread for each combination of labels. It was written only on x86-64. The row types
//! here are frozen copies of the three that have changed since.

use super::chunk::Chunk;
use super::tag;
use crate::model::address::{ElfAddress, FileOffset, ProcessAddress};
use crate::model::{
    Address, Architecture, Builder, CpuMode, EventId, Label, Location, Metadata, Module, ModuleId,
    ModuleKind, Recording, RunId, Samples, StackId, Synthetic, Table, Thread, ThreadId, Wait,
};
use anyhow::{Context, Result, ensure};
use serde::Deserialize;

#[derive(Deserialize)]
struct OldThread {
    pid: u32,
    tid: u32,
    name: String,
    #[serde(default)]
    labels: Vec<Label>,
}

#[derive(Deserialize)]
struct OldLocation {
    module: ModuleId,
    address: u64,
}

#[derive(Deserialize)]
struct OldSamples {
    stack: Vec<StackId>,
    time_step: Vec<i64>,
    thread: Vec<ThreadId>,
    event: Vec<EventId>,
    weight: Vec<u64>,
    count: Vec<u64>,
    run: Vec<RunId>,
    last_time: u64,
}

/// The tables whose rows differ from today's. They are converted once the whole file has been read.
#[derive(Default)]
pub struct OldTables {
    threads: Vec<OldThread>,
    locations: Vec<OldLocation>,
    samples: Vec<OldSamples>,
}

impl OldTables {
    /// Reads a chunk if it belongs to one of these tables, and returns whether it did.
    pub fn read(&mut self, chunk: &Chunk) -> Result<bool> {
        match chunk.tag {
            tag::THREADS => self.threads.append(&mut chunk.rows()?),
            tag::LOCATIONS => self.locations.append(&mut chunk.rows()?),
            tag::SAMPLES => self.samples.append(&mut chunk.rows()?),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Completes a recording that has been given all the other chunks.
    pub fn migrate(self, recording: &mut Recording) -> Result<()> {
        recording.modules.iter_mut().for_each(migrate_module);
        for OldLocation { module, address } in self.locations {
            let row = recording.modules.get(module).context("a location has no module")?;
            recording.locations.push(Location { module, address: typed_address(row, address) });
        }

        let (mut builder, mut threads) = (Builder::default(), Table::<ThreadId, _>::new());
        for OldThread { pid, tid, name, labels } in self.threads {
            threads.push((
                builder.thread(Thread { pid, tid, name, process_name: None }),
                builder.label_set(labels),
            ));
        }
        recording.threads = builder.profile.recording.threads;
        recording.label_sets = builder.profile.recording.label_sets;

        let modes: Table<ModuleId, _> =
            recording.modules.iter().map(|module| cpu_mode(&recording.metadata, module)).collect();
        let mode_of = |stack: &StackId| {
            let location = recording.locations.get(recording.stacks.get(*stack)?.location)?;
            Some(modes[location.module])
        };
        for OldSamples { stack, time_step, thread, event, weight, count, run, last_time } in self.samples {
            let renumbered = thread.iter().map(|old| threads.get(*old).copied());
            let (thread, mut labels): (_, Vec<_>) =
                renumbered.collect::<Option<_>>().context("a sample has no thread")?;
            labels.truncate(labels.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
            let cpu_mode =
                stack.iter().map(mode_of).collect::<Option<_>>().context("a sample has no stack")?;
            let samples =
                Samples { stack, time_step, thread, event, weight, count, run, labels, cpu_mode, last_time };
            ensure!(samples.columns_agree(), "the columns of its samples differ in length");
            recording.samples.append(samples);
        }
        Ok(())
    }
}

fn migrate_module(module: &mut Module) {
    let is_kernel =
        module.unreadable.as_ref().is_some_and(|cause| cause.starts_with("it is part of a kernel"));
    module.kind = if is_kernel { ModuleKind::Kernel } else { ModuleKind::from_path(&module.path) };
    if matches!(module.kind, ModuleKind::File | ModuleKind::Vdso)
        && module.unreadable.is_none()
        && !module.is_mapped
    {
        module.architecture = Some(Architecture::X86_64);
    }
}

fn typed_address(module: &Module, number: u64) -> Address {
    match module.kind {
        _ if module.is_mapped => Address::Process(ProcessAddress(number)),
        _ if module.unreadable.is_some() => Address::Offset(FileOffset(number)),
        ModuleKind::Synthetic(Synthetic::Wait) => Address::Wait(match number {
            0 => Wait::PageFault,
            1 => Wait::Stopped,
            _ => Wait::Call((number - 2) as u32),
        }),
        _ if number == 0 => Address::None,
        ModuleKind::File | ModuleKind::Vdso => Address::Elf(ElfAddress(number)),
        ModuleKind::Jit | ModuleKind::NotGiven => Address::Process(ProcessAddress(number)),
        ModuleKind::Kernel | ModuleKind::Interpreted | ModuleKind::Region | ModuleKind::Synthetic(_) => {
            Address::Offset(FileOffset(number))
        }
    }
}

/// The mode of a sample whose innermost frame is in `module`. A sample of perf events has a kernel frame on top exactly
/// if it was taken in the kernel. Other sources may leave kernel frames out.
fn cpu_mode(metadata: &Metadata, module: &Module) -> CpuMode {
    let is_from_perf_events =
        !metadata.is_traced && metadata.format.as_deref().is_none_or(|format| format == "perf.data");
    match module.kind {
        ModuleKind::Kernel => CpuMode::Kernel,
        _ if is_from_perf_events => CpuMode::User,
        _ => CpuMode::Unknown,
    }
}
