//! Tests of `pgo train`, `pgo build` and `pgo audit` on a Cargo project.

use crate::support::{Lab, ROOT, assert_refused, function, number, rows};

const PROGRAM: &str = r#"
    use std::hint::black_box;
    #[inline(never)]
    fn encode(rounds: u64) -> u64 {
        (0..rounds).fold(1, |state, step| if state % 16 == 3 { black_box(step) } else { black_box(state + step) })
    }
    #[inline(never)]
    fn decode<T: From<u8> + std::ops::BitXor<Output = T>>(rounds: u64) -> T {
        (0..rounds).fold(T::from(0), |state, step| black_box(state ^ T::from(step as u8)))
    }
    fn main() {
        let rounds: Vec<u64> = std::env::args().skip(1).map(|text| text.parse().unwrap()).collect();
        black_box(encode(rounds[0]));
        if rounds.len() > 1 {
            black_box(decode::<u32>(rounds[1]));
        }
        println!("{} {}", cfg!(from_config), cfg!(panic = "abort"));
    }
"#;

fn project() -> Lab {
    let lab = Lab::new();
    lab.write(
        "Cargo.toml",
        "package = { name = 'app', edition = '2024' }
         profile.shipped = { inherits = 'release', panic = 'abort', lto = 'fat', strip = true }",
    );
    lab.write(".cargo/config.toml", "build.rustflags = ['--cfg', 'from_config', '-Aunexpected_cfgs']");
    lab.write("build.rs", "fn only_at_build_time() {}\nfn main() { only_at_build_time() }");
    lab.write("src/main.rs", PROGRAM);
    lab
}

#[test]
fn training_and_building_keep_the_projects_settings_and_its_ordinary_build() {
    let lab = project();
    lab.sh("cargo build --profile shipped");
    let checksums = "find target/shipped -type f | sort | xargs md5sum";
    let ordinary = lab.sh(checksums);
    let stats = lab
        .json("pgo train --profile shipped --run '{bin} 5000 > printed' --run '{bin} 700' -o app.profdata");
    assert_eq!(lab.sh("cat printed"), "true true\n");
    let hottest = &rows(&stats, "hottest")[0];
    assert!(hottest["name"] == "app::encode" && number(&hottest["count"]) <= 5700, "{stats:#}");
    assert!(!lab.counters("app.profdata").contains("build_script_build"));

    // Returns a checksum of the optimised machine code, the binary's path, and the report.
    let build = || {
        let output = lab.run("pgo build app.profdata").stdout;
        let program = output.lines().find_map(|line| line.strip_prefix("Built ")).unwrap().to_owned();
        (lab.sh(&format!("objcopy -O binary -j .text {program} code; md5sum code")), program, output)
    };
    let (code, program, output) = build();
    assert!(output.contains("The profile fits every function"), "{output}");
    assert_eq!(lab.sh(&format!("{program} 1")), "true true\n");
    assert_eq!(lab.sh(checksums), ordinary);
    let ci_command = output.lines().last().unwrap();
    assert_eq!(
        lab.sh(&format!(
            "{ci_command}; objcopy -O binary -j .text target/*-linux-*/shipped/app code; md5sum code"
        )),
        code
    );
    assert_refused(
        lab.attempt("pgo build app.profdata --profile release"),
        1,
        "was trained with --profile shipped",
    );

    // The symbols of this build have other hashes than those of the training, which the audit must see past.
    lab.run("cargo -- 100000000 200000000");
    let audit = lab.json("pgo audit app.profdata");
    let [missed] = rows(&audit, "untrained") else { panic!("{audit:#}") };
    assert_eq!(missed["name"], "app::decode");
    assert_eq!(missed["cost"], function(&lab.json("top"), "app::decode")["total"]);

    // A profile with other counts at the same path must cause a new build.
    lab.run("pgo train --profile shipped --run '{bin} 1 900000' -o app.profdata");
    assert_ne!(build().0, code);

    lab.write(
        "src/main.rs",
        PROGRAM
            .replace("black_box(state ^", "black_box(if black_box(step) == 9 { panic!() } else { state } ^"),
    );
    let output = build().2;
    assert!(
        output.lines().any(|line| line.starts_with("1 stale function") && line.ends_with("app::decode.")),
        "{output}"
    );

    lab.sh(&format!("cp -R '{ROOT}/workloads/sorter' .; cp app.profdata sorter; rm -r .cargo"));
    let output = lab.attempt("pgo build sorter/app.profdata --manifest-path sorter/Cargo.toml");
    assert!(output.status == Some(1) && output.stderr.contains("the compiler ignored"), "{output:?}");
}

#[test]
fn llvm_profdata_of_another_version_is_refused_with_what_to_install() {
    let lab = Lab::new();
    lab.write("bin/llvm-profdata", "#!/bin/sh\n[ $1 = merge ] && echo 'Debian LLVM version 14.0.6'");
    lab.sh(r#"chmod +x bin/*; cp "$(realpath "$(which clang-22)")" bin/clang; ln -s /bin/sh bin/sh"#);
    let mut command =
        lab.callsite("pgo train --build 'clang $CFLAGS -xc -c /dev/null' --run true -o app.profdata");
    let output = command.env("PATH", lab.path("bin")).output().unwrap().into();
    assert_refused(output, 1, "of LLVM 22, and there is only that of LLVM 14. Install the package llvm-22");
}
