//! Which source files are opened, and where they are looked for.

use crate::support::{Lab, rows, succeeded};

fn hottest_text(lab: &Lab, options: &str) -> Option<String> {
    rows(&lab.json(&format!("lines {options}")), "lines")[0]["text"].as_str().map(str::to_owned)
}

fn has_text(lab: &Lab, options: &str) -> bool {
    hottest_text(lab, options).is_some_and(|text| text.ends_with("@line:spin"))
}

#[test]
fn source_that_moved_is_found_where_the_user_says() {
    let lab = Lab::new();
    lab.sh("mkdir -p checkout/src; mv two_parts.c spin.h checkout/src; cd checkout
            gcc -O2 -g -ffile-prefix-map=$PWD=/build/app src/two_parts.c -o ../program");
    lab.run("record -- ./program");
    assert!(!has_text(&lab, "") && lab.run("lines").stdout.contains("--source-map"));
    assert!(has_text(&lab, "--source-map /build/app=checkout") && has_text(&lab, "--source-dir checkout"));
    assert!(!has_text(&lab, "--source-map /build/ap=checkout"));
    lab.run("record --source-map /build/app/=checkout -- ./program");
    lab.sh("rm -r checkout");
    assert!(has_text(&lab, ""));
}

#[test]
fn a_path_in_a_profile_is_opened_only_when_the_user_asks() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g two_parts.c -o program");
    lab.run("record --no-source -o theirs -- ./program");
    lab.run("export -i theirs --format pprof -o theirs.pprof");
    for file in ["theirs", "theirs.pprof"] {
        lab.run(&format!("import {file}"));
        assert_eq!((hottest_text(&lab, &format!("-i {file}")), hottest_text(&lab, "")), (None, None));
        assert!(has_text(&lab, &format!("-i {file} --source-dir .")));
    }
}

#[test]
fn only_a_regular_file_of_a_sane_size_is_taken() {
    for spoil in ["mkfifo spin.h", "ln -s /dev/zero spin.h", "truncate -s 33M spin.h"] {
        let lab = Lab::new();
        lab.sh(&format!("gcc -O2 -g two_parts.c -o program; rm spin.h; {spoil}"));
        lab.run("record -- ./program");
        assert!(
            !has_text(&lab, "") && lab.run("lines").stdout.contains("not a regular file of at most 32 MB")
        );
    }
}

#[test]
fn a_checksum_tells_a_changed_file_from_one_that_was_only_touched() {
    let lab = Lab::new();
    lab.sh("clang-22 -O2 -gdwarf-5 two_parts.c -o program; touch -d '1 hour' spin.h; echo >>two_parts.c; touch -d 2001-01-01 two_parts.c");
    assert!(lab.run("record -- ./program").stderr.contains("Source changed after the build (two_parts.c)"));
    lab.run("record --no-source -- ./program");
    assert!(lab.run("lines --source-dir .").stdout.contains("Source changed after the build (two_parts.c)"));
}

#[test]
fn rusts_library_is_read_from_the_toolchain_that_built_the_program() {
    let lab = Lab::new();
    lab.sh("rustc --edition 2024 -O -g iterators.rs -o program");
    let hash = lab.sh("rustc -vV | sed -n 's/^commit-hash: //p'");
    for (toolchain, hash) in [("another", "0123"), ("right", hash.trim())] {
        let rustlib = format!("rustup/toolchains/{toolchain}/lib/rustlib");
        lab.write(
            &format!("{rustlib}/multirust-channel-manifest.toml"),
            format!("git_commit_hash = \"{hash}\"\n"),
        );
        lab.write(
            &format!("{rustlib}/src/rust/library/std/src/rt.rs"),
            format!("{toolchain}\n").repeat(1000),
        );
    }
    succeeded(lab.callsite("record -- ./program").env("RUSTUP_HOME", lab.path("rustup")).output().unwrap());
    assert_eq!(rows(&lab.json("annotate std::rt::lang_start_internal"), "lines")[0]["text"], "right");
}
