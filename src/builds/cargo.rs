//! Building one target of a Cargo project as it is released, but with debug information.

use super::{cargo_profile, cargo_wrapper};
use crate::binary::Elf;
use crate::remarks::is_rustc_remark;
use anyhow::{Context, Result, anyhow, bail, ensure};
use cargo_metadata::{Artifact, Message, Metadata, MetadataCommand, Package, TargetKind};
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

#[derive(Debug, Default)]
pub struct Request {
    pub manifest_path: Option<PathBuf>,
    pub package: Option<String>,
    pub profile: Option<String>,
    /// The project's one binary, if `None`.
    pub target: Option<(TargetKind, String)>,
    /// For `cargo build`, as they are.
    pub flags: Vec<String>,
    pub remarks: bool,
}

/// Builds the target, and returns the command that runs it as Cargo would, and the file of
/// remarks if those were asked for.
pub fn build(request: &Request) -> Result<(Command, Option<PathBuf>)> {
    let metadata = metadata(request)?;
    let mut flags = Vec::from_iter(request.remarks.then_some(cargo_wrapper::REMARKS));
    let built = build_with(request, &metadata, &flags)?;
    let program = Path::new(built.0.get_program());
    if Elf::open(program, program).is_ok_and(|elf| !elf.has(".debug_info")) {
        flags.push(cargo_wrapper::DEBUG_INFORMATION);
        return build_with(request, &metadata, &flags);
    }
    Ok(built)
}

fn build_with(
    request: &Request,
    metadata: &Metadata,
    rustc_flags: &[&str],
) -> Result<(Command, Option<PathBuf>)> {
    let (kind, name) = request.target.clone().map_or_else(|| default_binary(metadata, request), Ok)?;
    let profile =
        request.profile.as_deref().unwrap_or(if kind == TargetKind::Bench { "bench" } else { "release" });
    // Apart from the ordinary build, whose binaries this one would otherwise replace.
    let target_dir = metadata.target_directory.join("callsite");

    let mut cargo = Command::new(cargo_program());
    cargo.args(["build", "--profile", profile, "--target-dir", target_dir.as_str()]);
    cargo.args([format!("--{kind}"), name.clone()]).args(&request.flags);
    cargo.args(request.package.iter().flat_map(|package| ["--package", package]));
    cargo.args(request.manifest_path.iter().flat_map(|path| [Path::new("--manifest-path"), path]));
    let manifest = std::fs::read_to_string(metadata.workspace_root.join("Cargo.toml"))?;
    for setting in cargo_profile::with_debug_information(profile, &manifest) {
        cargo.arg("--config").arg(setting);
    }

    if !rustc_flags.is_empty() {
        cargo_wrapper::add_flags(&mut cargo, target_dir.as_std_path(), rustc_flags)?;
    }
    let path = PathBuf::from(target_dir.join("remarks.txt"));
    let mut remarks =
        request.remarks.then(|| File::create(&path).map(|file| (path, BufWriter::new(file)))).transpose()?;
    // Remarks come among the warnings and errors, which Cargo then leaves to callsite to show.
    cargo.args([
        "--message-format",
        if request.remarks { "json-diagnostic-rendered-ansi" } else { "json-render-diagnostics" },
    ]);

    if request.remarks {
        cargo.stderr(Stdio::piped()).arg("--color=always");
    }
    let mut child = cargo.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().context("cannot run cargo")?;
    let printed = child.stderr.take().map(|said| std::thread::spawn(|| remarks_among(said)));
    let (mut built, mut libraries) = (Vec::<Artifact>::new(), Vec::<PathBuf>::new());
    for message in child.stdout.take().into_iter().flat_map(|out| Message::parse_stream(BufReader::new(out)))
    {
        match message? {
            Message::CompilerArtifact(artifact)
                if artifact.target.name == name && artifact.target.is_kind(kind.clone()) =>
            {
                built.extend(artifact.executable.is_some().then_some(artifact));
            }
            Message::BuildScriptExecuted(script) => {
                let paths = script.linked_paths.iter().filter_map(|path| path.as_str().rsplit('=').next());
                libraries
                    .extend(paths.filter(|path| path.starts_with(target_dir.as_str())).map(PathBuf::from));
            }
            Message::CompilerMessage(said) => match &mut remarks {
                Some((_, file)) if is_rustc_remark(&said.message.message) => {
                    writeln!(file, "{}", said.message.message)?
                }
                // The others are remarks that have no line.
                _ if said.message.level == cargo_metadata::diagnostic::DiagnosticLevel::Note => {}
                _ => write!(anstream::stderr(), "{}", said.message.rendered.unwrap_or_default())?,
            },
            _ => {}
        }
    }
    let printed = printed.and_then(|thread| thread.join().ok()).unwrap_or_default();
    let finish = |(path, mut file): (PathBuf, BufWriter<File>)| {
        write!(file, "{printed}").and(file.flush()).map(|()| path)
    };
    let remarks = remarks.map(finish).transpose()?;
    ensure!(child.wait()?.success(), "the build failed, so nothing was recorded");
    match &built[..] {
        [artifact] => command(
            artifact,
            &kind,
            metadata.packages.iter().find(|package| package.id == artifact.package_id),
            libraries,
        )
        .map(|command| (command, remarks)),
        [] => bail!("the {kind} `{name}` is not a program that can be run"),
        _ => bail!("several packages have a {kind} `{name}`. Pick one with -p"),
    }
}

/// Keeps the remarks that LLVM printed, and passes the rest on. Its threads can write into each other's lines.
fn remarks_among(said: impl Read) -> String {
    let mut remarks = String::new();
    for line in BufReader::new(said).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        match line.matches("remark: ").count() {
            1 if line.starts_with("remark: ") => remarks.extend([&line, "\n"]),
            0 if line.contains('\x1b') || !line.contains("vectoriz") => anstream::eprintln!("{line}"),
            _ => {}
        }
    }
    remarks
}

fn cargo_program() -> OsString {
    std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into())
}

fn metadata(request: &Request) -> Result<Metadata> {
    let mut command = MetadataCommand::new();
    command.cargo_path(cargo_program()).no_deps();
    if let Some(path) = &request.manifest_path {
        command.manifest_path(path);
    }
    command.exec().map_err(|error| match error {
        cargo_metadata::Error::CargoMetadata { stderr } => anyhow!(
            "Cargo cannot read the project: {}\nRun this in a Cargo project, or name one with --manifest-path",
            stderr.trim().trim_start_matches("error: ")
        ),
        cargo_metadata::Error::Io(error) => anyhow!("cannot run cargo ({error}). Install Rust, or use `callsite record`"),
        error => error.into(),
    })
}

/// The one that `cargo run` would pick.
fn default_binary(metadata: &Metadata, request: &Request) -> Result<(TargetKind, String)> {
    let packages: Vec<&Package> = match &request.package {
        Some(spec) => {
            let name = spec.split('@').next().unwrap_or(spec);
            let package = metadata.workspace_packages().into_iter().find(|package| package.name == name);
            vec![package.with_context(|| format!("the workspace has no package `{name}`"))?]
        }
        None if metadata.workspace_default_members.is_available() => metadata.workspace_default_packages(),
        None => metadata.workspace_packages(),
    };
    let targets = || packages.iter().flat_map(|package| &package.targets);
    let defaults: Vec<&String> = packages.iter().filter_map(|package| package.default_run.as_ref()).collect();
    let binaries: Vec<&String> =
        targets().filter(|target| target.is_bin()).map(|target| &target.name).collect();
    if let ([name], _) | (_, [name]) = (&defaults[..], &binaries[..]) {
        return Ok((TargetKind::Bin, (*name).clone()));
    }
    let kinds = [TargetKind::Bin, TargetKind::Example, TargetKind::Bench, TargetKind::Test];
    let of_kind = |kind: TargetKind| {
        let flag = format!("\n  --{kind} ");
        targets()
            .filter(move |target| target.is_kind(kind.clone()))
            .map(move |target| format!("{flag}{}", target.name))
    };
    match String::from_iter(kinds.into_iter().flat_map(of_kind)) {
        choices if choices.is_empty() => {
            bail!("the project has no binary, example, benchmark or test to run")
        }
        choices => bail!("the project has {} binaries. Pick what to run:{choices}", binaries.len()),
    }
}

fn command(
    artifact: &Artifact,
    kind: &TargetKind,
    package: Option<&Package>,
    mut libraries: Vec<PathBuf>,
) -> Result<Command> {
    let executable = artifact.executable.as_ref().context("Cargo built no program")?;
    let folder = artifact.manifest_path.parent().unwrap_or(&artifact.manifest_path);
    let mut command = Command::new(executable);
    if matches!(kind, TargetKind::Test | TargetKind::Bench) {
        command.current_dir(folder).args((*kind == TargetKind::Bench).then_some("--bench"));
    }
    command.env("CARGO_MANIFEST_DIR", folder).env("CARGO_MANIFEST_PATH", &artifact.manifest_path);
    if let Some(package) = package {
        command
            .env("CARGO_PKG_NAME", package.name.as_str())
            .env("CARGO_PKG_VERSION", package.version.to_string());
    }
    // Where a `dylib` crate is, and the standard library for one that is linked dynamically.
    let folders = executable.ancestors().skip(1).take(2).map(|folder| PathBuf::from(folder.join("deps")));
    libraries.extend(folders.filter(|folder| folder.is_dir()).chain(standard_library_folder()));
    libraries.extend(std::env::var_os("LD_LIBRARY_PATH").iter().flat_map(std::env::split_paths));
    command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries)?);
    Ok(command)
}

fn standard_library_folder() -> Option<PathBuf> {
    let rustc = std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    let said = Command::new(rustc).args(["--print", "target-libdir"]).output().ok()?;
    said.status.success().then(|| String::from_utf8_lossy(&said.stdout).trim_end().into())
}
