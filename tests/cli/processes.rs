//! All threads and child processes are sampled and named.

use crate::support::{
    Background, Lab, assert_refused, complete_share, function, number, parse, rows, wait_until,
};

#[test]
fn programs_that_a_script_starts_or_becomes_are_named() {
    let lab = Lab::new();
    lab.sh(
        "gcc -O2 -g -no-pie -DNAME=alpha named.c -o first; gcc -O2 -g -no-pie -DNAME=omega named.c -o second",
    );
    lab.run("record -- sh -c './first 300; exec ./second 300'");
    let stacks = lab.stacks();
    assert!(
        stacks.through(&["main", "alpha"]) > 200 && stacks.through(&["main", "omega"]) > 200,
        "{stacks:?}"
    );

    let names = |filter: &str| lab.run(&format!("export --format folded {filter}")).stdout;
    let middle = lab.json("info")["wall_seconds"].as_f64().unwrap() - 0.2;
    for filter in ["--thread second", "--ignore alpha", "--focus ^om", &format!("--time {middle}..")] {
        assert!(names(filter).contains("omega") && !names(filter).contains("alpha"), "{filter}");
    }
}

#[test]
fn a_sample_never_comes_before_its_mapping() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -DNAME=brief named.c -o brief");
    lab.run("record -F 2000 -- sh -c 'seq 150 | xargs -P 4 -I{} ./brief 3'");
    let stacks = lab.stacks();
    assert!(stacks.through(&["main", "brief"]) > 300, "{stacks:?}");
    assert_eq!(
        stacks.samples(|names| names.iter().any(|name| name.contains("no known mapping"))),
        0,
        "{stacks:?}"
    );
}

#[test]
fn attaching_finds_the_threads_and_children_that_exist_and_those_that_come() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -pthread server.c -o server");
    let mut server = Background::start(&mut lab.command("./server"));
    wait_until(|| lab.path("ready").exists());
    lab.sh("rm server");

    let mut recording = Background::start(&mut lab.callsite(&format!("record --pid {}", server.0.id())));
    lab.wait_for_samples(100);
    lab.write("go", "");
    wait_until(|| {
        let late = lab.attempt("info --json --thread late");
        late.status == Some(0) && number(&parse(&late.stdout)["selected"]["samples"]) > 100
    });
    recording.signal(libc::SIGINT);
    assert_eq!(recording.status(), Some(0));
    let stacks = lab.stacks();
    for name in ["early_thread", "early_child", "late_thread"] {
        assert!(stacks.through(&[name, "spin"]) > 20, "{name}: {stacks:?}");
    }
    assert!(complete_share(&lab.json("info")) >= 99.0);
    assert!(server.0.try_wait().unwrap().is_none(), "it must be left running");

    // By now its main thread has left.
    lab.run(&format!("record --duration 0.7 --pid {}", server.0.id()));
    let info = lab.json("info");
    assert!(
        rows(&info, "threads").iter().any(|thread| thread["name"] == "early")
            && lab.stacks().through(&["late_thread"]) > 0
    );
    assert!(
        info["wall_seconds"].as_f64().unwrap() >= 0.7 && number(&info["pid"]) == u64::from(server.0.id())
    );
}

#[test]
fn an_attached_recording_ends_with_its_process() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -DNAME=alpha named.c -o program");
    let program = Background::start(lab.command("./program").arg("1e6"));
    let mut recording = Background::start(&mut lab.callsite(&format!("record --pid {}", program.0.id())));
    lab.wait_for_samples(100);
    program.signal(libc::SIGKILL);
    assert_eq!(recording.status(), Some(0));
    assert!(lab.stacks().through(&["main", "alpha"]) >= 90);
}

#[test]
fn a_descendant_that_loses_its_parent_is_still_accounted_for_and_stopped() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -DNAME=alpha named.c -o program");
    lab.run("record -- sh -c '( (./program 400; touch done) & ); until test -e done; do sleep 0.1; done'");
    assert!(lab.json("info")["user_seconds"].as_f64().unwrap() > 0.3);

    lab.sh(
        r#""$CALLSITE" record --duration 1 -- sh -c '(./program 1e6 >&- 2>&- & echo $! > pid); sleep 20'"#,
    );
    let state = format!("/proc/{}/stat", lab.sh("cat pid").trim());
    wait_until(|| std::fs::read_to_string(&state).ok().is_none_or(|stat| stat.contains(") Z ")));
}

#[test]
fn costs_can_be_grouped_and_filtered_by_process_and_thread() {
    let lab = Lab::new();
    lab.sh(
        "gcc -O2 -g crowd.c -o crowd -pthread; gcc -O2 -g -DNAME=alpha named.c -o a_long_name_for_a_program",
    );
    lab.run("record -- sh -c './crowd 3 100 16; ./a_long_name_for_a_program 100; true'");
    let processes = lab.json("top --by process");
    let sum: u64 = rows(&processes, "functions").iter().map(|row| number(&row["self"])).sum();
    assert_eq!(sum, number(&processes["event"]["total"]));
    let crowd = function(&processes, "crowd");
    let threads = lab.json("top --by thread --process crowd");
    assert_eq!(threads["selected"]["total"], crowd["total"]);
    assert!(rows(&threads, "functions").iter().all(|row| row["pid"] == crowd["pid"]));
    assert_eq!(rows(&threads, "functions").iter().filter(|row| row["tid"] != row["pid"]).count(), 3);
    assert_eq!(lab.json(&format!("top --process {}", crowd["pid"]))["selected"], threads["selected"]);
    assert!(lab.run("top --process a_long_name_for_a_program").stdout.contains("alpha"));
    assert_refused(lab.attempt("top --process nothing"), 1, "crowd");
}
