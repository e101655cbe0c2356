//! A folder to build and record in, and ways to read the reports.

use serde::Deserialize;
use serde_json::Value;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

pub const CALLSITE: &str = env!("CARGO_BIN_EXE_callsite");
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A temporary folder with a copy of the workloads and the test programs, in which commands run.
pub struct Lab {
    folder: tempfile::TempDir,
    /// A lock on a file that all tests share. It is exclusive for a test that must run alone.
    _lock: File,
}

impl Lab {
    pub fn new() -> Self {
        Self::with_lock(File::lock_shared)
    }

    /// Waits until no other test is running. This is for a test that needs the user's whole allowance of locked memory.
    pub fn alone() -> Self {
        Self::with_lock(File::lock)
    }

    fn with_lock(lock: fn(&File) -> std::io::Result<()>) -> Self {
        let lock_file = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join("lock")).unwrap();
        lock(&lock_file).unwrap();
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
        let lab = Self { folder, _lock: lock_file };
        lab.sh(&format!("cp -R '{ROOT}'/workloads/*.* '{ROOT}'/tests/programs/* . && chmod -R a+rX ."));
        lab
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).stdin(Stdio::null()).env("CALLSITE", CALLSITE);
        let tools = format!("{ROOT}/target/tools/bin:{}", std::env::var("PATH").unwrap());
        command
            .env("PATH", tools)
            .env("GOTOOLCHAIN", "local")
            .env("CGO_ENABLED", "0")
            .env("GOFLAGS", "-buildvcs=false");
        for name in [
            "COLUMNS",
            "NO_COLOR",
            "CLICOLOR",
            "CLICOLOR_FORCE",
            "CARGO_TARGET_DIR",
            "RUSTFLAGS",
            "DEBUGINFOD_URLS",
        ] {
            command.env_remove(name);
        }
        command
    }

    pub fn sh(&self, script: &str) -> String {
        succeeded(self.command("bash").args(["-ec", script]).output().unwrap()).stdout
    }

    pub fn callsite(&self, arguments: &str) -> Command {
        let mut command = self.command(CALLSITE);
        command.args(shlex::split(arguments).unwrap());
        command
    }

    /// Runs a script as `nobody` if the tests run as root, because root is exempt from the kernel's limits.
    pub fn as_ordinary_user(&self, script: &str) -> Finished {
        self.sh("cp \"$CALLSITE\" callsite-copy && chmod a+rx callsite-copy");
        let mut command = self.command("bash");
        command.args(["-ec", script]).env("CALLSITE", self.path("callsite-copy"));
        without_root(&mut command).output().unwrap().into()
    }

    pub fn attempt(&self, arguments: &str) -> Finished {
        self.callsite(arguments).output().unwrap().into()
    }

    pub fn run(&self, arguments: &str) -> Finished {
        succeeded(self.callsite(arguments).output().unwrap())
    }

    pub fn json(&self, arguments: &str) -> Value {
        parse(&self.run(&format!("{arguments} --json")).stdout)
    }

    /// Lists each stack of the profile from its root down, with its number of samples.
    pub fn stacks(&self) -> Stacks {
        Stacks::parse(&self.run("export --format folded").stdout)
    }

    /// The number of the line that holds `marker`.
    pub fn line(&self, file: &str, marker: &str) -> u64 {
        let text = fs::read_to_string(self.path(file)).unwrap();
        text.lines().position(|line| line.split_whitespace().any(|word| word == marker)).unwrap() as u64 + 1
    }

    /// Waits until the log of a running recording has this many samples.
    pub fn wait_for_samples(&self, samples: u64) {
        wait_until(|| {
            let info = self.attempt("info --json");
            info.status == Some(0) && number(&parse(&info.stdout)["event"]["samples"]) >= samples
        });
    }
}

/// Reports that a check cannot run on this machine. The message bypasses the test runner's capture of output.
///
/// Setting `FAIL_ON_SKIP` makes this a failure, for a machine that is meant to run every check.
pub fn skip(reason: &str) {
    assert!(std::env::var_os("FAIL_ON_SKIP").is_none(), "{reason}");
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr().write_all(format!("skipped in {test}: {reason}\n").as_bytes()).unwrap();
}

/// Finds a profile from another project. These files are an optional extra, kept in a folder beside the checkout.
pub fn public(name: &str) -> Option<PathBuf> {
    let path = Path::new(ROOT).join("../shared/public").join(name);
    if !path.exists() {
        skip(&format!("the optional file {} is not there", path.display()));
    }
    path.canonicalize().ok()
}

#[track_caller]
pub fn assert_refused(output: Finished, status: i32, message: &str) {
    assert!(
        output.status == Some(status) && output.stderr.contains(message) && output.stdout.is_empty(),
        "{output:?}"
    );
    assert_eq!(output.stderr.matches("error:").count(), 1, "{output:?}");
}

/// Makes a command run as `nobody` if the tests run as root.
pub fn without_root(command: &mut Command) -> &mut Command {
    if is_root() { command.uid(65534).gid(65534) } else { command }
}

pub fn is_root() -> bool {
    // SAFETY: geteuid only returns a number.
    unsafe { libc::geteuid() == 0 }
}

/// The exit status and the output of a command.
#[derive(Debug)]
pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

#[track_caller]
pub fn succeeded(output: impl Into<Finished>) -> Finished {
    let output = output.into();
    assert_eq!(output.status, Some(0), "{}\n{}", output.stdout, output.stderr);
    output
}

/// A process that ends with the test, whether that passes or not.
pub struct Background(pub Child);

impl Background {
    pub fn start(command: &mut Command) -> Self {
        // A shell that starts the tests in the background has them ignore Ctrl-C, and children inherit that.
        // SAFETY: `signal` may be called between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            })
        };
        Self(command.process_group(0).stderr(Stdio::piped()).spawn().unwrap())
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: kill takes no memory.
        assert_eq!(unsafe { libc::kill(self.0.id() as i32, signal) }, 0);
    }

    /// Signals the whole process group, as a terminal does for Ctrl-C.
    pub fn signal_group(&self, signal: i32) {
        // SAFETY: killpg takes no memory.
        unsafe { libc::killpg(self.0.id() as i32, signal) };
    }

    pub fn status(&mut self) -> Option<i32> {
        wait_until(|| self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.signal_group(libc::SIGKILL);
        self.0.wait().unwrap();
    }
}

#[track_caller]
pub fn wait_until(mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_done() {
        assert!(started.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(25));
    }
}

pub fn parse(json: &str) -> Value {
    let mut parser = serde_json::Deserializer::from_str(json);
    parser.disable_recursion_limit();
    stacker::grow(256 << 20, || Value::deserialize(&mut parser).unwrap())
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[track_caller]
pub fn real(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

pub fn rows<'a>(report: &'a Value, field: &str) -> &'a [Value] {
    report[field].as_array().unwrap()
}

/// The one row with this name.
#[track_caller]
pub fn function<'a>(top: &'a Value, name: &str) -> &'a Value {
    let named: Vec<_> = rows(top, "functions").iter().filter(|row| row["name"] == name).collect();
    assert_eq!(named.len(), 1, "{name} in {top:#}");
    named[0]
}

/// A cost as a percentage of the report's event.
#[track_caller]
pub fn share(report: &Value, cost: &Value) -> f64 {
    number(cost) as f64 * 100.0 / number(&report["event"]["total"]) as f64
}

/// Finds the module whose path ends in `end`.
#[track_caller]
pub fn module<'a>(info: &'a Value, end: &str) -> &'a Value {
    let found = rows(info, "modules").iter().find(|module| module["path"].as_str().unwrap().ends_with(end));
    found.unwrap_or_else(|| panic!("{end} in {info:#}"))
}

pub fn complete_share(info: &Value) -> f64 {
    number(&info["stacks"]["complete"]) as f64 * 100.0 / number(&info["event"]["samples"]) as f64
}

/// Checks that no row of `lines` is in a library. Start-up code that the linker adds has a row with no file.
#[track_caller]
pub fn assert_own_lines(lines: &Value, workload: &str) {
    let is_own = |file: &str| file.ends_with(workload) || file.ends_with("/truth.h");
    let (named, nameless): (Vec<&Value>, Vec<&Value>) =
        rows(lines, "lines").iter().partition(|row| row["file"].is_string());
    assert!(named.iter().filter_map(|row| row["file"].as_str()).all(is_own), "{lines}");
    assert!(nameless.iter().map(|row| share(lines, &row["cost"])).sum::<f64>() < 2.0, "{lines}");
}

pub fn warnings(report: &Value) -> String {
    rows(report, "warnings").iter().map(|warning| warning.as_str().unwrap()).collect::<Vec<_>>().join("\n")
}

#[derive(Debug)]
pub struct Stacks(pub Vec<(Vec<String>, u64)>);

impl Stacks {
    pub fn parse(folded: &str) -> Self {
        let stack = |line: &str| {
            let (names, samples) = line.rsplit_once(' ').unwrap();
            (names.split(';').map(str::to_owned).collect(), samples.parse().unwrap())
        };
        Self(folded.lines().map(stack).collect())
    }

    pub fn samples(&self, is_counted: impl Fn(&[String]) -> bool) -> u64 {
        self.0.iter().filter(|(names, _)| is_counted(names)).map(|(_, samples)| samples).sum()
    }

    /// The samples of the stacks that have these names in this order, with or without others between.
    pub fn through(&self, wanted: &[&str]) -> u64 {
        self.samples(|names| {
            let mut names = names.iter();
            wanted.iter().all(|wanted| names.any(|name| name == wanted))
        })
    }

    pub fn all(&self) -> u64 {
        self.samples(|_| true)
    }
}
