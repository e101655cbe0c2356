//! Which code counts as the user's own.

use crate::support::{Lab, function, public, rows, share, warnings};

#[test]
fn an_extension_is_own_code_wherever_it_is_installed_and_its_interpreter_is_not() {
    let lab = Lab::new();
    lab.sh("mkdir -p .venv/lib/site-packages elsewhere; cp host.c elsewhere; gcc -O2 -g elsewhere/host.c -o host; rm -r elsewhere
            rustc --edition 2024 -O -g --crate-type cdylib extension.rs -o .venv/lib/site-packages/extension.so");
    for flags in ["", "--no-source"] {
        lab.run(&format!("record {flags} -- ./host .venv/lib/site-packages/extension.so"));
        let lines = lab.json("lines");
        let first = &rows(&lines, "lines")[0];
        assert!(
            first["line"] == lab.line("extension.rs", "@line:work") && share(&lines, &first["cost"]) > 90.0,
            "{lines}"
        );
        assert!(
            rows(&lines, "lines")
                .iter()
                .all(|row| row["file"].as_str().is_none_or(|file| file.ends_with(".rs"))),
            "{lines}"
        );
    }
    // A package that someone else built has its source elsewhere.
    lab.sh("gcc -O2 -g host.c -o host
            rustc --edition 2024 -O -g --crate-type cdylib extension.rs --remap-path-prefix $PWD=/wheel -o .venv/lib/site-packages/extension.so");
    lab.run("record -- ./host .venv/lib/site-packages/extension.so");
    assert_eq!(rows(&lab.json("lines"), "lines")[0]["function"], "main");
    assert_eq!(lab.json("lines --own ."), lab.json("lines"));
}

#[test]
fn naming_the_project_or_its_binary_leaves_libraries_what_they_are() {
    let lab = Lab::new();
    lab.sh("mkdir -p target vendor; rustc --edition 2024 -O -g futures.rs -o target/futures
            mv spin.h vendor; gcc -O2 -g -Ivendor clones.c -o target/clones");
    lab.run("record -- target/futures");
    let lines = lab.json("lines");
    let first = &rows(&lines, "lines")[0];
    assert_eq!(first["line"], lab.line("futures.rs", "@line:parse"));
    assert!((share(&lines, &first["cost"]) - 40.0).abs() < 5.0, "{lines}");
    for place in [".", "target", "target/futures"] {
        assert_eq!(lab.json(&format!("lines --own {place}")), lines, "{place}");
    }
    assert!(
        rows(&lab.json("lines --library target/futures"), "lines").iter().all(|row| row["file"].is_null())
    );

    lab.run("record -- target/clones");
    assert_eq!(lab.json("lines --own ."), lab.json("lines"));
    assert_eq!(rows(&lab.json("lines"), "lines")[0]["function"], "cloned");
    assert_eq!(rows(&lab.json("lines --own vendor"), "lines")[0]["function"], "spin");
}

#[test]
fn a_profile_without_source_is_shown_by_module_and_function() {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g two_parts.c -o program; perf record -N -o perf.data -e cpu-clock:u -g ./program 60; rm program");
    let (text, lines) = (lab.run("lines -i perf.data").stdout, lab.json("lines -i perf.data"));
    assert!(text.contains("no source of your own") && !text.contains("own lines"), "{text}");
    assert_eq!(rows(&lines, "modules")[0]["path"], lab.path("program").to_str().unwrap());
    assert!(rows(&lines, "lines")[0]["function"] == "[program]" && lines["outside_own_code"] == 0, "{lines}");

    let Some(file) = public("perf/perf.data.callgraph-3.8") else { return };
    let lines = lab.json(&format!("lines -i {}", file.display()));
    let names = Vec::from_iter(rows(&lines, "lines").iter().take(2).map(|row| &row["function"]));
    assert_eq!(names, ["[chrome]", "[kernel.kallsyms]"]);
    let threads = lab.json(&format!("info -i {} --thread swapper", file.display()));
    assert_eq!(Vec::from_iter(rows(&threads, "threads").iter().map(|thread| &thread["tid"])), [0]);
}

#[test]
fn an_executable_whose_source_is_gone_stays_own_code_unless_it_is_an_interpreter() {
    let lab = Lab::new();
    lab.sh("mkdir elsewhere; cp host.c elsewhere; gcc -O2 -g elsewhere/host.c -o host; rm -r elsewhere; cp host python3.11
            rustc --edition 2024 -O -g --crate-type cdylib extension.rs -o extension.so");
    let has_host_lines = |arguments: &str| {
        let tree = lab.json(&format!("tree --own-only {arguments}"));
        rows(&tree, "roots").iter().any(|root| root["name"] == "main")
    };
    lab.run("record -- ./host ./extension.so");
    assert!(has_host_lines(""));
    lab.run("record -- ./python3.11 ./extension.so");
    assert!(!has_host_lines(""));
    // A pprof file has no source at all.
    lab.run("export --format pprof -o exported.pb.gz");
    assert!(!has_host_lines("-i exported.pb.gz"));
}

#[test]
fn an_interpreter_that_runs_only_its_standard_modules_stays_own_code() {
    let lab = Lab::new();
    lab.write("json.c", "#include \"spin.h\"\nvoid work(void) { spin(100); }");
    lab.sh("mkdir elsewhere lib-dynload; cp host.c json.c spin.h elsewhere; gcc -O2 -g elsewhere/host.c -o python3.11
            gcc -O2 -g -shared -fPIC elsewhere/json.c -o lib-dynload/_json.so; rm -r elsewhere json.c host.c spin.h");
    lab.run("record -- ./python3.11 lib-dynload/_json.so");
    let top = lab.json("top");
    assert!(function(&top, "main")["own"] == true && function(&top, "work")["own"] == true, "{top:#}");
}

#[test]
fn a_library_whose_source_is_missing_is_pointed_out() {
    let lab = Lab::new();
    lab.write("work.c", "#include \"spin.h\"\nvoid work(void) { spin(100); }");
    lab.sh("gcc -O2 -g host.c -o host; gcc -O2 -g -shared -fPIC -ffile-prefix-map=$PWD=/build/app work.c -o libw.so");
    lab.run("record -- ./host ./libw.so");
    let lines = lab.json("lines");
    assert_eq!(lines["lines"][0]["function"], "main");
    assert!(warnings(&lines).contains("The source of libw.so is not on this machine"), "{lines:#}");
    for option in ["--own libw.so", "--source-dir ."] {
        let lines = lab.json(&format!("lines {option}"));
        assert!(
            lines["lines"][0]["function"] == "spin" && !warnings(&lines).contains("libw.so"),
            "{lines:#}"
        );
    }
}

#[test]
fn an_installed_extension_whose_build_folder_is_gone_is_assumed_to_be_own_code() {
    let lab = Lab::new();
    lab.write("work.c", "#include \"spin.h\"\nvoid work(void) { spin(100); }");
    lab.sh("mkdir elsewhere site-packages; mv host.c work.c spin.h elsewhere; gcc -O2 -g elsewhere/host.c -o python3.11
            gcc -O2 -g -shared -fPIC elsewhere/work.c -o site-packages/fast.so; rm -r elsewhere");
    lab.run("record -- ./python3.11 site-packages/fast.so");
    let lines = lab.json("lines");
    assert_eq!([&lines["lines"][0]["function"], &lines["assumed_own"]], ["spin", "the source of fast.so"]);
    assert_eq!(function(&lab.json("top"), "main")["own"], false);
}
