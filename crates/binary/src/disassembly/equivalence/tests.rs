//! Pairs of functions in assembly, which are or are not equivalent.

use super::equivalent_code;
use crate::disassembly::listing::Listing;
use crate::testing::{ARM64_GCC, Program};

/// A compiler, and the first line of its assembly files.
type Assembler = [&'static str; 2];

const X86_64: Assembler = ["cc", ".intel_syntax noprefix"];
const ARM64: Assembler = [ARM64_GCC, ""];

/// Assembles pairs of functions, and compares each pair. The result is the number of instructions of the first function
/// that are outside its equivalent blocks.
fn compare_with([compiler, start]: Assembler, pairs: &[[&str; 2]]) -> Vec<Option<usize>> {
    let mut source = format!("{start}\n.text\nf: ret\n.size f, 1\ng: ret\n.size g, 1\n");
    for (number, code) in pairs.iter().flatten().enumerate() {
        source += &format!(".type t{number}, @function\nt{number}: {code}\n.size t{number}, . - t{number}\n");
    }
    let program = Program::build();
    std::fs::write(program.file("pairs.s"), source).unwrap();
    program.run(&format!("{compiler} -shared -nostdlib -o program pairs.s"));
    let binary = program.binary();
    let inventory = binary.inventory().unwrap();
    let compare = |pair: usize| {
        let functions = [0, 1].map(|side| {
            let name = format!("t{}", pair * 2 + side);
            let function = inventory.functions.iter().find(|each| each.names.contains(&&*name)).unwrap();
            (function, inventory.references(function.code, function.address))
        });
        let listings = functions.each_ref().map(|(function, references)| {
            Listing::new(inventory.arch, function.code, function.address, references)
        });
        let ranges = equivalent_code(listings.each_ref(), |operations| {
            let [first, second] = [0, 1].map(|side| {
                (
                    &operations[side].wide_constants,
                    listings[side].callee(operations[side]).map(|callee| &callee.name),
                )
            });
            first == second
        });
        ranges.map(|ranges| listings[0].operations.len() - ranges.len())
    };
    (0..pairs.len()).map(compare).collect()
}

#[track_caller]
fn assert_all(pairs: &[[&str; 2]], expected: Option<usize>) {
    assert_all_with(X86_64, pairs, expected);
}

#[track_caller]
fn assert_all_with(assembler: Assembler, pairs: &[[&str; 2]], expected: Option<usize>) {
    let both_ways =
        Vec::from_iter(pairs.iter().flat_map(|[first, second]| [[*first, *second], [*second, *first]]));
    let wrong =
        both_ways.iter().zip(compare_with(assembler, &both_ways)).filter(|(_, found)| *found != expected);
    assert_eq!(Vec::from_iter(wrong), []);
}

#[test]
fn registers_slots_and_order_may_differ() {
    let pairs = [
        [
            "xor eax, eax; 1: mov ecx, [rdi+rsi*4]; add eax, ecx; dec rsi; jne 1b; ret",
            "xor eax, eax; nop; 1: mov r9d, [rdi+rsi*4]; add eax, r9d; dec rsi; jne 1b; ret",
        ],
        [
            "push rbx; mov rbx, rdi; call f; add rax, rbx; pop rbx; ret",
            "push r12; mov r12, rdi; call f; add rax, r12; pop r12; ret",
        ],
        [
            "sub rsp, 24; mov [rsp], rdi; mov [rsp+8], rsi; call f; mov rax, [rsp]; sub rax, [rsp+8]; add rsp, 24; ret",
            "sub rsp, 520; mov [rsp+400], rsi; mov [rsp+8], rdi; call f; mov rax, [rsp+8]; sub rax, [rsp+400]; add rsp, 520; ret",
        ],
        [
            "push rbp; mov rbp, rsp; mov [rbp-4], edi; mov eax, [rbp-4]; pop rbp; ret",
            "push rbp; mov rbp, rsp; mov [rbp-20], edi; mov eax, [rbp-20]; pop rbp; ret",
        ],
        [
            "sub rsp, 24; mov rdi, rsp; call f; add rsp, 24; ret",
            "sub rsp, 24; lea rdi, [rsp+8]; call f; add rsp, 24; ret",
        ],
        ["mov eax, [rdi]; mov [rdi+4], esi; inc eax; ret", "mov [rdi+4], esi; mov eax, [rdi]; inc eax; ret"],
        [
            "movsd xmm2, [rdi]; mulsd xmm2, xmm1; addsd xmm0, xmm2; ret",
            "movsd xmm9, [rdi]; mulsd xmm9, xmm1; addsd xmm0, xmm9; ret",
        ],
        [
            "mov eax, [rdi]; add eax, 1000; mov [rdi], eax; ret",
            "mov ecx, [rdi]; add ecx, 1000; mov [rdi], ecx; ret",
        ],
        // The argument of `f` is not one of `g`, and is overwritten in only one of the two.
        [
            "mov r8d, 1; test edi, edi; je 1f; jmp f; 1: mov r8d, [rsi]; inc r8d; mov [rsi], r8d; jmp g",
            "mov r8d, 1; test edi, edi; je 1f; jmp f; 1: mov r9d, [rsi]; inc r9d; mov [rsi], r9d; jmp g",
        ],
    ];
    assert_all(&pairs, Some(0));
}

#[test]
fn other_operations_constants_and_callees_are_not_equivalent() {
    let pairs = [
        ["add eax, edi; ret", "sub eax, edi; ret"],
        ["add eax, edi; ret", "add rax, rdi; ret"],
        ["add eax, 1; ret", "add eax, 2; ret"],
        ["add eax, 100000; ret", "add eax, 200000; ret"],
        ["mov eax, [rdi+4]; ret", "mov eax, [rdi+8]; ret"],
        ["mov eax, [rdi+rsi*4]; ret", "mov eax, [rdi+rsi*8]; ret"],
        ["addps xmm0, xmm1; ret", "addss xmm0, xmm1; ret"],
        ["vaddps ymm0, ymm0, ymm1; ret", "vaddps xmm0, xmm0, xmm1; ret"],
        ["inc dword ptr [rdi]; ret", "lock inc dword ptr [rdi]; ret"],
        ["call f; ret", "call g; ret"],
        ["call f; call g; ret", "call g; call f; ret"],
        ["jmp f", "jmp g"],
        ["mov ecx, 200; 1: dec ecx; jne 1b; ret", "mov ecx, 456; 1: dec ecx; jne 1b; ret"],
        [
            "mov eax, 1; test edi, edi; je 1f; inc dword ptr [rsi]; 1: ret",
            "mov eax, 2; test edi, edi; je 1f; inc dword ptr [rsi]; 1: ret",
        ],
        ["mov edi, 1; test esi, esi; jne f; ret", "mov edi, 2; test esi, esi; jne f; ret"],
        ["mov eax, 0x101; mov [rdi], al; ret", "mov eax, 0x201; mov [rdi], al; ret"],
        ["mov r10d, 1; jmp f", "mov r10d, 2; jmp f"],
        [
            "sub rsp, 8; mov dword ptr [rsp], 1; mov rdi, rsp; call f; add rsp, 8; ret",
            "sub rsp, 8; mov dword ptr [rsp], 2; mov rdi, rsp; call f; add rsp, 8; ret",
        ],
        ["mov eax, edi; ret", "movzx eax, dil; ret"],
    ];
    assert_all(&pairs, None);
}

#[test]
fn other_control_flow_is_not_equivalent() {
    let pairs = [
        ["cmp edi, esi; jl 1f; inc eax; 1: ret", "cmp edi, esi; jle 1f; inc eax; 1: ret"],
        ["cmp edi, esi; jl 1f; inc eax; 1: ret", "cmp edi, esi; jge 1f; inc eax; 1: ret"],
        ["1: inc eax; dec edi; jne 1b; ret", "inc eax; 1: dec edi; jne 1b; ret"],
        ["test edi, edi; je 1f; inc eax; 1: ret", "inc eax; test edi, edi; je 1f; 1: ret"],
        ["ret; inc eax; ret", "ret; dec eax; ret"],
        ["jmp rdi; inc eax; ret", "jmp rdi; inc eax; ret"],
    ];
    assert_all(&pairs, None);
}

#[test]
fn other_data_flow_is_not_equivalent() {
    let pairs = [
        ["mov eax, edi; sub eax, esi; ret", "mov eax, esi; sub eax, edi; ret"],
        ["mov rdi, rdx; mov rsi, rcx; jmp f", "mov rdi, rcx; mov rsi, rdx; jmp f"],
        ["mov rax, [rsp+8]; ret", "mov rax, [rsp+16]; ret"],
        [
            "mov [rsp-8], rdi; mov [rsp-16], rsi; mov rax, [rsp-8]; sub rax, [rsp-16]; ret",
            "mov [rsp-8], rdi; mov [rsp-16], rsi; mov rax, [rsp-16]; sub rax, [rsp-8]; ret",
        ],
        // Only the first has a chain of dependences from one iteration to the next.
        [
            "mov eax, esi; 1: imul eax, eax, 3; dec edi; jne 1b; ret",
            "mov ecx, esi; 1: imul eax, ecx, 3; dec edi; jne 1b; ret",
        ],
        ["mov eax, [rdi]; mov [rdi], esi; ret", "mov [rdi], esi; mov eax, [rdi]; ret"],
        ["mov eax, [rdi]; mfence; ret", "mfence; mov eax, [rdi]; ret"],
        ["cmp edi, 1; test esi, esi; sete al; ret", "test esi, esi; cmp edi, 1; sete al; ret"],
    ];
    assert_all(&pairs, None);
}

#[test]
fn a_block_with_another_number_of_copies_or_jumps_is_left_out() {
    let pairs = [
        // The loop is equivalent, and the two instructions after it are not.
        [
            "1: imul esi, esi; dec edi; jne 1b; mov eax, esi; ret",
            "1: imul esi, esi; dec edi; jne 1b; mov ecx, esi; mov eax, ecx; ret",
        ],
        // The loop spills.
        [
            "mov eax, esi; 1: imul eax, eax; dec edi; jne 1b; ret",
            "mov [rsp-4], esi; 1: mov eax, [rsp-4]; imul eax, eax; mov [rsp-4], eax; dec edi; jne 1b; ret",
        ],
        ["test edi, edi; je 1f; inc eax; 1: ret", "test edi, edi; jne 2f; 1: ret; 2: inc eax; jmp 1b"],
    ];
    assert_eq!(compare_with(X86_64, &pairs), [Some(2), Some(4), Some(3)]);
}

#[test]
fn on_arm64_registers_slots_and_order_may_differ() {
    let pairs = [
        [
            "mov w2, #0; 1: ldr w3, [x0], #4; add w2, w2, w3; subs x1, x1, #1; b.ne 1b; mov w0, w2; ret",
            "mov w9, #0; nop; 1: ldr w8, [x0], #4; subs x1, x1, #1; add w9, w9, w8; b.ne 1b; mov w0, w9; ret",
        ],
        [
            "stp x29, x30, [sp, #-32]!; mov x29, sp; str x19, [sp, #16]; mov x19, x0; bl f; add x0, x0, x19; \
             ldr x19, [sp, #16]; ldp x29, x30, [sp], #32; ret",
            "stp x29, x30, [sp, #-48]!; mov x29, sp; str x22, [sp, #24]; mov x22, x0; bl f; add x0, x0, x22; \
             ldr x22, [sp, #24]; ldp x29, x30, [sp], #48; ret",
        ],
        [
            "adrp x1, f; ldr w2, [x1, #8]; add w0, w0, w2; ret",
            "adrp x5, g; ldr w6, [x5, #24]; add w0, w0, w6; ret",
        ],
        ["fmul d2, d0, d1; fadd d0, d2, d1; ret", "fmul d7, d0, d1; fadd d0, d7, d1; ret"],
    ];
    assert_all_with(ARM64, &pairs, Some(0));
}

#[test]
fn on_arm64_another_value_or_condition_is_no_equivalent() {
    let pairs = [
        ["sub x0, x0, x1; ret", "sub x0, x1, x0; ret"],
        ["add x0, x0, #1; ret", "add x0, x0, #2; ret"],
        ["add x0, x0, x1, lsl #2; ret", "add x0, x0, x1, lsl #3; ret"],
        ["mov w0, #5; ret", "mov w0, #6; ret"],
        ["ldr x0, [x0, #8]; ret", "ldr x0, [x0, #16]; ret"],
        ["ldr x0, [x1], #8; ret", "ldr x0, [x1, #8]!; ret"],
        ["str x1, [x0]; ret", "str x0, [x1]; ret"],
        ["ldp x2, x3, [x0]; sub x0, x2, x3; ret", "ldp x3, x2, [x0]; sub x0, x2, x3; ret"],
        ["cmp x0, x1; cset w0, lt; ret", "cmp x0, x1; cset w0, le; ret"],
        ["cbz x0, 1f; neg x0, x1; 1: ret", "cbnz x0, 1f; neg x0, x1; 1: ret"],
        ["tbz x0, #3, 1f; neg x0, x1; 1: ret", "tbz x0, #4, 1f; neg x0, x1; 1: ret"],
        ["fmla v0.4s, v1.4s, v2.4s; ret", "fmla v3.4s, v1.4s, v2.4s; mov v0.16b, v3.16b; ret"],
        ["movk x0, #1, lsl #16; ret", "movk x1, #1, lsl #16; mov x0, x1; ret"],
        ["mov x0, x1; b f", "mov x0, x2; b f"],
        ["b f", "b g"],
    ];
    assert_all_with(ARM64, &pairs, None);
}
