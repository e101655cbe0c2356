//! PGO from a recording: the export for LLVM, and `pgo build` with clang and rustc.

use crate::branches::RECORD;
use crate::support::*;
use std::collections::BTreeMap;

const FLAGS: &str = "-O2 -gline-tables-only -fdebug-info-for-profiling -funique-internal-linkage-names";

/// The rows of a sample profile, by the functions and inlined calls that they are in. LLVM first puts them in its own order.
fn rows_of(lab: &Lab, file: &str) -> BTreeMap<Vec<String>, String> {
    let (mut rows, mut path) = (BTreeMap::new(), Vec::new());
    for line in lab.sh(&format!("llvm-profdata-22 merge --sample --text {file}")).lines() {
        let (key, counts) = line.trim().split_once(':').unwrap();
        path.truncate(line.len() - line.trim_start().len());
        let callee =
            counts.split(':').next().filter(|name| name.trim().starts_with(|c: char| !c.is_ascii_digit()));
        path.push(format!("{key}{}", callee.unwrap_or_default()));
        rows.insert(path.clone(), counts.to_owned());
    }
    // `llvm-profgen` also writes rows for line 0, whose offset wraps around.
    rows.retain(|path, _| !path[path.len() - 1].starts_with("65"));
    rows
}

#[test]
fn the_counts_are_those_of_llvm_profgen() {
    let lab = Lab::new();
    lab.sh(&format!("clang-22 {FLAGS} -no-pie branch_stacks.c -o program && ./program >perf.data"));
    lab.run("export --format llvm-sample -i perf.data -o ours.prof");
    // BOLT's format has the same ranges and branches as the input of `llvm-profgen`.
    let records = lab.run("export --format bolt -i perf.data").stdout;
    let section = |kind: &str, arrow: &str| {
        let words =
            records.lines().map(|line| Vec::from_iter(line.split(' '))).filter(|words| words[0] == kind);
        let lines =
            Vec::from_iter(words.map(|words| format!("{}{arrow}{}:{}\n", words[1], words[2], words[3])));
        format!("{}\n{}", lines.len(), lines.concat())
    };
    lab.write("ranges.txt", section("F", "-") + &section("B", "->"));
    lab.sh("llvm-profgen-22 --binary=program --unsymbolized-profile=ranges.txt --use-offset=0 --format=text --output=theirs.prof");
    let ours = rows_of(&lab, "ours.prof");
    assert_eq!(ours, rows_of(&lab, "theirs.prof"));
    assert!(ours.values().any(|counts| counts.contains("often") && counts.contains("seldom")), "{ours:#?}");
}

/// The weights of the branch in LLVM's `code` that follows the comparison which contains `operand`.
fn weights_after(code: &str, operand: &str) -> Option<(u64, u64)> {
    let branch = code.lines().skip_while(|line| !(line.contains("icmp") && line.contains(operand))).nth(1)?;
    let metadata = format!("\n{} = !{{!\"branch_weights\", i32 ", branch.split_once("!prof ")?.1);
    let (first, second) = code.split_once(&metadata)?.1.split_once('}')?.0.split_once(", i32 ")?;
    Some((first.parse().ok()?, second.parse().ok()?))
}

#[test]
fn a_hot_function_is_not_cold_but_its_rare_arm_is_with_and_without_branch_records() {
    let lab = Lab::new();
    lab.sh(&format!("clang++-22 {FLAGS} rare_branch.cpp -o program"));
    // A few timer samples may fall on the rare arm, which runs with cold caches.
    for (record, min_ratio) in [("record -F 9999", 10), (RECORD, 1000)] {
        lab.run(&format!("{record} ./program"));
        lab.run("export --format llvm-sample -o app.prof");
        let rows = rows_of(&lab, "app.prof");
        let count = |marker| {
            let offset = lab.line("rare_branch.cpp", marker) - lab.line("rare_branch.cpp", "S::hot(long");
            rows[&vec!["_ZN1S3hotEl".to_owned(), offset.to_string()]].trim().parse::<u64>().unwrap()
        };
        assert!(count("@rare") * min_ratio < count("@usual"), "{rows:#?}");
        for inference in ["true", "false"] {
            let build = format!(
                "clang++-22 {FLAGS} -fprofile-sample-use=app.prof -fno-sample-profile-use-profi \
                 -mllvm -sample-profile-use-profi={inference} -S rare_branch.cpp -o -"
            );
            let (assembly, code) = (lab.sh(&build), lab.sh(&format!("{build} -emit-llvm")));
            let (before, _) = assembly.split_once("\n_ZN1S3hotEl:").unwrap();
            assert!(!before.contains(".text.unlikely"), "{record} {inference}: {before}{rows:#?}");
            let (rare, usual) = weights_after(&code, ", 7, ").unwrap();
            assert!(rare * min_ratio < usual, "{record} {inference}: {code}");
        }
    }
}

#[test]
fn one_command_builds_with_clang_and_checks_that_the_recording_was_applied() {
    let lab = Lab::new();
    let build = |source: &str| format!("--build 'clang-22 -O2 -g $CFLAGS {source} $LDFLAGS -o program'");
    let code = "objcopy -O binary -j .text program code; md5sum code; rm program";
    for flags in ["-O2 -g", &format!("{FLAGS} -g")] {
        lab.sh(&format!("clang-22 {flags} trained.c -o program"));
        lab.run(&format!("{RECORD} ./program encode 300000000 decode 100000000"));
        let plain = lab.sh(code);
        let output = lab.run(&format!("pgo build profile.callsite {}", build("trained.c")));
        assert!(
            output.stdout.contains("The compiler used the profile")
                && !output.stdout.contains("less than half"),
            "{output:?}"
        );
        assert!(!output.stderr.contains("Applied"), "{output:?}");
        let optimised = lab.sh(code);
        let commands =
            output.stdout.lines().filter(|line| line.starts_with("callsite ") || line.starts_with("CFLAGS="));
        let script = Vec::from_iter(commands).join("\n").replacen("callsite", "$CALLSITE", 1);
        assert!(optimised != plain && optimised == lab.sh(&format!("{script}\n{code}")), "{script}");
    }
    let output = lab.attempt(&format!("pgo build profile.callsite {}", build("two_parts.c")));
    assert!(
        output.status == Some(1) && output.stderr.contains("the compiler ignored profile.callsite"),
        "{output:?}"
    );
    assert!(
        lab.attempt("pgo build profile.callsite --build 'gcc $CFLAGS trained.c'")
            .stderr
            .contains("Only clang can use")
    );
}

#[test]
fn cargo_builds_with_a_recording_if_rustc_can() {
    let lab = Lab::new();
    lab.sh(&format!("cp -r {ROOT}/workloads/sorter/. ."));
    // This makes a stable rustc take the options of a nightly one.
    let nightly =
        |arguments: &str| succeeded(lab.callsite(arguments).env("RUSTC_BOOTSTRAP", "1").output().unwrap());
    nightly("cargo --branches -- 500000");
    let output = nightly("pgo build profile.callsite").stdout;
    assert!(output.contains("The compiler used the profile"), "{output}");
    let binaries =
        ["release", "sampled-pgo/release"].map(|folder| format!("target/callsite/{folder}/sorter"));
    let [plain, optimised] = binaries.map(|binary| {
        (
            lab.sh(&format!("{binary} 1000")),
            lab.sh(&format!("objcopy -O binary -j .text {binary} code; md5sum code")),
        )
    });
    assert!(plain.0 == optimised.0 && plain.1 != optimised.1);
    if !lab.sh("rustc -C help; rustc -Z help 2>&1 || true").contains("profile-sample-use") {
        assert_refused(lab.attempt("pgo build profile.callsite"), 1, "this rustc cannot use a recording");
    }
}
