//! Runs Cargo for a project, and reads the compiler's diagnostics from its output.

use super::runner::{CapturingRunner, wrap_in_runner};
use super::{Overrides, Project, cargo_program, criterion};
use anyhow::{Context, Result, ensure};
use callsite_profile::logging::LogError;
use cargo_config2::TargetTriple;
use cargo_metadata::Message;
use cargo_metadata::diagnostic::Diagnostic;
use std::io::{BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

/// A callback that receives each diagnostic of the compiler, and whether it is about a member of the workspace.
pub type DiagnosticHandler<'a> = &'a mut dyn FnMut(&Diagnostic, bool) -> Result<()>;

impl Project {
    /// Returns the `cargo run`, `cargo test` or `cargo bench` command for the target.
    ///
    /// Add any flags, and then pass it to `build`, which keeps Cargo from really running the target.
    pub fn cargo_command(&self, target_dir: &Path) -> Command {
        let mut cargo = Command::new(cargo_program());
        cargo.args([self.run_subcommand(), "--profile", self.profile_name()]).args(self.cargo_target_flags());
        cargo.arg("--target-dir").arg(target_dir);
        if let Some(Overrides { config, log, .. }) = &self.overrides {
            cargo.args(config.iter().flat_map(|setting| ["--config", setting]));
            cargo.stderr(
                log.try_clone().ok_or_log("duplicate the build log").map_or(Stdio::null(), Stdio::from),
            );
        }
        cargo
    }

    /// Builds the target with a command from `cargo_command`, and returns the command that runs it as Cargo would.
    ///
    /// The result leaves out the `runner` of the user's configuration, which `with_configured_runner` adds. If there
    /// is a handler, it gets the compiler's warnings and errors, and Cargo does not print them.
    pub fn build(&self, mut cargo: Command, mut handler: Option<DiagnosticHandler>) -> Result<Command> {
        let format =
            if handler.is_some() { "json-diagnostic-rendered-ansi" } else { "json-render-diagnostics" };
        cargo.args(["--message-format", format]).stdin(Stdio::null()).stdout(Stdio::piped());
        let (_, triple) = self.config_and_triple()?;
        let runner = CapturingRunner::install(&mut cargo, TargetTriple::from(triple).triple())?;

        let mut child = cargo.spawn().context("cannot run cargo")?;
        let stdout = child.stdout.take().context("cannot read the output of cargo")?;
        for message in Message::parse_stream(BufReader::new(stdout)) {
            if let (Message::CompilerMessage(compiler), Some(handle)) = (message?, &mut handler) {
                handle(&compiler.message, self.is_workspace_member(&compiler.package_id))?;
            }
        }
        ensure!(child.wait()?.success(), "the build failed");

        let mut program = runner.captured_command()?;
        if self.is_benchmark() {
            criterion::set_home(&mut program);
        }
        Ok(program)
    }

    /// Makes a command from `build` start through the `runner` of Cargo's configuration, if there is one.
    pub fn with_configured_runner(&self, command: Command) -> Result<Command> {
        let (config, triple) = self.config_and_triple()?;
        Ok(match config.runner(&triple)? {
            Some(runner) => wrap_in_runner(&command, &runner),
            None => command,
        })
    }

    /// Prints a diagnostic where Cargo would have. A handler calls this for those that it has no use for.
    pub fn print_diagnostic(&self, diagnostic: &Diagnostic) {
        let text = diagnostic.rendered.as_deref().unwrap_or_default();
        match &self.overrides {
            Some(overrides) => {
                (&*overrides.log).write_all(text.as_bytes()).ok_or_log("write to the build log");
            }
            None => anstream::eprint!("{text}"),
        }
    }

    /// Downloads the crates that a build needs. If a download fails, the build will report that.
    pub fn download_dependencies(&self) {
        // `cargo fetch` takes no package or features, and would download the dependencies of all of them.
        let mut cargo = Command::new(cargo_program());
        cargo.arg("tree").args(self.request.package_flags()).args(self.request.dependency_flags());
        cargo.stdin(Stdio::null()).output().ok_or_log("run cargo tree");
    }
}
