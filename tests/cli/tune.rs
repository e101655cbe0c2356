//! Tests of `tune`. The variants differ in how long they sleep, so that no verdict depends on the machine's speed.

use crate::support::*;
use serde_json::Value;

const MANIFEST: &str = "[package]\nname = 'app'\nversion = '0.1.0'\nedition = '2021'\n[workspace]\n[profile.release]\nopt-level = 1\n";
const BUILD_SCRIPT: &str = r#"fn main() {
    let level = std::env::var("OPT_LEVEL").unwrap();
    assert!(level != "z", "no room");
    println!("cargo:rustc-env=LEVEL={level}");
}"#;
const MAIN: &str = r#"fn main() {
    let level = env!("LEVEL");
    assert!(level != "s", "a bug at this level");
    std::thread::sleep(std::time::Duration::from_millis(if level == "1" { 300 } else { 0 }));
    println!("{:?} {}", std::env::args().nth(1).unwrap(), level == "2");
}"#;

/// Returns a Cargo project whose behaviour depends on `opt-level`.
///
/// Level 1 is slow, 2 prints something else, 3 is fast, `s` panics, and `z` does not build.
fn project() -> Lab {
    let lab = Lab::new();
    lab.sh("mkdir src");
    lab.write("Cargo.toml", MANIFEST);
    lab.write("build.rs", BUILD_SCRIPT);
    lab.write("src/main.rs", MAIN);
    lab
}

fn variant<'r>(report: &'r Value, name: &str) -> &'r Value {
    rows(report, "variants")
        .iter()
        .find(|row| row["name"] == name)
        .unwrap_or_else(|| panic!("no {name}: {report}"))
}

#[test]
fn each_variant_of_a_cargo_project_is_a_row_with_its_verdict_or_its_reason() {
    let lab = project();
    let output = lab.run("tune --opt-level 1,2,3,s,z --json -- input");
    assert!(output.stderr.starts_with("The plan: build 5 variants"), "{}", output.stderr);
    let report = parse(&output.stdout);
    let [baseline, other_output, winner, crashed, unbuilt] =
        ["1", "2", "3", "s", "z"].map(|level| variant(&report, &format!("opt-level={level}")));
    assert_eq!(
        [baseline, other_output, winner, crashed, unbuilt].map(|row| &row["verdict"]),
        ["baseline", "faster", "faster", "failed", "failed"]
    );
    assert_eq!([&other_output["same_output"], &winner["same_output"]], [false, true]);
    assert_eq!(report["winner"], "opt-level=3");
    assert!(real(&baseline["seconds"]) >= 0.3 && real(&winner["high"]) < real(&baseline["seconds"]));
    assert!(
        real(&winner["low"]) <= real(&winner["seconds"])
            && real(&winner["bytes"]) > 0.0
            && real(&winner["build_seconds"]) > 0.0
    );
    assert!(crashed["reason"].as_str().unwrap().contains("101): a bug at this level"), "{crashed}");
    assert!(unbuilt["reason"].as_str().unwrap().contains("custom build command"), "{unbuilt}");

    let again = lab.run("tune --opt-level 3 -- input");
    assert_eq!(again.stderr.matches("reused an earlier build").count(), 2, "{}", again.stderr);
    assert!(again.stdout.contains("    [profile.release]\n    opt-level = 3\n"), "{}", again.stdout);
    assert_eq!(lab.sh("cat Cargo.toml; ls target"), format!("{MANIFEST}callsite\n"));

    let failed = lab.attempt("tune --opt-level 3");
    assert!(
        failed.status == Some(1)
            && failed.stderr.contains("the baseline failed")
            && failed.stdout.contains("exit status: 101")
    );
    assert_refused(lab.attempt("tune --lto full"), 2, "off, thin, fat");
}

#[test]
fn pgo_is_trained_on_the_workload_and_the_difference_is_explained() {
    let lab = Lab::new();
    lab.sh(&format!("cp -r {ROOT}/workloads/sorter/. ."));
    let report =
        parse(&lab.run("tune --lto fat --pgo=instrumented --budget 1 --explain --json -- 20000").stdout);
    assert_eq!(Vec::from_iter(rows(&report, "variants").iter().map(|row| &row["name"])), ["baseline", "pgo"]);
    assert!(
        variant(&report, "pgo")["same_output"] == true
            && variant(&report, "pgo")["bytes"] != variant(&report, "baseline")["bytes"]
    );
    let rank = function(&report["explanation"], "records::rank");
    assert!(
        real(&rank["before"]) > 0.0 && real(&rank["after"]) > 0.0 && report["explanation"]["paired"] == true
    );
    assert_eq!(lab.json("info -i target/callsite/tune/best.callsite")["runs"], 5);
}

#[test]
fn every_kind_of_pgo_that_the_tools_allow_is_tried() {
    let lab = Lab::new();
    lab.sh(&format!("cp -r {ROOT}/workloads/sorter/. ."));
    // This makes a stable rustc take the options of a nightly one.
    let mut tune = lab.callsite("tune --lto fat --pgo --budget 1 --json -- 100000");
    let report = parse(&crate::support::succeeded(tune.env("RUSTC_BOOTSTRAP", "1").output().unwrap()).stdout);
    for name in ["pgo", "sampled-pgo", "bolt"] {
        let row = variant(&report, name);
        assert!(row["same_output"] == true && row["pgo"] == true, "{report:#}");
    }
}

/// Returns a `tune` command that runs in the folder `project`, with a cache of its own.
fn tune(lab: &Lab, args: &str) -> std::process::Command {
    let mut command = lab.callsite(&format!("tune {args}"));
    command.env("XDG_CACHE_HOME", lab.path("cache")).current_dir(lab.path("project"));
    command
}

/// Returns a project whose `callsite.toml` has these names and build commands, a byte order mark and CRLF line ends.
fn configured(variants: &[(&str, &str)], run: &str) -> Lab {
    let lab = Lab::new();
    let variants = variants
        .iter()
        .map(|(name, build)| format!("[[variant]]\r\nname = '{name}'\r\nbuild = {build:?}\r\n"));
    lab.sh("mkdir project");
    lab.write("project/callsite.toml", format!("\u{feff}run = '{run}'\r\n{}", String::from_iter(variants)));
    lab
}

/// Runs a command, and parses the JSON that it prints.
fn report(mut command: std::process::Command) -> Value {
    parse(&String::from_utf8_lossy(&command.output().unwrap().stdout))
}

#[test]
fn variants_that_build_to_one_place_each_run_their_own_binary() {
    let build = |body: &str| format!("printf '#!/bin/sh\\n{body}\\n' > app; chmod +x app");
    let builds = [
        build("sleep 0.3; echo $1"),
        build("echo $1"),
        build("echo $2"),
        "echo 'error: no such flag'; false".to_owned(),
    ];
    let lab = configured(
        &Vec::from_iter(
            ["slow", "fast", "wrong", "broken"].into_iter().zip(builds.iter().map(String::as_str)),
        ),
        "env A=1 ./app",
    );
    let report = report(tune(&lab, "--json -- 'a b' c"));
    assert_eq!(
        ["slow", "fast", "broken"].map(|name| &variant(&report, name)["verdict"]),
        ["baseline", "faster", "failed"]
    );
    assert_eq!(
        [&variant(&report, "fast")["same_output"], &variant(&report, "wrong")["same_output"]],
        [true, false]
    );
    assert!(variant(&report, "broken")["reason"].as_str().unwrap().contains("no such flag"));
    assert!(warnings(&report).contains("its own copy"));

    let lab = configured(&[("a", "echo 1 > x"), ("b", "echo 2 > x")], "cat x");
    assert!(
        String::from_utf8_lossy(&tune(&lab, "").output().unwrap().stderr)
            .contains("both would run the last build")
    );
}

#[test]
fn output_that_varies_by_itself_is_not_held_against_a_variant() {
    let lab = configured(&[("a", "true"), ("b", "true")], "date +%N");
    let report = report(tune(&lab, "--json --budget 0"));
    assert!(
        variant(&report, "b")["same_output"].is_null()
            && warnings(&report).contains("something else on each run")
    );
    assert_eq!(report["rounds"], 3);
}

#[test]
fn builds_that_finished_before_an_interrupt_are_used_again_unless_the_project_changed() {
    let waits = "echo b >> ../built; if rm ../wait; then sleep 100; fi";
    let lab = configured(&[("a", "echo a >> ../built"), ("b", waits)], "true {dir}");
    for (between, built) in [("true", "a\nb\nb\n"), ("sleep 0.05; touch project/edited.c", "a\nb\na\nb\n")] {
        lab.sh("rm -f built; touch wait");
        let mut first = Background::start(&mut tune(&lab, "--budget 0"));
        wait_until(|| !lab.path("wait").exists());
        first.signal_group(libc::SIGINT);
        first.status();
        lab.sh(between);
        assert!(tune(&lab, "--budget 0").output().unwrap().status.success());
        assert_eq!(lab.sh("cat built"), built);
    }
}
