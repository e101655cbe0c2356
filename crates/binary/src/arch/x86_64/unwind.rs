//! The instruction sequences that unwinding has to recognise, and the unwind rules for code without CFI.

use super::instruction::decode;
use super::registers::{FRAME_POINTER, INSTRUCTION_POINTER, STACK_POINTER, UCONTEXT_GREGS};
use crate::arch::WORD;
use crate::unwind_tables::rule::{Cfa, RegisterRule, Rule, Step};
use iced_x86::Mnemonic;

const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
const MOV_RBP_RSP: &[u8] = b"\x48\x89\xe5";
const MOV_RSP_RBX: &[u8] = b"\x48\x89\xdc";
/// `mov rax, 15; syscall` and `mov eax, 15; syscall`, where 15 is the number of `rt_sigreturn`.
const RT_SIGRETURN: [&[u8]; 2] = [b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];
/// The offset of `uc_mcontext.gregs` in a `ucontext_t`. In a signal trampoline, the stack pointer points at one.
const GREGS_OFFSET: i64 = 40;

fn skip_endbr64(code: &[u8]) -> &[u8] {
    code.strip_prefix(ENDBR64).unwrap_or(code)
}

/// Instructions vary in length, so every possible start is tried.
pub(super) fn ends_in_call(code: &[u8]) -> bool {
    (0..code.len()).map(|start| &code[start..]).any(|tail| {
        decode(tail, 0)
            .next()
            .is_some_and(|first| first.mnemonic() == Mnemonic::Call && first.len() == tail.len())
    })
}

pub(super) fn direct_call_destination(code: &[u8], end: u64) -> Option<u64> {
    const CALL_REL32: u8 = 0xe8;
    let [CALL_REL32, offset @ ..] = *code.last_chunk::<5>()? else { return None };
    Some(end.wrapping_add_signed(i32::from_le_bytes(offset).into()))
}

pub(super) fn is_signal_trampoline(code: &[u8]) -> bool {
    RT_SIGRETURN.iter().any(|sequence| skip_endbr64(code).starts_with(sequence))
}

pub(super) fn is_coroutine_start(code: &[u8]) -> bool {
    skip_endbr64(code).starts_with(MOV_RSP_RBX)
}

pub(super) fn sets_frame_pointer(code: &[u8]) -> bool {
    code.starts_with(MOV_RBP_RSP)
}

/// The system call's number is loaded at most a few instructions before it. musl loads only the lowest byte.
pub(super) fn ends_after_clone(code: &[u8]) -> bool {
    const LOADS_OF_NUMBER: [&[u8]; 3] = [b"\xb8\x38\0\0\0", b"\xb8\xb3\x01\0\0", b"\x31\xc0\xb0\x38"];
    const SYSCALL: &[u8] = b"\x0f\x05";
    const MAX_BYTES_AFTER: usize = 8;
    let Some(call) = memchr::memmem::rfind(code, SYSCALL) else { return false };
    code.len() - call - SYSCALL.len() <= MAX_BYTES_AFTER
        && LOADS_OF_NUMBER.iter().any(|load| memchr::memmem::find(&code[..call], load).is_some())
}

pub(super) fn makes_system_call(code: &[u8], number: u32) -> bool {
    const MOV_EAX: u8 = 0xb8;
    const MAX_INSTRUCTIONS: usize = 12;
    let load = [&[MOV_EAX][..], &number.to_le_bytes()].concat();
    memchr::memmem::find_iter(code, &load).any(|start| {
        decode(&code[start..], 0).take(MAX_INSTRUCTIONS).any(|next| next.mnemonic() == Mnemonic::Syscall)
    })
}

/// The call itself has pushed one more word, the return address.
pub(super) fn cfa_after_pushing(bytes: i64) -> Cfa {
    Cfa::Offset(STACK_POINTER, bytes + WORD)
}

/// The rule for code that has pushed `bytes` bytes since it was called, and has changed no callee-saved register.
pub fn rule_after_pushing(bytes: i64) -> Rule {
    let saved = [(INSTRUCTION_POINTER, RegisterRule::Offset(-WORD))].into();
    Rule::Step(Step { cfa: cfa_after_pushing(bytes), saved, signal: false })
}

/// A Go function that has a frame at all saves the frame pointer just below its return address.
pub(super) fn go_rule(frame_size: i64, is_injected: bool) -> Rule {
    let frame_pointer = (frame_size > 0).then_some((FRAME_POINTER, RegisterRule::Offset(-2 * WORD)));
    let saved =
        frame_pointer.into_iter().chain([(INSTRUCTION_POINTER, RegisterRule::Offset(-WORD))]).collect();
    Rule::Step(Step { cfa: cfa_after_pushing(frame_size), saved, signal: is_injected })
}

/// The rule for a signal trampoline, which restores every register from the `ucontext_t` on the stack.
pub fn signal_return_rule() -> Rule {
    let offsets = (GREGS_OFFSET..).step_by(WORD as usize).map(RegisterRule::Offset);
    let saved = UCONTEXT_GREGS.into_iter().zip(offsets).collect();
    Rule::Step(Step { cfa: Cfa::Offset(STACK_POINTER, 0), saved, signal: true })
}

/// A function that has set up `rbp` computes its CFA from it. Go is the exception: its rules always use the stack
/// pointer, and each of its functions that has a frame at all also saves the frame pointer.
pub(super) fn is_frameless(step: &Step, is_go: bool) -> bool {
    match &step.cfa {
        Cfa::Offset(STACK_POINTER, size) if is_go => *size == WORD,
        Cfa::Offset(register, offset) => (*register, *offset) != (FRAME_POINTER, 2 * WORD),
        Cfa::Expression(code) => code.first() != Some(&(gimli::DW_OP_breg0.0 + FRAME_POINTER as u8)),
    }
}

#[test]
fn direct_and_indirect_calls_are_recognised() {
    assert!(ends_in_call(b"\x90\x90\xe8\x10\0\0\0"));
    assert!(ends_in_call(b"\x90\x90\x90\x90\x41\xff\xd4"));
    assert!(ends_in_call(b"\x90\xff\x15\x10\0\0\0"));
    assert!(!ends_in_call(b"\x90\xe8\x10\0\0\0\x90"));
    assert!(!ends_in_call(b"\x90\x90\xe9\x10\0\0\0"));
}
