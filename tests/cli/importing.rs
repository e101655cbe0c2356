//! Folded stacks, merging, and what an export or an import does to the files that are there.

use crate::support::{Lab, assert_refused, function, number, rows};

#[test]
fn folded_stacks_read_the_same_however_they_were_saved() {
    let (lab, clean) =
        (Lab::new(), "main;operator new(unsigned long) 30\nmain;parse;<T as Read>::read 2 10\n");
    let utf16 = Vec::from_iter(format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes));
    let saved = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        format!("\n\n{}", clean.replace('\n', " \n \t\n")).into_bytes(),
        clean.replace(" 30", "\t20\nmain;operator new(unsigned long)   10.0").trim_end().into(),
        clean.replace('\n', "\r").into_bytes(),
        utf16,
    ];
    for bytes in saved {
        lab.write("stacks.pprof", bytes);
        assert_eq!(lab.run("export --format folded -i stacks.pprof").stdout, clean);
    }
    lab.write("stacks", "#comment\nmain 1\n 5\n");
    assert_eq!(lab.run("export --format folded -i stacks").stdout, "[no stack] 5\nmain 1\n");
    lab.write("stacks", "main;a 1\nmain;b 1,500\nmain;c 2\n");
    assert_refused(lab.attempt("top -i stacks"), 1, "line 2 does not end in a number of samples");
}

#[test]
fn import_adds_up_its_inputs() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g two_parts.c -o program; perf record -N -o perf.data -e cpu-clock:u --call-graph dwarf ./program");
    lab.run("record -o live -- ./program 20");
    lab.run("export -i live --format pprof -o cpu.pprof");
    lab.write("folded", "main;major 7\n");
    let parts = ["live", "perf.data", "cpu.pprof"].map(|file| lab.json(&format!("top -i {file}")));
    lab.run("import live perf.data cpu.pprof");
    let all = lab.json("top");
    for name in ["main", "major", "spin"] {
        assert_eq!(
            number(&function(&all, name)["total"]),
            parts.iter().map(|top| number(&function(top, name)["total"])).sum::<u64>()
        );
    }
    assert_eq!(
        number(&all["event"]["samples"]),
        parts.iter().map(|top| number(&top["event"]["samples"])).sum::<u64>()
    );
    assert!(rows(&lab.json("annotate major --asm"), "instructions").len() > 10);

    let stacks = lab.stacks();
    assert_eq!(
        stacks.through(&["major"]),
        number(&function(&all, "major")["total"]),
        "at several rates, a count would skew them"
    );

    let output = lab.run("import live folded").stderr;
    assert!(output.contains("--event"), "{output}");
    assert_eq!(lab.json("top")["event"], parts[0]["event"]);
    assert_eq!(lab.json("top --event samples")["event"]["total"], 7);
}

#[test]
fn a_failure_leaves_the_output_as_it_was() {
    let lab = Lab::new();
    lab.sh("echo precious >out; for i in $(seq 3000); do echo \"main;f$RANDOM$i;g$RANDOM $i\"; done >good; head -c 999 /bin/sh >bad");
    assert_refused(lab.attempt("import good bad -o out"), 1, "it is a program");
    for format in ["folded", "pprof", "firefox", "svg"] {
        assert_refused(lab.attempt(&format!("export --format {format} -i bad -o out")), 1, "bad is not");
        let script = format!("ulimit -f 4; $CALLSITE export --format {format} -i good -o out");
        assert_refused(
            lab.command("bash").args(["-c", &script]).output().unwrap().into(),
            1,
            "cannot write out",
        );
    }
    assert_eq!(lab.sh("cat out; ls -A | grep -c 'out\\.\\|callsite' || true"), "precious\n0\n");
}
