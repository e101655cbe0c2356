//! Decides which target of a workspace a request means.

use super::Request;
use anyhow::{Result, bail, ensure};
use cargo_metadata::{Metadata, Package, Target, TargetKind};

/// Returns the kind and name of the target, and completes `request` with what that choice implies.
///
/// For a library, the name is that of its package.
pub fn select(metadata: &Metadata, request: &mut Request) -> Result<(TargetKind, String)> {
    let packages = selected_packages(metadata, request)?;
    let has_target = |kind: TargetKind, name: &str| {
        targets(&packages).any(|target| target.is_kind(kind.clone()) && target.name == name)
    };
    let has_binary = targets(&packages).any(Target::is_bin);
    let (kind, name) = match request.program.clone() {
        Some((TargetKind::Lib, _)) => only_library(&packages)?,
        // `--test NAME` with the name of a binary means the unit tests of that binary.
        Some((TargetKind::Test, name))
            if !has_target(TargetKind::Test, &name) && has_target(TargetKind::Bin, &name) =>
        {
            request.unit_tests = true;
            (TargetKind::Bin, name)
        }
        Some(program) => program,
        None if request.unit_tests && !has_binary && targets(&packages).any(is_library) => {
            only_library(&packages)?
        }
        None => default_binary(&packages)?,
    };
    // `--lib` takes no name, so Cargo needs the package.
    if kind == TargetKind::Lib && request.package.is_none() {
        request.package = Some(name.clone());
    }
    Ok((kind, name))
}

/// Returns the packages in which Cargo looks for the target.
fn selected_packages<'m>(metadata: &'m Metadata, request: &Request) -> Result<Vec<&'m Package>> {
    Ok(match &request.package {
        Some(spec) => {
            let name = spec.split('@').next().unwrap_or(spec);
            let package = metadata.workspace_packages().into_iter().find(|package| package.name == name);
            // If the target is named, `-p` may also be a dependency or a pattern, which Cargo resolves.
            let names_target = request.program.as_ref().is_some_and(|(kind, _)| *kind != TargetKind::Lib);
            ensure!(package.is_some() || names_target, "the workspace has no package `{name}`");
            Vec::from_iter(package)
        }
        None if metadata.workspace_default_members.is_available() => metadata.workspace_default_packages(),
        None => metadata.workspace_packages(),
    })
}

fn targets<'m>(packages: &[&'m Package]) -> impl Iterator<Item = &'m Target> {
    packages.iter().flat_map(|package| &package.targets)
}

/// Libraries come in many kinds, such as `rlib`, `cdylib` and `proc-macro`, so this rules out the other targets.
fn is_library(target: &Target) -> bool {
    !(target.is_bin()
        || target.is_example()
        || target.is_bench()
        || target.is_test()
        || target.is_custom_build())
}

/// Selects the library of the one package that has a library.
fn only_library(packages: &[&Package]) -> Result<(TargetKind, String)> {
    let with_library = packages.iter().filter(|package| package.targets.iter().any(is_library));
    let names: Vec<&str> = with_library.map(|package| package.name.as_str()).collect();
    match names[..] {
        [name] => Ok((TargetKind::Lib, name.to_owned())),
        [] => bail!("the project has no library. For the unit tests of a binary, use --unit-tests"),
        _ => bail!("several packages have a library. Pick one with -p: {}", names.join(", ")),
    }
}

/// Selects the binary that `cargo run` would run. If there is none, the error lists what the user can choose.
fn default_binary(packages: &[&Package]) -> Result<(TargetKind, String)> {
    let defaults: Vec<&String> = packages.iter().filter_map(|package| package.default_run.as_ref()).collect();
    let binaries: Vec<&String> =
        targets(packages).filter(|target| target.is_bin()).map(|target| &target.name).collect();
    if let ([name], _) | (_, [name]) = (&defaults[..], &binaries[..]) {
        return Ok((TargetKind::Bin, (*name).clone()));
    }
    let mut choices = String::new();
    for kind in [TargetKind::Bin, TargetKind::Example, TargetKind::Bench, TargetKind::Test] {
        for target in targets(packages).filter(|target| target.is_kind(kind.clone())) {
            choices += &format!("\n  --{kind} {}", target.name);
        }
    }
    if targets(packages).any(is_library) {
        choices += "\n  --lib";
    }
    ensure!(!choices.is_empty(), "the project has no binary, example, benchmark or test to run");
    bail!("the project has {} binaries. Pick what to run:{choices}", binaries.len())
}
