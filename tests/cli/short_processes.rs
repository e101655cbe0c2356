//! Programs whose processes or threads live for only a few sampling periods.
//!
//! `short_lived.c` measures its own CPU time, so each test compares a profile with the very run that it recorded.

use crate::support::*;
use serde_json::Value;

const PERIOD_MILLISECONDS: f64 = 1000.0 / 999.0;
/// With so small a copy, even the smallest buffers that an ordinary user gets have room for all the oversampling.
const SMALL_COPY: &str = "--stack-size 2048";

fn built(lab: Lab) -> Lab {
    lab.sh("gcc -O2 -g -pthread short_lived.c -o program");
    lab
}

/// Returns `None` if this user may not open CPU-wide counters.
fn lab_with_permission() -> Option<Lab> {
    let lab = built(Lab::new());
    if lab.attempt("record --all --duration 0.1").status == Some(0) {
        return Some(lab);
    }
    skip("this user may not sample whole CPUs");
    None
}

/// A recording of `short_lived.c`, with the milliseconds that the program measured.
struct Recorded {
    measured: Value,
    top: Value,
    info: Value,
}

impl Recorded {
    fn new(lab: &Lab, output: &str) -> Self {
        Self { measured: parse(output), top: lab.json("top"), info: lab.json("info") }
    }

    fn as_ordinary_user(lab: &Lab, arguments: &str) -> Self {
        Self::new(lab, &succeeded(lab.as_ordinary_user(&format!("$CALLSITE record {arguments}"))).stdout)
    }

    /// Checks that a cost in nanoseconds is at least this percentage of a time in milliseconds, and is not counted twice.
    /// The upper bound is wide, because perf's clock includes the time that a hypervisor takes, and the program's does not.
    #[track_caller]
    fn assert_covers(&self, cost: f64, measured: f64, min_percent: f64) {
        let (sampled, lost) = (cost / 1e6, real(&self.info["lost"]) * PERIOD_MILLISECONDS);
        assert!(
            (sampled + lost) * 100.0 >= measured * min_percent && sampled < measured * 1.4,
            "{sampled} ms of {measured}: {:#}",
            self.info
        );
    }

    fn cost(&self, names: &[&str]) -> f64 {
        names.iter().map(|name| real(&function(&self.top, name)["total"])).sum()
    }

    fn time(&self, names: &[&str]) -> f64 {
        names.iter().map(|name| real(&self.measured[name])).sum()
    }

    #[track_caller]
    fn assert_functions_covered(&self, names: &[&str], min_percent: f64) {
        self.assert_covers(self.cost(names), self.time(names), min_percent);
    }

    /// Checks the share that one function has among several, to within this many percentage points.
    #[track_caller]
    fn assert_share(&self, name: &str, among: &[&str], points: f64) {
        let sampled = 100.0 * self.cost(&[name]) / self.cost(among);
        let measured = 100.0 * self.time(&[name]) / self.time(among);
        assert!((sampled - measured).abs() < points, "{name} has {sampled}%, and not {measured}%");
    }
}

#[test]
fn with_permission_the_whole_cpu_time_is_sampled_and_no_other_program() {
    let Some(lab) = lab_with_permission() else { return };
    lab.sh("cp program bystander");
    let _bystander = Background::start(lab.command("./bystander").args(["exec", "100000", "500", "500"]));
    let recorded = Recorded::new(&lab, &lab.run("record -- ./program exec 800 2500 2500").stdout);
    recorded.assert_covers(real(&recorded.top["event"]["total"]), recorded.time(&["all"]), 97.0);
    recorded.assert_share("early", &["early", "late"], 3.0);
    let processes = lab.run("top --by process --json").stdout;
    assert!(!processes.contains("bystander") && !processes.contains("\"callsite\""), "{processes}");
}

#[test]
fn an_ordinary_user_gets_the_early_and_the_late_phase_alike() {
    let lab = built(Lab::alone());
    for kind in ["fork", "exec", "thread"] {
        let recorded =
            Recorded::as_ordinary_user(&lab, &format!("{SMALL_COPY} -- ./program {kind} 600 2500 2500"));
        // The phases' own system calls are in the measured time, and not in the samples.
        recorded.assert_functions_covered(&["early", "late"], 92.0);
        recorded.assert_share("early", &["early", "late"], 3.0);
        // `diff` relies on each sample standing for one period.
        let event = &recorded.top["event"];
        assert_eq!(number(&event["total"]), number(&event["samples"]) * (1_000_000_000 / 999));
    }
}

#[test]
fn processes_shorter_than_a_period_keep_their_share_beside_a_long_one() {
    let lab = built(Lab::alone());
    let recorded =
        Recorded::as_ordinary_user(&lab, &format!("{SMALL_COPY} -- ./program fork 2000 0 700 1400"));
    recorded.assert_share("steady", &["steady", "late"], 6.0);
    recorded.assert_functions_covered(&["steady", "late"], 85.0);
}

#[test]
fn a_deep_stack_stays_whole_among_short_processes() {
    let lab = built(Lab::alone());
    let recorded = Recorded::as_ordinary_user(&lab, "-- ./program exec 400 1000 1000 1000 40");
    let stacks = lab.stacks();
    assert_eq!(stacks.through(&["main", "descend", "steady"]), stacks.through(&["steady"]));
    recorded.assert_functions_covered(&["steady"], 75.0);
}

#[test]
fn with_permission_the_short_children_of_an_attached_process_are_sampled() {
    let Some(lab) = lab_with_permission() else { return };
    // The shell computes until it is told to start the program, so that the log shows when callsite has attached.
    let script = "until [ -e go ]; do :; done; ./program fork 2000 0 700 > measured";
    let shell = Background::start(lab.command("sh").args(["-c", script]));
    let mut recorder = Background::start(&mut lab.callsite(&format!("record --pid {}", shell.0.id())));
    lab.wait_for_samples(1);
    lab.write("go", "");
    assert_eq!(recorder.status(), Some(0));
    Recorded::new(&lab, &lab.sh("cat measured")).assert_functions_covered(&["late"], 85.0);
}
