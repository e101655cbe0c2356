//! Recording branches, and the reports that show them.

use crate::support::*;
use serde_json::Value;

const SAMPLERS: [&str; 2] = ["", "--sampler ptrace"];
/// This gives enough records in a short run.
pub const RECORD: &str = "record --branches --branch-overhead 200";

/// The instructions of a function on the line with this marker.
pub fn instructions_at(lab: &Lab, function: &str, file: &str, marker: &str) -> Vec<Value> {
    let (report, line) = (lab.json(&format!("annotate {function} --asm")), lab.line(file, marker));
    rows(&report, "instructions").iter().filter(|row| row["chain"][0]["line"] == line).cloned().collect()
}

/// The share of the rarer outcome of the line's conditional branch.
pub fn rare_share(instructions: &[Value]) -> f64 {
    let [taken] = Vec::from_iter(instructions.iter().filter_map(|row| row["taken"].as_f64()))[..] else {
        panic!("{instructions:#?}")
    };
    taken.min(1.0 - taken)
}

fn target_share(instructions: &[Value], name: &str) -> f64 {
    let mut targets = instructions.iter().flat_map(|row| row["targets"].as_array()).flatten();
    real(
        &targets.find(|target| target["name"] == name).unwrap_or_else(|| panic!("{instructions:#?}"))["share"],
    )
}

#[test]
fn the_shares_of_branches_are_those_of_an_instrumented_build_although_the_rare_arm_is_slow() {
    let lab = Lab::new();
    lab.sh("gcc --coverage slow_arm.c -o counted && ./counted 1");
    // Lazy binding saves the registers with `xsavec`, which is not emulated, so it would now and then cut a burst.
    lab.sh("gcc -O1 -g -Wl,-z,now slow_arm.c -o program");
    let listing = lab.sh("gcov --stdout counted-slow_arm.gcda");
    let count = |marker: &str| {
        let line = listing.lines().find(|line| line.ends_with(marker)).unwrap();
        line.split(':').next().unwrap().trim().parse::<f64>().unwrap()
    };
    for sampler in SAMPLERS {
        succeeded(lab.as_ordinary_user(&format!("$CALLSITE {RECORD} {sampler} ./program 25")));
        for (function, marker) in [
            ("with_divisions", "@divisions"),
            ("with_cache_misses", "@misses"),
            ("with_system_calls", "@calls"),
            ("with_block_fills", "@fills"),
        ] {
            let exact = count(&format!("{marker}_arm")) / count(marker);
            let recorded = rare_share(&instructions_at(&lab, function, "slow_arm.c", marker));
            assert!((recorded - exact).abs() < 0.03, "{function} {sampler}: {recorded} is not {exact}");
        }
        let call = instructions_at(&lab, "through_pointer", "slow_arm.c", "@pointer");
        assert!((target_share(&call, "common") - 0.95).abs() < 0.03, "{call:#?}");
        let loops = lab.json("loops short_loop");
        assert!((real(&loops["loops"][0]["trip_count"]) - 20.0).abs() < 1.0, "{loops:#}");
        assert!(lab.json("loops with_divisions")["loops"][0]["trip_count"].is_null());
        assert_eq!(lab.json("info")["branches"]["cut_bursts"], 0);
    }

    let remarks = lab.json("remarks");
    let [call] = rows(&remarks, "indirect_calls") else { panic!("{remarks:#}") };
    assert!(call["target"] == "common" && call["line"] == lab.line("slow_arm.c", "@pointer"), "{call}");
    assert_eq!(number(&call["total"]), number(&function(&lab.json("top"), "common")["total"]), "{call}");
    assert!(rows(&remarks, "remarks")[0]["text"].as_str().unwrap().contains("goes to common"));
    for (report, text) in [
        ("remarks", "so PGO can make it a direct call"),
        ("annotate through_pointer --asm", "→ common 9"),
        ("annotate with_system_calls --asm", " taken "),
        ("loops", " trips "),
        ("info", " emulated bursts"),
    ] {
        let output = lab.run(report).stdout;
        assert!(output.contains(text), "{output}");
    }
    // The records do not tell threads or callers apart.
    for narrower in ["--thread program", "--scope main"] {
        let report = lab.run(&format!("annotate with_divisions --asm {narrower}")).stdout;
        assert!(!report.contains(" taken ") && report.contains("cannot be narrowed"), "{report}");
    }
    assert_refused(lab.attempt("export --format bolt --time 0..1"), 1, "cannot be filtered");
}

#[test]
fn branch_stacks_from_a_cpu_give_the_same_reports_as_bursts() {
    let lab = Lab::new();
    lab.sh("gcc -O1 -g -fcf-protection=none branch_stacks.c -o program && ./program >perf.data");
    // `--sampler ptrace` also traces a program that uses ptrace itself.
    for command in ["import perf.data", &format!("{RECORD} --sampler ptrace ./program 200000000")] {
        lab.run(command);
        let at = |marker| instructions_at(&lab, "work", "branch_stacks.c", marker);
        assert!((rare_share(&at("@condition")) - 0.2).abs() < 0.01, "{command}");
        assert!((target_share(&at("@pointer"), "seldom") - 1.0 / 3.0).abs() < 0.01, "{command}");
    }
    let summary = &lab.json("info -i perf.data")["branches"];
    assert!(summary["branch_stacks"] == 400 && summary["taken_branches"] == 400 * 16, "{summary}");
    assert!(summary["enough_for_pgo"] == false && number(&summary["needed_factor"]) > 1, "{summary}");

    lab.run("import perf.data perf.data -o twice.callsite");
    assert_eq!(lab.json("info -i twice.callsite")["branches"]["taken_branches"], 2 * 400 * 16);
}

#[test]
fn the_branch_stacks_of_a_real_cpu_are_read() {
    let Some(file) = public("perf/perf.data.branch-4.14") else { return };
    let lab = Lab::new();
    let info = lab.json(&format!("info -i '{}'", file.display()));
    assert_eq!(info["branches"]["branch_stacks"], info["event"]["samples"]);
    // A range lies between two entries, and counts if both are in user space.
    let mut ranges = 0;
    for stack in lab.sh(&format!("perf script -f -F brstack -i '{}'", file.display())).lines() {
        let entries = Vec::from_iter(stack.split_whitespace().map(|entry| {
            Vec::from_iter(
                entry.split('/').take(2).map(|address| u64::from_str_radix(&address[2..], 16).unwrap()),
            )
        }));
        let ends = entries.windows(2).map(|pair| [pair[1][1], pair[0][0], pair[0][1]]);
        ranges += ends
            .filter(|ends| ends[0] <= ends[1] && ends.iter().all(|end| (1..1 << 63).contains(end)))
            .count();
    }
    assert!(ranges > 0 && info["branches"]["taken_branches"] == ranges, "{ranges}: {info:#}");
}

#[test]
fn the_program_behaves_as_it_does_alone() {
    let lab = Lab::new();
    for (source, arguments, expected) in [
        ("unnoticed.c", "1500", "unnoticed\n"),
        ("undisturbed.c", "", "undisturbed\n"),
        ("transfer_flags.c", "", "undisturbed\n"),
        ("forking.c", "2000", "0\n"),
    ] {
        lab.sh(&format!("gcc -O2 -g -pthread {source} -o app"));
        for sampler in SAMPLERS {
            let recorded = lab.as_ordinary_user(&format!("$CALLSITE {RECORD} {sampler} ./app {arguments}"));
            assert_eq!(recorded.stdout, expected, "{source} {sampler}: {}", recorded.stderr);
            assert!(source != "unnoticed.c" || number(&lab.json("info")["branches"]["bursts"]) > 10);
        }
    }
}

#[test]
fn the_program_survives_when_callsite_is_killed_during_a_burst() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -pthread unnoticed.c -o app");
    for (round, sampler) in SAMPLERS.iter().cycle().take(6).enumerate() {
        // With this overhead, some thread is in a burst most of the time.
        let command = format!(
            "record --branches --branch-overhead 1000 {sampler} -o {round}.callsite sh -c './app 3000 >{round}.part; mv {round}.part {round}'"
        );
        let mut recording = Background::start(&mut lab.callsite(&command));
        wait_until(|| {
            let info = lab.attempt(&format!("info --json -i {round}.callsite"));
            info.status == Some(0) && number(&parse(&info.stdout)["branches"]["taken_branches"]) > 0
        });
        recording.signal(libc::SIGKILL);
        recording.status();
        wait_until(|| lab.path(&round.to_string()).exists());
        assert_eq!(lab.sh(&format!("cat {round}")), "unnoticed\n", "{sampler}");
    }
}

#[test]
fn the_time_of_the_bursts_stays_out_of_the_profile() {
    let lab = Lab::alone();
    lab.write("main.c", "#include \"spin.h\"\nint main(void) { for (long i = 0; i < 2000; i++) spin(0.5); }");
    lab.sh("gcc -O2 -g main.c -o program");
    for sampler in SAMPLERS {
        lab.run(&format!("record --branches --branch-overhead 1000 {sampler} ./program"));
        let (info, stacks) = (lab.json("info"), lab.stacks());
        let cpu_seconds = real(&info["user_seconds"]) + real(&info["system_seconds"]);
        assert!((real(&info["event"]["total"]) / 1e9 / cpu_seconds - 1.0).abs() < 0.1, "{info:#}");
        assert!(number(&info["branches"]["bursts"]) > 10, "{info:#}");
        assert!(
            stacks.samples(|names| names.iter().any(|name| name.contains("ptrace"))) * 20 < stacks.all(),
            "{stacks:?}"
        );
    }
}

#[test]
fn a_running_process_gets_bursts_and_is_left_untraced() {
    let lab = Lab::new();
    lab.sh("gcc allow_tracing.c -o allow_tracing && gcc -O1 -g slow_arm.c -o program");
    let program = Background::start(lab.command("./allow_tracing").args(["./program", "1000000"]));
    wait_until(|| lab.sh(&format!("cat /proc/{}/comm", program.0.id())) == "program\n");
    for options in ["", "--sampler perf", "--sampler ptrace", "-e page-faults"] {
        lab.run(&format!("{RECORD} {options} --pid {} --duration 1.5", program.0.id()));
        assert!(number(&lab.json("info")["branches"]["taken_branches"]) > 1000, "{options}");
        assert!(lab.sh(&format!("cat /proc/{}/status", program.0.id())).contains("TracerPid:\t0\n"));
    }
}

#[test]
fn a_recording_without_branches_says_why() {
    let lab = Lab::new();
    assert!(lab.run("record --branches true").stderr.contains("No branch was recorded"));
    assert_refused(lab.attempt("export --format bolt"), 1, "no branch records");
    assert_refused(lab.attempt("record --branches --wall true"), 1, "Record them separately");
    assert_refused(lab.attempt("record --branch-overhead 50 true"), 2, "--branches");
    lab.run("record true");
    assert!(lab.json("info")["branches"].is_null());
}
