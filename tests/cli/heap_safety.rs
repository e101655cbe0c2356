//! `record --heap` on programs that make it hard: the program must not notice, and what is not seen must be said.

use crate::heap::{cost_at, costs, totals};
use crate::support::*;

const FILE: &str = "awkward_heap.c";

fn lab() -> Lab {
    let lab = Lab::new();
    lab.sh("gcc -O1 -g -fno-builtin -pthread awkward_heap.c -o awkward");
    lab
}

/// The four costs of one block that is never freed, and was live at the peak.
fn leaked(size: u64) -> [u64; 4] {
    [size, 1, size, size]
}

#[test]
fn every_function_is_counted_from_before_main_to_after_it() {
    let lab = lab();
    lab.run("record --heap -- ./awkward functions");
    let markers = [
        "@preinit",
        "@aligned_alloc",
        "@memalign",
        "@valloc",
        "@posix_memalign",
        "@strdup",
        "@empty",
        "@destructor",
    ];
    assert_eq!(costs(&lab, FILE, markers), [1111, 512, 100, 10, 126, 5, 0, 2222].map(leaked));
    assert_eq!(costs(&lab, FILE, ["@shrunk_away"]), [[77, 1, 0, 0]]);
    // The block that `reallocarray` failed to enlarge is still there.
    assert_eq!(totals(&lab), [4288, 10, 4211, 4211]);
}

#[test]
fn a_program_on_musl_is_counted() {
    let lab = Lab::new();
    lab.sh("musl-gcc -O2 -g known_heap.c -o known");
    lab.run("record --heap -- ./known");
    assert_eq!(costs(&lab, "known_heap.c", ["@large"]), [[10 << 20, 10, 10 << 20, 0]]);
    assert_eq!(totals(&lab)[1], 325_030);
}

#[test]
fn threads_hand_blocks_over_and_allocate_while_they_exit() {
    let lab = lab();
    lab.run("record --heap --heap-interval 1 -- ./awkward threads");
    let found = costs(&lab, FILE, ["@worker", "@specific", "@thread_exit"]);
    let without_peak = found.map(|[allocated, allocations, _, unfreed]| [allocated, allocations, unfreed]);
    assert_eq!(without_peak, [[4_800_000, 100_000, 0], [50_000, 100, 0], [3000, 100, 3000]]);
    // The C library keeps a block for each stack in its cache, so that part varies.
    let exact = totals(&lab);
    lab.run("record --heap -- ./awkward threads");
    let sampled = totals(&lab);
    assert!(
        sampled[1].abs_diff(exact[1]) < 100 && sampled[3].abs_diff(exact[3]) < 10_000,
        "{sampled:?} {exact:?}"
    );
}

#[test]
fn each_child_has_its_own_heap_which_ends_with_it() {
    let lab = lab();
    lab.run("record --heap -- ./awkward children");
    let [parent, child, after_exec] = costs(&lab, FILE, ["@parent", "@child", "@aligned_alloc"]);
    assert_eq!([parent, child], [leaked(1 << 20), [40 << 20, 4, 10 << 20, 40 << 20]]);
    assert_eq!(after_exec[3], 2 * 512);
    assert_eq!(complete_share(&lab.json("info")), 100.0);
}

#[test]
fn a_crash_or_a_kill_keeps_everything_up_to_then() {
    let lab = lab();
    for signal in [libc::SIGSEGV, libc::SIGKILL] {
        let output = lab.attempt(&format!("record --heap -- ./awkward killed {signal}"));
        assert_eq!(output.status, Some(128 + signal), "{output:?}");
        assert_eq!(totals(&lab), [20_001_111, 200_001, 20_001_111, 20_001_111]);
        assert_eq!(costs(&lab, FILE, ["@until_killed"]), [[20_000_000, 200_000, 20_000_000, 20_000_000]]);
    }
}

#[test]
fn the_end_of_a_coroutines_stack_is_not_overrun() {
    let lab = lab();
    lab.run("record --heap -- ./awkward coroutine");
    assert_eq!(costs(&lab, FILE, ["@coroutine"]), [leaked(333)]);
}

#[test]
fn the_operators_of_cpp_behave_as_they_do_alone() {
    let lab = lab();
    let bytes_at = |marker| cost_at(&lab, rows(&lab.json("lines"), "lines"), "operators.cpp", marker);
    lab.sh("g++ -O1 -g -DSIZE=1234 operators.cpp -o standard; g++ -O1 -g -DSIZE=1234 -DREPLACED operators.cpp -o replaced");
    lab.run("record --heap -- ./standard");
    assert_eq!(bytes_at("@array"), 1234);
    lab.sh("LD_PRELOAD=libjemalloc.so.2 $CALLSITE record --heap -- ./standard");
    assert_eq!(bytes_at("@array"), 1234);
    lab.run("record --heap -- ./replaced");
    assert_eq!(bytes_at("@own_new"), 1234);

    lab.write("array.cpp", "#include <cstdio>\n#include <cstdlib>\nvoid *operator new[](size_t size) { puts(\"own\"); return malloc(size); }");
    lab.write("user.cpp", "char *volatile kept; int main() { kept = new char[9]; }");
    lab.sh("g++ -shared -fPIC array.cpp -o array.so; g++ user.cpp ./array.so -o user");
    assert_eq!(lab.run("record --heap -- ./user").stdout, "own\n");
}

#[test]
fn plugins_that_take_turns_at_one_address_keep_their_names() {
    let lab = lab();
    lab.sh("for size in 10 1000 2000; do cp operators.cpp $size.cpp; g++ -O1 -g -DSIZE=$size -shared -fPIC $size.cpp -o $size.so; done");
    // libstdc++ binds to the first plugin, which then stays loaded.
    lab.run("record --heap -- ./awkward plugins ./10.so ./1000.so ./2000.so ./1000.so");
    let lines = lab.json("lines");
    assert_eq!(
        ["1000.cpp", "2000.cpp"].map(|file| cost_at(&lab, rows(&lines, "lines"), file, "@array")),
        [2000, 2000]
    );
}

#[test]
fn a_crash_just_after_loading_a_plugin_keeps_its_lines() {
    let lab = lab();
    lab.write(
        "plugin.c",
        "void *malloc(unsigned long), *kept;\nvoid run(void) { kept = malloc(5000); } // @plugin",
    );
    lab.sh("gcc -O1 -g -shared -fPIC plugin.c -o plugin.so");
    lab.attempt("record --heap -- ./awkward crash_in_plugin ./plugin.so");
    assert_eq!(costs(&lab, "plugin.c", ["@plugin"]), [leaked(5000)]);
}

#[test]
fn blocks_that_are_freed_by_other_calls_are_no_leaks() {
    let lab = lab();
    lab.sh("MALLOC_CONF= LD_PRELOAD=libjemalloc.so.2 $CALLSITE record --heap -- ./awkward unseen_frees");
    assert!(
        totals(&lab)[2] < 120_000 && lab.json("info")["heap"]["lost"]["frees"] == 0,
        "{:?}",
        totals(&lab)
    );
    lab.run("record --heap -- ./awkward unseen_frees");
    assert!(totals(&lab)[2] < 1_000_000, "{:?}", totals(&lab));
    assert!(warnings(&lab.json("top")).contains("freed by calls that callsite cannot see"));
}

#[test]
fn the_memory_of_idle_processes_is_known_without_a_record() {
    let lab = lab();
    let mut callsite = Background::start(&mut lab.callsite("record --heap -- ./awkward workers"));
    // Each thread may have 8 KB that it has not told.
    let is_complete = |peak: u64| peak.abs_diff(4_000_000) < 50_000;
    wait_until(|| {
        let heap = lab.attempt("heap --json");
        heap.status == Some(0) && is_complete(number(&parse(&heap.stdout)["totals"]["peak"]))
    });
    lab.write("go", "");
    assert_eq!(callsite.status(), Some(0));
    assert!(is_complete(totals(&lab)[2]), "{:?}", totals(&lab));
}

/// Records the program, and lets it make its allocations after callsite has received `signal`. Returns when it has finished.
fn outlive(lab: &Lab, signal: i32) -> Background {
    let command = "record --heap --heap-interval 1 --sampler perf -- ./awkward on_request";
    let callsite = Background::start(lab.callsite(command).env("TMPDIR", lab.path("")));
    wait_until(|| lab.attempt("heap --json").stdout.contains("before_libc") && lab.path("started").exists());
    callsite.signal(signal);
    lab.write("go", "");
    wait_until(|| lab.path("finished").exists());
    callsite
}

#[test]
fn the_program_goes_on_if_callsite_is_killed() {
    let lab = lab();
    let mut callsite = outlive(&lab, libc::SIGKILL);
    assert_eq!(std::io::read_to_string(callsite.0.stderr.take().unwrap()).unwrap(), "");
    assert_eq!(costs(&lab, FILE, ["@preinit"]), [leaked(1111)]);
}

#[test]
fn the_program_goes_on_if_callsite_stalls_and_the_losses_are_counted() {
    let lab = lab();
    let mut callsite = outlive(&lab, libc::SIGSTOP);
    callsite.signal(libc::SIGCONT);
    assert_eq!(callsite.status(), Some(0));
    let (info, top) = (lab.json("info"), lab.json("top --event allocations"));
    let lost = number(&info["heap"]["lost"]["records"]);
    assert!(
        lost > 0 && number(&info["lost"]) >= lost && warnings(&info).contains("callsite stalled"),
        "{info}"
    );
    let [[_, recorded, _, unfreed]] = costs(&lab, FILE, ["@on_request"]);
    assert_eq!([number(&function(&top, "[unsampled]")["self"]), unfreed], [lost, 0]);
    assert!((200_000..200_500).contains(&(recorded + lost)), "{recorded} {lost}");
}

#[test]
fn what_cannot_be_intercepted_is_refused_with_an_alternative() {
    let lab = lab();
    lab.write("other.c", "void *NAME(unsigned long size) { return 0; }");
    lab.write("main.go", "package main\nfunc main() {}");
    lab.sh("gcc -static known_heap.c -o static; gcc -fsanitize=address known_heap.c -o sanitized; go build -o go main.go
            gcc -DNAME=malloc known_heap.c other.c -o own; gcc -DNAME=_rjem_malloc known_heap.c other.c -o renamed");
    for (target, reason) in [
        ("-- ./static", "linked statically"),
        ("-- ./sanitized", "a sanitizer"),
        ("-- ./go", "Go's own heap profile"),
        ("-- ./own", "its own malloc"),
        ("-- ./renamed", "jemalloc is linked"),
        (&format!("--pid {}", std::process::id()), "when the program starts"),
    ] {
        let output = lab.attempt(&format!("record --heap {target}"));
        assert!(output.stderr.contains("-e page-faults"), "{output:?}");
        assert_refused(output, 1, reason);
        assert!(!lab.path("profile.callsite").exists());
    }
    lab.run("record -- ./static");
    assert_refused(lab.attempt("heap"), 1, "`callsite record --heap` records it");
}

#[test]
fn memory_that_was_not_seen_is_never_shown_as_none() {
    let lab = lab();
    lab.sh("gcc -static known_heap.c -o static; gcc known_heap.c -o dynamic; echo 'int main() {}' | gcc -xc - -o idle");
    for (command, warning) in [
        ("env ./static", "allocations of static, because it is linked statically"),
        ("env -i ./dynamic", "allocations of dynamic, because it did not load"),
        (
            "sh -c './awkward functions; env -i ./awkward mapped'",
            "allocations of awkward, because it did not load",
        ),
        ("./awkward mapped", "far more than it allocated with malloc"),
        ("./idle", "saw no call of malloc"),
    ] {
        let summary = lab.run(&format!("record --heap -- {command}")).stderr;
        assert!(summary.contains(warning) && !summary.contains(" 0 allocations"), "{summary}");
        assert!(warnings(&lab.json("top")).contains(warning));
    }
}
