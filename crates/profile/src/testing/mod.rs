//! Profiles drawn as text, for tests. Each line is a stack from its root down, then its cost:
//!
//! ```text
//! main:3;parse:10;[inlined]next@/usr/include/next.h:7 30 thread=worker at=2.5 samples=3 run=1
//! ```
//!
//! A frame is `NAME[@FILE]:LINE`, with the file `/app/main.c` unless it says otherwise, or a bare
//! name where there is no debug information. A stack that starts with `...` is truncated.
//! `[kernel]NAME` is a function of the kernel, and `[runnable]` and `[blocked]` are waits. `[tail]NAME` has made a
//! tail call.

use crate::model::*;
use std::num::NonZeroU32;

pub fn draw(text: &str) -> Profile {
    let mut profile = Profile::default();
    let metadata = &mut profile.recording.metadata;
    metadata.events.push(EventKind { name: "page-faults".into(), unit: Unit::Occurrences, period: None });
    metadata.runs.push(Usage::default());
    profile.recording.modules.push(Module {
        path: "/app/program".into(),
        executable: true,
        ..Module::default()
    });
    profile.tables.modules.push(DebugInfoStatus::default());
    text.lines().filter(|line| !line.trim().is_empty()).for_each(|line| add_sample(&mut profile, line));
    profile
}

/// Draws a profile of the wall clock, in which runnable threads are told from running ones.
pub fn draw_wall_clock(text: &str) -> Profile {
    let mut profile = draw(text);
    let metadata = &mut profile.recording.metadata;
    metadata.events[EventId(0)] =
        EventKind { name: WALL_CLOCK.into(), unit: Unit::Nanoseconds, period: None };
    metadata.has_runnable_frames = true;
    profile
}

fn intern<Id: From<usize>, Row: PartialEq>(table: &mut Table<Id, Row>, row: Row) -> Id {
    table.position(|known| *known == row).unwrap_or_else(|| table.push_and_get_key(row))
}

fn add_sample(profile: &mut Profile, line: &str) {
    let words: Vec<&str> = line.split_whitespace().collect();
    let option = |name| words.iter().find_map(|word| word.strip_prefix(name));
    let (end, frames) = match words[0].strip_prefix("...;") {
        Some(frames) => (StackEnd::Truncated(Truncation::CopyLimit), frames),
        None => (StackEnd::Complete, words[0]),
    };
    let mut caller = Caller::None(end);
    for chain in Vec::from_iter(frames.split(';')).chunk_by(|_, next| next.starts_with("[inlined]")) {
        let wait = match chain[0] {
            "[runnable]" => Some(Wait::Runnable),
            "[blocked]" => Some(Wait::Call(0)),
            _ => None,
        };
        let module = match wait {
            Some(_) => add_module(profile, ModuleKind::Synthetic(Synthetic::Wait)),
            None if chain[0].starts_with("[kernel]") => add_module(profile, ModuleKind::Kernel),
            None => ModuleId(0),
        };
        let resolved = add_chain(&mut profile.tables, chain);
        let symbol = &mut profile.tables.symbols[resolved.symbol];
        (symbol.module, symbol.kind) = (module, profile.recording.modules[module].kind.frame_kind());
        let location = intern(&mut profile.tables.resolved, resolved);
        let in_code = if resolved.is_tail_call { Address::TailCall } else { Address::Elf };
        let address = wait.map_or(in_code(address::ElfAddress(location.0.into())), Address::Wait);
        intern(&mut profile.recording.locations, Location { module, address });
        caller = Caller::Stack(intern(&mut profile.recording.stacks, Stack { location, caller }));
    }
    let Caller::Stack(stack) = caller else { unreachable!() };
    let name = option("thread=").unwrap_or("main");
    let thread = intern(
        &mut profile.recording.threads,
        Thread { pid: 1, tid: name.len() as u32, name: name.into(), process_name: None },
    );
    let time = (option("at=").unwrap_or("0").parse::<f64>().unwrap() * 1e9) as u64;
    let weight = words[1].parse().unwrap();
    let run = RunId(option("run=").map_or(0, |run| run.parse().unwrap()));
    let runs = &mut profile.recording.metadata.runs;
    runs.resize(runs.len().max(run.0 as usize + 1), Usage::default());
    profile.recording.samples.push(Sample {
        stack,
        time,
        thread,
        event: EventId(0),
        weight,
        count: option("samples=").map_or(1, |count| count.parse().unwrap()),
        run,
        ..Sample::default()
    });
}

fn add_module(profile: &mut Profile, kind: ModuleKind) -> ModuleId {
    let module = intern(&mut profile.recording.modules, Module::of_kind(kind));
    profile.tables.modules.resize(profile.recording.modules.len(), DebugInfoStatus::default());
    profile.recording.metadata.has_kernel_frames |= kind == ModuleKind::Kernel;
    module
}

fn add_chain(tables: &mut SymbolTables, chain: &[&str]) -> ResolvedLocation {
    let mut resolved = None::<ResolvedLocation>;
    for frame in chain {
        let bare = ["[inlined]", "[kernel]", "[tail]"].iter().find_map(|mark| frame.strip_prefix(mark));
        let (instantiation, at) = add_frame(tables, bare.unwrap_or(frame).trim_start_matches("[kernel]"));
        let inlined_at = resolved.map(|caller| CallSite {
            caller: caller.instance,
            at: caller.at,
            discriminator: 0,
            column: None,
        });
        let instance = Instance { instantiation, inlined_at };
        let known = || tables.symbols.position(|symbol| symbol.instances[InstanceId(0)] == instance);
        let symbol = resolved
            .map(|caller| caller.symbol)
            .or_else(known)
            .unwrap_or_else(|| tables.symbols.push_and_get_key(Symbol::default()));
        resolved = Some(ResolvedLocation {
            symbol,
            instance: intern(&mut tables.symbols[symbol].instances, instance),
            at,
            is_tail_call: chain[0].starts_with("[tail]"),
        });
    }
    resolved.unwrap()
}

fn add_frame(tables: &mut SymbolTables, frame: &str) -> (InstantiationId, SourceLine) {
    let with_line = frame.rsplit_once(':').and_then(|(rest, line)| Some((rest, Some(line.parse().ok()?))));
    let (rest, line) = with_line.unwrap_or((frame, None));
    let (name, path) = rest.split_once('@').unwrap_or((rest, "/app/main.c"));
    let file = line.map(|_| {
        intern(
            &mut tables.files,
            SourceFile { path: path.into(), source: Source::Withheld, compiled: Compiled::default() },
        )
    });
    let (name, arguments) = crate::names::split_arguments(name);
    let function = intern(
        &mut tables.functions,
        Function { name: name.into(), declared: SourceLine { file, line: None } },
    );
    let instantiation =
        Instantiation { function, linkage_name: None, arguments: arguments.into(), moved_to: None };
    (
        intern(&mut tables.instantiations, instantiation),
        SourceLine { file, line: line.and_then(NonZeroU32::new) },
    )
}

/// Drawings of a few functions that call and inline one another at random.
pub fn any_drawing() -> impl proptest::strategy::Strategy<Value = String> {
    use proptest::prelude::*;
    let frame = "(a|b|c<1>|c<2>|d@/usr/include/d\\.h):[0-3]";
    let stack = proptest::string::string_regex(&format!(
        r"(\.\.\.;)?{frame}(;(\[inlined\])?{frame}){{0,6}} [1-9][0-9]{{0,3}} at=[0-9]"
    ));
    prop::collection::vec(stack.unwrap(), 1..12).prop_map(|stacks| stacks.join("\n"))
}

/// The same cases on every run, unless `PROPTEST_RNG_SEED` says otherwise.
pub fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random { Config { rng_seed: RngSeed::Fixed(1), ..config } } else { config }
}
