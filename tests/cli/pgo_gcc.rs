//! PGO with gcc's instrumentation.

use crate::pgo_clang::top_count;
use crate::support::*;

const BUILD: &str = "--build 'gcc -O2 -g $CFLAGS trained.c $LDFLAGS -o trained'";
const CODE: &str = "objcopy -O binary -j .text trained code; md5sum code; rm trained";

#[test]
fn runs_are_merged_and_those_that_go_wrong_are_named() {
    let lab = Lab::new();
    let output = lab.run(&format!(
        r#"pgo train {BUILD} -o app.profdata --json
           --run 'seq 8 | xargs -P 4 -I N ./trained encode 1000'
           --run './trained decode 50'
           --run './trained encode 7 leave 0'
           --run './trained encode 9; truncate -s 90 "$GCOV_PREFIX"/*'"#
    ));
    assert!(output.stderr.contains("wrote no counts") && output.stderr.contains("damaged"), "{output:?}");
    let counts = |stats: &serde_json::Value| ["encode", "decode"].map(|name| top_count(stats, name));
    let stats = parse(&output.stdout);
    assert!(stats["kind"] == "gcc" && counts(&stats) == [Some(8000), Some(50)], "{stats:#}");
    assert_eq!(lab.json("pgo stats app.profdata"), stats);
    let added = lab.json(&format!("pgo train {BUILD} --add --run './trained encode 200' -o app.profdata"));
    assert_eq!(counts(&added), [Some(8200), Some(50)]);
    assert_eq!(lab.sh("find . -name '*.gc??'"), "");

    let with_clang = BUILD.replace("gcc", "clang-22");
    assert_refused(
        lab.attempt(&format!("pgo train {with_clang} --add --run true -o app.profdata")),
        1,
        "it is for gcc",
    );
    assert!(lab.attempt(&format!("pgo build app.profdata {with_clang}")).stderr.contains("Only gcc can use"));
    assert_refused(
        lab.attempt("pgo train --build 'gcc trained.c' --run true -o other"),
        1,
        "CXXFLAGS to gcc",
    );
    lab.sh("head -c 1800 app.profdata >cut.profdata");
    assert_refused(lab.attempt(&format!("pgo build cut.profdata {BUILD}")), 1, "cut.profdata");
}

#[test]
fn a_build_gives_the_code_of_gccs_own_procedure_and_says_what_did_not_fit() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -fprofile-generate trained.c -o trained; ./trained encode 10000 decode 100
            gcc -O2 -g -fprofile-use trained.c -o trained; rm *.gcda");
    let by_hand = lab.sh(CODE);
    lab.run(&format!("pgo train {BUILD} --run './trained encode 10000 decode 100' -o app.profdata"));
    let output = lab.run(&format!("pgo build app.profdata {BUILD}"));
    assert!(
        output.stdout.contains("The profile fits every function") && output.stderr.is_empty(),
        "{output:?}"
    );
    assert_eq!(lab.sh(CODE), by_hand);
    assert_eq!(lab.sh(&format!("{}; {CODE}", output.stdout.lines().last().unwrap())), by_hand);
    assert_ne!(lab.sh(&format!("gcc -O2 -g trained.c -o trained; {CODE}")), by_hand);
    let moved = format!(
        "mkdir moved; cp trained.c moved; cd moved; $CALLSITE pgo build ../app.profdata {BUILD} >&2; {CODE}"
    );
    assert_eq!(lab.sh(&moved), by_hand);

    let output = lab.run(&format!("pgo build app.profdata {}", BUILD.replace("-g", "-DCHANGED -Werror")));
    let line = |start| output.stdout.lines().find(|line| line.starts_with(start)).unwrap_or_default();
    assert!(line("1 stale function").ends_with(": encode.") && output.stderr.is_empty(), "{output:?}");
    assert!(line("1 missing function").ends_with(": added."), "{output:?}");
    let output =
        lab.attempt(&format!("pgo build app.profdata {}", BUILD.replace("trained.c", "two_parts.c")));
    assert!(
        output.status == Some(1) && output.stderr.contains("the compiler ignored app.profdata"),
        "{output:?}"
    );
}

#[test]
fn an_audit_finds_the_function_that_the_training_missed() {
    let lab = Lab::new();
    lab.run(&format!("pgo train {BUILD} --run './trained encode 1000000' -o app.profdata"));
    lab.sh("gcc -O2 -g trained.c -o trained; $CALLSITE record ./trained encode 100000000 decode 100000000");
    let audit = lab.json("pgo audit app.profdata");
    let [row] = rows(&audit, "untrained") else { panic!("{audit:#}") };
    assert!(row["name"] == "decode" && row["verdict"] == "missed", "{audit:#}");
}
