//! The fuzz targets that `scripts/fuzz` runs. The environment variable `READER` chooses one of them.
//!
//! Each target writes its input to a file first, so that it takes the same path through the code as a real command.

use crate::load::{Options, load};
use callsite_analysis::reports::exports::stacks;
use callsite_analysis::reports::{annotate, heap, info, lines, loops, top, tree};
use callsite_analysis::{Query, Selection};
use callsite_binary::remarks::Records;
use callsite_binary::{Binary, Elf, SearchContext};
use callsite_profile::Profile;
use callsite_profile::address::ElfAddress;
use callsite_profile::file::chunk::{Chunk, compress};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const FIXTURE: &[u8] = include_bytes!("../../tests/fixtures/version-1.callsite");
/// The size of the magic number, the version and the state with which a profile starts.
const HEADER_SIZE: usize = 12;
/// The number of addresses to look up in a binary. They are spread evenly over its code.
const ADDRESS_COUNT: u64 = 64;

static READER: LazyLock<String> = LazyLock::new(|| std::env::var("READER").unwrap());
static INPUT_FILE: LazyLock<PathBuf> = LazyLock::new(|| format!("input-{}", std::process::id()).into());
static PROFILE: LazyLock<Profile> =
    LazyLock::new(|| load(write_input_file(FIXTURE), &Options::default()).unwrap());

libfuzzer_sys::fuzz_target!(init: seed_corpus(), |bytes: &[u8]| {
    match READER.as_str() {
        "binary" => fuzz_binary(write_input_file(bytes)),
        "remarks" => {
            let tables = &PROFILE.tables;
            drop(Records::find(&[write_input_file(bytes).into()]).map(|records| records.read(tables)));
        }
        "tables" => {
            if let [index, plain @ ..] = bytes {
                fuzz_profile(write_input_file(&fixture_with_chunk(*index, plain)));
            }
        }
        _ => fuzz_profile(write_input_file(bytes)),
    }
});

fn write_input_file(bytes: &[u8]) -> &'static Path {
    let _ = std::fs::remove_file(&*INPUT_FILE);
    std::fs::write(&*INPUT_FILE, bytes).unwrap();
    &INPUT_FILE
}

/// Lists the chunks of the fixture, each with its index.
fn fixture_chunks() -> impl Iterator<Item = (u8, Chunk<'static>)> {
    let mut rest = &FIXTURE[HEADER_SIZE..];
    (0..).zip(std::iter::from_fn(move || Chunk::take(&mut rest).ok()))
}

/// Returns the fixture with the content of one chunk replaced by `plain`.
///
/// A mutation of a whole profile would only fail a checksum. So the input of the `tables` target is the index of a
/// chunk, followed by its uncompressed content.
fn fixture_with_chunk(index: u8, plain: &[u8]) -> Vec<u8> {
    let tables = fixture_chunks().flat_map(|(number, chunk)| {
        compress((chunk.tag, if number == index { plain.to_vec() } else { chunk.plain().unwrap() })).unwrap()
    });
    FIXTURE[..HEADER_SIZE].iter().copied().chain(tables).collect()
}

/// Gives the `tables` target the chunks of the fixture as its first inputs.
fn seed_corpus() {
    if *READER != "tables" {
        return;
    }
    for (number, chunk) in fixture_chunks() {
        std::fs::write(format!("tables/{number}"), [vec![number], chunk.plain().unwrap()].concat()).unwrap();
    }
}

/// Loads a profile, and computes each kind of report from it.
fn fuzz_profile(path: &Path) {
    let Ok(profile) = load(path, &Options::default()) else { return };
    let Ok(selection) = Selection::new(&profile, &Query::default()) else { return };
    drop((
        info::info(&selection, None),
        lines::lines(&selection, None),
        tree::tree(&selection, Default::default()),
    ));
    drop(heap::heap(&selection, None));
    drop((loops::loops(&selection, None, &[], None), stacks::summed(&selection)));
    let options =
        annotate::Options { propagate: true, assembly: Some(Default::default()), ..Default::default() };
    for row in top::top(&selection, top::Options { limit: Some(2), ..Default::default() }).body.functions {
        drop(annotate::annotate(&selection, &row.name, &options));
    }
}

/// Reads a binary's unwind tables, symbols and debug information.
fn fuzz_binary(path: &Path) {
    let Ok(elf) = Elf::open(path, path) else { return };
    let code = elf.code_segment().unwrap_or_default();
    let binary = Binary::new(elf.into(), SearchContext::default());
    let addresses = Vec::from_iter(
        (0..ADDRESS_COUNT)
            .map(|step| ElfAddress(code.address.wrapping_add(code.size / ADDRESS_COUNT * step))),
    );
    binary.prepare(&addresses);
    for address in addresses {
        drop((binary.rule_at(address), binary.frame_returning_to(address)));
        if let Some(extent) = binary.extent_of(address) {
            binary.declarations(&Vec::from_iter(
                binary.describe(&extent).instances.iter().filter_map(|(origin, _)| *origin),
            ));
        }
    }
    drop((binary.debug_status(), binary.inventory()));
}
