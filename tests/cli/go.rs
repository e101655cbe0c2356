//! Go binaries: complete stacks and inlined frames, stripped or not.

use crate::oracle::assert_agreement;
use crate::support::{Lab, complete_share, function, rows};

#[test]
fn stacks_are_complete_across_the_stack_switches_of_the_runtime() {
    // lld leaves the pointers of a position-independent binary to relocations.
    let by_lld =
        "-buildmode=pie -ldflags='-s -w -linkmode=external -extld=clang-22 -extldflags=-fuse-ld=lld'";
    for flags in ["", "-ldflags='-s -w'", "-buildmode=pie -ldflags=-s", by_lld] {
        println!("{flags}");
        let lab = Lab::new();
        let cgo = u8::from(flags == by_lld);
        lab.sh(&format!("CGO_ENABLED={cgo} CC=gcc go build {flags} -o program busy_runtime.go"));
        lab.run("record -- ./program");
        assert!(complete_share(&lab.json("info")) >= 98.0, "{:#}", lab.json("info"));
        let stacks = lab.stacks();
        let from_root =
            ["runtime.goexit", "main.main", "main.allocate", "runtime.mallocgc", "runtime.systemstack"];
        assert!(stacks.through(&from_root) > 10, "{stacks:?}");
        assert_eq!(stacks.through(&["runtime.mstart", "runtime.systemstack", "runtime.gcAssistAlloc1"]), 0);
        assert!(
            stacks.through(&["runtime.goexit", "main.main", "main.readClock", "time.now"]) > 10,
            "{stacks:?}"
        );

        let top = lab.json("top");
        let mix = function(&top, "main.mix");
        assert!(
            mix["inlined_total"] == mix["total"]
                && mix["line"] == lab.line("busy_runtime.go", "@line:mix") - 1
        );
        let report = lab.json("annotate main.compute");
        let call = rows(&report, "lines")
            .iter()
            .find(|row| row["line"] == lab.line("busy_runtime.go", "@line:compute"));
        // A sample in the handler of a signal that preempts it is one of a call.
        assert_eq!(call.unwrap()["inlined"], mix["self"]);
        let lines = lab.json("lines");
        for row in rows(&lines, "lines") {
            match row["file"].as_str() {
                Some(file) => assert!(file.ends_with("busy_runtime.go"), "{row}"),
                // The C code that cgo links in has no name in a stripped binary, and a sample may hit it at start-up.
                None => {
                    assert!(cgo == 1 && row["function"].as_str().unwrap().starts_with("[program+0x"), "{row}")
                }
            }
        }
        if flags.is_empty() {
            assert_agreement(&lab);
        }
    }
}

#[test]
fn the_instantiations_of_a_generic_are_one_function() {
    let lab = Lab::new();
    lab.write(
        "generic.go",
        "package main\n//go:noinline\nfunc sum[T int32 | int64](n T) (s T) { for i := T(0); i < n; i++ { s = s*s%1009 + i }; return }\n\
         func main() { println(sum[int32](30000000), sum[int64](30000000)) }",
    );
    lab.sh("go build generic.go");
    lab.run("record -- ./generic");
    assert_eq!(rows(&lab.json("top"), "functions")[0]["name"], "main.sum");
    function(&lab.json("top --by instantiation"), "main.sum[go.shape.int32]");
    lab.run("export --format pprof -o cpu.pprof");
    assert!(lab.sh("go tool pprof -raw -symbolize=none cpu.pprof").contains("main.sum[go.shape.int64]"));
}
