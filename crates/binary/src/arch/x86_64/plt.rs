//! The layout of PLT stubs, and their unwind rules.

use super::instruction::decode;
use super::unwind::rule_after_pushing;
use crate::arch::{PltSection, WORD};
use crate::unwind_tables::rule::Rule;
use iced_x86::Mnemonic;
use std::ops::Range;

const STUB_SIZE: u64 = 16;
/// The size of a stub that is only a jump through the GOT, as in `.plt.got`.
const JUMP_ONLY_STUB_SIZE: u64 = 8;

/// The number of bytes that the straight-line code in `range` pushes.
fn bytes_pushed(plt: &PltSection, range: Range<u64>) -> i64 {
    let pushes = decode(plt.code_in(range), 0).filter(|instruction| instruction.mnemonic() == Mnemonic::Push);
    pushes.count() as i64 * WORD
}

/// All stubs of a section have one size, which the first of them shows.
pub fn stub_at(plt: &PltSection, address: u64) -> Range<u64> {
    let Range { start, end } = plt.addresses;
    let is_jump_only = got_slot(plt.code_in(start..start.saturating_add(JUMP_ONLY_STUB_SIZE)), 0).is_some()
        && bytes_pushed(plt, start..start.saturating_add(STUB_SIZE)) == 0;
    let size = if is_jump_only { JUMP_ONLY_STUB_SIZE } else { STUB_SIZE };
    let stub_start = address - (address - start) % size;
    stub_start..end.min(stub_start.saturating_add(size))
}

pub fn rule_at(plt: &PltSection, address: u64) -> Rule {
    let stub = stub_at(plt, address);
    // With lazy binding the section starts with a header. A stub jumps there after it has pushed its own index.
    let is_header = stub.start == plt.addresses.start && bytes_pushed(plt, stub.clone()) > 0;
    let last_stub = plt.addresses.end.saturating_sub(STUB_SIZE)..plt.addresses.end;
    let pushed_before = if is_header { bytes_pushed(plt, last_stub) } else { 0 };
    rule_after_pushing(pushed_before + bytes_pushed(plt, stub.start..address))
}

pub fn got_slot(code: &[u8], address: u64) -> Option<u64> {
    let jump = decode(code, address).find(|instruction| instruction.mnemonic() == Mnemonic::Jmp)?;
    jump.is_ip_rel_memory_operand().then(|| jump.ip_rel_memory_address())
}

#[test]
fn a_lazy_stub_and_its_header_count_what_they_have_pushed() {
    // The header is `push [rip]; jmp [rip]; nop`, and the stub is `jmp [rip+0x10]; push 0; jmp header`.
    let code =
        b"\xff\x35\0\0\0\0\xff\x25\0\0\0\0\x0f\x1f\x40\0\xff\x25\x10\0\0\0\x68\0\0\0\0\xe9\xe0\xff\xff\xff";
    let plt = PltSection { addresses: 0x1000..0x1020, code };
    assert_eq!(stub_at(&plt, 0x101b), 0x1010..0x1020);
    assert_eq!(got_slot(&code[0x10..], 0x1010), Some(0x1026));
    let rules = [0x1010, 0x101b, 0x1000, 0x1006].map(|address| rule_at(&plt, address));
    assert_eq!(rules, [0, 8, 8, 16].map(rule_after_pushing));
}
