//! An ordinary user's limits, and honesty about what was not sampled.

use crate::support::{Background, Lab, complete_share, number, parse, rows, succeeded, wait_until, warnings};

#[test]
fn an_ordinary_user_with_no_locked_memory_gets_whole_stacks_and_is_told_the_price() {
    let lab = Lab::alone();
    lab.sh("./build.sh . awkward");
    let output = succeeded(
        lab.as_ordinary_user("ulimit -l 0; $CALLSITE record -- ./awkward > /dev/null; $CALLSITE info --json"),
    );
    let info = parse(&output.stdout);
    assert!(complete_share(&info) >= 97.0 && number(&info["event"]["samples"]) > 50, "{info:#}");
    assert!(
        output.stderr.contains("Hz instead of 999") && warnings(&info).contains("ulimit -l"),
        "{}",
        output.stderr
    );

    let output = succeeded(lab.as_ordinary_user(
        "ulimit -l 0; $CALLSITE record -F 999 -- ./awkward > /dev/null; $CALLSITE info --json",
    ));
    let info = parse(&output.stdout);
    let recovered: u64 = info["stacks"]["recovered"].as_object().unwrap().values().map(number).sum();
    let did_not_fit = recovered + number(&info["stacks"]["truncated"]);
    assert!(number(&info["stack_size"]) < 48 << 10 && did_not_fit > 0, "{info:#}");
    assert!(output.stderr.contains("KB of stack instead of 64"), "{}", output.stderr);
}

#[test]
fn every_sample_is_kept_or_counted_as_lost() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -DNAME=alpha named.c -o program");
    let mut recording = Background::start(
        &mut lab.callsite("record -- sh -c 'kill -STOP $PPID; ./program 1000; touch done'"),
    );
    wait_until(|| lab.path("done").exists());
    recording.signal(libc::SIGCONT);
    assert_eq!(recording.status(), Some(0));
    let info = lab.json("info");
    let (kept, lost) = (number(&info["event"]["samples"]), number(&info["lost"]));
    assert!(lost > 300 && (700..1400).contains(&(kept + lost)), "{info:#}");
    assert!(warnings(&info).contains("were lost"));
}

#[test]
fn system_time_is_reported_as_not_sampled() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g kernel_work.c -o program");
    assert!(lab.run("record --user-only -- ./program").stderr.contains("of system time"));
    assert!(lab.json("info")["unsampled_system_seconds"].as_f64().unwrap() > 0.2);
}

#[test]
fn waiting_is_reported_as_not_sampled() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -DNAME=alpha named.c -o program");
    assert!(
        lab.run("record -- sh -c './program 100; sleep 1'")
            .stderr
            .contains("Time spent waiting is not in the profile")
    );
}

#[test]
fn a_cost_is_a_sum_of_periods_and_each_event_has_its_own() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g kernel_work.c -o program");
    lab.run("record -e page-faults -c 200 -- ./program");
    let lines = lab.json("lines");
    let hottest = &rows(&lines, "lines")[0];
    assert_eq!(hottest["line"], lab.line("kernel_work.c", "@line:fault"));
    assert_eq!(number(&lines["event"]["total"]), number(&lines["event"]["samples"]) * 200);
    assert!((15_000..=20_400).contains(&number(&hottest["cost"])), "{lines:#}");
    assert_eq!(lab.stacks().all(), number(&lines["event"]["total"]));

    lab.run("record --user-only -e cpu-clock -e page-faults -- ./program");
    let (clock, faults) = (lab.json("lines"), lab.json("lines --event page-faults"));
    assert_eq!(
        (&clock["event"]["unit"], &rows(&clock, "lines")[0]["function"]),
        (&"nanoseconds".into(), &"spin".into())
    );
    assert!(number(&faults["event"]["total"]) > 2 * number(&faults["event"]["samples"]), "{faults:#}");
    assert_eq!(rows(&faults, "lines")[0]["line"], lab.line("kernel_work.c", "@line:fault"));
}

#[test]
fn a_program_that_is_starved_of_cores_is_not_said_to_wait() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -DNAME=alpha named.c -o program");
    let cpu = nix::sched::sched_getcpu().unwrap().to_string();
    let busy_loop = ["-c", &cpu, "sh", "-c", "while :; do :; done"];
    let _rivals = [(); 3].map(|()| Background::start(lab.command("taskset").args(busy_loop)));
    let summary = lab.run(&format!("record -- taskset -c {cpu} ./program 500")).stderr;
    assert!(summary.contains("for a free CPU") && !summary.contains("--wall"), "{summary}");
}
