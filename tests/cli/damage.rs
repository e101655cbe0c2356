//! Files that are cut or altered at random, with a fixed seed. Each gives a profile or a message.

use crate::support::{Lab, Said, assert_refused, public};
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use std::ops::Range;

/// `DAMAGE_ROUNDS` asks for a longer search.
fn each_damaged(bytes: &[u8], within: Range<usize>, mut check: impl FnMut(Vec<u8>)) {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[4; 32]);
    for round in 0..std::env::var("DAMAGE_ROUNDS").map_or(24, |rounds| rounds.parse().unwrap()) {
        let mut copy = bytes.to_vec();
        for _ in 0..1 << (round % 6) {
            // Headers are at the ends of a file.
            let (near, far) =
                (random.random_range(0..within.len().min(600)), random.random_range(within.clone()));
            let at = [within.start + near, within.end - 1 - near, far, far][random.random_range(0..4)];
            let value = [0, 0xff, 0x7f, random.random()][random.random_range(0..4)];
            copy[at..within.end].iter_mut().take([1, 1, 4, 8][round % 4]).for_each(|byte| *byte = value);
        }
        copy.truncate(if round % 7 == 6 { random.random_range(within.clone()) } else { usize::MAX });
        println!("round {round}");
        check(copy);
    }
}

/// With limits on time and memory that only a hang or a dictated allocation reaches.
#[track_caller]
fn assert_survives(lab: &Lab, script: &str) {
    let script = format!("ulimit -t 60 -d 2000000; {script}");
    let said = Said::from(lab.command("bash").args(["-ec", &script]).output().unwrap());
    let is_refused = said.status == Some(1) && said.stderr.contains("error: ");
    assert!(
        (said.status == Some(0) || is_refused) && !said.stderr.contains("panicked"),
        "{:?} {}",
        said.status,
        said.stderr
    );
}

const EVERYTHING: &str = "$CALLSITE import damaged; for report in info tree 'annotate major --asm' ; do $CALLSITE $report >out || [ $? = 1 ]; done
                          for format in pprof firefox svg; do $CALLSITE export --format $format -o out; done";

#[test]
fn a_damaged_profile_of_any_format() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g two_parts.c -o program; record='perf record -N -F 500 --call-graph dwarf,512'
            $record -e cpu-clock:u -o file ./program 10; $record -e cpu-clock:u -z -o zstd ./program 10
            $record -e '{cpu-clock,page-faults}:Su' -o - ./program 10 >pipe
            $CALLSITE export -i file --format pprof -o gzip; gunzip <gzip >pprof; $CALLSITE export -i file --format folded -o folded");
    let own = ["file", "zstd", "pipe", "gzip", "pprof", "folded"].map(|name| lab.path(name));
    for path in own.into_iter().chain(public("perf/perf.data.branch-4.14")) {
        println!("{}", path.display());
        let bytes = std::fs::read(path).unwrap();
        each_damaged(&bytes, 0..bytes.len(), |bytes| {
            lab.write("damaged", bytes);
            assert_survives(&lab, EVERYTHING);
        });
    }
}

#[test]
fn a_damaged_binary() {
    use object::{Object, ObjectSection};
    let lab = Lab::new();
    lab.sh("gcc -O2 -g two_parts.c -o c; gcc -O2 -g -gz two_parts.c -o compressed; cp busy_runtime.go main.go; go build -ldflags=-s -o go main.go");
    let all = ["", ".debug_info", ".debug_abbrev", ".debug_line", ".debug_rnglists", ".eh_frame", ".symtab"];
    for (program, sections) in [("c", &all[..]), ("compressed", &[".debug_info"]), ("go", &[".gopclntab"])] {
        lab.sh(&format!("cp {program} program; perf record -N -F 100 -e cpu-clock:u --call-graph dwarf -o damaged ./program"));
        let bytes = std::fs::read(lab.path("program")).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        for name in sections {
            println!("{program} {name}");
            let section = file
                .section_by_name(name)
                .filter(|_| !name.is_empty())
                .and_then(|section| section.file_range());
            let within =
                section.map_or(0..bytes.len(), |(start, size)| start as usize..(start + size) as usize);
            each_damaged(&bytes, within, |bytes| {
                lab.write("program", bytes);
                assert_survives(&lab, "$CALLSITE import damaged; $CALLSITE loops >out");
            });
        }
    }
}

#[test]
fn damaged_debug_information_is_named_as_the_cause() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g two_parts.c -o program; printf '%0300d' 7 >junk; objcopy --update-section .debug_abbrev=junk program");
    let said = lab.run("record -- ./program").stderr;
    assert!(
        said.contains("debug information is damaged") && lab.stacks().through(&["main", "major"]) > 50,
        "{said}"
    );
}

#[test]
fn input_past_a_limit_is_refused() {
    let lab = Lab::new();
    lab.sh("yes 'main;work 1' | head -c 64M | gzip -1 >part; cat part{,,,,,,,,} >large.gz; (yes 'f;' | head -200000 | tr -d '\\n'; echo g 1) >deep");
    assert_refused(lab.attempt("top -i large.gz"), 1, "the limit of 512 MB");
    assert_refused(lab.attempt("top -i deep"), 1, "deeper than the limit");
}
