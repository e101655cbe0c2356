//! Deciding how an instruction is emulated.

use super::native::NativeInstruction;
use super::registers::Condition;
use super::stubs::Stubs;
use callsite_binary::arch::Register;
use callsite_binary::arch::aarch64::operands::Operands;
use callsite_binary::arch::aarch64::registers::LINK_REGISTER;
use exarmo_aarch64::{BranchKind, Mnemonic, Operand, PcRead};

/// `autia1716` and `autib1716` authenticate this register.
const X17: Register = 17;

pub enum Operation {
    /// A hint, a prefetch or a barrier. Signing a pointer counts too, because callsite does not have the program's keys.
    Nothing,
    /// It only computes a result from registers and at most one memory operand.
    Native(NativeInstruction),
    /// A jump, a call or a return.
    Branch {
        target: Target,
        condition: Condition,
        is_call: bool,
    },
    /// `adr` or `adrp`.
    LoadAddress {
        to: Register,
        offset: i64,
        from: PcRead,
    },
    ReadThreadPointer(Register),
    RemoveSignature(Register),
    /// `dc zva`, with the register that holds the address.
    ZeroBlock(Register),
    SystemCall,
}

#[derive(Clone, Copy)]
pub enum Target {
    Relative(i64),
    Register(Register),
}

impl Operation {
    /// Returns `None` for an instruction that cannot be emulated. Compilers emit few of those.
    pub fn of(word: u32, stubs: &mut Stubs) -> Option<Self> {
        use Mnemonic::*;
        let instruction =
            exarmo_aarch64::decode_word(word).ok().filter(|decoded| !decoded.unpredictable())?;
        let (operands, kind) = (Operands::of(&instruction), instruction.branch().kind);
        let name = operands.mnemonic.name();
        Some(match (operands.mnemonic, operands.list.last()) {
            (Svc, _) => Self::SystemCall,
            _ if kind != BranchKind::None => branch(&operands, kind)?,
            (Nop | Hint | Bti | Yield | Wfe | Sev | Sevl | Csdb | Sb | Isb | Dmb | Dsb | Clrex, _) => {
                Self::Nothing
            }
            _ if name.starts_with("prf") || name.starts_with("pac") && name != "pacga" => Self::Nothing,
            (Autia1716 | Autib1716, _) => Self::RemoveSignature(X17),
            _ if name.starts_with("aut") || name.starts_with("xpac") => {
                Self::RemoveSignature(operands.pointer(0).unwrap_or(LINK_REGISTER))
            }
            (Adr | Adrp, Some(&Operand::Label { offset, pc })) => {
                Self::LoadAddress { to: operands.pointer(0)?, offset, from: pc }
            }
            (Mrs, Some(Operand::SysReg(register))) if register.name() == Some("tpidr_el0") => {
                Self::ReadThreadPointer(operands.pointer(0)?)
            }
            _ if operands.zeroes_block() => Self::ZeroBlock(operands.pointer(1)?),
            _ => Self::Native(NativeInstruction::new(word, &operands, stubs)?),
        })
    }
}

fn branch(operands: &Operands, kind: BranchKind) -> Option<Operation> {
    let tested = |mask: u64, is_zero| {
        Some(Condition::Bits { register: operands.register(0)?.general()?, mask, is_zero })
    };
    let condition = match (operands.mnemonic, operands.list.first()) {
        (_, Some(Operand::Cond(condition))) => Condition::Flags(*condition),
        (mnemonic @ (Mnemonic::Cbz | Mnemonic::Cbnz), _) => {
            tested(u64::MAX >> (64 - 8 * operands.register(0)?.size), mnemonic == Mnemonic::Cbz)?
        }
        (mnemonic @ (Mnemonic::Tbz | Mnemonic::Tbnz), _) => {
            tested(1 << operands.immediate(1)?, mnemonic == Mnemonic::Tbz)?
        }
        // The instructions of Armv9.6 that compare and branch.
        _ if kind == BranchKind::Direct && operands.list.len() > 1 => return None,
        _ => Condition::Always,
    };
    let target = match kind {
        BranchKind::Direct | BranchKind::DirectCall => Target::Relative(operands.label(0)? as i64),
        BranchKind::Indirect | BranchKind::IndirectCall => Target::Register(operands.pointer(0)?),
        BranchKind::Return => Target::Register(operands.pointer(0).unwrap_or(LINK_REGISTER)),
        _ => return None,
    };
    let is_call = matches!(kind, BranchKind::DirectCall | BranchKind::IndirectCall);
    Some(Operation::Branch { target, condition, is_call })
}
