//! Hiding from gimli the two letters of a CIE's augmentation string that it rejects.
//!
//! On arm64, `B` says that return addresses are signed with the B key, and `G` that the frames have memory tags. Neither has
//! data, and neither matters for unwinding.

use std::ops::Range;

/// An entry starts with its length. In a CIE, an ID of 0 and a version of one byte follow, and then the string.
const LENGTH_SIZE: usize = 4;
const AUGMENTATION_OFFSET: usize = LENGTH_SIZE + 4 + 1;
const LEB128_CONTINUES: u8 = 0x80;

/// Returns a copy of an `.eh_frame` without those letters, if it has any. Every entry keeps its offset, because the next field,
/// the code alignment factor, is padded to take up their room.
pub fn without_arm64_letters(section: &[u8]) -> Option<Vec<u8>> {
    let mut copy = None;
    for string in augmentation_strings(section) {
        let kept =
            Vec::from_iter(section[string.clone()].iter().copied().filter(|letter| !b"BG".contains(letter)));
        let padding = string.len() - kept.len();
        if let (1.., Some(&factor @ ..LEB128_CONTINUES)) = (padding, section.get(string.end + 1)) {
            let fields =
                [kept, vec![0, factor | LEB128_CONTINUES], vec![LEB128_CONTINUES; padding - 1], vec![0]];
            copy.get_or_insert_with(|| section.to_vec())[string.start..string.end + 2]
                .copy_from_slice(&fields.concat());
        }
    }
    copy
}

fn augmentation_strings(section: &[u8]) -> Vec<Range<usize>> {
    let word = |offset: usize| Some(u32::from_le_bytes(*section.get(offset..)?.first_chunk()?) as usize);
    let (mut strings, mut offset) = (Vec::new(), 0);
    while let Some(length @ 1..) = word(offset) {
        let (is_cie, start) = (word(offset + LENGTH_SIZE) == Some(0), offset + AUGMENTATION_OFFSET);
        offset += LENGTH_SIZE + length;
        if is_cie && let Some(size) = section.get(start..offset).and_then(|rest| memchr::memchr(0, rest)) {
            strings.push(start..start + size);
        }
    }
    strings
}

#[test]
fn gimli_reads_a_cie_that_had_both_letters() {
    use gimli::{BaseAddresses, EhFrame, EhFrameOffset, LittleEndian, UnwindSection};
    // After the string come the code and data alignment factors, the return address register and the augmentation data.
    let section = b"\x10\0\0\0\0\0\0\0\x01zRBG\0\x04\x78\x1e\x01\x1b\0";
    let changed = without_arm64_letters(section).unwrap();
    let table = EhFrame::new(&changed, LittleEndian);
    let cie = table.cie_from_offset(&BaseAddresses::default(), EhFrameOffset(0)).unwrap();
    assert_eq!(
        (cie.code_alignment_factor(), cie.data_alignment_factor(), cie.return_address_register().0),
        (4, -8, 30)
    );
    assert_eq!(without_arm64_letters(&changed), None);
}
