//! One program with its debug information in every form, from every linker, gives one answer.

use crate::debug_info::{SPLIT_OFF, assert_profile_of_two_parts};
use crate::debuginfod::Server;
use crate::support::{Lab, function, module, rows, share, warnings};
use serde_json::{Value, json};

const DETACH: &str = "objcopy --only-keep-debug program program.debug; strip program;";
const LINK: &str = "objcopy --add-gnu-debuglink=program.debug program;";

/// The chain of every instruction of a function, sampled or not. Addresses differ from linker to linker.
fn chains(lab: &Lab, function: &str) -> Vec<Value> {
    let step = |step: &Value| {
        json!([step["function"], step["file"].as_str().map(|file| file.rsplit('/').next()), step["line"]])
    };
    let listing = lab.json(&format!("annotate {function} --asm"));
    rows(&listing, "instructions").iter().map(|row| rows(row, "chain").iter().map(step).collect()).collect()
}

#[test]
fn every_form_from_every_linker_gives_the_same_chains() {
    let dwz = "cp program twin; dwz -m shared.dwz -r program twin;";
    // Flags for the compiler, what is done to the binary, and what `info` then says.
    let forms = [
        ("", String::new(), "its own debug information"),
        ("", "objcopy --compress-debug-sections=zlib program".into(), "its own"),
        ("", "objcopy --compress-debug-sections=zlib-gnu program".into(), "its own"),
        ("", "objcopy --compress-debug-sections=zstd program".into(), "its own"),
        ("", format!("{DETACH} {LINK}"), "found by debug link"),
        (
            "-Wl,--build-id=none",
            format!("{DETACH} {LINK} mkdir .debug; mv program.debug .debug"),
            ".debug/program.debug",
        ),
        ("", SPLIT_OFF.into(), "found by build ID"),
        (
            "",
            format!("{DETACH} mkdir debug/deep; mv program.debug debug/deep/any-name"),
            "found by --debug-dir",
        ),
        ("", format!("{DETACH} mv program.debug served"), "found by debuginfod"),
        ("", dwz.into(), "shared.dwz"),
        ("", format!("{dwz} {DETACH} mv program.debug shared.dwz served"), "found by debuginfod, with"),
        ("-gsplit-dwarf -gdwarf-4", String::new(), ".dwo"),
        ("-gsplit-dwarf -gdwarf-5", String::new(), ".dwo"),
        ("-gsplit-dwarf -gdwarf-5", format!("{DETACH} {LINK} mv *.dwo debug"), "debug/two_parts.dwo"),
        ("-gsplit-dwarf -gdwarf-4", "dwp -e program; rm *.dwo".into(), "program.dwp"),
    ];
    let mut expected = None;
    for linker in ["bfd", "lld", "mold"] {
        for (flags, change, found) in &forms {
            println!("{linker} {flags} {change}");
            let lab = Lab::new();
            lab.sh(&format!(
                "mkdir debug served; gcc -O2 -g {} -c two_parts.c
                 clang-22 -fuse-ld={linker} -Wl,--build-id {flags} two_parts.o -o program; {change}",
                if flags.starts_with("-g") { flags } else { "" }
            ));
            let server = found.contains("debuginfod").then(|| Server::start(&lab, "served"));
            lab.run_with(
                server.as_ref().map_or("", |server| &server.url),
                "record --debug-dir debug -- ./program 40",
            );
            assert_profile_of_two_parts(&lab);
            let info = lab.json("info");
            let program = module(&info, "/program");
            assert!(
                program["found"].as_str().unwrap().contains(found) && program["problem"].is_null(),
                "{program}"
            );
            assert_eq!(&chains(&lab, "major"), expected.get_or_insert_with(|| chains(&lab, "major")));
        }
    }
    assert!(expected.unwrap().iter().any(|chain| chain.as_array().unwrap().len() == 3));
}

#[test]
fn the_split_units_of_clang_and_rustc_keep_their_inlined_calls() {
    let lab = Lab::new();
    for pack in ["", "llvm-dwp-22 -e program -o program.dwp; rm *.dwo"] {
        lab.sh(&format!("clang-22 -O2 -g -gsplit-dwarf two_parts.c -o program; {pack}"));
        lab.run("record -- ./program 60");
        assert_profile_of_two_parts(&lab);
    }
    let [whole, packed, unpacked] = ["off", "packed", "unpacked"].map(|split| {
        lab.sh(&format!("rustc --edition 2024 -O -g -Csplit-debuginfo={split} iterators.rs -o {split}"));
        lab.run(&format!("record -- ./{split}"));
        chains(&lab, "iterators::mix")
    });
    assert!(whole.iter().any(|chain| chain.as_array().unwrap().len() > 3));
    assert!(packed == whole && unpacked == whole);
}

#[test]
fn a_split_unit_that_is_missing_or_of_another_build_is_reported() {
    let lab = Lab::new();
    for spoil in ["rm two_parts.dwo", "gcc -O1 -g -gsplit-dwarf -Dmajor=other -c two_parts.c"] {
        lab.sh(&format!("gcc -O2 -g -gsplit-dwarf -c two_parts.c; gcc two_parts.o -o program; {spoil}"));
        lab.run("record -- ./program");
        assert!(warnings(&lab.json("info")).contains("two_parts.dwo"));
        assert!(lab.stacks().through(&["main", "major"]) > 50 && lab.stacks().through(&["other"]) == 0);
    }
}

#[test]
fn mini_debug_info_gives_the_names_that_it_has() {
    let lab = Lab::new();
    lab.sh("gcc -O2 two_parts.c -o program; objcopy --only-keep-debug program mini; strip program
            xz mini; objcopy --add-section .gnu_debugdata=mini.xz program");
    lab.run("record -- ./program 60");
    let top = lab.json("top");
    assert!((share(&top, &function(&top, "major")["total"]) - 75.0).abs() < 12.0, "{top:#}");
    assert!(module(&lab.json("info"), "/program")["found"].as_str().unwrap().contains(".gnu_debugdata"));
}

#[test]
fn a_linked_debug_file_of_another_build_is_never_used() {
    for (id, cause) in [("sha1", "another build ID"), ("none", "another checksum")] {
        let lab = Lab::new();
        let build = format!("gcc -g -Wl,--build-id={id} two_parts.c");
        lab.sh(&format!("{build} -O2 -o program; {DETACH} {LINK} {build} -O1 -o program.debug"));
        assert!(lab.run("record -- ./program").stderr.contains(cause));
        assert_eq!(lab.stacks().through(&["major"]), 0);
    }
}

#[test]
fn a_profile_of_a_stripped_binary_gets_its_names_later_without_the_binary() {
    let lab = Lab::new();
    lab.sh(&format!("gcc -O2 -g two_parts.c -o program; cp program whole; {SPLIT_OFF}"));
    lab.run("record -- ./whole");
    let expected = chains(&lab, "major");
    lab.run("record -o bare -- ./program 60");
    assert!(
        module(&lab.json("info -i bare"), "/program")["advice"].as_str().unwrap().contains("--debug-dir")
    );
    lab.sh("rm program whole");
    lab.run("import bare --debug-dir debug");
    assert_profile_of_two_parts(&lab);
    assert_eq!(chains(&lab, "major"), expected);
    assert_eq!(lab.json("info")["events"], lab.json("info -i bare")["events"]);
    assert_eq!(lab.json("top -i bare --debug-dir debug"), lab.json("top"));
}
