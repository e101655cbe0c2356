//! One machine instruction of any architecture: where control goes after it, how it uses vectors, and its text.

use super::{aarch64, x86_64};

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u64,
    pub length: u8,
    pub(super) decoded: Decoded,
}

/// An instruction as its architecture's decoder represents it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Decoded {
    /// Bytes that are not a valid instruction.
    Invalid,
    X86_64(x86_64::instruction::Decoded),
    Aarch64(aarch64::instruction::Decoded),
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    /// It continues with the next instruction.
    Next,
    /// A direct or an indirect call.
    Call,
    /// An unconditional jump to this address.
    Jump(u64),
    /// A conditional branch, to this address or to the next instruction.
    Branch(u64),
    /// A jump through a register or a jump table.
    IndirectJump,
    /// It leaves the function, by a return, a trap or a tail call through the GOT.
    Exit,
    /// The bytes are not a valid instruction.
    Unknown,
}

/// How an instruction uses the vector registers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VectorUse {
    None,
    /// Arithmetic on one floating-point number, even if it is held in a vector register.
    Scalar,
    /// Arithmetic on several numbers at once, in a vector of this many bits.
    Arithmetic(u32),
    /// A load or store of a whole vector of this many bits, in memory that is neither the stack nor a constant. On arm64,
    /// where one instruction loads two vectors, a bitwise operation on vectors counts as this too.
    Transfer(u32),
}

/// The assembly syntax for x86 code. arm64 has only one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Syntax {
    #[default]
    Intel,
    Att,
}

impl Instruction {
    /// The address just after the instruction.
    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.length.into())
    }

    pub fn flow(&self) -> Flow {
        match &self.decoded {
            Decoded::Invalid => Flow::Unknown,
            Decoded::X86_64(decoded) => x86_64::instruction::flow(decoded),
            Decoded::Aarch64(decoded) => decoded.flow(),
        }
    }

    /// Whether it is a no-op or a trap, which compilers and linkers fill the gaps between code with.
    pub fn is_padding(&self) -> bool {
        match &self.decoded {
            Decoded::Invalid => false,
            Decoded::X86_64(decoded) => x86_64::instruction::is_padding(decoded),
            Decoded::Aarch64(decoded) => decoded.is_padding(),
        }
    }

    pub fn is_return(&self) -> bool {
        match &self.decoded {
            Decoded::Invalid => false,
            Decoded::X86_64(decoded) => x86_64::instruction::is_return(decoded),
            Decoded::Aarch64(decoded) => decoded.is_return(),
        }
    }

    /// The fixed address that it puts in a register, which may be that of a function.
    pub fn address_taken(&self) -> Option<u64> {
        match &self.decoded {
            Decoded::Invalid => None,
            Decoded::X86_64(decoded) => x86_64::instruction::address_taken(decoded),
            Decoded::Aarch64(decoded) => decoded.address_taken(),
        }
    }

    /// The address that it calls or jumps to directly.
    pub fn destination(&self) -> Option<u64> {
        match &self.decoded {
            Decoded::Invalid => None,
            Decoded::X86_64(decoded) => x86_64::instruction::destination(decoded),
            Decoded::Aarch64(decoded) => decoded.destination(),
        }
    }

    /// The fixed address that it loads a pointer from, which may be a function's slot in the GOT.
    pub fn slot(&self) -> Option<u64> {
        match &self.decoded {
            Decoded::Invalid => None,
            Decoded::X86_64(decoded) => x86_64::instruction::slot(decoded),
            Decoded::Aarch64(decoded) => decoded.slot(),
        }
    }

    /// Whether the width of its vectors depends on the CPU, as it does for arm64's SVE.
    pub fn uses_scalable_vectors(&self) -> bool {
        matches!(&self.decoded, Decoded::Aarch64(decoded) if decoded.uses_scalable_vectors())
    }

    pub fn vector_use(&self) -> VectorUse {
        match &self.decoded {
            Decoded::Invalid => VectorUse::None,
            Decoded::X86_64(decoded) => x86_64::instruction::vector_use(decoded),
            Decoded::Aarch64(decoded) => decoded.vector_use(),
        }
    }
}

/// Formats instructions of any architecture as assembly text.
pub struct Printer {
    x86_64: x86_64::instruction::Formatter,
}

impl Printer {
    pub fn new(syntax: Syntax) -> Self {
        Self { x86_64: x86_64::instruction::Formatter::new(syntax) }
    }

    /// `bytes` are the instruction's own bytes, and `target` is the name of the function that it refers to.
    pub fn text(&mut self, instruction: &Instruction, bytes: &[u8], target: Option<&str>) -> String {
        match &instruction.decoded {
            Decoded::Invalid => format!(".byte 0x{}", hex::encode(bytes)),
            Decoded::X86_64(decoded) => self.x86_64.format(decoded, target),
            Decoded::Aarch64(decoded) => decoded.text(instruction.address, target),
        }
    }
}
