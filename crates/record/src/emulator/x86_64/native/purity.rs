//! Deciding whether an instruction is safe to run inside callsite.
//!
//! It must belong to one of the listed extensions, which only compute. It must not branch, use the stack, or touch any
//! register but the general, x87, vector and mask registers. It may have one memory operand, and must use no other memory.

use super::stubs::Components;
use iced_x86::{
    CpuidFeature, EncodingKind, FlowControl, Instruction, InstructionInfo, Mnemonic, OpAccess, OpKind,
    Register, RflagsBits,
};

/// The extensions whose instructions use only the general registers.
#[rustfmt::skip]
const GENERAL: [CpuidFeature; 19] = {
    use CpuidFeature::*;
    [
        INTEL8086, INTEL186, INTEL386, INTEL486, X64, CMOV, CX8, CMPXCHG16B, BMI1, BMI2, ADX, LZCNT, POPCNT, MOVBE,
        CPUID, TSC, RDTSCP, RDPID, RDRAND,
    ]
};
const X87: [CpuidFeature; 4] =
    [CpuidFeature::FPU, CpuidFeature::FPU287, CpuidFeature::FPU387, CpuidFeature::MMX];
#[rustfmt::skip]
const VECTOR: [CpuidFeature; 28] = {
    use CpuidFeature::*;
    [
        SSE, SSE2, SSE3, SSSE3, SSE4_1, SSE4_2, AVX, AVX2, FMA, F16C, AVX_VNNI, AVX512F, AVX512VL, AVX512BW, AVX512DQ,
        AVX512CD, AVX512_VBMI, AVX512_VBMI2, AVX512_VNNI, AVX512_BITALG, AVX512_VPOPCNTDQ, AVX512_IFMA, AES, VAES,
        PCLMULQDQ, VPCLMULQDQ, SHA, GFNI,
    ]
};

/// Returns the parts of the extended state that the instruction needs, or `None` if it is not safe to run.
pub fn state_components(instruction: &Instruction, info: &InstructionInfo) -> Option<Components> {
    let features = instruction.cpuid_features();
    let is_listed = |feature| GENERAL.contains(feature) || X87.contains(feature) || VECTOR.contains(feature);
    let is_pure = features.iter().all(is_listed)
        && instruction.flow_control() == FlowControl::Next
        && !instruction.is_privileged()
        && !instruction.is_stack_instruction()
        && instruction.rflags_modified() & (RflagsBits::DF | RflagsBits::IF | RflagsBits::AC) == 0
        && uses_only_its_operand(instruction, info)
        && uses_only_data_registers(instruction, info);
    let is_among = |list: &[CpuidFeature]| features.iter().any(|feature| list.contains(feature));
    let uses_x87 = is_among(&X87)
        || matches!(instruction.mnemonic(), Mnemonic::Wait)
        || info.used_registers().iter().any(|used| used.register().is_mm());
    is_pure.then_some(match instruction.encoding() {
        _ if uses_x87 => Components::X87,
        _ if !is_among(&VECTOR) => Components::NONE,
        EncodingKind::Legacy => Components::SSE,
        _ => Components::AVX,
    })
}

fn uses_only_its_operand(instruction: &Instruction, info: &InstructionInfo) -> bool {
    let operands = instruction.op_kinds().filter(|kind| *kind == OpKind::Memory).count();
    // The operand of `xlat` is written like any other, but its encoding does not let it be changed.
    info.used_memory().len() == operands
        && !instruction.is_vsib()
        && instruction.mnemonic() != Mnemonic::Xlatb
}

fn uses_only_data_registers(instruction: &Instruction, info: &InstructionInfo) -> bool {
    let is_data = |register: Register| {
        register.is_gpr()
            || register.is_vector_register()
            || register.is_k()
            || register.is_st()
            || register.is_mm()
    };
    let is_segment_of_operand = |register: Register, access| {
        register == instruction.memory_segment()
            && matches!(access, OpAccess::Read | OpAccess::CondRead)
            && !info.used_memory().is_empty()
    };
    info.used_registers()
        .iter()
        .all(|used| is_data(used.register()) || is_segment_of_operand(used.register(), used.access()))
}
