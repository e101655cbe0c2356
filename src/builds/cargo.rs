//! Building one target of a Cargo project, apart from the user's own build.

use super::said::said_by;
use anyhow::{Context, Result, anyhow, bail, ensure};
use cargo_metadata::diagnostic::Diagnostic;
use cargo_metadata::{Artifact, Message, Metadata, MetadataCommand, Package, TargetKind};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

/// What the user asked to have built.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    #[serde(skip)]
    pub manifest_path: Option<PathBuf>,
    pub package: Option<String>,
    pub profile: Option<String>,
    /// The project's one binary, if `None`.
    pub program: Option<(TargetKind, String)>,
    pub triple: Option<String>,
    pub features: Vec<String>,
    pub all_features: bool,
    pub no_default_features: bool,
    /// Flags of `cargo build` that have no bearing on the code.
    #[serde(skip)]
    pub switches: Vec<&'static str>,
}

impl Request {
    fn package_flags(&self) -> Vec<String> {
        valued("--package", self.package.clone())
    }

    pub fn manifest_flags(&self) -> Vec<String> {
        valued("--manifest-path", self.manifest_path.as_ref().map(|path| path.display().to_string()))
    }

    /// The flags that decide which crates a package needs, and how they are got.
    fn dependency_flags(&self) -> Vec<String> {
        let mut words = valued("--target", self.triple.clone());
        words.extend(valued("--features", Some(self.features.join(",")).filter(|list| !list.is_empty())));
        words.extend(self.manifest_flags());
        words.extend(self.switches.iter().map(|switch| switch.to_string()));
        words.extend(self.all_features.then(|| "--all-features".to_owned()));
        words.extend(self.no_default_features.then(|| "--no-default-features".to_owned()));
        words
    }
}

/// The flag and its value, if it has one.
fn valued(flag: &str, value: Option<String>) -> Vec<String> {
    value.map_or_else(Vec::new, |value| vec![flag.to_owned(), value])
}

#[derive(Clone)]
pub struct Project {
    metadata: Metadata,
    pub request: Request,
    kind: TargetKind,
    name: String,
    /// Is built in place of the project's own settings.
    pub variant: Option<Variant>,
}

#[derive(Clone)]
pub struct Variant {
    pub folder: PathBuf,
    /// For `--config`.
    pub settings: Vec<String>,
    /// Takes what Cargo says.
    pub log: Arc<File>,
}

/// Is given each message of the compiler, and whether it is about a member of the workspace.
pub type Listener<'a> = &'a mut dyn FnMut(&Diagnostic, bool) -> Result<()>;

impl Project {
    pub fn open(request: Request) -> Result<Self> {
        let metadata = metadata(&request)?;
        let (kind, name) = request.program.clone().map_or_else(|| default_binary(&metadata, &request), Ok)?;
        Ok(Self { metadata, request, kind, name, variant: None })
    }

    pub fn profile(&self) -> &str {
        self.request.profile.as_deref().unwrap_or(self.default_profile())
    }

    pub fn default_profile(&self) -> &'static str {
        if self.kind == TargetKind::Bench { "bench" } else { "release" }
    }

    pub fn program(&self) -> (TargetKind, String) {
        (self.kind.clone(), self.name.clone())
    }

    /// The text of the workspace's `Cargo.toml`.
    pub fn manifest(&self) -> Result<String> {
        Ok(std::fs::read_to_string(self.metadata.workspace_root.join("Cargo.toml"))?)
    }

    /// Where callsite builds, since it would otherwise replace the binaries of the ordinary build.
    pub fn folder(&self) -> PathBuf {
        self.variant.as_ref().map_or_else(
            || self.metadata.target_directory.join("callsite").into(),
            |variant| variant.folder.clone(),
        )
    }

    /// What follows `cargo` in a command that builds the target.
    pub fn arguments(&self) -> Vec<String> {
        let mut words = ["build", "--profile", self.profile()].map(str::to_owned).to_vec();
        words.extend(self.choices());
        words
    }

    /// The flags that pick the program, whatever the Cargo profile.
    pub fn choices(&self) -> Vec<String> {
        let mut words = self.request.package_flags();
        words.extend([format!("--{}", self.kind), self.name.clone()]);
        words.extend(self.request.dependency_flags());
        words
    }

    pub fn cargo(&self, target_dir: &Path) -> Command {
        let mut cargo = Command::new(cargo_program());
        cargo.args(self.arguments()).arg("--target-dir").arg(target_dir);
        if let Some(Variant { settings, log, .. }) = &self.variant {
            cargo.args(settings.iter().flat_map(|setting| ["--config", setting]));
            cargo.stderr(log.try_clone().map_or(Stdio::null(), Stdio::from));
        }
        cargo
    }

    /// Downloads what a build would. If that fails, the build says why.
    pub fn fetch(&self) {
        // `cargo fetch` takes no package or features, and would download for all of them.
        let mut cargo = Command::new(cargo_program());
        cargo.arg("tree").args(self.request.package_flags()).args(self.request.dependency_flags());
        let _ = cargo.stdin(Stdio::null()).output();
    }

    /// Shows a compiler's message as Cargo would, for a listener that has no use for it.
    pub fn show(&self, message: &Diagnostic) {
        let text = message.rendered.as_deref().unwrap_or_default();
        match &self.variant {
            Some(variant) => drop((&*variant.log).write_all(text.as_bytes())),
            None => anstream::eprint!("{text}"),
        }
    }

    /// Runs what `cargo` gave, and returns the command that runs the target as Cargo would. With a
    /// listener, Cargo shows no warning or error of the compiler.
    pub fn build(&self, mut cargo: Command, mut listener: Option<Listener>) -> Result<Command> {
        let Self { metadata, kind, name, .. } = self;
        let format =
            if listener.is_some() { "json-diagnostic-rendered-ansi" } else { "json-render-diagnostics" };
        cargo.args(["--message-format", format]).stdin(Stdio::null()).stdout(Stdio::piped());
        let mut child = cargo.spawn().context("cannot run cargo")?;
        let (mut built, mut libraries) = (Vec::<Artifact>::new(), Vec::<PathBuf>::new());
        for message in
            child.stdout.take().into_iter().flat_map(|out| Message::parse_stream(BufReader::new(out)))
        {
            match message? {
                Message::CompilerArtifact(artifact)
                    if artifact.target.name == *name && artifact.target.is_kind(kind.clone()) =>
                {
                    built.extend(artifact.executable.is_some().then_some(artifact));
                }
                Message::BuildScriptExecuted(script) => {
                    let paths =
                        script.linked_paths.iter().filter_map(|path| path.as_str().rsplit('=').next());
                    libraries.extend(paths.map(PathBuf::from).filter(|path| path.starts_with(self.folder())));
                }
                Message::CompilerMessage(said) => {
                    if let Some(listen) = &mut listener {
                        listen(&said.message, metadata.workspace_members.contains(&said.package_id))?;
                    }
                }
                _ => {}
            }
        }
        ensure!(child.wait()?.success(), "the build failed");
        match &built[..] {
            [artifact] => {
                let package = metadata.packages.iter().find(|package| package.id == artifact.package_id);
                command_for(artifact, kind, package, libraries)
            }
            [] => bail!("the {kind} `{name}` is not a program that can be run"),
            _ => bail!("several packages have a {kind} `{name}`. Pick one with -p"),
        }
    }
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

/// With the folder and the variables that Cargo would run it with.
fn command_for(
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
    let folder = said_by(rustc, &["--print", "target-libdir"]);
    (!folder.is_empty()).then(|| folder.into())
}
