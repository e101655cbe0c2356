//! How often a recovered stack has a false caller. At most 0.1% may.
//!
//! Run with `--nocapture` to see the figures. `MORE_PROGRAMS` adds commands to the programs that are measured. They are
//! separated by semicolons, and each starts with an absolute path.

use crate::support::{CALLSITE, Lab};
use callsite_profile::file::{Contents, parse};
use callsite_profile::{Address, LocationId, Recovery, StackEnd};
use object::{Object, ObjectSection};
use std::fs;

/// The size of the copies in the recording that the others are compared with.
const WHOLE_COPY: usize = 32 << 10;

/// The end of a sample's stack, and its locations by module and address, innermost first.
type Stack = (StackEnd, Vec<(String, Address)>);

fn import(lab: &Lab, file: &str) -> Vec<Stack> {
    lab.run(&format!("import --no-source {file}"));
    let Ok(Contents::Finished(profile)) = parse(&fs::read(lab.path("profile.callsite")).unwrap()) else {
        panic!("no profile")
    };
    let recording = &profile.recording;
    let (ends, recoveries, locations) =
        (recording.stack_ends(), recording.stack_recoveries(), &recording.locations);
    let place =
        |id: LocationId| (recording.modules[locations[id].module].path.clone(), locations[id].address);
    recording
        .samples
        .iter()
        .map(|sample| {
            (
                recoveries[sample.stack].map_or(ends[sample.stack], StackEnd::Recovered),
                recording.locations_of(sample.stack).map(place).collect(),
            )
        })
        .collect()
}

/// Makes a binary's unwind tables empty, and leaves its code and its build ID as they are.
fn hide_tables(lab: &Lab, name: &str) {
    let mut bytes = fs::read(lab.path(name)).unwrap();
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*bytes).unwrap();
    let tables = [".eh_frame", ".debug_frame"].map(|name| file.section_by_name(name)?.file_range());
    for (offset, size) in tables.into_iter().flatten() {
        bytes[offset as usize..][..size as usize].fill(0);
    }
    lab.write(name, bytes);
}

/// Writes `cut.data`, in which each sample of `perf.data` has only this many valid bytes of stack.
fn cut_copies(lab: &Lab, size: usize) {
    const DATA_SECTION: usize = 40;
    const PERF_RECORD_SAMPLE: usize = 9;
    let mut bytes = fs::read(lab.path("perf.data")).unwrap();
    let word = |bytes: &[u8], at: usize| usize::from_le_bytes(bytes[at..at + 8].try_into().unwrap());
    let mut record = word(&bytes, DATA_SECTION);
    let end = record + word(&bytes, DATA_SECTION + 8);
    while record < end {
        let header = word(&bytes, record);
        record += header >> 48;
        if header & 0xffff_ffff == PERF_RECORD_SAMPLE && header >> 48 > WHOLE_COPY {
            // The copy lies between its `size` and its `dyn_size`. Some versions of perf ask for one more field.
            let dyn_size = [record - 8, record - 16]
                .into_iter()
                .find(|at| word(&bytes, at - WHOLE_COPY - 8) == WHOLE_COPY)
                .unwrap();
            let valid = word(&bytes, dyn_size).min(size);
            bytes[dyn_size..][..8].copy_from_slice(&valid.to_le_bytes());
        }
    }
    lab.write("cut.data", bytes);
}

#[derive(Debug, Default)]
struct Counts {
    samples: usize,
    complete: usize,
    /// The complete stacks that were joined to another.
    joined: usize,
    wrong: usize,
}

impl Counts {
    /// A stack that is marked as incomplete is wrong too, unless it is the inner part of the true one.
    fn add(&mut self, case: &str, truth: &[Stack], found: &[Stack]) {
        assert_eq!(truth.len(), found.len());
        let mut new = Self::default();
        for ((_, whole), (end, frames)) in truth.iter().zip(found).filter(|((end, _), _)| end.is_complete()) {
            // Without its table, a function's tail calls are not restored. Such a frame may be missing, but not false.
            let is_kept = |frame: &&(String, Address)| {
                !matches!(frame.1, Address::TailCall(_) | Address::AmbiguousTailCall(_))
                    || frames.contains(frame)
            };
            let whole = &Vec::from_iter(whole.iter().filter(is_kept).cloned());
            let is_right = if end.is_complete() { whole == frames } else { whole.starts_with(frames) };
            if !is_right && new.wrong < 3 {
                let difference = whole.iter().zip(frames).find(|(right, found)| right != found);
                println!("  {end:?} with the true and the false frame {difference:x?}");
            }
            if !end.is_complete() && case.contains("without") && new.samples - new.complete < 3 {
                println!("  {end:?} at {:x?}, which {:x?} called", frames.last(), whole.get(frames.len()));
            }
            new.samples += 1;
            new.complete += usize::from(end.is_complete());
            new.joined += usize::from(*end == StackEnd::Recovered(Recovery::Joined));
            new.wrong += usize::from(!is_right);
        }
        println!("{case}: {new:?}");
        self.samples += new.samples;
        self.complete += new.complete;
        self.joined += new.joined;
        self.wrong += new.wrong;
    }
}

#[test]
fn hiding_the_tables_or_cutting_the_copy_changes_almost_no_caller() {
    let lab = Lab::new();
    lab.sh(&format!(
        "gcc -O2 -static library_calls.c -o library_calls
        clang-22 -O3 -static frames.c -o frames
        g++ -E -std=c++17 -I/usr/include/eigen3 eigen.cpp -o eigen.ii
        cp $(g++ -print-prog-name=cc1plus) .
        objcopy --strip-debug '{CALLSITE}' rust"
    ));
    // gcc's compiler serves as a large C++ program, and callsite itself as one in Rust.
    lab.sh("$CALLSITE record -o input.callsite -- $CALLSITE record -- ./library_calls");
    let own = [
        "./library_calls",
        "./frames short_calls",
        "./cc1plus -quiet -std=c++17 eigen.ii -o eigen.s",
        "./rust export -i input.callsite --format html -o input.html",
    ];
    let mut commands = Vec::from(own.map(str::to_owned));
    for command in std::env::var("MORE_PROGRAMS").unwrap_or_default().split_terminator(';') {
        lab.sh(&format!("cp {} .", command.split(' ').next().unwrap()));
        commands.push(format!(".{}", &command[command.split(' ').next().unwrap().rfind('/').unwrap()..]));
    }

    let [mut hidden, mut stripped, mut cut] = <[Counts; 3]>::default();
    for command in commands {
        let program = command.split(' ').next().unwrap();
        lab.sh(&format!(
            "perf record -N -o perf.data -m 4M -e cpu-clock:u -F 2000 --call-graph dwarf,{WHOLE_COPY} {command}"
        ));
        let truth = import(&lab, "perf.data");
        for size in [768, 1536, 3072, 6144] {
            cut_copies(&lab, size);
            cut.add(&format!("{program} with copies of {size} bytes"), &truth, &import(&lab, "cut.data"));
        }
        hide_tables(&lab, program);
        hidden.add(&format!("{program} without tables"), &truth, &import(&lab, "perf.data"));
        lab.sh(&format!("objcopy --strip-all {program} stripped && mv stripped {program}"));
        stripped.add(&format!("{program} without tables or symbols"), &truth, &import(&lab, "perf.data"));
    }
    println!("hidden: {hidden:?}\nstripped: {stripped:?}\ncut: {cut:?}");
    for counts in [&hidden, &stripped, &cut] {
        assert!(counts.samples > 2000 && counts.wrong * 1000 <= counts.samples, "{counts:?}");
    }
    assert!([hidden, stripped].iter().all(|counts| counts.complete * 100 >= counts.samples * 99));
    assert!(cut.joined > 100, "{cut:?}");
}

#[test]
fn a_deep_stack_is_not_joined_to_another_route() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g routes.c -o routes; gcc -O2 -g -fno-omit-frame-pointer routes.c -o framed");
    let mut all = Counts::default();
    for (program, mode, min_complete_percent) in [
        ("routes", "tree", 0),
        ("routes", "random", 0),
        ("routes", "rare", 0),
        ("routes", "phases", 50),
        ("framed", "random", 99),
    ] {
        lab.run(&format!("record --sampler perf -- ./{program} {mode}"));
        let mut counts = Counts::default();
        for (names, samples) in lab.stacks().0 {
            let Some(leaf) = names.iter().find_map(|name| name.strip_prefix("leaf_")?.parse::<u32>().ok())
            else {
                continue;
            };
            let steps = names.iter().filter(|name| ["left", "right"].contains(&name.as_str()));
            let route = steps.fold(0, |route, name| 2 * route + u32::from(name == "right"));
            let is_complete = !names[0].starts_with('[');
            counts.samples += samples as usize;
            counts.complete += samples as usize * usize::from(is_complete);
            counts.wrong += samples as usize * usize::from(is_complete && route % 13 != leaf);
        }
        println!("{program} {mode}: {counts:?}");
        assert!(
            counts.samples > 500 && counts.complete * 100 >= counts.samples * min_complete_percent,
            "{mode}: {counts:?}"
        );
        (all.samples, all.wrong) = (all.samples + counts.samples, all.wrong + counts.wrong);
    }
    assert!(all.wrong * 1000 <= all.samples, "{all:?}");
}

#[test]
fn a_caller_whose_stacks_never_fit_in_the_copy_is_not_taken_for_one_whose_stacks_do() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g two_depths.c -o program");
    for record in [
        "perf record -N -o perf.data -m 4M -e cpu-clock:u -F 999 --call-graph dwarf,65528 ./program 1; $CALLSITE import perf.data",
        "$CALLSITE record --sampler perf ./program 1",
        "$CALLSITE record ./program 1",
        "$CALLSITE record ./program 24",
    ] {
        lab.sh(record);
        let stacks = lab.stacks();
        let has_depth = |names: &[String], caller: &str, depth: usize| {
            !names.iter().any(|name| name == caller)
                || names.iter().filter(|name| *name == "walk").count() <= depth
        };
        assert_eq!(
            stacks.samples(|names| has_depth(names, "shallow", 21)),
            stacks.all(),
            "{record}: {stacks:?}"
        );
        assert!(stacks.through(&["shallow"]) * 100 < stacks.all() * 62, "{record}: {stacks:?}");
        // No time counts twice, however ptrace fares among many threads.
        assert!(stacks.all() < 1200 * 110 / 100, "{record}: {}", stacks.all());
    }
}
