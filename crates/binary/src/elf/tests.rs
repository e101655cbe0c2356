use super::*;
use crate::testing::Program;

#[test]
fn a_file_offset_becomes_the_address_of_the_same_bytes() {
    let program = Program::build();
    // Without PIE, addresses differ from file offsets.
    program.run("cc -no-pie -o fixed program.c");
    let (elf, file) = (program.open("fixed").unwrap(), fs::read(program.file("fixed")).unwrap());
    let code = elf.code_segment().unwrap();
    assert_ne!(code.address, code.offset);
    assert_eq!(elf.address_of(FileOffset(code.offset + 5)), Some(ElfAddress(code.address + 5)));
    assert_eq!(elf.bytes_in(&(code.address..code.address + 16)), &file[code.offset as usize..][..16]);
    assert_eq!(elf.address_of(FileOffset(file.len() as u64)), None);
    assert!(elf.bytes_from(u64::MAX).is_empty());
}

#[test]
fn a_build_id_may_be_padded_with_zeros_only() {
    let elf = Program::build().open("program").unwrap();
    let id = elf.build_id().unwrap();
    let candidates = [id.to_vec(), [id, &[0, 0]].concat(), [id, &[0, 1]].concat(), id[1..].to_vec()];
    assert_eq!(candidates.map(|candidate| elf.has_build_id(&candidate)), [true, true, false, false]);
}

#[test]
fn the_header_chooses_the_architecture_and_others_are_refused_with_a_reason() {
    const E_MACHINE_OFFSET: usize = 18;
    const EM_X86_64: u16 = 62;
    const EM_AARCH64: u16 = 183;
    const EM_RISCV: u16 = 243;
    let file = fs::read(Program::build().file("program")).unwrap();
    let with_machine = |machine: u16| {
        let mut bytes = file.clone();
        bytes[E_MACHINE_OFFSET..][..2].copy_from_slice(&machine.to_le_bytes());
        Elf::from_bytes(bytes, Path::new("program"))
            .map(|elf| elf.architecture())
            .map_err(|error| error.to_string())
    };
    assert_eq!(with_machine(EM_X86_64), Ok(Architecture::X86_64));
    assert_eq!(with_machine(EM_AARCH64), Ok(Architecture::Aarch64));
    assert_eq!(
        with_machine(EM_RISCV).unwrap_err(),
        "it is for a processor architecture that callsite does not support"
    );
}

#[test]
fn other_files_are_refused_with_a_reason() {
    let program = Program::build();
    program.run("head -c 100 program > truncated");
    let error = |name| program.open(name).err().unwrap().to_string();
    assert_eq!(error("program.c"), "it is not a 64-bit ELF file");
    assert_eq!(error("."), "it is not a regular file");
    assert!(error("truncated").starts_with("it is a damaged ELF file"));
}

#[test]
fn a_debug_file_places_a_mapping_only_if_it_has_the_size_of_the_code() {
    let program = Program::build();
    program.run(
        "cc -no-pie -Wl,-z,separate-code -o fixed program.c && objcopy --only-keep-debug fixed fixed.debug",
    );
    let (code, debug_file) =
        (program.open("fixed").unwrap().code_segment().unwrap(), program.open("fixed.debug").unwrap());
    assert!(!debug_file.has_code());
    let page = debug_file.arch().page_sizes()[0];
    let mapping = callsite_profile::Segment {
        address: 0x7f00_0000_0000,
        size: code.size.next_multiple_of(page),
        ..code
    };
    assert_eq!(debug_file.locate_mapping(mapping).map(|placed| placed.address), Some(code.address));
    assert_eq!(
        debug_file.locate_mapping(callsite_profile::Segment { size: mapping.size + page, ..mapping }),
        None
    );
}

#[test]
fn a_file_is_intact_until_it_is_overwritten_in_place() {
    let program = Program::build();
    program.run("cp program replaced");
    let (overwritten, replaced) = (program.open("program").unwrap(), program.open("replaced").unwrap());
    assert!(overwritten.is_intact());
    program.run("cp program.c program && cp program.c new && mv new replaced");
    assert_eq!([overwritten.is_intact(), replaced.is_intact()], [false, true]);
}
