use super::Aarch64;
use super::instruction::instructions;
use super::registers::{FRAME_POINTER, INSTRUCTION_POINTER, LINK_REGISTER, STACK_POINTER};
use super::unwind::rule_after_pushing;
use crate::arch::{Arch, Flow, Instruction, Printer, Syntax, VectorUse};
use crate::elf::plt;
use crate::testing::{ARM64_CLANG, ARM64_GCC, Program};
use crate::{Binary, Cfa, RegisterRule, Rule, Step};
use callsite_profile::Segment;
use callsite_profile::address::ElfAddress;

const FUNCTIONS: [&str; 7] =
    ["step", "checked", "unchecked", "threaded", "large_frame", "varying_frame", "main"];

fn build(compiler: &str, flags: &str) -> Program {
    Program::of_source(include_str!("test_program.c"), &format!("{compiler} -O2 {flags}"))
}

/// Assembles lines that semicolons separate, as a function that starts at address 0.
fn assemble(assembly: &str) -> Vec<u8> {
    let source = format!("__asm__(\"{assembly}\");");
    let program = Program::of_source(&source, &format!("{ARM64_GCC} -march=armv8.5-a+sve -c"));
    program.run("aarch64-linux-gnu-objcopy -O binary -j .text program code");
    std::fs::read(program.file("code")).unwrap()
}

fn code_of(program: &Program, binary: &Binary, name: &str) -> Vec<Instruction> {
    binary.elf().instructions_in(&program.function(name)).collect()
}

fn step_of(rule: Rule) -> Step {
    let Rule::Step(step) = rule else { panic!("{rule:?} is no step") };
    step
}

#[test]
fn only_work_on_several_numbers_is_vector_code() {
    let cases = [
        ("fadd d0, d0, d1", VectorUse::Scalar),
        ("fcvtzs w0, s0", VectorUse::Scalar),
        ("fmul s0, s1, v2.s[1]", VectorUse::Scalar),
        ("movi v0.2d, #0", VectorUse::None),
        ("mov v0.16b, v1.16b", VectorUse::None),
        ("cnt v0.8b, v0.8b", VectorUse::None),
        ("ldr d0, [x0]", VectorUse::None),
        ("ld1r {v0.4s}, [x0]", VectorUse::None),
        ("str q0, [sp, #16]", VectorUse::None),
        ("ldp q0, q1, [x0], #32", VectorUse::Transfer(128)),
        ("orr v0.16b, v2.16b, v0.16b", VectorUse::Transfer(128)),
        ("ld2 {v0.8b, v1.8b}, [x0]", VectorUse::Transfer(64)),
        ("add v0.2s, v0.2s, v1.2s", VectorUse::Arithmetic(64)),
        ("fmla v0.4s, v1.4s, v2.s[0]", VectorUse::Arithmetic(128)),
        ("uaddw v0.2d, v0.2d, v1.2s", VectorUse::Arithmetic(128)),
        ("ld1w {z0.s}, p0/z, [x0, x1, lsl #2]", VectorUse::Transfer(128)),
        ("fadd z0.s, z0.s, z1.s", VectorUse::Arithmetic(128)),
    ];
    let code = assemble(&cases.map(|(text, _)| text).join(";"));
    for (instruction, (text, expected)) in instructions(&code, 0).zip(cases) {
        assert_eq!(
            (instruction.vector_use(), instruction.uses_scalable_vectors()),
            (expected, text.contains("z0")),
            "{text}"
        );
    }
}

#[test]
fn branches_have_their_flow_and_their_text() {
    let code = assemble(
        "top: cbz x0, top; tbnz w1, #3, top; b.lt top; bl top; blr x2; br x3; b top; retaa; brk #1; .word -1",
    );
    let (back, flows) = (Flow::Branch(0), Vec::from_iter(instructions(&code, 0).map(|each| each.flow())));
    assert_eq!(flows[..5], [back, back, back, Flow::Call, Flow::Call]);
    assert_eq!(flows[5..], [Flow::IndirectJump, Flow::Jump(0), Flow::Exit, Flow::Exit, Flow::Unknown]);
    let text = |each: Instruction| {
        Printer::new(Syntax::Att).text(&each, &[0xff; 4], each.destination().map(|_| "top"))
    };
    let texts = Vec::from_iter(instructions(&code, 0).map(text));
    assert_eq!([&texts[1], &texts[3], &texts[9]], ["tbnz w1, #0x3, top", "bl top", ".byte 0xffffffff"]);
}

#[test]
fn a_jump_table_has_exactly_its_cases() {
    // By default, both compilers need more cases for a table.
    let gcc = format!("{ARM64_GCC} --param case-values-threshold=4");
    let clang = format!("{ARM64_CLANG} -mllvm -aarch64-min-jump-table-entries=4");
    for (compiler, flags) in [(&*gcc, ""), (&gcc, "-no-pie -mbranch-protection=standard"), (&clang, "")] {
        let program = build(compiler, flags);
        let binary = program.binary();
        for (name, cases) in [("checked", 9), ("unchecked", 9), ("threaded", 3)] {
            let code = code_of(&program, &binary, name);
            let tables = Aarch64.jump_tables(&code, code[0].address, &binary);
            let jumps = code.iter().filter(|each| each.flow() == Flow::IndirectJump);
            let lengths = Vec::from_iter(jumps.map(|jump| tables.get(&jump.address).map(Vec::len)));
            assert!(!lengths.is_empty(), "{name} from {compiler} {flags} has no table");
            assert!(
                lengths.iter().all(|length| *length == Some(cases)),
                "{name} from {compiler} {flags}: {lengths:?}"
            );
        }
    }
}

#[test]
fn a_fingerprint_does_not_depend_on_the_linker_or_the_addresses() {
    let digests = |compiler, flags| {
        let program = build(compiler, flags);
        let binary = program.binary();
        FUNCTIONS.map(|name| {
            let function = program.function(name);
            Aarch64.fingerprint(binary.elf().bytes_in(&function), function.start).digest
        })
    };
    for compiler in [ARM64_GCC, ARM64_CLANG] {
        let plain = digests(compiler, "");
        for flags in ["-DMOVED", "-fuse-ld=bfd -static", "-fuse-ld=gold", "-DMOVED -Wl,-z,max-page-size=4096"]
        {
            assert_eq!(digests(compiler, flags), plain, "{compiler} {flags}");
        }
        assert_ne!(digests(compiler, "-O0")[1], plain[1]);
    }
}

#[test]
fn compiled_code_gets_the_return_address_of_its_table_at_every_instruction() {
    for compiler in [ARM64_GCC, ARM64_CLANG] {
        let program = build(compiler, "-mbranch-protection=standard -fomit-frame-pointer");
        let binary = program.binary();
        for instruction in FUNCTIONS.iter().flat_map(|name| code_of(&program, &binary, name)) {
            let address = ElfAddress(instruction.address);
            let (table, derived) = (step_of(binary.rule_at(address)), binary.derived_rule_at(address, false));
            let derived =
                step_of(derived.unwrap_or_else(|| panic!("{compiler} has no rule at {address:x?}")));
            // While both a register and a slot hold a value, either rule is right.
            let is_comparable =
                matches!((&table.cfa, &derived.cfa), (Cfa::Offset(a, _), Cfa::Offset(b, _)) if a == b);
            let slots = [&table, &derived].map(|step| step.offset_of(INSTRUCTION_POINTER));
            assert!(
                !is_comparable || table.cfa == derived.cfa,
                "{compiler} at {address:x?}: {table:?} {derived:?}"
            );
            assert!(
                slots.contains(&None) || slots[0] == slots[1],
                "{compiler} at {address:x?}: {table:?} {derived:?}"
            );
        }
    }
}

#[test]
fn a_table_that_leaves_out_the_epilogue_skips_no_caller() {
    let program = build(ARM64_CLANG, "-fno-asynchronous-unwind-tables -funwind-tables");
    let binary = program.binary();
    let last = code_of(&program, &binary, "main").into_iter().find(Instruction::is_return).unwrap();
    assert!(matches!(step_of(binary.rule_at(ElfAddress(last.address))).cfa, Cfa::Offset(FRAME_POINTER, _)));
    assert_eq!(binary.frame_at(ElfAddress(last.address)).1, rule_after_pushing(0));
}

#[test]
fn a_function_has_a_frame_pointer_only_once_it_has_set_one() {
    for (flags, expected) in [("", [true, true, false]), ("-fomit-frame-pointer", [true; 3])] {
        let program = build(ARM64_GCC, flags);
        let binary = program.binary();
        let code = code_of(&program, &binary, "main");
        let call = code.iter().find(|each| each.flow() == Flow::Call).unwrap();
        let is_frameless = |at: &Instruction| {
            binary.is_frameless(ElfAddress(at.address), &step_of(binary.rule_at(ElfAddress(at.address))))
        };
        assert_eq!([&code[0], &code[1], call].map(is_frameless), expected, "{flags}");
    }
}

#[test]
fn the_stubs_of_every_linker_have_their_names_and_rules() {
    let protected = "-mbranch-protection=standard -Wl,-z,force-bti,-z,pac-plt";
    for (compiler, flags) in
        [(ARM64_GCC, ""), (ARM64_GCC, protected), (ARM64_CLANG, ""), (ARM64_CLANG, protected)]
    {
        let program = build(compiler, &format!("-Wl,-z,lazy {flags}"));
        let (binary, case) = (program.binary(), format!("{compiler} {flags}"));
        let calls = code_of(&program, &binary, "main").into_iter().filter_map(|each| each.destination());
        let stubs = Vec::from_iter(
            calls.filter_map(|to| plt::stub_at(binary.elf(), to).filter(|stub| stub.start == to)),
        );
        let name = |stub: &std::ops::Range<u64>| {
            let extent = binary.extent_of(ElfAddress(stub.end - 4)).unwrap();
            binary.describe(&extent).linkage_name.unwrap()
        };
        assert_eq!(Vec::from_iter(stubs.iter().map(name)), ["puts@plt", "strtol@plt"], "{case}");
        assert!(
            stubs[0].clone().step_by(4).all(|at| binary.rule_at(ElfAddress(at)) == rule_after_pushing(0)),
            "{case}"
        );
        let header = binary.elf().section(".plt").unwrap().addresses.start;
        assert_eq!(
            [0, 12].map(|offset| binary.rule_at(ElfAddress(header + offset))),
            [0, 16].map(rule_after_pushing),
            "{case}"
        );
    }
}

#[test]
fn a_veneer_leads_to_its_function_and_keeps_the_link_register() {
    let source = "__attribute__((section(\".far\"), noinline)) int far(int x) { return x * x; }
                  int main(int count) { return far(count) + 1; }";
    for compiler in [ARM64_GCC, ARM64_CLANG] {
        let program = Program::of_source(
            source,
            &format!("{compiler} -std=gnu89 -w -O1 -Wl,--section-start=.far=0x20000000,-Ttext=0x400000"),
        );
        let binary = program.binary();
        let call =
            code_of(&program, &binary, "main").into_iter().find(|each| each.flow() == Flow::Call).unwrap();
        let (veneer, far) = (call.destination().unwrap(), program.function("far"));
        assert_ne!(veneer, far.start);
        let code = Vec::from_iter(binary.elf().instructions_in(&(veneer..veneer + 12)));
        assert_eq!(code[2].flow(), Flow::Jump(far.start), "{compiler}");
        assert!(
            code.iter().all(|each| binary.rule_at(ElfAddress(each.address)) == rule_after_pushing(0)),
            "{compiler}"
        );
        assert!(binary.call_may_lead_to(ElfAddress(call.end() - 1), Some(&far)), "{compiler}");
    }
}

#[test]
fn a_debug_file_places_a_mapping_with_pages_of_any_size() {
    let program = build(ARM64_CLANG, "-DMOVED -Wl,-z,max-page-size=65536");
    program.run("aarch64-linux-gnu-objcopy --only-keep-debug program program.debug");
    let (binary, debug_file) = (program.open("program").unwrap(), program.open("program.debug").unwrap());
    let (code, main) = (binary.code_segment().unwrap(), program.function("main").start);
    for page in [4 << 10, 16 << 10, 64 << 10] {
        let offset = code.offset - code.offset % page;
        let mapping = Segment {
            address: 0xaaaa_0000_0000,
            offset,
            size: (code.offset + code.size - offset).next_multiple_of(page),
        };
        let placed = debug_file.locate_mapping(mapping).unwrap();
        assert_eq!(
            placed.address + (main - code.address + code.offset - placed.offset),
            main,
            "pages of {page} bytes"
        );
    }
}

#[test]
fn go_finds_the_link_register_of_a_goroutine_that_it_has_preempted() {
    let step = step_of(Aarch64.go_rule(496, true));
    assert_eq!((step.signal, &step.cfa), (true, &Cfa::Offset(STACK_POINTER, 512)));
    assert_eq!(
        [INSTRUCTION_POINTER, LINK_REGISTER].map(|register| step.offset_of(register)),
        [Some(-512), Some(-16)]
    );
    let leaf = step_of(Aarch64.go_rule(0, false));
    assert_eq!(leaf.rule_for(INSTRUCTION_POINTER), Some(&RegisterRule::Register(LINK_REGISTER)));
}
