//! A file from one architecture gives the same reports on the other.

use super::ARM64_GCC;
use crate::support::*;

/// Writes several reports on each of these files to `FILE.MACHINE`. perf keeps the binaries in its build ID cache.
fn reports_script(files: &str) -> String {
    format!(
        "for file in {files}; do
            for report in top lines tree loops 'annotate burn --asm'; do
                callsite $report --json -i $file
            done >$file.$(uname -m)
        done"
    )
}

#[test]
#[ignore = "scripts/check-guests runs it"]
fn profiles_and_perf_data_give_the_same_reports_on_both_architectures() {
    let lab = Lab::alone();
    let record = |machine: &str| {
        format!(
            "export HOME=$PWD PATH=$PWD/bin:$PATH
            callsite record --quiet --wall -o {machine}.callsite ./{machine}
            perf record -q -e cpu-clock:u -F 199 --call-graph dwarf,65528 -o {machine}.data ./{machine}
            perf record -q -e cpu-clock:u -F 199 --call-graph fp -o {machine}-fp.data ./{machine}\n"
        )
    };
    // This machine has debug information for its own C library, which the guest lacks, so its program does not use that file.
    lab.sh(&format!("gcc -O2 -g -pthread -static awkward.c -o x86_64 && {ARM64_GCC} awkward.c -o aarch64"));
    lab.sh(&format!("mkdir bin; ln -s \"$CALLSITE\" bin/callsite; {}rm -r bin", record("x86_64")));
    let files = "x86_64.callsite x86_64.data x86_64-fp.data aarch64.callsite aarch64.data aarch64-fp.data";
    lab.in_guest("arm64", &[("GUEST_PACKAGES", "linux-perf")], &(record("aarch64") + &reports_script(files)));
    lab.sh(&format!("export HOME=$PWD; callsite() {{ \"$CALLSITE\" \"$@\"; }}; {}", reports_script(files)));
    for file in files.split(' ') {
        let [here, there] = ["x86_64", "aarch64"]
            .map(|machine| std::fs::read_to_string(lab.path(&format!("{file}.{machine}"))).unwrap());
        assert!(here == there, "{}", lab.sh(&format!("diff {file}.x86_64 {file}.aarch64 | head -n 40")));
    }
    let import = |file: &str| lab.sh(&format!("HOME=$PWD \"$CALLSITE\" import {file} -o profile.callsite"));
    import("aarch64.data");
    assert!(complete_share(&lab.json("info")) >= 99.0, "{:#}", lab.json("info"));
    // The caller of a leaf function is in the link register, which perf records beside the frame pointers.
    import("aarch64-fp.data");
    let stacks = lab.stacks();
    assert!(stacks.through(&["main", "case_large_frame", "burn"]) > 0, "{stacks:?}");
    assert_eq!(
        stacks.samples(|names| names.ends_with(&["main".to_owned(), "burn".to_owned()])),
        0,
        "{stacks:?}"
    );
}
