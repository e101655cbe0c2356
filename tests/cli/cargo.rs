//! Tests that `callsite cargo` builds what the project releases, with debug information, and runs it as Cargo does.

use crate::support::{Lab, rows};

/// A program that does some work, and then prints the settings that it was compiled with and its arguments.
const PROGRAM: &str = r#"
    #[inline(never)]
    fn work() -> u64 {
        (0..150_000_000_u64).fold(1, |state, step| std::hint::black_box(state ^ step))
    }
    fn main() {
        work();
        let arguments: Vec<String> = std::env::args().skip(1).collect();
        let settings = (cfg!(from_config), cfg!(feature = "extra"), cfg!(debug_assertions), cfg!(panic = "abort"));
        println!("{} {settings:?} {arguments:?}", env!("CARGO_CRATE_NAME"));
    }
"#;

fn workspace() -> Lab {
    let lab = Lab::new();
    lab.write(
        "Cargo.toml",
        "workspace = { members = ['app', 'tool'], resolver = '2' }
         profile.release = { strip = true, debug = false, panic = 'abort', package.app.debug = false }
         profile.checked = { inherits = 'release', debug-assertions = true }",
    );
    lab.write(".cargo/config.toml", "build.rustflags = ['--cfg', 'from_config', '-Aunexpected_cfgs']");
    let targets = "features.extra = []\nbench = [{ name = 'timing', harness = false }]\ntest = [{ name = 'whole', harness = false }]";
    lab.write("app/Cargo.toml", format!("package = {{ name = 'app', edition = '2024' }}\n{targets}"));
    lab.write("tool/Cargo.toml", "package = { name = 'tool', edition = '2024' }");
    for file in [
        "app/src/main.rs",
        "app/examples/demo.rs",
        "app/benches/timing.rs",
        "app/tests/whole.rs",
        "tool/src/main.rs",
    ] {
        lab.write(file, PROGRAM);
    }
    lab
}

#[test]
fn it_keeps_the_projects_settings_and_leaves_the_ordinary_build_fresh() {
    let lab = workspace();
    let checksums = "find . -type f -not -path './target/callsite/*' -not -name '*.callsite' -not -name '.rustc_info.json' | sort | xargs md5sum";
    lab.sh("cargo build --release");
    let before = lab.sh(checksums);
    assert_eq!(
        lab.run("cargo -p app -- one --two").stdout,
        "app (true, false, false, true) [\"one\", \"--two\"]\n"
    );
    assert_eq!(rows(&lab.json("lines"), "lines")[0]["file"], lab.path("app/src/main.rs").to_str().unwrap());
    assert_eq!(lab.sh(checksums), before);
    assert!(!lab.sh("cargo build --release 2>&1").contains("Compiling"));
}

#[test]
fn it_takes_cargos_target_options() {
    let lab = workspace();
    for (options, printed) in [
        ("--bin tool", "tool (true, false, false, true) []"),
        ("--manifest-path tool/Cargo.toml", "tool (true, false, false, true) []"),
        ("-p app --features extra --profile checked", "app (true, true, true, true) []"),
        ("--example demo", "demo (true, false, false, true) []"),
        ("--bench timing", "timing (true, false, false, false) [\"--bench\"]"),
        ("--test whole", "whole (true, false, false, false) []"),
    ] {
        assert_eq!(lab.run(&format!("cargo {options}")).stdout.trim(), printed);
        assert!(
            rows(&lab.json("lines"), "lines")[0]["function"].as_str().unwrap().contains("::work"),
            "{options}"
        );
    }
}

#[test]
fn a_project_that_cannot_be_run_gets_a_message() {
    let refusal = |lab: &Lab, arguments| {
        let output = lab.attempt(arguments);
        assert!(output.status == Some(1) && !lab.path("profile.callsite").exists(), "{output:?}");
        output.stderr
    };
    assert!(refusal(&Lab::new(), "cargo").contains("--manifest-path"));
    let lab = workspace();
    assert!(refusal(&lab, "cargo").contains("--bin tool"));
    lab.write("tool/src/main.rs", "fn main() { broken }");
    let output = refusal(&lab, "cargo -p tool");
    assert!(output.contains("cannot find value `broken`") && output.contains("the build failed"));
}

#[test]
fn rustflags_that_strip_or_link_dynamically_still_give_lines() {
    let lab = Lab::new();
    lab.write("Cargo.toml", "package = { name = 'app', edition = '2024' }");
    lab.write("src/main.rs", PROGRAM);
    lab.write(".cargo/config.toml", "build.rustflags = ['-Cstrip=symbols', '-Cprefer-dynamic']");
    for refused in ["-o nowhere/profile", "-e nothing"] {
        assert!(lab.attempt(&format!("cargo {refused}")).status == Some(1) && !lab.path("target").exists());
    }
    crate::support::succeeded(lab.callsite("cargo").env_remove("LD_LIBRARY_PATH").output().unwrap());
    assert_eq!(rows(&lab.json("lines"), "lines")[0]["file"], lab.path("src/main.rs").to_str().unwrap());
}

/// A program that prints its working directory, arguments and environment. It works as a binary and as a test.
const PRINTS_ITS_ENVIRONMENT: &str = r#"
    pub fn main() {
        println!("in {:?} with {:?}", std::env::current_dir().unwrap(), Vec::from_iter(std::env::args().skip(1)));
        let mut variables = Vec::from_iter(std::env::vars().filter(|(name, _)| name != "_" && name != "SHLVL"));
        variables.sort();
        for (name, value) in variables {
            // Other values may be secrets, and a failure would print them.
            let is_shown = ["CARGO_PKG", "CARGO_MANIFEST", "CARGO_BIN", "FROM_", "RELATIVE", "OUT_DIR", "LD_"].iter().any(|start| name.starts_with(start));
            println!("variable {name}={:?}", is_shown.then_some(value));
        }
    }
    #[test]
    fn unit() {
        println!("\nunit test of {}", file!());
        main();
    }
"#;

#[test]
fn the_program_gets_what_cargo_would_give_it() {
    let lab = Lab::new();
    lab.write("my app/Cargo.toml", "package = { name = 'app', edition = '2024', description = \"two\\nlines\" }\nbench = [{ name = 'timing', harness = false }]\nprofile.release = { debug = true, strip = false, split-debuginfo = 'off' }");
    lab.write("my app/build.rs", r#"fn main() { println!("cargo::rustc-env=FROM_SCRIPT=1"); }"#);
    for file in ["src/main.rs", "src/lib.rs", "tests/whole.rs", "benches/timing.rs"] {
        lab.write(&format!("my app/{file}"), PRINTS_ITS_ENVIRONMENT);
    }
    lab.write(".cargo/config.toml", "env = { FROM_CONFIG = 'a b', RELATIVE = { value = 'x', relative = true } }\ntarget.'cfg(unix)'.runner = ['env', 'FROM_RUNNER=1']");
    for (options, cargo_arguments, expected) in [
        ("", "run --release", "FROM_SCRIPT"),
        ("--test whole", "test --release --test whole", "unit test of tests/whole.rs"),
        ("--bench timing", "bench --bench timing", "--bench"),
        ("--lib", "test --release --lib", "unit test of src/lib.rs"),
        ("--unit-tests", "test --release --bin app", "unit test of src/main.rs"),
        ("--test app", "test --release --bin app", "unit test of src/main.rs"),
    ] {
        let printed = |command: String| {
            let text = lab.sh(&format!("{command} --manifest-path 'my app/Cargo.toml' -- --nocapture"));
            // Cargo puts `--bench` after the user's arguments.
            let text = text.replace(r#""--nocapture", "--bench""#, r#""--bench", "--nocapture""#);
            Vec::from_iter(
                text.lines()
                    .filter(|line| ["in ", "variable ", "unit "].iter().any(|start| line.starts_with(start))),
            )
            .join("\n")
        };
        let recorded = printed(format!("$CALLSITE cargo {options}"));
        assert!(
            [expected, "FROM_CONFIG", "FROM_RUNNER", "CARGO_PKG_DESCRIPTION"]
                .iter()
                .all(|text| recorded.contains(text)),
            "{recorded}"
        );
        assert_eq!(
            recorded,
            printed(format!(
                "${{CARGO:-cargo}} {cargo_arguments} --target-dir \"$PWD/my app/target/callsite\""
            )),
            "{options}"
        );
    }
}

#[test]
fn criterion_is_told_to_leave_out_its_statistics() {
    let lab = Lab::new();
    let benches = "bench = [{ name = 'with', harness = false }, { name = 'without', harness = false }]";
    lab.write("Cargo.toml", format!("package = {{ name = 'app', edition = '2024' }}\ndev-dependencies.criterion.path = 'criterion'\n{benches}"));
    lab.write("criterion/Cargo.toml", "package = { name = 'criterion', edition = '2024' }");
    let fake_criterion = r#"
        include!("../../spin.rs");
        pub mod stats {
            use super::*;
            #[inline(never)]
            pub fn bootstrap() { spin!(100) }
        }
        pub fn main() {
            println!("criterion {:?}", Vec::from_iter(std::env::args().skip(1)));
            if !std::env::args().any(|word| word == std::hint::black_box("--profile-time")) { stats::bootstrap() }
        }"#;
    lab.write("criterion/src/lib.rs", fake_criterion);
    lab.write("benches/with.rs", "fn main() { criterion::main() }");
    lab.write("benches/without.rs", PROGRAM);
    assert_eq!(
        lab.run("cargo --bench with -- sort").stdout,
        "criterion [\"--bench\", \"sort\", \"--profile-time\", \"5\"]\n"
    );
    let output = lab.run("cargo --bench with -- --save-baseline old");
    assert!(
        !output.stdout.contains("--profile-time") && output.stderr.contains("criterion's own statistics"),
        "{output:?}"
    );
    assert!(lab.run("cargo --bench without").stdout.ends_with("[\"--bench\"]\n"));
}

#[test]
fn criterion_is_told_its_folder_so_that_it_does_not_start_cargo() {
    let lab = Lab::new();
    lab.write(
        "app/Cargo.toml",
        "package = { name = 'app', edition = '2024' }\nbench = [{ name = 'timing', harness = false }]",
    );
    // callsite recognises criterion by the two strings on the first line of output.
    let benchmark = r#"fn main() {
        println!("criterion --profile-time");
        println!("{}", std::env::var("CRITERION_HOME").unwrap());
    }"#;
    lab.write("app/benches/timing.rs", benchmark);
    let home = |variables: &str, arguments: &str| {
        let command = "$CALLSITE cargo --manifest-path app/Cargo.toml --bench timing";
        let stdout = lab.sh(&format!("unset CRITERION_HOME; {variables} {command} -- {arguments}"));
        std::path::PathBuf::from(stdout.lines().last().unwrap())
    };
    assert_eq!(home("", ""), lab.path("app/target/criterion"));
    assert_eq!(home("", "--save-baseline old"), lab.path("app/target/criterion"));
    assert_eq!(home("CRITERION_HOME=/mine", ""), std::path::Path::new("/mine"));
    // criterion resolves a relative path in the package's folder, where the benchmark runs.
    assert_eq!(home("CARGO_TARGET_DIR=out", ""), lab.path("app/out/criterion"));
    lab.write(".cargo/config.toml", "env.CRITERION_HOME = '/configured'");
    assert_eq!(home("", ""), std::path::Path::new("/configured"));
}

#[test]
fn only_the_target_is_recorded_whatever_the_environment_holds() {
    let lab = Lab::new();
    lab.write("Cargo.toml", "package = { name = 'app', edition = '2024' }");
    lab.write("src/main.rs", PROGRAM);
    // The build script's own Cargo inherits callsite's runner, and must still get its program run.
    lab.write("generator/Cargo.toml", "package = { name = 'generator', edition = '2024' }");
    lab.write("generator/src/main.rs", r#"fn main() { print!("generated") }"#);
    let build_script = r#"fn main() {
        let mut cargo = std::process::Command::new(std::env::var("CARGO").unwrap());
        assert_eq!(cargo.arg("run").current_dir("generator").output().unwrap().stdout, b"generated");
    }"#;
    lab.write("build.rs", build_script);
    // Cargo sets this variable for build scripts, but a user's shell may have it too.
    let stdout = lab.sh("CARGO_CFG_TARGET_ARCH=x86_64 $CALLSITE cargo -- one");
    assert_eq!(stdout, "app (false, false, false, false) [\"one\"]\n");
    assert_eq!(rows(&lab.json("lines"), "lines")[0]["file"], lab.path("src/main.rs").to_str().unwrap());
}

#[test]
fn the_unit_tests_of_a_package_without_a_binary_are_those_of_its_library() {
    let lab = Lab::new();
    lab.write("Cargo.toml", "workspace = { members = ['parser', 'app'], resolver = '2' }");
    for (package, file) in [("parser", "lib.rs"), ("app", "main.rs")] {
        lab.write(
            &format!("{package}/Cargo.toml"),
            format!("package = {{ name = '{package}', edition = '2024' }}"),
        );
        lab.write(&format!("{package}/src/{file}"), PRINTS_ITS_ENVIRONMENT);
    }
    for (options, file) in [
        ("-p parser", "parser/src/lib.rs"),
        ("--manifest-path parser/Cargo.toml", "parser/src/lib.rs"),
        ("", "app/src/main.rs"),
    ] {
        let stdout = lab.run(&format!("cargo --unit-tests {options} -- --nocapture")).stdout;
        assert!(stdout.contains(&format!("unit test of {file}\n")), "{options}: {stdout}");
    }
}
