use super::*;
use crate::testing::{Program, SOURCE, line_of};
use crate::{Elf, Lookup};
use callsite_profile::address::{ElfAddress, FileOffset, ProcessAddress};
use callsite_profile::{Architecture, Caller, EventKind, Profile, Recording, Source, Stack, StackEnd, Unit};
use std::collections::BTreeSet;

const MODULE: ModuleId = ModuleId(0);

fn module_of(elf: &Elf) -> Module {
    Module {
        path: elf.path().display().to_string(),
        architecture: Some(elf.architecture()),
        build_id: elf.build_id().map(hex::encode),
        stamp: elf.stamp(),
        code: elf.code_segment(),
        ..Module::default()
    }
}

fn locations(addresses: impl IntoIterator<Item = Address>) -> Vec<Location> {
    addresses.into_iter().map(|address| Location { module: MODULE, address }).collect()
}

fn elf_locations(addresses: impl IntoIterator<Item = u64>) -> Vec<Location> {
    locations(addresses.into_iter().map(ElfAddress).map(Address::Elf))
}

/// A symbolizer that has been given the program as its only module.
fn symbolizer_for(program: &Program, source_search: SourceSearch) -> Symbolizer {
    let binary = program.binary();
    let module =
        (module_of(binary.elf()), SymbolSource { binary: Some(Arc::new(binary)), ..SymbolSource::default() });
    let mut symbolizer = Symbolizer::new(source_search);
    symbolizer.add(Batch { modules: vec![module], ..Batch::default() });
    symbolizer
}

fn symbolize(mut symbolizer: Symbolizer, locations: Vec<Location>) -> SymbolTables {
    symbolizer.add(Batch { locations, ..Batch::default() });
    symbolizer.finish()
}

/// Each location's chain from the innermost function outwards, as in `inner:3 outer:7`.
fn chains(tables: &SymbolTables) -> Vec<String> {
    let chain = |location| {
        let frames = tables.chain(location).map(|frame| {
            let line = frame.at.line.map(|line| format!(":{line}")).unwrap_or_default();
            format!("{}{line}", tables.functions[frame.function].name)
        });
        Vec::from_iter(frames).join(" ")
    };
    tables.resolved.keys().map(chain).collect()
}

fn inlined_chain() -> String {
    format!("store_square:{} squares:{}", line_of("n * n"), line_of("store_square(i)"))
}

/// A recording with one stack for each location.
fn recording(module: Module, locations: Vec<Location>) -> Recording {
    let locations = Table::<LocationId, _>::from(locations);
    let stacks = locations
        .keys()
        .map(|location| Stack { location, caller: Caller::None(StackEnd::Complete) })
        .collect();
    let mut recording = Recording { modules: vec![module].into(), locations, stacks, ..Recording::default() };
    recording.metadata.events.push(EventKind {
        name: "cpu-clock".into(),
        unit: Unit::Nanoseconds,
        period: None,
    });
    recording
}

fn source_of_program(tables: &SymbolTables) -> &Source {
    &tables.files.iter().find(|file| file.path.ends_with("/program.c")).unwrap().source
}

#[test]
fn an_address_gets_its_chain_and_its_source() {
    let program = Program::build();
    let symbolizer = symbolizer_for(&program, SourceSearch::default());
    let tables = symbolize(symbolizer, elf_locations(program.function("squares").chain([0])));
    let chains = chains(&tables);
    let (outside, inside) = chains.split_last().unwrap();
    assert_eq!(outside, "[program]");
    assert!(inside.contains(&inlined_chain()), "{inside:?}");
    assert!(inside.contains(&format!("squares:{}", line_of("for (int i"))), "{inside:?}");
    assert_eq!(*source_of_program(&tables), Source::Text { text: SOURCE.to_owned(), has_changed: false });
}

#[test]
fn batches_give_the_same_tables_as_all_addresses_at_once() {
    let program = Program::build();
    let locations = elf_locations(program.function("squares").chain(program.function("main")));
    let at_once = symbolize(symbolizer_for(&program, SourceSearch::default()), locations.clone());
    let mut symbolizer = symbolizer_for(&program, SourceSearch::default());
    for batch in locations.chunks(7) {
        symbolizer.add(Batch { locations: batch.to_vec(), ..Batch::default() });
    }
    assert_eq!(at_once.symbols.len(), 2);
    assert_eq!(symbolizer.finish(), at_once);
}

#[test]
fn moved_source_is_found_with_a_map_or_a_directory_unless_it_is_withheld() {
    let program = Program::build();
    program.run("mkdir checkout && mv program.c checkout");
    let source_with = |search| {
        let tables =
            symbolize(symbolizer_for(&program, search), elf_locations([program.function("main").start]));
        source_of_program(&tables).clone()
    };
    let text = Source::Text { text: SOURCE.to_owned(), has_changed: false };
    let mapped =
        SourceSearch { maps: vec![(program.file(""), program.file("checkout"))], ..SourceSearch::default() };
    assert!(
        matches!(source_with(SourceSearch::default()), Source::Unreadable(why) if why.contains("--source-dir"))
    );
    assert_eq!(source_with(mapped.clone()), text);
    assert_eq!(
        source_with(SourceSearch { dirs: vec![program.file("checkout")], ..SourceSearch::default() }),
        text
    );
    assert_eq!(source_with(SourceSearch { is_withheld: true, ..mapped }), Source::Withheld);
}

#[test]
fn an_overwritten_binary_gives_no_names() {
    let program = Program::build();
    let symbolizer = symbolizer_for(&program, SourceSearch::default());
    program.run("cp program.c program");
    let tables = symbolize(symbolizer, elf_locations([program.function("main").start]));
    assert_eq!(chains(&tables), ["[program]"]);
    assert_eq!(tables.modules[MODULE].problem.as_deref(), Some("it was overwritten during the recording"));
}

#[test]
fn a_perf_map_is_read_only_at_the_end() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("perf-1.map");
    let list = SymbolList::PerfMap {
        path: path.clone(),
        name: "perf-1.map".into(),
        since: std::time::UNIX_EPOCH,
        owner: None,
    };
    let module = Module { path: "[anonymous]".into(), ..Module::default() };
    let mut symbolizer = Symbolizer::new(SourceSearch::default());
    symbolizer.add(Batch {
        modules: vec![(module, SymbolSource { list: Some(list), ..SymbolSource::default() })],
        script_functions: Vec::new(),
        locations: locations([0x100f, 0x1010].map(ProcessAddress).map(Address::Process)),
    });
    std::fs::write(&path, "1000 10 compiled\n").unwrap();
    assert_eq!(chains(&symbolizer.finish()), ["compiled", "[anonymous]"]);
}

#[test]
fn a_log_is_not_symbolized_from_another_build() {
    let program = Program::build();
    let log = recording(module_of(program.binary().elf()), elf_locations(program.function("squares")));
    let symbolize = || symbolize_log(log.clone(), &Arc::default(), &SourceSearch::default()).tables;
    assert!(chains(&symbolize()).contains(&inlined_chain()));

    program.run("cc -O1 -g -Wl,--build-id -o program program.c");
    let tables = symbolize();
    assert_eq!(BTreeSet::from_iter(chains(&tables)), BTreeSet::from(["[program]".to_owned()]));
    let problem = tables.modules[MODULE].problem.as_deref();
    assert_eq!(problem, Some("it could not be read: the file at its path has another build ID"));
}

#[test]
fn a_binary_that_is_found_later_turns_offsets_into_addresses_of_its_architecture() {
    let program = Program::build();
    let readable = module_of(program.binary().elf());
    program.run("mkdir elsewhere && mv program elsewhere/renamed");
    let code = readable.code.unwrap();
    let offsets = program.function("squares").map(|address| FileOffset(address - code.address + code.offset));
    let module =
        Module { unreadable: Some("it was deleted".into()), architecture: None, code: None, ..readable };
    let log = recording(module, locations(offsets.map(Address::Offset)));
    let profile = symbolize_log(log, &Arc::default(), &SourceSearch::default());
    assert!(chains(&profile.tables).iter().all(|chain| chain.starts_with("[program+0x")));

    let lookup = Arc::new(Lookup::new(vec![program.file("elsewhere")], None));
    let Profile { recording, tables } = resymbolize(profile, &lookup, &SourceSearch::default()).unwrap();
    assert!(chains(&tables).contains(&inlined_chain()), "{:?}", chains(&tables));
    assert_eq!(recording.locations.raw, elf_locations(program.function("squares")));
    let module = &recording.modules[MODULE];
    assert_eq!((module.architecture, &module.unreadable), (Some(Architecture::X86_64), &None));
}
