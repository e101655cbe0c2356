//! The same answer from every layout of a binary and every form of its debug information.

use crate::oracle::assert_agreement;
use crate::support::{Lab, assert_own_lines, complete_share, function, number, rows, share, warnings};

#[track_caller]
fn assert_two_parts(lab: &Lab, options: &str) {
    lab.run(&format!("record {options} -- ./program 60"));
    assert_profile_of_two_parts(lab);
}

/// `two_parts.c` spends three quarters of its time in `spin`, inlined into `major`.
#[track_caller]
pub fn assert_profile_of_two_parts(lab: &Lab) {
    let (top, lines) = (lab.json("top"), lab.json("lines"));
    assert!((share(&top, &function(&top, "major")["total"]) - 75.0).abs() < 12.0, "{top:#}");
    assert!(share(&top, &function(&top, "spin")["inlined_total"]) > 90.0, "{top:#}");
    let hottest = &rows(&lines, "lines")[0];
    assert_eq!(hottest["file"], lab.path("spin.h").to_str().unwrap());
    assert_eq!(number(&hottest["line"]), lab.line("spin.h", "@line:spin"));
    assert!(hottest["text"].as_str().unwrap().ends_with("@line:spin"));
    let stacks = lab.stacks();
    assert_eq!(stacks.through(&["spin"]), stacks.through(&["_start", "main", "spin"]), "{stacks:?}");
}

fn each_build(builds: &[&str], check: impl Fn(&Lab)) {
    for build in builds {
        println!("{build}");
        let lab = Lab::new();
        lab.sh(&format!("{build} -O2 two_parts.c -o program"));
        check(&lab);
    }
}

#[test]
fn every_linker_and_layout_gives_the_same_names() {
    let builds = [
        "gcc -g -no-pie",
        "gcc -g -static",
        "gcc -g -static-pie",
        "gcc -g -fuse-ld=mold",
        "gcc -g -fuse-ld=gold",
        "gcc -g -Wl,--build-id=none,-z,noseparate-code,-z,execstack",
        "gcc -g -no-pie -Wl,--section-start=.text=0x900000",
        "clang-22 -g -fuse-ld=lld",
        "clang-22 -g -fuse-ld=lld -no-pie -Wl,--image-base=0x7000000",
    ];
    each_build(&builds, |lab| assert_two_parts(lab, ""));
}

#[test]
fn every_kind_of_dwarf_gives_the_same_chains() {
    let builds = [
        "gcc -gdwarf-4",
        "gcc -gdwarf-5 -gdwarf64",
        "gcc -g -flto",
        "gcc -g1",
        "gcc -g -gz=zlib",
        "gcc -g -ffile-prefix-map=$PWD=.",
        "gcc -g -fno-asynchronous-unwind-tables",
        "clang-22 -gdwarf-4",
        "clang-22 -gdwarf-5 -flto -fuse-ld=lld -Wl,--compress-debug-sections=zstd",
        "clang-22 -gline-tables-only",
    ];
    each_build(&builds, |lab| {
        assert_two_parts(lab, "");
        assert_agreement(lab);
    });
}

#[test]
fn a_debug_file_has_the_lines_of_code_below_the_text_section() {
    let lab = Lab::new();
    lab.write(
        "early.c",
        "__attribute__((section(\".early\"))) void early(void) { for (volatile int i = 0; i < 200000000; i++); }
         int main(void) { early(); }",
    );
    lab.sh("gcc -g -no-pie -Wl,--section-start=.early=0x300000 early.c -o early
            objcopy --only-keep-debug early early.debug; objcopy --strip-debug --add-gnu-debuglink=early.debug early");
    lab.run("record -- ./early");
    assert_eq!(lab.json("lines")["lines"][0]["line"], 1);
    assert_eq!(lab.json("lines")["lines"][0]["function"], "early");
}

#[test]
fn discarded_code_at_address_0_takes_no_samples() {
    for build in ["gcc -gdwarf-4", "gcc -gdwarf-5", "clang-22 -g -fuse-ld=lld"] {
        let lab = Lab::new();
        let body = "unused_sink = unused_sink * 3 + 1;\n".repeat(3000);
        lab.write("unused.c", format!("volatile long unused_sink;\nvoid unused(void) {{\n{body}}}\n"));
        lab.sh(&format!("{build} -O2 -ffunction-sections -Wl,--gc-sections unused.c two_parts.c -o program"));
        assert_two_parts(&lab, "");
        assert!(!lab.run("top --by file").stdout.contains("unused"));
    }
}

#[test]
fn functions_that_gold_discards_or_folds_take_nothing_from_others() {
    let lab = Lab::new();
    let dead = (0..300).map(|number| format!("void dead{number}(void) {{ sink += {number}; sink *= 3; }}\n"));
    let dead = String::from_iter(dead);
    lab.write("dead.c", format!("#include \"spin.h\"\n{dead}int main(void) {{ spin(100); }}"));
    lab.sh("gcc -O2 -g -fuse-ld=gold -Wl,--gc-sections dead.c -o dead; $CALLSITE record ./dead");
    let top = lab.json("top");
    assert!(
        !top["functions"].to_string().contains("\"dead2")
            && number(&function(&top, "spin")["total"]) > 50_000_000,
        "{top}"
    );

    let twin = |name| {
        format!("__attribute__((noipa)) void {name}(long n) {{\nfor (volatile long i = 0; i < n; i++);\n}}\n")
    };
    lab.write(
        "twins.c",
        format!("{}{}int main(void) {{ first(1e8); second(1e8); }}", twin("first"), twin("second")),
    );
    lab.sh("gcc -O2 -g -ffunction-sections -fuse-ld=gold -Wl,--icf=all twins.c -o twins; $CALLSITE record ./twins");
    let lines = lab.json("lines");
    let hottest = &rows(&lines, "lines")[0];
    let place = (hottest["function"].as_str().unwrap(), number(&hottest["line"]));
    assert!([("first", 2), ("second", 5)].contains(&place), "{place:?}");
}

pub const SPLIT_OFF: &str = r#"
    id=$(readelf -n program | awk '/Build ID/ { print $3 }')
    mkdir -p debug/.build-id/${id:0:2}
    objcopy --only-keep-debug --compress-debug-sections=zlib program debug/.build-id/${id:0:2}/${id:2}.debug
    strip program
"#;

#[test]
fn a_debug_file_is_found_by_build_id_with_its_supplement() {
    for version in ["", "--dwarf-5"] {
        let lab = Lab::new();
        lab.sh(&format!(
            "gcc -O2 -g two_parts.c -o program && gcc -O2 -g two_parts.c -o twin && mkdir -p debug/.dwz
             dwz {version} -m debug/.dwz/shared -M ../../.dwz/shared program twin; {SPLIT_OFF}"
        ));
        assert_two_parts(&lab, "--debug-dir debug");
        lab.sh("rm debug/.dwz/shared");
        assert!(
            lab.run("record --debug-dir debug -- ./program")
                .stderr
                .contains(".dwz/shared, which was not found")
        );
    }
}

#[test]
fn a_debug_file_of_another_build_is_reported_and_not_used() {
    let lab = Lab::new();
    lab.sh(&format!(
        "gcc -O2 -g two_parts.c -o program; {SPLIT_OFF} gcc -O1 -g two_parts.c -o debug/.build-id/*/*.debug"
    ));
    lab.run("record --debug-dir debug -- ./program");
    assert!(warnings(&lab.json("info")).contains("it has another build ID"));
    assert_eq!(lab.stacks().through(&["major"]), 0);
}

#[test]
fn the_c_library_gets_its_lines_from_the_system_debug_folder() {
    let lab = Lab::new();
    lab.sh("./build.sh . awkward");
    lab.run("record -- ./awkward");
    let info = lab.json("info");
    let libc = rows(&info, "modules")
        .iter()
        .find(|module| module["path"].as_str().unwrap().contains("libc.so"))
        .unwrap();
    assert!(
        libc["debug_info"] == true
            && libc["debug_file"].as_str().unwrap().starts_with("/usr/lib/debug/.build-id/")
    );
    assert_own_lines(&lab.json("lines"), "/awkward.c");
    assert_agreement(&lab);
}

#[test]
fn a_binary_without_section_headers_still_unwinds() {
    each_build(&["gcc"], |lab| {
        lab.sh("llvm-objcopy-22 --strip-sections program");
        lab.run("record -- ./program 100");
        assert!(complete_share(&lab.json("info")) >= 99.0);
    });
}

#[test]
fn source_keeps_its_line_numbers_however_it_was_saved() {
    let lab = Lab::new();
    let text =
        std::fs::read_to_string(lab.path("two_parts.c")).unwrap().replace('\n', "\r\n").replace("    ", "\t");
    lab.write("saved here/é.c", [b"\xef\xbb\xbf/* caf\xe9 */", text.as_bytes()].concat());
    lab.sh("gcc -O2 -g -I. 'saved here/é.c' -o program");
    lab.run("record -- ./program");
    let report = lab.json("annotate main");
    let row = rows(&report, "lines")
        .iter()
        .find(|row| row["line"] == lab.line("two_parts.c", "@line:major"))
        .unwrap();
    assert_eq!(row["text"], "\tmajor(unit);  // @line:major");
    assert_eq!((&row["callees"][0]["name"], &row["callees"][0]["total"]), (&"major".into(), &row["calls"]));

    lab.sh("touch -d '1 hour' 'saved here/é.c'");
    assert!(lab.run("record -- ./program").stderr.contains("Source changed after the build (é.c)"));
}

#[test]
fn no_source_keeps_the_lines_and_leaves_out_their_text() {
    each_build(&["gcc -g"], |lab| {
        lab.run("record --no-source -- ./program");
        let report = lab.json("annotate main");
        assert!(rows(&report, "lines").iter().all(|row| row["text"].is_null() && row["line"].is_u64()));
        assert!(lab.run("annotate main").stdout.contains("left out by --no-source"));
    });
}
