//! What other kernels and their settings allow, and an emulated PMU.

use super::ARM64_GCC;
use crate::support::*;

/// Debian's releases with Linux 5.10, 6.1 and 6.12.
const RELEASES: [&str; 3] = ["bullseye", "bookworm", "trixie"];

/// Builds `kernel_work.c` so that it runs with any C library.
fn lab_for(architecture: &str) -> Lab {
    let (lab, compiler) = (Lab::alone(), if architecture == "arm64" { ARM64_GCC } else { "gcc -O2 -g" });
    lab.sh(&format!("{compiler} -static kernel_work.c -o program"));
    lab
}

#[test]
#[ignore = "scripts/check-guests runs it"]
fn an_ordinary_user_gets_the_most_that_each_kernel_allows() {
    // The settings are `perf_event_paranoid`, `kptr_restrict` and Yama's `ptrace_scope`, which cannot be lowered from 3.
    // The program runs for long, because ptrace gets few samples under emulation.
    let script = r#"for settings in "3 0 0" "3 0 1" "3 0 2" "2 0 1" "2 0 2" "1 0 1" "1 1 1" "1 2 1" "2 0 3" "3 0 3"; do
        set -- $settings
        sysctl -qw kernel.perf_event_paranoid=$1 kernel.kptr_restrict=$2 kernel.yama.ptrace_scope=$3
        su user -c "callsite record -o $1$2$3.callsite ./program 6" 2>$1$2$3.txt || echo refused $settings
    done"#;
    for (architecture, release) in
        ["arm64", "x86-64"].into_iter().flat_map(|each| RELEASES.map(|release| (each, release)))
    {
        println!("{release} on {architecture}");
        let lab = lab_for(architecture);
        assert_eq!(
            lab.in_guest(architecture, &[("GUEST_RELEASE", release)], script).stdout,
            "refused 3 0 2\nrefused 3 0 3\n"
        );
        let printed = |settings: &str| std::fs::read_to_string(lab.path(&format!("{settings}.txt"))).unwrap();
        for (settings, cause) in [("302", "ptrace_scope is 2"), ("303", "ptrace_scope is 3")] {
            let message = printed(settings);
            assert!(message.contains(cause) && message.contains("perf_event_paranoid is 3"), "{message}");
        }
        for (settings, is_traced, kernel_frame) in [
            ("300", true, Some("[kernel]")),
            ("301", true, Some("[kernel]")),
            ("201", false, Some("[kernel]")),
            ("202", false, None),
            ("203", false, None),
            ("101", false, Some("vfs_read")),
            ("111", false, Some("[kernel]")),
            ("121", false, Some("[kernel]")),
        ] {
            let (info, stacks) = (lab.select(settings), lab.stacks());
            assert_eq!(info["sampler"] == "ptrace", is_traced, "{settings}: {info:#}");
            assert!(
                complete_share(&info) > 95.0 && stacks.through(&["main", "spin"]) > 0,
                "{settings}: {info:#}"
            );
            match kernel_frame {
                // The program reads for four times as long as it spins.
                Some(frame) => assert!(
                    stacks.through(&["main", "read", frame]) > 2 * stacks.through(&["main", "spin"]),
                    "{settings}: {stacks:?}"
                ),
                None => assert!(real(&info["unsampled_system_seconds"]) > 0.2, "{settings}: {info:#}"),
            }
        }
    }
}

#[test]
#[ignore = "scripts/check-guests runs it"]
fn cycles_are_recorded_alone_and_beside_a_software_event() {
    for release in RELEASES {
        let lab = lab_for("arm64");
        let finished = lab.in_guest(
            "arm64",
            &[("GUEST_RELEASE", release)],
            "callsite record --quiet -e cycles -o alone.callsite ./program
            callsite record --quiet -e cycles -e page-faults -o beside.callsite ./program
            callsite record --quiet -e cache-misses ./program 2>&1 || echo refused",
        );
        assert!(
            finished.stdout.contains("cache-misses") && finished.stdout.ends_with("refused\n"),
            "{finished:?}"
        );
        for name in ["alone", "beside"] {
            let (info, stacks) = (lab.select(name), lab.stacks());
            assert!(info["event"]["name"] == "cycles" && complete_share(&info) > 95.0, "{release}: {info:#}");
            assert!(
                stacks.through(&["main", "spin"]) > 0 && stacks.through(&["main", "vfs_read"]) > 0,
                "{stacks:?}"
            );
        }
        let faults = lab.json("lines --event page-faults");
        assert_eq!(
            faults["lines"][0]["line"],
            lab.line("kernel_work.c", "@line:fault"),
            "{release}: {faults:#}"
        );
        assert!(number(&faults["lines"][0]["cost"]).abs_diff(20_000) < 4000, "{release}: {faults:#}");
    }
}

#[test]
#[ignore = "scripts/check-guests runs it, after scripts/release"]
fn each_archive_works_with_an_older_c_library() {
    for architecture in ["arm64", "x86-64"] {
        let lab = Lab::alone();
        let machine = architecture.replace("arm64", "aarch64").replace('-', "_");
        lab.sh(&format!(
            "cp '{ROOT}'/target/release-archives/*-{architecture}.tar.gz .
            '{ROOT}'/target/cross/rust-*/bin/{machine}-conda-linux-gnu-gcc -O2 -g known_heap.c -o known"
        ));
        let finished = lab.in_guest(
            architecture,
            &[("GUEST_RELEASE", "bullseye"), ("GUEST_CALLSITE", "/bin/false")],
            "rm /usr/local/bin/callsite; tar -x -z --strip-components 1 -C /usr/local -f callsite-*.tar.gz
            su user -c '/usr/local/bin/callsite record --quiet --heap ./known' >/dev/null
            cd /usr/local/share; find . -type f -size +0",
        );
        crate::heap::assert_known_within_a_tenth(&lab, "known_heap.c");
        for file in [
            "man1/callsite-record.1",
            "completions/callsite",
            "_callsite",
            "LICENSE-MIT",
            "LICENSES-THIRD-PARTY",
        ] {
            assert!(
                finished.stdout.lines().any(|path| path.ends_with(file)),
                "{file} in {}",
                finished.stdout
            );
        }
    }
}
