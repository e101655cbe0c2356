//! One machine instruction: where control goes after it, how it uses vectors, and its text.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Formatter, GasFormatter, IntelFormatter, MemorySizeOptions,
    Mnemonic, OpKind, Register,
};

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u64,
    pub length: u8,
    /// `None` for a byte that starts no instruction.
    pub(super) decoded: Option<iced_x86::Instruction>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Next,
    Call,
    Jump(u64),
    /// To the address, or to the next instruction.
    Branch(u64),
    /// Through a register or a table.
    ComputedJump,
    /// A return, a trap or a tail call through the GOT.
    Leave,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VectorUse {
    None,
    /// Arithmetic on one floating-point number, in whatever register.
    Scalar,
    /// Arithmetic on several numbers, with this many bits.
    Arithmetic(u32),
    /// A whole vector to or from memory that is neither the stack nor a constant.
    Transfer(u32),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Syntax {
    #[default]
    Intel,
    Att,
}

/// Every byte of `code` is in exactly one instruction.
pub fn disassemble(code: &[u8], address: u64) -> Vec<Instruction> {
    instructions(code, address).collect()
}

pub fn instructions(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let (mut decoder, mut offset) = (Decoder::with_ip(64, code, address, DecoderOptions::NONE), 0);
    std::iter::from_fn(move || {
        decoder.set_position(offset).ok().filter(|()| offset < code.len())?;
        let address = address.wrapping_add(offset as u64);
        decoder.set_ip(address);
        let decoded = Some(decoder.decode()).filter(|decoded| !decoded.is_invalid());
        let length = decoded.map_or(1, |decoded| decoded.len());
        offset += length;
        Some(Instruction { address, length: length as u8, decoded })
    })
}

impl Instruction {
    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.length.into())
    }

    pub fn flow(&self) -> Flow {
        let Some(decoded) = &self.decoded else { return Flow::Unknown };
        match decoded.flow_control() {
            FlowControl::Call | FlowControl::IndirectCall if decoded.mnemonic() == Mnemonic::Call => {
                Flow::Call
            }
            FlowControl::UnconditionalBranch => Flow::Jump(decoded.near_branch_target()),
            FlowControl::ConditionalBranch => Flow::Branch(decoded.near_branch_target()),
            FlowControl::IndirectBranch if decoded.is_ip_rel_memory_operand() => Flow::Leave,
            FlowControl::IndirectBranch => Flow::ComputedJump,
            FlowControl::Return | FlowControl::Exception => Flow::Leave,
            _ if matches!(decoded.mnemonic(), Mnemonic::Int3 | Mnemonic::Hlt) => Flow::Leave,
            _ => Flow::Next,
        }
    }

    pub fn is_padding(&self) -> bool {
        self.decoded.is_some_and(|decoded| {
            matches!(decoded.mnemonic(), Mnemonic::Nop | Mnemonic::Int3 | Mnemonic::Ud2)
        })
    }

    /// The code that it calls or jumps to directly.
    pub fn destination(&self) -> Option<u64> {
        self.decoded
            .filter(|decoded| decoded.op0_kind() == OpKind::NearBranch64)
            .map(|decoded| decoded.near_branch_target())
    }

    /// The fixed address that it takes a pointer from, which may be a function's slot in the GOT.
    pub fn slot(&self) -> Option<u64> {
        let decoded = self.decoded.filter(|decoded| decoded.is_ip_rel_memory_operand())?;
        let loads = decoded.mnemonic() == Mnemonic::Mov && decoded.op0_register().is_gpr64();
        (loads || matches!(decoded.mnemonic(), Mnemonic::Call | Mnemonic::Jmp))
            .then(|| decoded.ip_rel_memory_address())
    }

    /// Scalar code also copies, clears, masks and shuffles whole registers, so those tell nothing.
    pub fn vector_use(&self) -> VectorUse {
        const NEUTRAL: [&str; 22] = [
            "mov",
            "lddqu",
            "and",
            "or",
            "xor",
            "pand",
            "por",
            "pxor",
            "pternlog",
            "blend",
            "pblend",
            "shuf",
            "pshuf",
            "unpck",
            "punpck",
            "perm",
            "insert",
            "pinsr",
            "extract",
            "pextr",
            "broadcast",
            "pbroadcast",
        ];
        let Some(decoded) = &self.decoded else { return VectorUse::None };
        let operands =
            || (0..decoded.op_count()).map(|index| (decoded.op_kind(index), decoded.op_register(index)));
        let vectors =
            operands().filter(|(kind, register)| *kind == OpKind::Register && register.is_vector_register());
        let Some(bits) = vectors.map(|(_, register)| register.size() as u32 * 8).max() else {
            return VectorUse::None;
        };
        let name = format!("{:?}", decoded.mnemonic()).to_lowercase();
        let name = name.strip_prefix('v').unwrap_or(&name);
        let is_scalar = !name.starts_with('p') && ["ss", "sd", "sh"].iter().any(|end| name.ends_with(end))
            || ["cvtss", "cvtsd", "cvttss", "cvttsd"].iter().any(|start| name.starts_with(start));
        let streams = operands().any(|(kind, _)| kind == OpKind::Memory)
            && decoded.memory_size().size() >= 16
            && ![Register::RIP, Register::None].contains(&decoded.memory_base())
            && (decoded.memory_base() != Register::RSP || decoded.memory_index() != Register::None);
        // `pcmpeqd xmm0, xmm0` makes a constant.
        let makes_constant =
            name.starts_with("pcmpeq") && operands().all(|operand| Some(operand) == operands().next());
        match NEUTRAL.iter().any(|start| name.starts_with(start)) || makes_constant {
            true if streams => VectorUse::Transfer(bits),
            true => VectorUse::None,
            false if is_scalar => VectorUse::Scalar,
            false => VectorUse::Arithmetic(bits),
        }
    }
}

pub struct Printer(Box<dyn Formatter>);

impl Printer {
    pub fn new(syntax: Syntax) -> Self {
        let mut formatter: Box<dyn Formatter> = match syntax {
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

    /// `bytes` are the instruction's own, and `target` the name of what it refers to.
    pub fn text(&mut self, instruction: &Instruction, bytes: &[u8], target: Option<&str>) -> String {
        let Some(decoded) = &instruction.decoded else { return format!(".byte 0x{}", hex::encode(bytes)) };
        let mut text = String::new();
        match (target, instruction.destination()) {
            (Some(name), Some(_)) => {
                self.0.format_mnemonic(decoded, &mut text);
                format!("{text} {name}")
            }
            (name, _) => {
                self.0.format(decoded, &mut text);
                text + &name.map(|name| format!(" <{name}>")).unwrap_or_default()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
            assert_eq!(disassemble(code, 0)[0].vector_use(), expected, "{code:x?}");
        }
    }

    #[test]
    fn a_byte_that_does_not_decode_is_shown_as_a_byte() {
        let code = b"\x06\x48\x89\xd8\xe8";
        let text = |syntax| {
            let show = |each: &Instruction| {
                Printer::new(syntax).text(each, &code[each.address as usize..each.end() as usize], None)
            };
            disassemble(code, 0).iter().map(show).collect::<Vec<_>>()
        };
        assert_eq!(text(Syntax::Intel), [".byte 0x06", "mov rax, rbx", ".byte 0xe8"]);
        assert_eq!(text(Syntax::Att)[1], "mov %rbx, %rax");
    }
}
