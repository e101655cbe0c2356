//! The instruction sequences that unwinding has to recognise, and the unwind rules for code without CFI.

use super::instruction::instructions;
use super::registers::{FRAME_POINTER, INSTRUCTION_POINTER, LINK_REGISTER, STACK_POINTER};
use super::words::{self, BTI_C, INSTRUCTION_SIZE, NOP, SYSTEM_CALL, loads_system_call_number, words};
use crate::arch::{Flow, FunctionBytes, Instruction, WORD};
use crate::unwind_tables::rule::{Cfa, RegisterRule, Rule, Step};
use syscalls::aarch64::Sysno;

/// The offset of the saved registers in the kernel's `struct rt_sigframe`. In a signal trampoline, the stack pointer
/// points at one. A `siginfo_t` comes first, then the start of a `ucontext_t`, and then `fault_address`.
const SIGNAL_REGISTERS_OFFSET: i64 = 128 + 176 + 8;
/// When Go's signal handler fakes a call, it first pushes the link register in a frame of this size.
const GO_INJECTED_FRAME_SIZE: i64 = 16;
/// A prologue sets the frame pointer within this many instructions of saving it.
const MAX_PROLOGUE_LENGTH: usize = 16;

pub(super) fn call_at_end(code: &[u8], end: u64) -> Option<Instruction> {
    let last = code.last_chunk::<INSTRUCTION_SIZE>()?;
    instructions(last, end.wrapping_sub(INSTRUCTION_SIZE as u64)).find(|last| last.flow() == Flow::Call)
}

pub(super) fn is_signal_trampoline(code: &[u8]) -> bool {
    let mut code = words(code);
    code.next().is_some_and(|first| loads_system_call_number(first, Sysno::rt_sigreturn as u32))
        && code.next() == Some(SYSTEM_CALL)
}

pub(super) fn is_coroutine_start(code: &[u8]) -> bool {
    const MOV_X0_X19: u32 = 0xaa13_03e0;
    const CBNZ_X0: u32 = 0xb500_0000;
    const OFFSET: u32 = 0x7ffff << 5;
    let mut code = words(code).skip_while(|word| [NOP, BTI_C].contains(word));
    code.next() == Some(MOV_X0_X19) && code.next().is_some_and(|second| second & !OFFSET == CBNZ_X0)
}

/// Go saves the frame pointer with `stur x29, [sp, #-8]` once it has made its frame, and then sets it.
pub(super) fn sets_frame_pointer(code: &[u8]) -> bool {
    const GO_SAVE: u32 = 0xf81f_83fd;
    words(code).next().is_some_and(|first| first == GO_SAVE || words::sets_frame_pointer(first))
}

pub(super) fn ends_after_clone(code: &[u8]) -> bool {
    const MAX_INSTRUCTIONS_AFTER: usize = 2;
    let mut backwards = words(&code[code.len() % INSTRUCTION_SIZE..]).rev();
    backwards.by_ref().take(MAX_INSTRUCTIONS_AFTER + 1).any(|word| word == SYSTEM_CALL)
        && backwards.any(|word| {
            [Sysno::clone, Sysno::clone3].iter().any(|call| loads_system_call_number(word, *call as u32))
        })
}

pub(super) fn makes_system_call(code: &[u8], number: u32) -> bool {
    const MAX_INSTRUCTIONS: usize = 12;
    let mut rest = words(code);
    while rest.any(|word| loads_system_call_number(word, number)) {
        if rest.clone().take(MAX_INSTRUCTIONS).any(|word| word == SYSTEM_CALL) {
            return true;
        }
    }
    false
}

/// The rule for code that has pushed `bytes` bytes since it was called, and has changed neither the link register nor a
/// callee-saved register.
pub fn rule_after_pushing(bytes: i64) -> Rule {
    let saved = [(INSTRUCTION_POINTER, RegisterRule::Register(LINK_REGISTER))].into();
    Rule::Step(Step { cfa: Cfa::Offset(STACK_POINTER, bytes), saved, signal: false })
}

/// A Go function that has a frame saves its return address at the bottom of it, and the frame pointer just below that.
pub(super) fn go_rule(frame_size: i64, is_injected: bool) -> Rule {
    let above = if is_injected { GO_INJECTED_FRAME_SIZE } else { 0 };
    let size = frame_size + above;
    let mut saved = if frame_size > 0 {
        vec![
            (INSTRUCTION_POINTER, RegisterRule::Offset(-size)),
            (FRAME_POINTER, RegisterRule::OffsetInRedZone(-size - WORD)),
        ]
    } else {
        vec![(INSTRUCTION_POINTER, RegisterRule::Register(LINK_REGISTER))]
    };
    saved.extend(is_injected.then_some((LINK_REGISTER, RegisterRule::Offset(-above))));
    Rule::Step(Step { cfa: Cfa::Offset(STACK_POINTER, size), saved: saved.into(), signal: is_injected })
}

/// `asmcgocall` leaves two words on the system stack before its indirect call: the goroutine's `g`, and how far its stack
/// pointer was below `g.stack.hi`. If it has stayed on the same stack, they are 0 and that stack pointer itself.
pub(super) fn go_rule_above_c(code: &[u8], frame_size: i64) -> Option<Rule> {
    use gimli::constants::*;
    const STACK_HI_OFFSET: u8 = 8;
    instructions(code, 0).next().filter(|call| call.flow() == Flow::Call && call.destination().is_none())?;
    let load_word = |offset| [DW_OP_breg31.0, offset, DW_OP_deref.0];
    let on_same_stack = [&[DW_OP_drop.0][..], &load_word(8), &[DW_OP_skip.0]].concat();
    let on_goroutine_stack =
        [&[DW_OP_plus_uconst.0, STACK_HI_OFFSET, DW_OP_deref.0][..], &load_word(8), &[DW_OP_minus.0]]
            .concat();
    let expression = [
        &load_word(0)[..],
        &[DW_OP_dup.0, DW_OP_bra.0],
        &((on_same_stack.len() + size_of::<u16>()) as u16).to_le_bytes(),
        &on_same_stack,
        &(on_goroutine_stack.len() as u16).to_le_bytes(),
        &on_goroutine_stack,
        &[DW_OP_const8s.0],
        &frame_size.to_le_bytes(),
        &[DW_OP_plus.0],
    ];
    let Rule::Step(step) = go_rule(frame_size, false) else { return None };
    let saved = step.saved.into_iter().chain([(STACK_POINTER, RegisterRule::ValOffset(0))]).collect();
    Some(Rule::Step(Step { cfa: Cfa::Expression(expression.concat().into()), saved, signal: false }))
}

/// The rule for a signal trampoline, which restores every register from the `struct sigcontext` on the stack.
pub fn signal_return_rule() -> Rule {
    let offsets = (SIGNAL_REGISTERS_OFFSET..).step_by(WORD as usize).map(RegisterRule::Offset);
    let saved = (0..=INSTRUCTION_POINTER).zip(offsets).collect();
    Rule::Step(Step { cfa: Cfa::Offset(STACK_POINTER, 0), saved, signal: true })
}

/// gcc computes the CFA from the stack pointer even if it has set up `x29`, and may save `x29` without setting it up. So
/// the rule alone does not tell, and the function's code has to show that it sets the register, and has done so by now.
pub(super) fn is_frameless(step: &Step, FunctionBytes { code, position }: FunctionBytes) -> bool {
    if matches!(step.cfa, Cfa::Offset(FRAME_POINTER, _)) {
        return false;
    }
    let ahead = code.get(position - position % INSTRUCTION_SIZE..).unwrap_or_default();
    let mut straight_ahead =
        instructions(ahead, 0).take(MAX_PROLOGUE_LENGTH).take_while(|next| next.flow() == Flow::Next);
    let is_in_prologue =
        straight_ahead.any(|next| next.as_aarch64().is_some_and(|next| words::sets_frame_pointer(next.word)));
    let has_record = step
        .offset_of(FRAME_POINTER)
        .is_some_and(|at| step.offset_of(INSTRUCTION_POINTER) == Some(at + WORD));
    !has_record || is_in_prologue || !words(code).any(words::sets_frame_pointer)
}
