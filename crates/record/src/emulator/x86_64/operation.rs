//! Deciding how an instruction is emulated.

use super::native::{NativeInstruction, Stubs};
use super::strings::StringKind;
use iced_x86::{Code, ConditionCode, Instruction, Mnemonic, OpKind, Register};

pub enum Operation {
    /// A no-op, a hint or a fence.
    Nothing,
    /// It only computes a result from registers and at most one memory operand.
    Native(NativeInstruction),
    LoadAddress,
    Jump,
    JumpIf(ConditionCode),
    JumpIfCountIsZero,
    Call,
    Return,
    Push,
    Pop,
    Leave,
    SetDirection {
        is_backwards: bool,
    },
    String(StringKind),
    SystemCall,
}

impl Operation {
    /// Returns `None` for an instruction that cannot be emulated. Compilers emit few of those.
    pub fn of(instruction: &Instruction, stubs: &mut Stubs) -> Option<Self> {
        use Mnemonic::*;
        Some(match (instruction.mnemonic(), instruction.code()) {
            (Nop | Reservednop | Endbr64 | Pause | Lfence | Mfence | Sfence, _)
            | (Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchnta | Prefetchw | Prefetch, _)
            // This leaves its register unchanged unless the program has a shadow stack.
            | (Rdsspq, _) => Self::Nothing,
            (Lea, _) => Self::LoadAddress,
            (_, Code::Jmp_rel8_64 | Code::Jmp_rel32_64 | Code::Jmp_rm64) => Self::Jump,
            _ if instruction.is_jcc_short_or_near() => Self::JumpIf(instruction.condition_code()),
            (Jrcxz, _) => Self::JumpIfCountIsZero,
            (_, Code::Call_rel32_64 | Code::Call_rm64) => Self::Call,
            (_, Code::Retnq) => Self::Return,
            (_, Code::Push_r64 | Code::Push_rm64 | Code::Pushq_imm8 | Code::Pushq_imm32) => Self::Push,
            (_, Code::Pop_r64) => Self::Pop,
            (_, Code::Leaveq) => Self::Leave,
            (Cld | Std, code) => Self::SetDirection { is_backwards: code == Code::Std },
            (Syscall, _) => Self::SystemCall,
            _ if instruction.is_string_instruction() => Self::String(string_kind(instruction)?),
            _ => Self::Native(NativeInstruction::new(instruction, stubs)?),
        })
    }
}

fn string_kind(instruction: &Instruction) -> Option<StringKind> {
    use Mnemonic::*;
    let has_plain_addresses = instruction.op_kinds().any(|kind| kind == OpKind::MemoryESRDI)
        && !matches!(instruction.segment_prefix(), Register::FS | Register::GS);
    match instruction.mnemonic() {
        _ if !has_plain_addresses => None,
        Movsb | Movsw | Movsd | Movsq => Some(StringKind::Move),
        Stosb | Stosw | Stosd | Stosq => Some(StringKind::Store),
        Cmpsb | Cmpsw | Cmpsd | Cmpsq => Some(StringKind::Compare),
        Scasb | Scasw | Scasd | Scasq => Some(StringKind::Scan),
        _ => None,
    }
}
