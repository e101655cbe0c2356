use super::{MachineCode, derive_rule};
use crate::arch::x86_64::X86_64;
use crate::arch::x86_64::registers::{FRAME_POINTER, STACK_POINTER};
use crate::testing::Program;
use crate::{Cfa, RegisterRule, Rule};
use callsite_profile::StackEnd;
use callsite_profile::address::ElfAddress;
use std::borrow::Cow;

/// One function, which starts at address 0.
struct Function<'a>(&'a [u8]);

impl MachineCode for Function<'_> {
    fn bytes_from(&self, address: u64) -> Cow<'_, [u8]> {
        self.0.get(address as usize..).unwrap_or_default().into()
    }

    fn entry_point(&self, _: u64) -> Option<u64> {
        Some(0)
    }

    fn can_start_thread(&self, _: u64) -> bool {
        self.0.ends_with(b"\xf4")
    }
}

/// The rule at the point between the code `before` and the code `after`.
fn rule_between(before: &[u8], after: &[u8]) -> Option<Rule> {
    derive_rule(&X86_64, &Function(&[before, after].concat()), before.len() as u64, false)
}

fn cfa_between(before: &[u8], after: &[u8]) -> Option<Cfa> {
    match rule_between(before, after)? {
        Rule::Step(step) => Some(step.cfa),
        Rule::End(end) => panic!("{end:?}"),
    }
}

#[test]
fn the_epilogue_says_where_registers_are_saved() {
    // add rsp, 0x18; pop rbp; ret
    let Some(Rule::Step(step)) = rule_between(b"", b"\x48\x83\xc4\x18\x5d\xc3") else {
        panic!("there is no rule")
    };
    assert_eq!(step.cfa, Cfa::Offset(STACK_POINTER, 0x28));
    assert!(step.saved.contains(&(FRAME_POINTER, RegisterRule::Offset(-16))));
}

#[test]
fn a_return_address_that_is_moved_over_the_arguments_keeps_its_cfa() {
    // leave; pop rcx; lea rsp, [rsp+rax*8]; push rcx; ret
    assert_eq!(cfa_between(b"", b"\xc9\x59\x48\x8d\x24\xc4\x51\xc3"), Some(Cfa::Offset(FRAME_POINTER, 16)));
}

#[test]
fn a_loop_that_moves_the_stack_pointer_gives_no_rule_from_it() {
    // again: push rax; dec rdi; jnz again; add rsp, 0x40; ret
    assert_eq!(cfa_between(b"\x50", b"\x48\xff\xcf\x75\xfa\x48\x83\xc4\x40\xc3"), None);
}

#[test]
fn a_function_that_never_returns_is_executed_from_its_entry() {
    // push rbx; sub rsp, 0x10; forever: jmp forever
    assert_eq!(cfa_between(b"\x53\x48\x83\xec\x10", b"\xeb\xfe"), Some(Cfa::Offset(STACK_POINTER, 0x20)));
    // xor ebp, ebp; hlt
    assert_eq!(rule_between(b"\x31\xed", b"\xf4"), Some(Rule::End(StackEnd::Complete)));
    // xor ebp, ebp; jmp rsi
    assert_eq!(rule_between(b"\x31\xed", b"\xff\xe6"), None);
    // push rbp; xor ebp, ebp; hlt
    assert_eq!(cfa_between(b"\x55\x31\xed", b"\xf4"), Some(Cfa::Offset(STACK_POINTER, 16)));
}

#[test]
fn compiled_code_gets_the_cfa_of_its_table_at_every_instruction() {
    let program = Program::build();
    let binary = program.binary();
    let functions = ["main", "squares", "dispatch"].map(|name| program.function(name));
    let code = functions.iter().flat_map(|function| binary.elf().instructions_in(function));
    for address in code
        .filter(|instruction| !instruction.is_padding())
        .map(|instruction| ElfAddress(instruction.address))
    {
        let (Rule::Step(table), Some(Rule::Step(derived))) =
            (binary.rule_at(address), binary.derived_rule_at(address, false))
        else {
            panic!("there is no rule at {address:x?}")
        };
        assert_eq!(derived.cfa, table.cfa, "{address:x?}");
    }
}
