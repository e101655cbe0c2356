//! `callsite cargo` builds what the project releases, with debug information, and disturbs nothing.

use crate::support::{Lab, rows};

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
    let state = "find . -type f -not -path './target/callsite/*' -not -name '*.callsite' -not -name '.rustc_info.json' | sort | xargs md5sum";
    lab.sh("cargo build --release");
    let before = lab.sh(state);
    assert_eq!(
        lab.run("cargo -p app -- one --two").stdout,
        "app (true, false, false, true) [\"one\", \"--two\"]\n"
    );
    assert_eq!(rows(&lab.json("lines"), "lines")[0]["file"], lab.path("app/src/main.rs").to_str().unwrap());
    assert_eq!(lab.sh(state), before);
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
        let said = lab.attempt(arguments);
        assert!(said.status == Some(1) && !lab.path("profile.callsite").exists(), "{said:?}");
        said.stderr
    };
    assert!(refusal(&Lab::new(), "cargo").contains("--manifest-path"));
    let lab = workspace();
    assert!(refusal(&lab, "cargo").contains("--bin tool"));
    lab.write("tool/src/main.rs", "fn main() { broken }");
    let said = refusal(&lab, "cargo -p tool");
    assert!(said.contains("cannot find value `broken`") && said.contains("the build failed"));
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
