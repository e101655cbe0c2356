//! Decoding, classifying and formatting x86-64 instructions.

use crate::arch::{self, Flow, Instruction, Syntax, VectorUse};
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, GasFormatter, IntelFormatter, MemorySizeOptions, Mnemonic, OpKind,
    Register,
};

pub type Decoded = iced_x86::Instruction;

const BITNESS: u32 = 64;
/// The size of an `xmm` register in bytes.
const MIN_VECTOR_SIZE: usize = 16;

/// The prefixes of the mnemonics that copy, clear, mask or shuffle whole registers. Scalar code uses these too, so
/// they are no sign of vectorisation.
#[rustfmt::skip]
const DATA_MOVEMENT: [&str; 22] = [
    "mov", "lddqu", "and", "or", "xor", "pand", "por", "pxor", "pternlog", "blend", "pblend", "shuf", "pshuf",
    "unpck", "punpck", "perm", "insert", "pinsr", "extract", "pextr", "broadcast", "pbroadcast",
];

/// Decodes straight-line code without resynchronising after an invalid instruction.
pub(super) fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Decoded> {
    Decoder::with_ip(BITNESS, code, address, DecoderOptions::NONE).into_iter()
}

/// A byte that starts no valid instruction is returned on its own, and decoding resumes at the next byte.
pub(super) fn instructions(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let mut decoder = Decoder::with_ip(BITNESS, code, address, DecoderOptions::NONE);
    let mut offset = 0;
    std::iter::from_fn(move || {
        if offset >= code.len() {
            return None;
        }
        let address = address.wrapping_add(offset as u64);
        decoder.set_position(offset).ok()?;
        decoder.set_ip(address);
        let (decoded, length) = match decoder.decode() {
            decoded if decoded.is_invalid() => (arch::instruction::Decoded::Invalid, 1),
            decoded => (arch::instruction::Decoded::X86_64(decoded), decoded.len()),
        };
        offset += length;
        Some(Instruction { address, length: length as u8, decoded })
    })
}

impl Instruction {
    /// The decoder's view of the instruction, if it is valid x86-64.
    pub(super) fn as_x86_64(&self) -> Option<&Decoded> {
        match &self.decoded {
            arch::instruction::Decoded::X86_64(decoded) => Some(decoded),
            _ => None,
        }
    }
}

pub fn flow(decoded: &Decoded) -> Flow {
    match decoded.flow_control() {
        FlowControl::Call | FlowControl::IndirectCall if decoded.mnemonic() == Mnemonic::Call => Flow::Call,
        FlowControl::UnconditionalBranch => Flow::Jump(decoded.near_branch_target()),
        FlowControl::ConditionalBranch => Flow::Branch(decoded.near_branch_target()),
        FlowControl::IndirectBranch if decoded.is_ip_rel_memory_operand() => Flow::Exit,
        FlowControl::IndirectBranch => Flow::IndirectJump,
        FlowControl::Return | FlowControl::Exception => Flow::Exit,
        _ if matches!(decoded.mnemonic(), Mnemonic::Int3 | Mnemonic::Hlt) => Flow::Exit,
        _ => Flow::Next,
    }
}

pub fn is_padding(decoded: &Decoded) -> bool {
    matches!(decoded.mnemonic(), Mnemonic::Nop | Mnemonic::Int3 | Mnemonic::Ud2)
}

pub fn is_return(decoded: &Decoded) -> bool {
    decoded.mnemonic() == Mnemonic::Ret
}

/// Code that is not position-independent has addresses as immediates. Any number could be taken for one, so only the
/// aligned ones in the usual range of such code count.
pub fn address_taken(decoded: &Decoded) -> Option<u64> {
    const MIN_FIXED_ADDRESS: u64 = 0x20_0000;
    const FUNCTION_ALIGNMENT: u64 = 16;
    match decoded.mnemonic() {
        Mnemonic::Lea if decoded.is_ip_rel_memory_operand() => Some(decoded.ip_rel_memory_address()),
        Mnemonic::Mov => decoded
            .try_immediate(1)
            .ok()
            .filter(|&address| address >= MIN_FIXED_ADDRESS && address.is_multiple_of(FUNCTION_ALIGNMENT)),
        _ => None,
    }
}

pub fn destination(decoded: &Decoded) -> Option<u64> {
    (decoded.op0_kind() == OpKind::NearBranch64).then(|| decoded.near_branch_target())
}

pub fn slot(decoded: &Decoded) -> Option<u64> {
    let reads_pointer = match decoded.mnemonic() {
        Mnemonic::Mov => decoded.op0_register().is_gpr64(),
        Mnemonic::Call | Mnemonic::Jmp => true,
        _ => false,
    };
    (reads_pointer && decoded.is_ip_rel_memory_operand()).then(|| decoded.ip_rel_memory_address())
}

pub fn vector_use(decoded: &Decoded) -> VectorUse {
    let operands =
        || (0..decoded.op_count()).map(|index| (decoded.op_kind(index), decoded.op_register(index)));
    let vectors =
        operands().filter(|(kind, register)| *kind == OpKind::Register && register.is_vector_register());
    let Some(bits) = vectors.map(|(_, register)| register.size() as u32 * 8).max() else {
        return VectorUse::None;
    };
    let name = format!("{:?}", decoded.mnemonic()).to_lowercase();
    let name = name.strip_prefix('v').unwrap_or(&name);

    // Comparing a register with itself, as in `pcmpeqd xmm0, xmm0`, only sets all its bits.
    let makes_constant =
        name.starts_with("pcmpeq") && operands().all(|operand| Some(operand) == operands().next());
    if makes_constant || DATA_MOVEMENT.iter().any(|prefix| name.starts_with(prefix)) {
        let moves_vector = operands().any(|(kind, _)| kind == OpKind::Memory)
            && decoded.memory_size().size() >= MIN_VECTOR_SIZE;
        let is_constant = [Register::RIP, Register::None].contains(&decoded.memory_base());
        let is_stack_slot =
            decoded.memory_base() == Register::RSP && decoded.memory_index() == Register::None;
        let is_transfer = moves_vector && !is_constant && !is_stack_slot;
        return if is_transfer { VectorUse::Transfer(bits) } else { VectorUse::None };
    }
    let has_scalar_suffix =
        !name.starts_with('p') && ["ss", "sd", "sh"].iter().any(|suffix| name.ends_with(suffix));
    let converts_scalar =
        ["cvtss", "cvtsd", "cvttss", "cvttsd"].iter().any(|prefix| name.starts_with(prefix));
    if has_scalar_suffix || converts_scalar { VectorUse::Scalar } else { VectorUse::Arithmetic(bits) }
}

pub struct Formatter(Box<dyn iced_x86::Formatter>);

impl Formatter {
    pub fn new(syntax: Syntax) -> Self {
        let mut formatter: Box<dyn iced_x86::Formatter> = match syntax {
            Syntax::Intel => Box::new(IntelFormatter::new()),
            Syntax::Att => Box::new(GasFormatter::new()),
        };
        let options = formatter.options_mut();
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_branch_leading_zeros(false);
        options.set_show_branch_size(false);
        options.set_rip_relative_addresses(true);
        options.set_space_after_operand_separator(true);
        options.set_memory_size_options(MemorySizeOptions::Default);
        Self(formatter)
    }

    /// The name in `target` replaces the address of a direct call or jump, and follows any other instruction.
    pub fn format(&mut self, decoded: &Decoded, target: Option<&str>) -> String {
        let mut text = String::new();
        match target {
            Some(name) if destination(decoded).is_some() => {
                self.0.format_mnemonic(decoded, &mut text);
                format!("{text} {name}")
            }
            Some(name) => {
                self.0.format(decoded, &mut text);
                format!("{text} <{name}>")
            }
            None => {
                self.0.format(decoded, &mut text);
                text
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::Printer;

    #[test]
    fn only_work_on_several_numbers_is_vector_code() {
        for (code, expected) in [
            (&b"\xf2\x0f\x58\xc1"[..], VectorUse::Scalar), // addsd xmm0, xmm1
            (b"\xc4\xe2\xf1\xb9\xc2", VectorUse::Scalar),  // vfmadd231sd xmm0, xmm1, xmm2
            (b"\xf2\x0f\x2c\xc0", VectorUse::Scalar),      // cvttsd2si eax, xmm0
            (b"\x66\x0f\xef\xc0", VectorUse::None),        // pxor xmm0, xmm0
            (b"\x66\x0f\x54\x05\0\0\0\0", VectorUse::None), // andpd xmm0, [rip]
            (b"\x0f\x29\x04\x24", VectorUse::None),        // movaps [rsp], xmm0
            (b"\xf2\x0f\x10\x07", VectorUse::None),        // movsd xmm0, [rdi]
            (b"\x0f\x11\x07", VectorUse::Transfer(128)),   // movups [rdi], xmm0
            (b"\x66\x0f\x38\x3d\xc1", VectorUse::Arithmetic(128)), // pmaxsd xmm0, xmm1
            (b"\xc5\xfc\x58\xc1", VectorUse::Arithmetic(256)), // vaddps ymm0, ymm0, ymm1
            (b"\x62\xf1\x7d\x48\xfe\xc1", VectorUse::Arithmetic(512)), // vpaddd zmm0, zmm0, zmm1
        ] {
            assert_eq!(instructions(code, 0).next().unwrap().vector_use(), expected, "{code:x?}");
        }
    }

    #[test]
    fn a_byte_that_does_not_decode_is_shown_as_a_byte() {
        let code = b"\x06\x48\x89\xd8\xe8";
        let text = |syntax| {
            let show = |each: Instruction| {
                Printer::new(syntax).text(&each, &code[each.address as usize..each.end() as usize], None)
            };
            instructions(code, 0).map(show).collect::<Vec<_>>()
        };
        assert_eq!(text(Syntax::Intel), [".byte 0x06", "mov rax, rbx", ".byte 0xe8"]);
        assert_eq!(text(Syntax::Att)[1], "mov %rbx, %rax");
    }
}
