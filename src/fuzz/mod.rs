//! The targets of `scripts/fuzz`. `READER` picks one, and each gets its input as a file, as the tool would.

use crate::load::{Options, load};
use callsite_analysis::reports::exports::stacks;
use callsite_analysis::reports::{annotate, info, lines, loops, top, tree};
use callsite_analysis::{Query, Selection};
use callsite_binary::remarks::Records;
use callsite_binary::{Binary, Elf, SearchContext};
use callsite_profile::Profile;
use callsite_profile::address::ElfAddress;
use callsite_profile::file::chunk::{Chunk, compress};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const FIXTURE: &[u8] = include_bytes!("../../tests/fixtures/version-1.callsite");
const HEADER: usize = 12;
const ADDRESSES: u64 = 64;

static READER: LazyLock<String> = LazyLock::new(|| std::env::var("READER").unwrap());
static INPUT: LazyLock<PathBuf> = LazyLock::new(|| format!("input-{}", std::process::id()).into());
static PROFILE: LazyLock<Profile> = LazyLock::new(|| load(written(FIXTURE), &Options::default()).unwrap());

libfuzzer_sys::fuzz_target!(init: seed(), |bytes: &[u8]| {
    match READER.as_str() {
        "binary" => binary(written(bytes)),
        "remarks" => {
            let tables = &PROFILE.tables;
            drop(Records::find(&[written(bytes).into()]).map(|records| records.read(tables)));
        }
        "tables" => bytes.split_first().into_iter().for_each(|(index, plain)| profile(written(&with_table(*index, plain)))),
        _ => profile(written(bytes)),
    }
});

fn written(bytes: &[u8]) -> &'static Path {
    let _ = std::fs::remove_file(&*INPUT);
    std::fs::write(&*INPUT, bytes).unwrap();
    &INPUT
}

fn chunks() -> impl Iterator<Item = (u8, Chunk<'static>)> {
    let mut rest = &FIXTURE[HEADER..];
    (0..).zip(std::iter::from_fn(move || Chunk::take(&mut rest).ok()))
}

/// No change to a profile gets past its checksums, so the input is one of its tables, after its number.
fn with_table(index: u8, plain: &[u8]) -> Vec<u8> {
    let tables = chunks().flat_map(|(number, chunk)| {
        compress((chunk.tag, if number == index { plain.to_vec() } else { chunk.plain().unwrap() })).unwrap()
    });
    FIXTURE[..HEADER].iter().copied().chain(tables).collect()
}

fn seed() {
    for (number, chunk) in chunks().filter(|_| *READER == "tables") {
        std::fs::write(format!("tables/{number}"), [vec![number], chunk.plain().unwrap()].concat()).unwrap();
    }
}

fn profile(path: &Path) {
    let Ok(profile) = load(path, &Options::default()) else { return };
    let Ok(selection) = Selection::new(&profile, &Query::default()) else { return };
    drop((
        info::info(&selection, None),
        lines::lines(&selection, None),
        tree::tree(&selection, Default::default()),
    ));
    drop((loops::loops(&selection, None, &[], None), stacks::summed(&selection)));
    let options =
        annotate::Options { propagate: true, assembly: Some(Default::default()), ..Default::default() };
    for row in top::top(&selection, top::Options { limit: Some(2), ..Default::default() }).body.functions {
        drop(annotate::annotate(&selection, &row.name, &options));
    }
}

fn binary(path: &Path) {
    let Ok(elf) = Elf::open(path, path) else { return };
    let code = elf.code_segment().unwrap_or_default();
    let binary = Binary::new(elf.into(), SearchContext::default());
    let addresses = Vec::from_iter(
        (0..ADDRESSES).map(|step| ElfAddress(code.address.wrapping_add(code.size / ADDRESSES * step))),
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
