//! Building one target of a Cargo project, apart from the user's own build.

use super::cargo_runner::{Runner, through_users_runner};
use anyhow::{Context, Result, anyhow, bail, ensure};
use cargo_config2::{Config, TargetTriple};
use cargo_metadata::diagnostic::Diagnostic;
use cargo_metadata::{Message, Metadata, MetadataCommand, Package, TargetKind};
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
    /// The project's one binary, if `None`. A library stands for its unit tests.
    pub program: Option<(TargetKind, String)>,
    /// Whether to run the unit tests of that binary, and not the binary itself.
    pub unit_tests: bool,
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
    pub fn open(mut request: Request) -> Result<Self> {
        let metadata = metadata(&request)?;
        let packages = selected_packages(&metadata, &request)?;
        let has = |kind: TargetKind, name: &str| {
            let mut targets = packages.iter().flat_map(|package| &package.targets);
            targets.any(|target| target.is_kind(kind.clone()) && target.name == name)
        };
        let (kind, name) = match request.program.clone() {
            Some((TargetKind::Lib, _)) => only_library(&packages)?,
            Some((TargetKind::Test, name))
                if !has(TargetKind::Test, &name) && has(TargetKind::Bin, &name) =>
            {
                request.unit_tests = true;
                (TargetKind::Bin, name)
            }
            Some(program) => program,
            None => default_binary(&packages)?,
        };
        if kind == TargetKind::Lib {
            request.package.get_or_insert(name.clone());
        }
        Ok(Self { metadata, request, kind, name, variant: None })
    }

    pub fn is_benchmark(&self) -> bool {
        self.kind == TargetKind::Bench
    }

    /// Cargo's command that runs the target.
    fn subcommand(&self) -> &'static str {
        match self.kind {
            TargetKind::Bench => "bench",
            TargetKind::Test | TargetKind::Lib => "test",
            _ if self.request.unit_tests => "test",
            _ => "run",
        }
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
        let is_unit_test = self.kind == TargetKind::Lib || self.request.unit_tests;
        let command: &[&str] = if is_unit_test { &["test", "--no-run"] } else { &["build"] };
        let mut words =
            Vec::from_iter([command, &["--profile", self.profile()]].concat().into_iter().map(str::to_owned));
        words.extend(self.target_flags());
        words
    }

    /// callsite's flags that pick the program, whatever the Cargo profile.
    pub fn choices(&self) -> Vec<String> {
        let mut words = self.target_flags();
        words.extend(self.request.unit_tests.then(|| "--unit-tests".to_owned()));
        words
    }

    /// Cargo's flags that pick the target.
    fn target_flags(&self) -> Vec<String> {
        let mut words = self.request.package_flags();
        words.push(format!("--{}", self.kind));
        words.extend((self.kind != TargetKind::Lib).then(|| self.name.clone()));
        words.extend(self.request.dependency_flags());
        words
    }

    /// The command to give to `build`, which keeps it from running the target.
    pub fn cargo(&self, target_dir: &Path) -> Command {
        let mut cargo = Command::new(cargo_program());
        cargo.args([self.subcommand(), "--profile", self.profile()]).args(self.target_flags());
        cargo.arg("--target-dir").arg(target_dir);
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

    /// Runs what `cargo` gave, and returns the command that runs the target as Cargo would, but for the user's
    /// `runner`. With a listener, Cargo shows no warning or error of the compiler.
    pub fn build(&self, mut cargo: Command, mut listener: Option<Listener>) -> Result<Command> {
        let (_, triple) = self.configuration()?;
        let runner = Runner::install(&mut cargo, TargetTriple::from(triple).triple())?;
        let format =
            if listener.is_some() { "json-diagnostic-rendered-ansi" } else { "json-render-diagnostics" };
        cargo.args(["--message-format", format]).stdin(Stdio::null()).stdout(Stdio::piped());
        let mut child = cargo.spawn().context("cannot run cargo")?;
        for message in
            child.stdout.take().into_iter().flat_map(|out| Message::parse_stream(BufReader::new(out)))
        {
            if let (Message::CompilerMessage(said), Some(listen)) = (message?, &mut listener) {
                listen(&said.message, self.metadata.workspace_members.contains(&said.package_id))?;
            }
        }
        ensure!(child.wait()?.success(), "the build failed");
        runner.command()
    }

    /// What `build` gave, started through the `runner` of Cargo's configuration if it has one.
    pub fn with_runner(&self, command: Command) -> Result<Command> {
        let (config, triple) = self.configuration()?;
        Ok(through_users_runner(command, config.runner(&triple)?))
    }

    /// Cargo's configuration, and the target that it builds for.
    pub(super) fn configuration(&self) -> Result<(Config, String)> {
        let config = Config::load().context("cannot read Cargo's configuration")?;
        let triple = match &config.build_target_for_cli(&self.request.triple)?[..] {
            [triple] if triple != "host-tuple" => triple.clone(),
            [] | [_] => config.host_triple()?.to_owned(),
            _ => bail!("Cargo's configuration names several targets. Pick one with --target"),
        };
        Ok((config, triple))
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

/// The packages in which Cargo looks for the target.
fn selected_packages<'m>(metadata: &'m Metadata, request: &Request) -> Result<Vec<&'m Package>> {
    Ok(match &request.package {
        Some(spec) => {
            let name = spec.split('@').next().unwrap_or(spec);
            let package = metadata.workspace_packages().into_iter().find(|package| package.name == name);
            // With a target's name to go by, Cargo also takes a dependency, or a pattern.
            let is_named = request.program.as_ref().is_some_and(|(kind, _)| *kind != TargetKind::Lib);
            ensure!(package.is_some() || is_named, "the workspace has no package `{name}`");
            Vec::from_iter(package)
        }
        None if metadata.workspace_default_members.is_available() => metadata.workspace_default_packages(),
        None => metadata.workspace_packages(),
    })
}

fn has_library(package: &Package) -> bool {
    let is_program = |target: &cargo_metadata::Target| {
        target.is_bin()
            || target.is_example()
            || target.is_bench()
            || target.is_test()
            || target.is_custom_build()
    };
    !package.targets.iter().all(is_program)
}

/// With the name of its package.
fn only_library(packages: &[&Package]) -> Result<(TargetKind, String)> {
    match Vec::from_iter(
        packages.iter().filter(|package| has_library(package)).map(|package| package.name.as_str()),
    )[..]
    {
        [name] => Ok((TargetKind::Lib, name.to_owned())),
        [] => bail!("the project has no library. For the unit tests of a binary, use --unit-tests"),
        ref names => bail!("several packages have a library. Pick one with -p: {}", names.join(", ")),
    }
}

/// The one that `cargo run` would pick.
fn default_binary(packages: &[&Package]) -> Result<(TargetKind, String)> {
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
    let library = packages.iter().any(|package| has_library(package)).then(|| "\n  --lib".to_owned());
    match String::from_iter(kinds.into_iter().flat_map(of_kind).chain(library)) {
        choices if choices.is_empty() => {
            bail!("the project has no binary, example, benchmark or test to run")
        }
        choices => bail!("the project has {} binaries. Pick what to run:{choices}", binaries.len()),
    }
}
