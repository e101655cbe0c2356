//! Files that are truncated or altered at random, with a fixed seed. Each must give a profile or an error message.
//!
//! A reader that refused everything would pass that check. So the undamaged file must also open with the right
//! content, and so must a share of the damaged ones.

use crate::support::{Finished, Lab, assert_refused, public};
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use std::ops::Range;

/// Gives damaged copies of `bytes` to `opens`, and returns the share of them for which it returned true.
///
/// Only the bytes in `within` are altered. Set `DAMAGE_ROUNDS` to try more copies.
fn share_that_opens(bytes: &[u8], within: Range<usize>, mut opens: impl FnMut(Vec<u8>) -> bool) -> f64 {
    let rounds = std::env::var("DAMAGE_ROUNDS").map_or(24, |rounds| rounds.parse().unwrap());
    let mut opened = 0;
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[4; 32]);
    for round in 0..rounds {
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
        opened += usize::from(opens(copy));
    }
    println!("{opened} of {rounds} opened");
    opened as f64 / rounds as f64
}

/// Returns whether the script succeeds, and panics unless it either succeeds or fails with an error message.
///
/// The limits on time and memory are reached only by a hang, or by an allocation whose size the input dictates.
#[track_caller]
fn succeeds_without_crash(lab: &Lab, script: &str) -> bool {
    let script = format!("ulimit -t 60 -d 2000000; {script}");
    let output = Finished::from(lab.command("bash").args(["-ec", &script]).output().unwrap());
    let is_refused = output.status == Some(1) && output.stderr.contains("error: ");
    assert!(
        (output.status == Some(0) || is_refused) && !output.stderr.contains("panicked"),
        "{:?} {}",
        output.status,
        output.stderr
    );
    output.status == Some(0)
}

/// `annotate` may refuse, because the damage can hit the name of its function and some formats have no machine code.
const IMPORT_REPORT_AND_EXPORT: &str = "$CALLSITE import damaged; $CALLSITE info >out; $CALLSITE tree >out
                          $CALLSITE annotate major --asm >out || [ $? = 1 ]
                          for format in pprof firefox svg; do $CALLSITE export --format $format -o out; done";

#[test]
fn a_damaged_profile_of_any_format() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g two_parts.c -o program; record='perf record -N -F 500 --call-graph dwarf,512'
            $record -e cpu-clock:u -o file ./program 10; $record -e cpu-clock:u -z -o zstd ./program 10
            $record -e '{cpu-clock,page-faults}:Su' -o - ./program 10 >pipe
            $CALLSITE export -i file --format pprof -o gzip; gunzip <gzip >pprof");
    lab.write("folded", "main;major;spin 30\nmain;minor;spin 10\n".repeat(20));
    // Each file comes with the share of its damaged copies that must still open. Most of a perf.data file is stack
    // bytes and optional headers. Folded stacks survive damage to a name, unless it adds a control character.
    // In a small pprof file nearly every byte is structure, and gzip has a checksum, so all copies may be refused.
    // For those two, the test is that the undamaged file opens and that each refusal is a clean one.
    let own =
        [("file", 0.25), ("zstd", 0.25), ("pipe", 0.25), ("gzip", 0.0), ("pprof", 0.0), ("folded", 0.04)];
    let mut files = Vec::from_iter(own.map(|(name, min_share)| (lab.path(name), min_share)));
    for (path, _) in &files {
        lab.run(&format!("import {}", path.display()));
        assert!(lab.stacks().through(&["major"]) > 0, "{}", path.display());
    }
    files.extend(public("perf/perf.data.branch-4.14").map(|path| (path, 0.25)));
    for (path, min_share) in files {
        println!("{}", path.display());
        let opens = |bytes| {
            lab.write("damaged", bytes);
            succeeds_without_crash(&lab, IMPORT_REPORT_AND_EXPORT)
        };
        let bytes = std::fs::read(&path).unwrap();
        assert!(opens(bytes.clone()), "{} does not open even undamaged", path.display());
        let share = share_that_opens(&bytes, 0..bytes.len(), opens);
        assert!(share >= min_share, "only {share} of the damaged copies of {} open", path.display());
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
        // Only the binary can supply these source lines, so they show that the import reads it.
        lab.run("import damaged");
        let source = if program == "go" { "main.go" } else { "two_parts.c" };
        assert!(lab.run("top --by file --json").stdout.contains(source), "{program}");
        let bytes = std::fs::read(lab.path("program")).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        for name in sections {
            println!("{program} {name}");
            let within = if name.is_empty() {
                0..bytes.len()
            } else {
                let (start, size) = file.section_by_name(name).unwrap().file_range().unwrap();
                start as usize..(start + size) as usize
            };
            let share = share_that_opens(&bytes, within, |bytes| {
                lab.write("program", bytes);
                succeeds_without_crash(&lab, "$CALLSITE import damaged; $CALLSITE loops >out")
            });
            assert_eq!(share, 1.0, "a damaged binary may cost names, but never the profile");
        }
    }
}

#[test]
fn damaged_debug_information_is_named_as_the_cause() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g two_parts.c -o program; printf '%0300d' 7 >junk; objcopy --update-section .debug_abbrev=junk program");
    let output = lab.run("record -- ./program").stderr;
    assert!(
        output.contains("debug information is damaged") && lab.stacks().through(&["main", "major"]) > 50,
        "{output}"
    );
}

#[test]
fn input_past_a_limit_is_refused() {
    let lab = Lab::new();
    lab.sh("yes 'main;work 1' | head -c 64M | gzip -1 >part; cat part{,,,,,,,,} >large.gz; (yes 'f;' | head -200000 | tr -d '\\n'; echo g 1) >deep");
    assert_refused(lab.attempt("top -i large.gz"), 1, "the limit of 512 MB");
    assert_refused(lab.attempt("top -i deep"), 1, "deeper than the limit");
}
