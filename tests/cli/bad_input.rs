//! Each mistake gets one clear message, and loses nothing.

use crate::support::{Finished, Lab, assert_refused, function, is_root, rows, share};

#[test]
fn a_command_that_cannot_run_leaves_both_earlier_profiles() {
    let lab = Lab::new();
    lab.sh("echo last > profile.callsite; echo older > profile.callsite.old; printf '#!/no/shell\\n' > local-tool; chmod +x local-tool");
    for (command, message) in [
        ("no-such-program", "command not found"),
        ("./no-such-program", "file not found"),
        ("local-tool", "write ./local-tool"),
        ("./local-tool", "#! line"),
        ("./spin.h", "chmod +x"),
    ] {
        assert_refused(lab.attempt(&format!("record -- {command}")), 1, message);
    }
    assert_eq!(
        lab.sh("cat profile.callsite profile.callsite.old; ls -A | grep -c callsite"),
        "last\nolder\n2\n"
    );
}

#[test]
fn wrong_usage_exits_with_2() {
    let lab = Lab::new();
    for (arguments, message) in [
        ("record", "<COMMAND>"),
        ("record --pid 1 -- true", "cannot be used with"),
        ("record -F 0 -- true", "--frequency"),
        ("record --duration soon -- true", "not a number of seconds"),
        ("record --stack-size 100000 -- true", "--stack-size"),
        ("top --focus (", "unclosed group"),
        ("top --time 3", "FROM..TO"),
    ] {
        let output = lab.attempt(arguments);
        assert!(output.status == Some(2) && output.stderr.contains(message), "{output:?}");
    }
}

#[test]
fn what_cannot_be_sampled_is_refused_before_the_program_starts() {
    let lab = Lab::new();
    lab.sh("gcc forbid_perf.c -o forbid_perf");
    let forbidden = lab
        .command("./forbid_perf")
        .args([crate::support::CALLSITE, "record", "--sampler", "perf", "touch", "ran"])
        .output()
        .unwrap();
    assert_refused(forbidden.into(), 1, "a seccomp filter, such as a container's");
    assert_refused(lab.attempt("record -e teleports -- touch ran"), 1, "cpu-clock, task-clock");
    assert_refused(
        lab.attempt("record -e cpu-clock -e node-prefetch-misses -e L1-icache-stores -- touch ran"),
        1,
        "this machine cannot count",
    );
    assert_refused(lab.attempt("record -F 9000000 -- touch ran"), 1, "Lower -F");
    assert_refused(lab.attempt("record --pid 2147483647"), 1, "no running process");
    assert!(!lab.path("ran").exists() && !lab.path("profile.callsite").exists());
    if is_root() {
        assert_refused(
            lab.as_ordinary_user(&format!("$CALLSITE record --pid {}", std::process::id())),
            1,
            "another user",
        );
    }
}

#[test]
fn an_output_that_cannot_be_written_is_refused_before_the_program_starts() {
    let lab = Lab::new();
    lab.sh("mkdir -m 555 closed; mkfifo pipe");
    for (output, reason) in [
        ("absent/out", "there is no folder"),
        ("closed/out", "Permission denied"),
        ("closed", "not a regular file"),
        ("pipe", "not a regular file"),
    ] {
        assert_refused(
            lab.as_ordinary_user(&format!("$CALLSITE record -o {output} -- touch ran")),
            1,
            reason,
        );
    }
    assert!(!lab.path("ran").exists());
}

#[test]
fn a_binary_without_debug_information_is_reported_by_symbol_with_its_compilers_flag() {
    for (build, hottest, advice) in [
        ("gcc -O2 two_parts.c", "major", "Add -g to gcc's flags"),
        ("clang-22 -O2 two_parts.c", "major", "Add -g to clang's flags"),
        ("rustc --edition 2024 -O generic.rs", "generic::churn", "`debug = true`"),
    ] {
        let lab = Lab::new();
        lab.sh(&format!("{build} -o program"));
        let output = lab.run("record -- ./program").stderr;
        assert!(output.contains(advice) && output.contains(hottest), "{output}");
        let (top, lines) = (lab.json("top"), lab.json("lines"));
        assert!(share(&top, &function(&top, hottest)["total"]) > 50.0);
        let row = &rows(&lines, "lines")[0];
        assert!(row["function"] == hottest && row["file"].is_null() && row["line"].is_null(), "{row}");
        assert!(lab.run(&format!("annotate {hottest}")).stdout.contains("(no debug information)"));
    }
}

#[test]
fn a_run_too_short_to_sample_says_so_and_its_profile_opens() {
    let lab = Lab::new();
    let output = lab.run("record -F 1 -- true").stderr;
    assert!(output.contains("the run was too short") && output.contains("-F"), "{output}");
    for (report, field) in [("lines", "lines"), ("top", "functions"), ("tree", "roots"), ("info", "modules")]
    {
        assert!(rows(&lab.json(report), field).is_empty() && lab.run(report).stdout.contains("too short"));
    }
}

#[test]
fn a_file_that_is_no_profile_is_named_as_such() {
    let lab = Lab::new();
    assert_refused(lab.attempt("top"), 1, "there is no profile.callsite. Record one");
    lab.run("record -- true");
    lab.sh("touch empty; head -c 60 profile.callsite > cut");
    for (file, message) in [
        ("spin.h", "not a callsite profile"),
        ("/dev/zero", "not a callsite profile"),
        ("empty", "it is empty"),
        ("cut", "cut short"),
        (".", "directory"),
    ] {
        assert_refused(lab.attempt(&format!("top -i {file}")), 1, message);
    }
    assert_refused(lab.attempt("export --format folded -o profile.callsite"), 1, "is the profile itself");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g two_parts.c -o program");
    lab.run("record -- ./program");
    let closed = || std::io::pipe().unwrap().1;
    for arguments in ["top", "tree --json", "annotate main", "export --format folded"] {
        let output = Finished::from(lab.callsite(arguments).stdout(closed()).output().unwrap());
        assert!(output.status == Some(0) && !output.stderr.contains("error"), "{output:?}");
    }
    assert_eq!(lab.callsite("record -- true").stderr(closed()).status().unwrap().code(), Some(0));
}
