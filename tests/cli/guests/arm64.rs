//! Every kind of recording on arm64.

use super::{ARM64_GCC, NEWEST_CPU};
use crate::branches::{instructions_at, rare_share};
use crate::heap::assert_known_within_a_tenth;
use crate::oracle::assert_agreement;
use crate::support::*;
use serde_json::Value;

const AWKWARD_CASES: [&[&str]; 7] = [
    &["main", "case_signal", "__kernel_rt_sigreturn", "on_signal", "burn"],
    &["main", "case_vdso", "__kernel_clock_gettime"],
    &["main", "case_callback", "order"],
    &["main", "case_recursion", "recurse", "recurse", "burn"],
    &["main", "case_large_frame", "burn"],
    &["case_thread", "burn"],
    &["main", "case_fork", "burn"],
];

#[track_caller]
fn assert_complete(lab: &Lab, name: &str, paths: &[&[&str]]) {
    let (info, stacks) = (lab.select(name), lab.stacks());
    assert!(complete_share(&info) >= 99.0, "{name}: {}", info["stacks"]);
    for path in paths {
        assert!(stacks.through(path) > 0, "{name} lacks {path:?} in {stacks:?}");
    }
}

#[test]
fn stacks_lines_and_loops_from_arm64_are_right_on_this_machine() {
    let lab = Lab::alone();
    lab.sh(&format!(
        "{ARM64_GCC} awkward.c -o awkward
        {ARM64_GCC} -fuse-ld=gold awkward.c -o relinked && {ARM64_GCC} -Os awkward.c -o smaller
        cp -R '{ROOT}/workloads/sorter' . && rm -rf sorter/target
        CARGO_PROFILE_RELEASE_DEBUG=true CARGO_PROFILE_RELEASE_STRIP=false '{ROOT}/scripts/cross-cargo' arm64 build --quiet \\
            --release --manifest-path \"$PWD/sorter/Cargo.toml\" --target-dir \"$PWD/built\"
        mv built/*/release/sorter sort-records && rm -r built"
    ));
    let finished = lab.attempt_in_guest(
        "arm64",
        &[],
        "record() { name=$1; shift; su user -c \"callsite record --quiet -F 249 -o $name.callsite $*\" >/dev/null; }
        record ptrace ./awkward
        sysctl -qw kernel.perf_event_paranoid=2
        record perf --sampler perf ./awkward
        # How the emulator divides the sort's time among its lines differs from process to process, so five are added up.
        record sorter -e cycles --repeat 5 ./sort-records 100000
        mkdir -p guest/usr/lib && cp -R /usr/lib/aarch64-linux-gnu guest/usr/lib/
        echo done; exit 7",
    );
    assert_eq!((finished.status, &*finished.stdout), (Some(7), "done\n"), "{finished:?}");

    // ptrace gets few stops in a guest, and may miss a short case.
    for (sampler, cases) in [("ptrace", &AWKWARD_CASES[1..3]), ("perf", &AWKWARD_CASES)] {
        assert_complete(&lab, sampler, cases);
        let stacks = lab.stacks();
        let under_cases =
            AWKWARD_CASES.iter().filter(|path| path.ends_with(&["burn"])).map(|path| stacks.through(path));
        assert!(under_cases.sum::<u64>() * 100 >= stacks.through(&["burn"]) * 99, "{stacks:?}");
        assert_agreement(&lab);
    }
    let hottest = &lab.json("loops burn")["loops"][0];
    assert_eq!(
        [&hottest["function"], &hottest["vector_bits"]],
        [&Value::from("burn"), &Value::from(0)],
        "{hottest:#}"
    );
    let listing = lab.run("annotate burn --asm").stdout;
    assert!(
        ["loop at depth 1, scalar", "madd x0, x0, x3, x2", "b.ne 0x"]
            .iter()
            .all(|text| listing.contains(text)),
        "{listing}"
    );
    assert_eq!(
        ["relinked", "smaller"].map(|binary| lab.attempt(&format!("verify {binary}")).status),
        [Some(0), Some(1)]
    );

    assert_eq!(lab.select("sorter")["event"]["name"], "cycles");
    let lines = lab.json("lines");
    assert_eq!(lines["lines"][0]["line"], lab.line("sorter/records/src/lib.rs", "@line:rank"), "{lines:#}");
    assert_agreement(&lab);
}

#[test]
#[ignore = "scripts/check-guests runs it"]
fn leaves_stubs_veneers_signals_and_signed_addresses_unwind() {
    let lab = Lab::alone();
    let link =
        "-mbranch-protection=pac-ret+leaf -Wl,--section-start=.far=0x20000000,-Ttext=0x400000 arm64_frames.c";
    lab.sh(&format!(
        "{ARM64_GCC} {link} -o gcc
        clang-22 --target=aarch64-linux-gnu -fuse-ld=lld -O2 -g -fno-asynchronous-unwind-tables -funwind-tables {link} -o clang"
    ));
    lab.in_guest(
        "arm64",
        &[NEWEST_CPU],
        "grep -qw paca /proc/cpuinfo
        for program in gcc clang; do
            for sampler in perf ptrace; do callsite record --quiet --sampler $sampler -o $program-$sampler.callsite ./$program; done
        done",
    );
    let paths: [&[&str]; 7] = [
        &["main", "case_leaf", "leaf"],
        &["main", "case_moved_link", "moves_link"],
        &["main", "case_frame_pointer", "hidden", "burn"],
        &["main", "case_short_calls", "tiny", "strlen@plt"],
        &["main", "case_veneer", "distant"],
        &["main", "case_signal", "traps", "__kernel_rt_sigreturn", "on_trap", "burn"],
        &["in_coroutine", "burn"],
    ];
    for name in ["gcc-perf", "gcc-ptrace", "clang-perf", "clang-ptrace"] {
        assert_complete(&lab, name, &paths);
        let stacks = lab.stacks();
        for (caller, callee) in
            [("case_leaf", "leaf"), ("case_short_calls", "tiny"), ("case_veneer", "distant")]
        {
            assert_eq!(
                stacks.through(&["main", caller, callee]),
                stacks.through(&["main", callee]),
                "{name}: {stacks:?}"
            );
        }
    }
}

#[test]
#[ignore = "scripts/check-guests runs it"]
fn go_unwinds_from_its_system_stack_and_from_c() {
    let lab = Lab::alone();
    lab.sh("export GOARCH=arm64; go build -o program busy_runtime.go
        cd cgo && CGO_ENABLED=1 CC=aarch64-linux-gnu-gcc go build -o ../calls_c");
    lab.in_guest(
        "arm64",
        &[],
        "for sampler in default ptrace; do
            option=--sampler=$sampler; [ $sampler != default ] || option=
            callsite record --quiet -F 249 $option -o $sampler.callsite ./program
            callsite record --quiet -F 249 $option -o $sampler-c.callsite ./calls_c mixed
        done",
    );
    // By default, a sample on the system stack needs a stop nearby, and an emulated guest has time for few stops.
    for (sampler, least_share) in [("default", 80.0), ("ptrace", 90.0)] {
        let (info, stacks) = (lab.select(sampler), lab.stacks());
        assert!(complete_share(&info) >= least_share, "{sampler}: {}", info["stacks"]);
        // QEMU interrupts a program only at the target of a jump, so `mix`, in the middle of its loop, gets no samples.
        // `nanotime` is inlined too, and makes a call.
        let paths: [&[&str]; 4] = [
            &["runtime.goexit", "runtime.systemstack"],
            &["runtime.goexit", "main.main", "main.readClock", "time.now"],
            &["runtime.goexit", "main.main", "main.compute"],
            &["runtime.goexit", "main.readClock", "runtime.nanotime", "runtime.nanotime1"],
        ];
        assert!(paths.iter().all(|path| stacks.through(path) > 0), "{sampler}: {stacks:?}");
        assert_agreement(&lab);

        lab.select(&format!("{sampler}-c"));
        let stacks = lab.stacks();
        let under_go = stacks.through(&["runtime.goexit", "main.main", "main._Cfunc_spin", "spin"]);
        assert!(under_go * 10 > stacks.through(&["spin"]) * 7, "{sampler}: {stacks:?}");
    }
}

#[test]
#[ignore = "scripts/check-guests runs it"]
fn the_heap_has_its_known_costs() {
    let lab = Lab::alone();
    lab.sh(&format!(
        "{ARM64_GCC} -mbranch-protection=standard known_heap.c -o c && aarch64-linux-gnu-g++ -O2 -g known_heap.cpp -o cpp"
    ));
    lab.in_guest(
        "arm64",
        &[NEWEST_CPU],
        "for program in c cpp; do callsite record --quiet --heap -o $program.callsite ./$program; done",
    );
    for language in ["c", "cpp"] {
        lab.select(language);
        assert_known_within_a_tenth(&lab, &format!("known_heap.{language}"));
    }
}

#[test]
#[ignore = "scripts/check-guests runs it"]
fn pages_of_16_kb_change_nothing() {
    let lab = Lab::alone();
    lab.sh(&format!("{ARM64_GCC} known_heap.c -o known && {ARM64_GCC} awkward.c -o awkward"));
    lab.in_guest(
        "arm64",
        &[NEWEST_CPU, ("GUEST_RELEASE", "trixie"), ("GUEST_KERNEL", "linux-image-arm64-16k")],
        "grep -q 'KernelPageSize: *16 kB' /proc/self/smaps
        sysctl -qw kernel.perf_event_paranoid=2
        su user -c 'callsite record --quiet --heap ./known && callsite record --quiet -F 249 -o awkward.callsite ./awkward'",
    );
    assert_known_within_a_tenth(&lab, "known_heap.c");
    assert_complete(&lab, "awkward", &AWKWARD_CASES);
}

#[test]
#[ignore = "scripts/check-guests runs it"]
fn python_has_its_frames() {
    let lab = Lab::alone();
    lab.sh(&format!(
        "'{ROOT}'/target/cross/rust-*/bin/rustc --target aarch64-unknown-linux-gnu -Clinker=aarch64-linux-gnu-gcc -O -g \\
            --edition 2024 --crate-type cdylib python_extension.rs"
    ));
    let script =
        "sysctl -qw kernel.perf_event_paranoid=2; su user -c 'callsite record --quiet python3 callbacks.py'";
    lab.in_guest("arm64", &[("GUEST_PACKAGES", "python3")], script);
    let stacks = lab.stacks();
    for path in
        [["main", "call_back", "größe", "spin"], ["Thread._bootstrap", "Thread.run", "in_thread", "spin"]]
    {
        assert!(stacks.through(&path) > 0, "{path:?} in {stacks:?}");
    }
}

#[test]
#[ignore = "scripts/check-guests runs it"]
fn the_wall_clock_and_the_kernel_have_their_frames() {
    let lab = Lab::alone();
    lab.sh(&format!("{ARM64_GCC} waits.c -o waits && {ARM64_GCC} kernel_work.c -o kernel_work"));
    lab.in_guest(
        "arm64",
        &[],
        "callsite record --quiet --wall -o wall.callsite ./waits; callsite record --quiet -o kernel.callsite ./kernel_work",
    );
    assert_complete(
        &lab,
        "wall",
        &[&["main", "nap", "[clock_nanosleep]"], &["main", "queue", "[futex]"], &["main", "compute"]],
    );
    lab.select("kernel");
    let stacks = lab.stacks();
    for path in [["main", "__arm64_sys_read", "vfs_read"], ["main", "do_page_fault", "handle_mm_fault"]] {
        assert!(stacks.through(&path) > 0, "{path:?} in {stacks:?}");
    }
}

#[test]
#[ignore = "scripts/check-guests runs it"]
fn the_program_does_not_notice_its_stops() {
    let lab = Lab::alone();
    lab.sh(&format!(
        "for name in undisturbed transfer_flags interrupted_waits; do {ARM64_GCC} $name.c -o $name; done"
    ));
    let finished = lab.in_guest(
        "arm64",
        &[],
        "for options in '--sampler ptrace -F 1000' --wall; do
            for program in undisturbed transfer_flags interrupted_waits 'interrupted_waits alternate'; do
                callsite record --quiet $options ./$program
            done
        done",
    );
    let once = "undisturbed\nundisturbed\n0 failed, 0 without a signal\n0 failed, 0 without a signal\n";
    assert_eq!(finished.stdout, once.repeat(2));
}

#[test]
#[ignore = "scripts/check-guests runs it"]
fn bursts_run_through_exclusive_pairs_and_signed_returns() {
    let lab = Lab::alone();
    lab.sh(&format!("{ARM64_GCC} -O1 -march=armv8-a -mno-outline-atomics -mbranch-protection=pac-ret+leaf exclusive_pairs.c -o program"));
    assert_eq!(
        lab.in_guest("arm64", &[NEWEST_CPU], "callsite record --quiet --branches ./program").stdout,
        "right\n"
    );
    let branches = &lab.json("info")["branches"];
    assert!(number(&branches["bursts"]) > 0 && branches["cut_bursts"] == 0, "{branches:#}");
    let share = rare_share(&instructions_at(&lab, "count", "exclusive_pairs.c", "@line:tenth"));
    assert!((share - 0.1).abs() < 0.01, "{share}");
    assert!(lab.run("annotate count --asm").stdout.contains("stlxr"));
}

#[test]
#[ignore = "scripts/check-guests runs it"]
fn frames_with_sve_vectors_and_the_b_key_unwind() {
    let lab = Lab::alone();
    lab.write(
        "frames.c",
        "#include \"spin.h\"
        #include <arm_sve.h>
        NOINLINE void burn(svint32_t *vector) { spin(1000); __asm__ volatile(\"\" : : \"r\"(vector) : \"memory\"); }
        NOINLINE void holds_vector(void) { svint32_t vector = svdup_s32(1); burn(&vector); sink++; }
        int main(void) { holds_vector(); sink++; }",
    );
    lab.sh(
        "clang-22 --target=aarch64-linux-gnu -fuse-ld=lld -O2 -g -march=armv8.3-a+sve -fomit-frame-pointer \
        -mbranch-protection=pac-ret+leaf+b-key frames.c -o frames",
    );
    lab.in_guest(
        "arm64",
        &[NEWEST_CPU],
        "for sampler in perf ptrace; do callsite record --quiet --sampler $sampler -o $sampler.callsite ./frames; done",
    );
    for sampler in ["perf", "ptrace"] {
        assert_complete(&lab, sampler, &[&["main", "holds_vector", "burn"]]);
    }
}

#[test]
#[ignore = "scripts/check-guests runs it"]
fn loops_have_the_widths_of_neon_and_sve() {
    let lab = Lab::alone();
    lab.write(
        "scale.c",
        "#include \"spin.h\"
        float values[4096];
        NOINLINE void scale(int count) { for (int i = 0; i < count; i++) values[i] = values[i] * 3 + 1; }
        int main(int count) { while (cpu_milliseconds() < 500) for (int i = 0; i < 50; i++) scale(4096 * count); }",
    );
    let builds = [("scalar", "-O1"), ("128-bit", "-O3"), ("scalable", "-O3 -march=armv8.2-a+sve")];
    for (name, flags) in builds {
        lab.sh(&format!("{ARM64_GCC} -w {flags} scale.c -o {name}"));
    }
    lab.in_guest(
        "arm64",
        &[NEWEST_CPU],
        "for name in scalar 128-bit scalable; do callsite record --quiet -o $name.callsite ./$name; done",
    );
    for (name, _) in builds {
        lab.select(name);
        let loops = lab.run("loops scale").stdout;
        assert!(
            loops.lines().find(|line| line.contains("scale.c:3")).is_some_and(|row| row.contains(name)),
            "{loops}"
        );
    }
}
