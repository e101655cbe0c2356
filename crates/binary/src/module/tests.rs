use super::Binary;
use super::describe::{Description, Extent};
use crate::Rule;
use crate::arch::Flow;
use crate::testing::{Program, line_of};
use callsite_profile::address::ElfAddress;
use callsite_profile::{InstanceId, StackEnd, UnwindError};

fn describe(binary: &Binary, address: ElfAddress) -> Description {
    binary.describe(&binary.extent_of(address).unwrap())
}

#[test]
fn a_symbol_has_its_code_and_its_inlined_calls() {
    let program = Program::build();
    let (binary, range) = (program.binary(), program.function("squares"));
    let symbol = describe(&binary, ElfAddress(range.end - 1));
    assert_eq!(symbol.linkage_name.as_deref(), Some("squares"));
    let [piece] = &symbol.pieces[..] else { panic!("{} pieces", symbol.pieces.len()) };
    assert_eq!(piece.address..piece.address + piece.code.len() as u64, range);
    assert_eq!(piece.spans.iter().map(|span| span.bytes).sum::<u64>(), range.end - range.start);

    let [(Some(outer), None), (Some(inner), Some(call))] = symbol.instances[..] else {
        panic!("{:?}", symbol.instances)
    };
    assert_eq!((call.caller, call.at.line.unwrap().get()), (InstanceId(0), line_of("store_square(i)")));
    let declared = binary
        .declarations(&[outer, inner])
        .into_iter()
        .map(|each| (each.name.short, each.line.unwrap().get()));
    assert_eq!(
        Vec::from_iter(declared),
        [("squares".into(), line_of("void squares")), ("store_square".into(), line_of("void store_square"))]
    );
}

#[test]
fn calls_are_named_through_the_plt_and_exit_does_not_return() {
    let program = Program::build();
    let binary = program.binary();
    let targets = describe(&binary, program.entry_of("main")).references.targets;
    let mut calls = Vec::from_iter(targets.iter().map(|target| (target.name.as_str(), target.returns)));
    calls.sort_unstable();
    assert_eq!(calls, [("dispatch", true), ("exit@plt", false), ("puts@plt", true), ("squares", true)]);

    let stub = ElfAddress(targets.iter().find(|target| target.name == "puts@plt").unwrap().address);
    assert!(matches!(binary.extent_of(stub), Some(Extent::Stub(_))));
    assert_eq!(describe(&binary, stub).linkage_name.as_deref(), Some("puts@plt"));
}

#[test]
fn a_switch_has_a_destination_for_each_case() {
    let program = Program::build();
    let tables = describe(&program.binary(), program.entry_of("dispatch")).references.jump_tables;
    let [table] = &tables[..] else { panic!("{tables:?}") };
    assert_eq!((table.jumps.len(), table.destinations.len()), (1, 6));
    assert!(table.destinations.iter().all(|address| program.function("dispatch").contains(address)));
}

#[test]
fn only_an_address_after_a_call_is_a_return_address() {
    let program = Program::build();
    let (binary, main) = (program.binary(), program.function("main"));
    let Rule::Step(at_entry) = binary.rule_at(ElfAddress(main.start)) else { panic!("main has no rule") };
    assert_eq!(at_entry.cfa, binary.elf().arch().cfa_at_entry());

    let instructions = Vec::from_iter(binary.elf().instructions_in(&main));
    let call = instructions.iter().find(|instruction| instruction.flow() == Flow::Call).unwrap();
    assert_eq!(binary.frame_returning_to(ElfAddress(call.end())).unwrap().0, ElfAddress(call.end() - 1));
    assert_eq!(
        binary.frame_returning_to(ElfAddress(instructions[0].end())),
        Err(StackEnd::Broken(UnwindError::FalseReturnAddress))
    );
    let [squares, dispatch] = ["squares", "dispatch"].map(|name| program.function(name));
    let leads_to = |callee| binary.call_may_lead_to(ElfAddress(call.end() - 1), Some(callee));
    assert_eq!([leads_to(&squares), leads_to(&dispatch)], [true, false]);
}

#[test]
fn a_stripped_binary_has_bare_functions_until_its_debug_file_is_found() {
    let program = Program::build();
    program.run("objcopy --only-keep-debug program hidden && strip program");
    let (binary, squares) = (program.binary(), program.entry_of("squares"));
    assert_eq!(binary.extent_of(squares), Some(Extent::Nameless(program.function("squares"))));
    let status = binary.debug_status();
    assert_eq!((status.debug_file, status.symbol_table), (None, false));

    program.run("mv hidden program.debug");
    program.run("objcopy --add-gnu-debuglink=program.debug program linked && mv linked program");
    let binary = program.binary();
    assert_eq!(describe(&binary, squares).instances.len(), 2);
    let status = binary.debug_status();
    assert_eq!(status.debug_file, Some(program.file("program.debug").display().to_string()));
    assert_eq!(status.found_by.as_deref(), Some("debug link"));
}
