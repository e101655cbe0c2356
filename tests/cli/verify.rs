//! `verify`: the same code in another place is the same, and other code is not.

use crate::support::*;
use serde_json::Value;

const PROGRAM: &str = r#"
#include <stdlib.h>
#include <string.h>
extern unsigned table[256];
extern __thread unsigned seed;
unsigned other(unsigned);
__attribute__((noinline)) unsigned mix(unsigned value) {
    for (int i = 0; i < 200; i++) value = value * 0x1234567 + table[value & 255] + seed;
    return value;
}
int main(int count, char **words) {
    unsigned value = strlen(words[0]) + count;
    for (int i = 0; i < 300000; i++) value = mix(other(value));
    return value == 1;
}
"#;

const OTHER: &str = r#"
unsigned table[256] = {1, 2, 3};
__thread unsigned seed;
unsigned other(unsigned value) {
    for (int i = 0; i < 100; i++) value = (value >> 3) * value + table[i] + ++seed;
    return value;
}
"#;

fn lab() -> Lab {
    let lab = Lab::new();
    lab.write("a.c", PROGRAM);
    lab.write("b.c", OTHER);
    lab.write(
        "padding.c",
        "char padding[5000] = {1}; __thread long more[9]; int unused(int x) { return x * x + padding[x]; }",
    );
    lab
}

fn verdict(report: &Value, name: &str) -> String {
    function(report, name)["verdict"].as_str().unwrap().to_owned()
}

#[test]
fn a_relinked_build_is_the_same_and_one_at_another_level_is_not() {
    let lab = lab();
    for flags in ["-fPIE -pie", "-fno-pie -no-pie"] {
        lab.sh(&format!("gcc -O2 -g {flags} a.c b.c -o app; $CALLSITE record ./app"));
        for linker in ["bfd", "gold"] {
            lab.sh(&format!("gcc -O2 -s {flags} -fuse-ld={linker} padding.c b.c a.c -o shipped"));
            let report = lab.json("verify shipped");
            assert!(
                report["same_share"] == 1.0 && report["same_build_id"] == false,
                "{flags} {linker}: {report}"
            );
        }
        lab.sh(&format!(
            "gcc -O0 {flags} a.c b.c -o slow; gcc -O0 {flags} -c b.c; gcc -O2 {flags} a.c b.o -o half"
        ));
        lab.sh("gcc -O0 -static -s a.c b.c -o static");
        assert!(
            real(&lab.json("verify static --fail-below 0")["same_share"]) < 0.1,
            "it has the code of libc"
        );
        let failed = lab.attempt("verify slow");
        assert!(
            failed.status == Some(1)
                && failed.stdout.contains("different")
                && failed.stderr.contains("below 95%")
        );
        let half = lab.json("verify half --fail-below 1");
        assert_eq!([verdict(&half, "mix"), verdict(&half, "other")], ["same", "different"]);
        let costs = ["mix", "main"].map(|name| {
            rows(&half, "functions")
                .iter()
                .find(|row| row["name"] == name)
                .map_or(0.0, |row| real(&row["self"]))
        });
        assert!((real(&half["same_share"]) - (costs[0] + costs[1]) / real(&half["compared"])).abs() < 0.01);
    }
}

#[test]
fn an_equal_build_id_does_not_hide_a_rewritten_constant() {
    let lab = lab();
    lab.sh("gcc -O2 -g -Wl,--build-id a.c b.c -o app; $CALLSITE record ./app; strip app -o shipped");
    assert_eq!(lab.json("verify shipped")["same_share"], 1.0);
    let mut bytes = std::fs::read(lab.path("shipped")).unwrap();
    let constant = bytes.windows(4).position(|bytes| bytes == 0x1234567_u32.to_le_bytes()).unwrap();
    bytes[constant] += 2;
    std::fs::write(lab.path("shipped"), bytes).unwrap();
    let report = lab.json("verify shipped --fail-below 0");
    assert_eq!([verdict(&report, "mix"), verdict(&report, "other")], ["different", "same"]);
    assert!(lab.attempt("verify shipped").stdout.contains("rewritten after linking"));
}

#[test]
fn what_cannot_be_compared_is_refused_with_its_cause() {
    let lab = lab();
    lab.sh("gcc -O2 -g a.c b.c -o app; $CALLSITE record ./app; echo 'main;mix 5' > folded");
    assert_refused(lab.attempt("verify a.c"), 1, "cannot compare with a.c");
    assert_refused(lab.attempt("verify app -i folded"), 1, "no machine code");
    assert_refused(lab.attempt("verify app --module libnone.so"), 1, "no sampled module");
}

#[test]
fn cargo_builds_the_untouched_binary_and_compares_with_it() {
    let lab = Lab::new();
    lab.sh(&format!("cp -r {ROOT}/workloads/sorter/. ."));
    let output = lab.run("cargo --verify --fail-below 1 -- 50000");
    assert!(output.stderr.contains("of the cost ran in the same code"), "{}", output.stderr);
    let report = lab.json("verify target/callsite/shipped/release/sorter --fail-below 1");
    assert_eq!(report["has_names"], false, "the project strips its release build");
    assert!(!lab.path("target/release").exists());
}

#[test]
fn a_binary_with_no_selected_samples_is_not_compared_with_another_module() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g two_parts.c -o program; $CALLSITE record -e page-faults -e cpu-clock ./program");
    assert_refused(
        lab.attempt("verify program --focus ^_dl_start$"),
        1,
        "program has no samples of page-faults",
    );
}

#[test]
fn other_registers_are_equivalent_and_another_constant_is_not() {
    let lab = lab();
    lab.sh("gcc -O2 -g a.c b.c -o app; $CALLSITE record ./app");
    // This gives the two hot functions another scratch register, and changes nothing else.
    lab.sh("gcc -O2 -S a.c b.c; sed -i 's/%ecx/%r11d/g; s/%rcx/%r11/g; s/%cl/%r11b/g' a.s b.s");
    for strip in ["", "-s"] {
        lab.sh(&format!("gcc {strip} a.s b.s -o shipped"));
        let report = lab.json("verify shipped --allow-equivalent");
        assert!(report["equivalent_share"] == 1.0 && report["trusted"] == true, "{report}");
        assert_eq!(verdict(&report, "mix"), "different");
        let strict = lab.attempt("verify shipped");
        assert!(strict.status == Some(1) && strict.stderr.contains("--allow-equivalent"), "{strict:?}");
        assert!(strict.stdout.contains("can be trusted") && strict.stdout.contains("but equivalent"));
    }
    // The bound of the loop is loaded outside it, where there are hardly any samples.
    lab.sh("sed 's/i < 200/i < 201/' a.c > longer.c; gcc -O2 longer.c b.c -o longer");
    let report = lab.json("verify longer --fail-below 0");
    assert!(function(&report, "mix")["equivalent"] == 0 && report["trusted"] == false, "{report}");
    let failed = lab.attempt("verify longer --allow-equivalent");
    assert!(failed.status == Some(1) && failed.stdout.contains("cannot be trusted"), "{failed:?}");
}

#[test]
fn a_call_of_another_function_is_neither_the_same_nor_equivalent() {
    let lab = lab();
    lab.write(
        "caller.c",
        "#include <stdlib.h>
        unsigned other(unsigned), alias(unsigned), rival(unsigned);
        __attribute__((noinline)) unsigned caller(unsigned value) {
            for (int i = 0; i < 100; i++) value = value * value + i;
            return OWN(value) + IMPORTED();
        }
        int main(void) { unsigned value = 1; for (int i = 0; i < 1000000; i++) value = caller(value); }",
    );
    let more = r#"unsigned alias(unsigned) __attribute__((alias("other"))); unsigned rival(unsigned x) { return x * 9; }"#;
    lab.write("b.c", format!("{OTHER}{more}"));
    let build = |own: &str, imported: &str, flags: &str| {
        lab.sh(&format!("gcc -O2 -DOWN={own} -DIMPORTED='(int){imported}' caller.c b.c {flags}"))
    };
    build("other", "rand", "-g -o app");
    lab.sh("$CALLSITE record ./app");
    for flags in ["-o shipped", "-s -o shipped"] {
        for (own, imported, is_same) in
            [("alias", "rand", true), ("rival", "rand", false), ("other", "random", false)]
        {
            build(own, imported, flags);
            let report = lab.json("verify shipped --fail-below 0");
            let row = function(&report, "caller");
            assert_eq!(
                row["verdict"],
                if is_same { "same" } else { "different" },
                "{own} {imported} {flags}"
            );
            assert_eq!([row["equivalent"] == 0, row["replaced_callee"].is_string()], [!is_same; 2], "{row}");
        }
    }
    assert!(lab.attempt("verify shipped").stdout.contains("replaces a call of rand"));
}
