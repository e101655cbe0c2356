//! `record --every`, which writes a profile for each interval.

use crate::support::*;
use serde_json::Value;

impl Lab {
    /// The report of this command on each profile in the folder `out`, oldest first.
    pub fn each_interval(&self, command: &str) -> Vec<Value> {
        self.sh("ls out/*").lines().map(|file| self.json(&format!("{command} -i {file}"))).collect()
    }
}

#[test]
fn the_intervals_together_have_every_sample_once() {
    let lab = Lab::new();
    lab.sh("gcc -O1 -g paths.c -o paths");
    lab.run("record --every 0.2 -o out -e page-faults -c 1 --stack-size 2048 -- ./paths 1500 1");
    let intervals = lab.each_interval("info");
    assert!(intervals.len() >= 4, "{intervals:?}");
    assert!(intervals.iter().all(|info| info["lost"] == 0), "{intervals:?}");

    lab.sh("\"$CALLSITE\" import out/*.callsite");
    // Each page has a stack of its own, and the samples that a boundary has moved must keep theirs.
    let stacks = lab.stacks();
    let whole = [&["_start", "main"][..], &["descend"; 17], &["touch"]].concat();
    assert_eq!((stacks.through(&["touch"]), stacks.through(&whole)), (1500, 1500), "{stacks:?}");
    assert!(lab.run("annotate touch").stdout.contains("*page = 1"));
}

#[test]
fn each_interval_has_its_own_times_and_its_own_part_of_the_program() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -pthread crowd.c -o first && cp first second");
    lab.run("record --every 0.5 -F 499 -o out -- sh -c './first 1 700 16; sleep 1.2; ./second 1 700 16'");
    let (infos, tops) = (lab.each_interval("info"), lab.each_interval("top --by process"));
    let has = |top: &Value, name: &str| rows(top, "functions").iter().any(|row| row["name"] == name);
    assert!(has(&tops[0], "first") && tops.iter().any(|top| has(top, "second")), "{tops:?}");
    assert!(!tops.iter().any(|top| has(top, "first") && has(top, "second")), "{tops:?}");
    let cpu_seconds = |info: &Value| real(&info["user_seconds"]) + real(&info["system_seconds"]);
    let (measured, sampled) = infos.iter().fold((0.0, 0.0), |(measured, sampled), info| {
        (measured + cpu_seconds(info), sampled + real(&info["event"]["total"]) / 1e9)
    });
    assert!((1.35..1.6).contains(&measured) && (sampled / measured - 1.0).abs() < 0.25, "{infos:?}");
    for (file, info) in lab.sh("ls out/*").lines().zip(&infos) {
        let end = real(&info["wall_seconds"]) + 0.3;
        let within = lab.json(&format!("top -i {file} --time 0..{end}"));
        assert_eq!(within["selected"]["samples"], info["event"]["samples"], "{info}");
    }
}

#[test]
fn the_cpu_time_of_a_child_that_nobody_waits_for_stays_counted() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -pthread crowd.c -o crowd");
    lab.write(
        "parent.py",
        "import signal, subprocess\nsignal.signal(signal.SIGCHLD, signal.SIG_IGN)\n\
         for _ in range(3): subprocess.run(['./crowd', '1', '800', '16'])\n",
    );
    lab.run("record --every 0.2 --no-python -o out -- /usr/bin/python3 parent.py");
    let seconds = |info: &Value| real(&info["user_seconds"]) + real(&info["system_seconds"]);
    let total: f64 = lab.each_interval("info").iter().map(seconds).sum();
    // Each child's time after its last reading is missed.
    assert!((1.3..2.7).contains(&total), "{total}");
}

#[test]
fn intervals_of_different_lengths_are_compared_only_by_shares() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -pthread crowd.c -o crowd");
    for (folder, seconds) in [("short", 0.4), ("long", 0.8)] {
        lab.run(&format!("record --every {seconds} --duration 1.7 -F 499 -o {folder} -- ./crowd 1 60000 16"));
        lab.sh(&format!("\"$CALLSITE\" import {folder}/* -o {folder}.callsite"));
    }
    let reason =
        |options| lab.json(&format!("diff short.callsite long.callsite {options}"))["reason"].clone();
    assert!(reason("").as_str().unwrap().contains("different lengths"), "{}", reason(""));
    assert_eq!(reason("--normalize"), Value::Null);
}

#[test]
fn a_wait_keeps_its_stack_through_many_intervals() {
    let lab = Lab::new();
    lab.run("record --wall --every 0.2 -o out -- sleep 2");
    assert!(lab.each_interval("info").len() >= 4);
    lab.sh("\"$CALLSITE\" import out/*.callsite");
    let stacks = lab.stacks();
    let is_asleep = |names: &[String]| {
        names.iter().any(|name| name.contains("libc_start")) && names.last().unwrap().contains("nanosleep")
    };
    // Two seconds are 98 periods at the default rate.
    assert!((85..=110).contains(&stacks.samples(is_asleep)), "{stacks:?}");
}

#[test]
fn python_frames_are_in_every_interval() {
    let lab = Lab::new();
    lab.write(
        "busy.py",
        "import time\ndef work():\n    while time.process_time() < 3: sum(range(9999))\nwork()\n",
    );
    lab.run("record --every 0.5 -F 249 -o out -- /usr/bin/python3 busy.py");
    assert!(lab.each_interval("info").len() >= 4);
    lab.sh("\"$CALLSITE\" import out/*.callsite");
    let stacks = lab.stacks();
    assert!(stacks.through(&["<module>", "work"]) * 10 > stacks.all() * 8, "{stacks:?}");
}

#[test]
fn an_attached_recording_keeps_the_newest_profiles_with_their_tags_until_it_is_stopped() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -pthread crowd.c -o crowd");
    let mut program = Background::start(lab.command("./crowd").args(["1", "600000", "16"]));
    let record =
        format!("record --every 0.2 -F 499 --keep 3 --tag region=eu -o out --pid {}", program.0.id());
    let mut recording = Background::start(&mut lab.callsite(&record));
    let oldest = || lab.sh("ls out/*.callsite 2>/dev/null | head -1");
    wait_until(|| !oldest().is_empty());
    let first = oldest();
    assert_refused(lab.attempt("record --every 1 -o out -- true"), 1, "another recording is writing to it");
    wait_until(|| oldest() != first);
    recording.signal(libc::SIGTERM);
    assert_eq!(recording.status(), Some(0));
    assert!(program.0.try_wait().unwrap().is_none());

    assert_eq!(lab.sh("ls -A out").lines().count(), 3);
    lab.sh("\"$CALLSITE\" import out/*.callsite");
    let top = lab.json("top --label region=eu");
    assert!(
        number(&top["selected"]["samples"]) > 0 && top["selected"]["samples"] == top["event"]["samples"],
        "{top}"
    );
}

#[test]
fn the_binary_of_a_program_that_has_exited_is_closed() {
    let lab = Lab::new();
    // A binary of this size is not copied into memory, so it shows among callsite's mappings.
    lab.sh("gcc -O2 -g -pthread crowd.c -o passing && truncate -s 20M passing && mkfifo go");
    let script = "./passing 1 200 16; read line <go; exec sleep 600";
    let recording = Background::start(lab.callsite("record --every 0.2 -o out -- sh -c").arg(script));
    let is_open =
        || std::fs::read_to_string(format!("/proc/{}/maps", recording.0.id())).unwrap().contains("/passing");
    wait_until(is_open);
    lab.sh("echo >go");
    wait_until(|| !is_open());
}

#[test]
fn bad_options_are_refused_before_the_program_starts() {
    let lab = Lab::new();
    for (options, status, message) in [
        ("--every 0", 2, "from 0.1 seconds to a day"),
        ("--every 1 --heap", 2, "--heap"),
        ("--every 1 -e peak", 2, "cannot record the heap"),
        ("--every 1 --repeat 2", 2, "--repeat"),
        ("--push http://127.0.0.1:1", 2, "--every"),
        ("--every 1 --push 127.0.0.1:1", 2, "an address must look like"),
        ("--every 1 --tag region", 2, "KEY=VALUE"),
        ("--every 1 --tag a-b=c", 2, "letters, digits and underscores"),
        ("--every 1 --tag __name__=c", 2, "Pyroscope's own"),
        ("--every 1 --tag a=b --tag a=c", 2, "`a` is given twice"),
        ("--every 1 -o paths.c", 1, "it is a file, and --every needs a folder"),
    ] {
        assert_refused(lab.attempt(&format!("record {options} -- touch started")), status, message);
    }
    assert!(!lab.path("started").exists());
}
