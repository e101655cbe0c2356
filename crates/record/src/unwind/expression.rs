//! Evaluating the DWARF expressions in unwind rules. PLT stubs and frames that realign the stack have such rules.

use super::{Memory, UNUSABLE_RULE};
use callsite_binary::arch;
use callsite_binary::arch::Registers;
use callsite_profile::StackEnd;
use gimli::{
    AArch64, Encoding, EndianSlice, Evaluation, EvaluationResult, Format, LittleEndian, Location, Value,
};
use std::sync::LazyLock;

/// An expression can contain a loop, so its evaluation is stopped after this many operations.
const MAX_STEPS: u32 = 256;

/// The number of 64-bit granules in an SVE vector, which the size of a frame can depend on. A sample does not have it, but
/// every thread starts with the same length as callsite's. It is `None` on a machine without SVE.
static VECTOR_GRANULES: LazyLock<Option<u64>> = LazyLock::new(|| {
    const PR_SVE_GET_VL: i32 = 51;
    const PR_SVE_VL_LEN_MASK: u64 = 0xffff;
    // SAFETY: this request takes no pointers.
    let result = unsafe { libc::prctl(PR_SVE_GET_VL, 0, 0, 0, 0) };
    u64::try_from(result).ok().map(|setting| (setting & PR_SVE_VL_LEN_MASK) / 8)
});

/// Returns the value of an expression. DWARF has the CFA pushed first for the rule of a register, but not for its own.
pub fn evaluate(
    code: &[u8],
    cfa: Option<u64>,
    registers: &Registers,
    stack: &Memory,
) -> Result<u64, StackEnd> {
    let encoding = Encoding { address_size: arch::WORD as u8, format: Format::Dwarf32, version: 4 };
    let mut evaluation = Evaluation::new(EndianSlice::new(code, LittleEndian), encoding);
    evaluation.set_max_iterations(MAX_STEPS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.map_err(|_| UNUSABLE_RULE)? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                let value =
                    if register == AArch64::VG { *VECTOR_GRANULES } else { registers.get(register.0) };
                evaluation.resume_with_register(Value::Generic(value.ok_or(UNUSABLE_RULE)?))
            }
            EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => evaluation
                .resume_with_memory(Value::Generic(stack.word(address)? & u64::MAX >> (64 - 8 * size))),
            _ => return Err(UNUSABLE_RULE),
        };
    }
    match evaluation.as_result().first().map(|piece| piece.location) {
        Some(Location::Address { address }) => Ok(address),
        _ => Err(UNUSABLE_RULE),
    }
}
