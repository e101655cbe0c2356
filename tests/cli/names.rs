//! Which pieces of machine code count as one function, and what that function is called.

use crate::support::{Lab, function, number, rows, share, warnings};
use serde_json::Value;

/// Counts the rows of a `top` report that have this name.
fn count(top: &Value, name: &str) -> usize {
    rows(top, "functions").iter().filter(|row| row["name"] == name).count()
}

#[test]
fn overloads_and_static_functions_stay_apart_and_copies_come_together() {
    for (build, has_lines) in [("g++ -g", true), ("clang++-22 -g", true), ("g++", false)] {
        let lab = Lab::new();
        lab.sh(&format!("{build} -O2 identity.cpp identity_other.cpp -o identity"));
        lab.run("record -- ./identity");
        let top = lab.json("top");
        assert_eq!(
            ["shapes::area", "helper", "shapes::scale", "split"].map(|name| count(&top, name)),
            [2, 2, 1, 1],
            "{build}: {top:#}"
        );
        for two_copies in ["shapes::scale", "split"] {
            assert!(share(&top, &function(&top, two_copies)["total"]) > 15.0, "{build}: {top:#}");
        }
        assert_eq!(count(&top, "shapes::Hidden::work"), usize::from(has_lines), "{build}: {top:#}");
        let by_instantiation = lab.json("top --by instantiation");
        assert_eq!(
            ["shapes::scale<int>(int)", "shapes::scale<double>(double)"]
                .map(|name| count(&by_instantiation, name)),
            [1, 1],
            "{by_instantiation:#}"
        );
        assert_eq!(count(&lab.json("top --full-names"), "shapes::area(double)"), 1);

        let refused = lab.attempt("annotate area");
        let choices: Vec<&str> = refused.stderr.lines().skip(1).collect();
        assert_eq!((refused.status, choices.len()), (Some(1), 2), "{refused:?}");
        for choice in choices {
            assert_eq!(lab.json(&format!("annotate {choice}"))["function"]["name"], "shapes::area");
        }
    }
}

#[test]
fn both_rust_manglings_give_the_same_functions() {
    for flags in ["", "-C symbol-mangling-version=v0", "-C lto -C dwarf-version=5"] {
        let lab = Lab::new();
        lab.sh(&format!("rustc --edition 2024 -O -g {flags} generic.rs"));
        lab.run("record -F 4000 -- ./generic");
        let top = lab.json("top");
        assert_eq!(
            ["churn", "Point::fmt", "Light::weigh", "Heavy::weigh", "Stir::stir", "fetch"]
                .map(|name| count(&top, &format!("generic::{name}"))),
            [1, 2, 1, 1, 1, 1],
            "{flags}: {top:#}"
        );
        let by_instantiation = lab.run("top --by instantiation --limit 1000").stdout.replace("::<", "<");
        assert!(
            by_instantiation.contains("generic::churn<u8>")
                && by_instantiation.contains("generic::churn<u32>"),
            "{by_instantiation}"
        );
    }
}

#[test]
fn lambdas_stay_apart_and_a_parallel_region_is_in_its_function() {
    for compiler in ["g++ -fopenmp", "clang++-22"] {
        let lab = Lab::new();
        lab.sh(&format!("{compiler} -O2 -g lambdas.cpp -o lambdas"));
        lab.run("record -- ./lambdas");
        let top = lab.json("top");
        let lambdas = rows(&top, "functions")
            .iter()
            .filter(|row| row["name"].as_str().unwrap().ends_with("operator()"));
        let mut lines = Vec::from_iter(lambdas.map(|row| row["line"].as_u64()));
        lines.sort_unstable();
        assert_eq!(lines, [12, 13, 13].map(Some), "{compiler}: {top:#}");
        let blur = lab.json("annotate blur");
        let region =
            rows(&blur, "lines").iter().find(|row| row["line"] == lab.line("lambdas.cpp", "@line:parallel"));
        assert!(share(&blur, &region.unwrap()["inlined"]) > 15.0, "{compiler}: {blur:#}");
    }
}

#[test]
fn folded_functions_are_named_in_a_warning() {
    let lab = Lab::new();
    lab.sh("clang-22 -O2 -g -ffunction-sections -fuse-ld=lld -Wl,--icf=all twins.c -o twins");
    lab.run("record -- ./twins");
    assert!(warnings(&lab.json("top")).contains("castor shares its machine code with pollux"));
}

#[test]
fn the_gaps_of_a_stripped_binary_go_to_no_symbol() {
    let lab = Lab::new();
    lab.write("exported.c", "void exported(void) {}");
    lab.sh("gcc -O2 -fno-reorder-functions -rdynamic -s exported.c two_parts.c -o program");
    assert!(lab.run("record -- ./program").stderr.contains("program is stripped"));
    let top = lab.json("top");
    let hottest = &rows(&top, "functions")[0];
    assert!(hottest["name"].as_str().unwrap().starts_with("[program+0x") && hottest["file"].is_null());
    assert!((share(&top, &hottest["total"]) - 75.0).abs() < 12.0);
    assert_eq!((count(&top, "exported"), count(&top, "main")), (0, 1));
}

#[test]
fn an_async_body_is_the_function_that_was_written() {
    for flags in ["", "-C symbol-mangling-version=v0"] {
        let lab = Lab::new();
        lab.sh(&format!("rustc --edition 2024 -O -g {flags} futures.rs"));
        lab.run("record -- ./futures");
        let top = lab.json("top");
        for (name, expected) in [("parse", 40.0), ("Disk::store", 30.0), ("handle::{closure#0}", 20.0)] {
            let total = share(&top, &function(&top, &format!("futures::{name}"))["total"]);
            assert!((total - expected).abs() < 4.0, "{flags}: {name} has {total}");
        }
        for (name, markers) in
            [("Disk::store", &["@line:wrapper", "@line:boxed"][..]), ("walk", &["@line:walk"])]
        {
            let report = lab.json(&format!("annotate {name}"));
            for line in markers.iter().map(|marker| lab.line("futures.rs", marker)) {
                let row = rows(&report, "lines").iter().find(|row| row["line"] == line).unwrap();
                assert!(share(&report, &row["total"]) > 3.0, "{flags}: {report}");
            }
        }
    }
}

#[test]
fn an_async_trait_method_is_declared_at_its_body() {
    for flags in ["", "-C symbol-mangling-version=v0"] {
        let lab = Lab::new();
        lab.sh(&format!("rustc --edition 2024 -O -g {flags} async_trait.rs"));
        lab.run("record -- ./async_trait");
        let top = lab.json("top");
        for (method, marker) in [("Disk::store", "@line:store"), ("Store::flush", "@line:flush")] {
            let name = format!("async_trait::{method}");
            assert_eq!(count(&top, &name), 1, "{flags}: {top:#}");
            assert_eq!(function(&top, &name)["line"], lab.line("async_trait.rs", marker), "{flags}: {name}");
            let report = lab.json(&format!("annotate {method}::{{async_block#0}}"));
            assert_eq!(report["function"]["name"], name, "{flags}");
        }
        assert_eq!(count(&top, "async_trait::Store::flush::{closure#0}"), 1, "{flags}: {top:#}");
        assert!(!top.to_string().contains("async_block"), "{flags}: {top:#}");
        assert_eq!(lab.attempt("annotate async_trait::main::{async_block#0}").status, Some(1));
    }
}

#[test]
fn the_names_of_jit_code_stay_as_they_are() {
    let lab = Lab::new();
    let frames = [
        ("py::<module>:/x/y.py", "/tmp/perf-7.map"),
        ("Lfoo;::<init>", "/jit/jitted-7-1.so"),
        ("Tree<T>::walk.clone", "/tmp/perf-7.map"),
    ];
    let samples =
        frames.map(|(name, module)| format!("app 7 5.000000: 1 cycles:\n\t1a {name}+0x1 ({module})\n\n"));
    lab.write("script", samples.concat());
    let top = lab.json("top -i script");
    assert_eq!(frames.map(|(name, _)| count(&top, name)), [1; 3], "{top:#}");

    lab.sh("sed 's/ cool/ Tree.clone/' jit.c >renamed.c; gcc -O2 renamed.c -o jit");
    let map = lab.run("record -- ./jit").stdout;
    std::fs::remove_file(map.trim()).unwrap();
    for report in ["top", "top --by symbol"] {
        assert_eq!(count(&lab.json(report), "Tree.clone"), 1, "{report}");
    }
}

#[test]
fn constraints_and_target_clones_leave_a_name_readable() {
    let lab = Lab::new();
    lab.sh("clang++-22 -std=c++20 -O2 concepts.cpp -o concepts");
    lab.run("record -- ./concepts");
    let top = lab.json("top");
    #[rustfmt::skip]
    let names = [
        "constrained", "enabled", "with_auto", "required", "ad_hoc", "abbreviated", "outer::{lambda#1}::operator()",
        "Type::member", "Type::trailing",
    ];
    for name in names {
        assert!(share(&top, &function(&top, &format!("geo::{name}"))["total"]) > 5.0);
    }
    for build in ["gcc", "gcc -g", "g++ -g", "clang-22", "clang-22 -g", "clang++-22 -g -xc++"] {
        lab.sh(&format!("{build} -O2 clones.c -o clones"));
        lab.run("record -- ./clones");
        let top = lab.json("top");
        assert!(share(&top, &function(&top, "cloned")["total"]) > 90.0, "{build}");
    }
}

#[test]
fn the_resolver_of_a_cloned_function_is_not_that_function() {
    let lab = Lab::new();
    lab.write(
        "resolving.c",
        r#"void *resolve(void) __asm__(RESOLVER);
        __attribute__((constructor)) static void again(void) { for (int i = 0; i < 30000000; i++) resolve(); }"#,
    );
    for (compiler, symbol) in [("gcc", "cloned"), ("g++", "_Z6clonedd"), ("clang-22", "cloned")] {
        lab.sh(&format!(
            r#"{compiler} -O2 -g '-DRESOLVER="{symbol}.resolver"' clones.c resolving.c -o clones"#
        ));
        lab.run("record -- ./clones");
        let top = lab.json("top");
        for name in ["cloned", "cloned.resolver"] {
            assert!(number(&function(&top, name)["total"]) > 0, "{compiler}");
        }
    }
}
