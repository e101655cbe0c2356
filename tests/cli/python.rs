//! The frames of Python scripts, in the same stacks as native code.

use crate::support::*;
use serde_json::Value;
use std::path::Path;

const BUILD_EXTENSION: &str = "rustc -O -g --edition 2024 --crate-type cdylib python_extension.rs";
const DEBIAN: &str = "/usr/bin/python3";
/// The builds that `scripts/install-pythons` installs.
const ABIS: [&str; 6] = ["cp310", "cp311", "cp312", "cp313", "cp314", "cp314t"];
/// The markers of the lines in `shares.py`, and their functions.
const MARKED_LINES: [(&str, &str); 3] =
    [("python", "Reader.next"), ("numpy", "sort"), ("extension", "checksum")];

fn conda(abi: &str) -> String {
    format!("{ROOT}/target/pythons/{abi}/bin/python")
}

fn line_cost<'a>(lab: &Lab, lines: &'a Value, file: &str, marker: &str) -> &'a Value {
    let line = lab.line(file, marker);
    let is_it =
        |row: &&Value| row["line"] == line && row["file"].as_str().is_some_and(|path| path.ends_with(file));
    rows(lines, "lines").iter().find(is_it).unwrap_or_else(|| panic!("{marker} in {lines:#}"))
}

/// Records `shares.py`, and returns the true cost of each line, which the script prints.
///
/// A virtual machine can hold up the tracer for a tenth of a second. The samples in that gap get no line, as the manual says,
/// so a recording whose lines together lack time is repeated, twice at most. One that mixes up the lines is not repeated.
fn record_shares(lab: &Lab, record: impl Fn() -> Finished) -> Value {
    let lacks_time = |truth: &Value| {
        let lines = lab.json("lines --library libpython_extension.so");
        MARKED_LINES.iter().map(|(name, _)| error_of_line(lab, &lines, truth, name)).sum::<f64>() < -2.0
    };
    let mut truths = std::iter::repeat_with(|| parse(&record().stdout));
    truths.by_ref().take(2).find(|truth| !lacks_time(truth)).or_else(|| truths.next()).unwrap()
}

/// By how many percentage points the cost of a line of `shares.py` exceeds its true cost.
fn error_of_line(lab: &Lab, lines: &Value, truth: &Value, name: &str) -> f64 {
    let row = line_cost(lab, lines, "shares.py", &format!("@line:{name}"));
    share(lines, &row["cost"]) - share(lines, &truth[name])
}

fn check_shares(lab: &Lab, what: &str, record: impl Fn() -> Finished) {
    let (truth, lines) = (record_shares(lab, record), lab.json("lines"));
    let in_extension = line_cost(lab, &lines, "python_extension.rs", "@line:mix");
    assert_eq!(
        rows(&lines, "lines").iter().find(|row| row["module"] != "[scripts]"),
        Some(in_extension),
        "{what}"
    );
    let scripts_only = lab.json("lines --library libpython_extension.so");
    for (name, function) in MARKED_LINES {
        let row = line_cost(lab, &scripts_only, "shares.py", &format!("@line:{name}"));
        let error = error_of_line(lab, &scripts_only, &truth, name);
        // `cpu-clock` can include steal time, and the script's CLOCK_THREAD_CPUTIME_ID does not.
        let steal = share(&lines, &truth["steal"][name]);
        assert!(
            -3.0 < error && error < 3.0 + steal,
            "{what}: {name} is {error} points off {truth}, with the warnings {} in\n{}",
            warnings(&scripts_only),
            lab.run("lines --library libpython_extension.so").stdout
        );
        assert_eq!(row["function"], function, "{what}");
    }
    let stacks = lab.stacks();
    let below_script = stacks.through(&["<module>", "checksum", "ffi_call", "python_extension::mix"]);
    assert!(below_script * 10 > stacks.through(&["python_extension::mix"]) * 9, "{what}: {stacks:?}");
}

fn check_callbacks(lab: &Lab, python: &str, options: &str) {
    lab.run(&format!("record {options} -- {python} callbacks.py"));
    let stacks = lab.stacks();
    let paths: [&[&str]; 6] = [
        &["<module>", "main", "call_back", "größe", "spin"],
        &["main", "生成", "spin"],
        &["main", "Outer.Inner.__init__", "spin"],
        &["Thread._bootstrap", "Thread.run", "in_thread", "spin"],
        &["<module>", "in_subprocess", "spin"],
        &["main", "in_fork", "spin"],
    ];
    let counts = paths.map(|path| stacks.through(path));
    let all = stacks.through(&["spin"]);
    assert!(
        counts.iter().all(|count| count * 15 > all) && all * 2 > stacks.all(),
        "{python} {options}: {counts:?} in {stacks:?}"
    );
    assert_eq!(counts.iter().sum::<u64>(), all, "{python} {options}: {stacks:?}");
    // Nothing of the interpreter stands between two Python frames.
    let is_direct = |names: &[String]| names.windows(3).any(|frames| frames == paths[2]);
    assert_eq!(stacks.samples(is_direct), counts[2], "{python} {options}: {stacks:?}");
}

#[test]
fn each_line_of_a_script_gets_its_share_in_every_version() {
    let lab = Lab::alone();
    lab.sh(BUILD_EXTENSION);
    for python in ABIS.map(conda) {
        check_shares(&lab, &python, || lab.run(&format!("record -- {python} shares.py")));
    }
    for options in ["", "--sampler ptrace", "--user-only"] {
        let command = format!("rm -f profile.*; $CALLSITE record {options} {DEBIAN} shares.py");
        check_shares(&lab, options, || succeeded(lab.as_ordinary_user(&command)));
    }
}

#[test]
fn a_stalled_disk_neither_keeps_the_script_stopped_nor_costs_it_its_frames() {
    let lab = Lab::alone();
    lab.sh("gcc -O2 -shared -fPIC stalled_disk.c -o stalled_disk.so");
    lab.write(
        "app.py",
        "import time\nwhile time.thread_time() < 1.5:\n    for _ in range(10000): pass\nopen('finished', 'w')\n",
    );
    lab.sh(&format!("LD_PRELOAD=./stalled_disk.so $CALLSITE record {DEBIAN} app.py"));
    assert!(lab.path("stalled").exists() && !lab.path("gave_up").exists());
    let stacks = lab.stacks();
    assert!(stacks.through(&["<module>"]) * 10 > stacks.all() * 7, "{stacks:?}");
}

#[test]
fn an_interpreter_in_a_shared_library_is_read_too() {
    let lab = Lab::alone();
    lab.sh(BUILD_EXTENSION);
    let libraries = lab.sh(
        "command -v pyenv >/dev/null && ls \"$(pyenv root)\"/versions/3.1[0-4].*/lib/libpython3.so || true",
    );
    if libraries.is_empty() {
        return skip("pyenv has no shared build of CPython 3.10 to 3.14");
    }
    for library in libraries.lines() {
        check_callbacks(&lab, &Path::new(library).with_file_name("../bin/python").to_string_lossy(), "");
    }
}

#[test]
fn callbacks_threads_and_processes_keep_their_order() {
    let lab = Lab::alone();
    lab.sh(BUILD_EXTENSION);
    for python in ABIS.map(conda) {
        check_callbacks(&lab, &python, "--sampler ptrace");
    }
    check_callbacks(&lab, DEBIAN, "");
}

#[test]
fn a_line_that_faults_keeps_its_own_time_beside_a_child_and_a_thread() {
    let lab = Lab::alone();
    for options in ["", "--user-only"] {
        let truth = real(&parse(&lab.run(&format!("record {options} {DEBIAN} page_faults.py")).stdout));
        let lines = lab.json("lines");
        let ratio = real(&line_cost(&lab, &lines, "page_faults.py", "@line:compute")["cost"]) / truth;
        assert!((0.7..1.3).contains(&ratio), "{options}: {ratio} in {lines:#}");
    }
}

#[test]
fn a_script_that_ran_in_two_versions_shows_no_text() {
    let lab = Lab::new();
    let spin = "import time\nwhile time.thread_time() < 0.3: pass\n";
    lab.write("app.py", spin);
    lab.write("new.py", format!("# One more line.\n{spin}"));
    lab.run(&format!("record --sampler ptrace sh -c '{DEBIAN} app.py; mv new.py app.py; {DEBIAN} app.py'"));
    let report = lab.run("lines").stdout;
    assert!(
        report.contains("app.py:3") && report.contains("several versions") && !report.contains("while"),
        "{report}"
    );
}

#[test]
fn code_at_a_reused_address_never_gets_a_wrong_line() {
    let lab = Lab::new();
    for python in ABIS.map(conda) {
        lab.run(&format!("record --sampler ptrace -F 2000 -- {python} changing_code.py"));
        let lines = lab.json("lines --limit 1000");
        let generated =
            rows(&lines, "lines").iter().filter(|row| row["function"].as_str().unwrap().starts_with('f'));
        let generated = Vec::from_iter(generated.filter(|row| !row["line"].is_null()));
        assert!(generated.len() > 10, "{python}: {lines:#}");
        for row in generated {
            let name = format!("f{}", row["line"]);
            assert!(
                row["function"] == name && row["file"] == format!("/generated/{name}.py"),
                "{python}: {row}"
            );
        }
    }
}

#[test]
fn the_wall_clock_shows_the_line_that_waits_and_the_gil() {
    let lab = Lab::new();
    for python in ["cp310", "cp311", "cp312", "cp313", "cp314"].map(conda) {
        lab.run(&format!("record --wall -- {python} gil.py"));
        let lines = lab.json("lines");
        let part = |marker, part: &str| number(&line_cost(&lab, &lines, "gil.py", marker)[part]) as f64 / 1e9;
        assert!(part("@line:sleep", "blocked") - part("@line:sleep", "gil") > 0.7, "{python}: {lines:#}");
        assert!(
            part("@line:compete", "gil") > 0.3_f64.max(0.8 * part("@line:compete", "blocked")),
            "{python}: {lines:#}"
        );
        assert!(lab.stacks().through(&["compete", "[GIL]"]) > 0 && lab.run("lines").stdout.contains(" GIL "));
    }
}

#[test]
fn a_running_script_is_read_and_every_report_shows_its_source() {
    let lab = Lab::new();
    lab.write("app.py", "def work():\n    while True: sum(range(1000))\n\nopen('ready', 'w')\nwork()\n");
    let mut script = Background::start(lab.command(DEBIAN).arg("app.py"));
    wait_until(|| lab.path("ready").exists());
    lab.run(&format!("record --pid {} --duration 1.5", script.0.id()));
    assert_eq!(script.0.try_wait().unwrap(), None);
    lab.sh("rm app.py; $CALLSITE import profile.callsite profile.callsite -o both.callsite");
    for report in [
        "lines",
        "lines -i both.callsite",
        "annotate work",
        "diff profile.callsite both.callsite --annotate work",
    ] {
        assert!(lab.run(report).stdout.contains("while True: sum(range(1000))"), "{report}");
    }
    lab.run("export --format pprof -o app.pprof");
    let row = &lab.json("lines -i app.pprof")["lines"][0];
    assert_eq!((&row["function"], &row["line"]), (&"work".into(), &2.into()));

    let in_work = |options: &str| {
        let stacks = Stacks::parse(&lab.run(&format!("export --format folded {options}")).stdout);
        (stacks.through(&["work"]), stacks.through(&["work", "_PyEval_EvalFrameDefault"]))
    };
    let (samples, unfolded) = in_work("");
    assert!(samples > 0 && unfolded == 0 && in_work("--interpreter") == (samples, samples));
}

#[test]
fn installed_code_is_own_only_if_nothing_else_is() {
    let lab = Lab::new();
    let spin = "import time\nwhile time.thread_time() < 0.5: sum(range(10000))\n";
    lab.write("venv/site-packages/tool.py", spin);
    lab.write("venv/bin/tool", "import sys\nimport tool\nsys.exit(0)\n");
    lab.write("app.py", "\n\nimport tool\n");
    let hottest = |arguments: &str| {
        lab.sh(&format!(
            "PYTHONPATH=venv/site-packages $CALLSITE record --sampler ptrace {DEBIAN} {arguments}"
        ));
        let lines = lab.json("lines");
        let file = lines["lines"][0]["file"].as_str().unwrap().rsplit('/').next().unwrap();
        format!("{file}:{} {}", lines["lines"][0]["line"], lines["assumed_own"])
    };
    assert_eq!(hottest("app.py"), "app.py:3 null");
    assert_eq!(hottest("venv/bin/tool"), "tool.py:2 \"the installed packages\"");
    assert_eq!(hottest("-c 'import tool'"), "<string>:1 \"the code that was given as text\"");
}

#[test]
fn missing_frames_have_a_stated_reason() {
    let lab = Lab::new();
    lab.write("app.py", "import time\nwhile time.thread_time() < 0.3:\n    for _ in range(10000): pass\n");
    let record = |arguments: &str| {
        lab.run(&format!("record {arguments}"));
        let stacks = lab.stacks();
        assert!(stacks.through(&["<module>"]) == 0 && stacks.through(&["_PyEval_EvalFrameDefault"]) > 0);
        warnings(&lab.json("lines"))
    };
    assert!(!record(&format!("--no-python {DEBIAN} app.py")).contains("Python frames"));
    assert!(
        record(&format!("--sampler perf {DEBIAN} app.py")).contains("Python frames, because --sampler perf")
    );
    lab.write(
        "future.c",
        "#include \"spin.h\"\nconst long Py_Version = 0x034000f0; long _PyRuntime[99] = {1};\n\
         __attribute__((noinline)) void _PyEval_EvalFrameDefault(void) { spin(300); }\n\
         int main(void) { _PyEval_EvalFrameDefault(); }\n",
    );
    lab.sh("gcc -O2 -rdynamic future.c -o future");
    assert!(record("./future").contains("knows CPython 3.10 to 3.14, and this one is 3.64"));
}
