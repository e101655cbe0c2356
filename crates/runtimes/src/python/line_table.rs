//! Decoding `co_linetable`, which CPython describes in `Objects/locations.md`, and for 3.10 in `Objects/lnotab_notes.txt`.
//!
//! Both functions take the index of a code unit. They return `None` if the table does not cover it, and `Some(None)` if its
//! instruction belongs to no line.

use std::num::NonZeroU32;

/// Only the first byte of an entry has this bit. Its next four bits are the entry's code, and the last three its length.
const ENTRY_START: u8 = 0x80;
const ONE_LINE_0: u8 = 10;
const ONE_LINE_2: u8 = 12;
const NO_COLUMNS: u8 = 13;
const LONG: u8 = 14;
const NO_LOCATION: u8 = 15;

pub fn line(table: &[u8], first_line: u32, index: u64) -> Option<Option<NonZeroU32>> {
    let (mut line, mut end) = (first_line, 0);
    for entry in table.chunk_by(|_, next| next & ENTRY_START == 0) {
        let code = entry[0] >> 3 & 0xf;
        line = line.wrapping_add_signed(match code {
            ONE_LINE_0..=ONE_LINE_2 => (code - ONE_LINE_0).into(),
            NO_COLUMNS | LONG => signed_varint(&entry[1..])?,
            _ => 0,
        });
        end += u64::from(entry[0] & 7) + 1;
        if index < end {
            return Some(NonZeroU32::new(line).filter(|_| code != NO_LOCATION));
        }
    }
    None
}

/// Each byte has six bits, starting with the lowest, and a flag if more follow. The lowest bit of the number is its sign.
fn signed_varint(bytes: &[u8]) -> Option<i32> {
    const MORE: u8 = 0x40;
    let last = bytes.iter().position(|byte| byte & MORE == 0)?;
    let number =
        bytes[..=last].iter().rev().fold(0_u32, |number, byte| number << 6 | u32::from(byte & !MORE));
    let size = (number >> 1) as i32;
    Some(if number & 1 == 0 { size } else { -size })
}

/// Each entry is a number of bytes of bytecode, and the change of the line before them.
pub fn line_in_3_10(table: &[u8], first_line: u32, index: u64) -> Option<Option<NonZeroU32>> {
    const NO_LINE: i8 = -128;
    let (mut line, mut end) = (first_line, 0);
    for &[size, change] in table.as_chunks().0 {
        let change = Some(change as i8).filter(|change| *change != NO_LINE);
        line = line.wrapping_add_signed(change.unwrap_or(0).into());
        end += u64::from(size);
        if index < end / 2 {
            return Some(change.and(NonZeroU32::new(line)));
        }
    }
    None
}

#[test]
fn lines_go_up_and_down_and_end_with_the_table() {
    let lines = |decode: fn(&[u8], u32, u64) -> Option<Option<NonZeroU32>>, table: &[u8]| {
        Vec::from_iter(
            (0..).map_while(|index| decode(table, 10, index)).map(|line| line.map_or(0, u32::from)),
        )
    };
    // The entries are the short form, +2, no location, +100 in the long form, and -1 without columns.
    let table = [0x80, 0, 0xe1, 4, 8, 0xf8, 0xf0, 0x48, 3, 0, 1, 1, 0xe8, 3];
    assert_eq!(lines(line, &table), [10, 12, 12, 0, 112, 111]);
    assert_eq!(lines(line_in_3_10, &[4, 1, 2, 0x80, 0, 127, 2, 3, 2, 0xff]), [11, 11, 0, 141, 140]);
}
