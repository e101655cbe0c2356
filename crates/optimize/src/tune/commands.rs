//! Builds the variants that `callsite.toml` describes, each with one shell command to build it and one to run it.

use super::config;
use super::config::VariantConfig;
use super::journal::Journal;
use super::{Build, Launch, Variant, describe_build_failure};
use crate::builds::cache;
use anyhow::{Context, Result, bail, ensure};
use callsite_profile::logging::LogError;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

/// In a variant's commands, this stands for a folder that belongs to that variant alone.
const DIR_PLACEHOLDER: &str = "{dir}";
/// The subfolder of a variant's folder that holds the copy of its binary.
const COPY_FOLDER: &str = "copy";
/// The bits of a file mode that allow anyone to execute it.
const EXECUTE_BITS: u32 = 0o111;

/// The program that a variant runs.
struct Binary {
    /// The path as the user wrote it in `callsite.toml`.
    as_written: String,
    path: PathBuf,
    /// A copy that is made right after the variant's build, in case a later build replaces the file.
    copy: PathBuf,
}

pub struct CommandVariants {
    /// The variants, the baseline first.
    configs: Vec<VariantConfig>,
    /// The folder of `callsite.toml`, in which the commands run.
    project: PathBuf,
    /// The folder that holds the folders and logs of all variants.
    pub folder: PathBuf,
    /// The arguments to append to each `run` command.
    arguments: Vec<OsString>,
    journal: Journal,
}

impl CommandVariants {
    /// Reads the variants from the configuration file at `path`.
    pub fn open(path: &Path, arguments: Vec<OsString>) -> Result<Self> {
        let configs = config::read(path).with_context(|| format!("cannot use {}", path.display()))?;
        let path = std::path::absolute(path)?;
        let folder = cache::create_folder("tune", &path)?;
        let project = path.parent().unwrap_or(&path).to_owned();
        let journal = Journal::open(folder.join("finished"), &project)?;
        Ok(Self { configs, project, folder, arguments, journal })
    }

    pub fn names(&self) -> Vec<String> {
        self.configs.iter().map(|config| config.name.clone()).collect()
    }

    fn variant_folder(&self, index: usize) -> PathBuf {
        self.folder.join(index.to_string())
    }

    fn expand_placeholder(&self, index: usize, text: &str) -> String {
        text.replace(DIR_PLACEHOLDER, &self.variant_folder(index).to_string_lossy())
    }

    /// Returns the command that runs `text` in a shell, for the variant at `index`.
    fn shell_command(&self, index: usize, text: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.current_dir(&self.project).arg("-c").arg(self.expand_placeholder(index, text.trim_end()));
        shell
    }

    /// Finds a variant's binary. Unless `binary` names it, it is the first executable of the project that `run` names.
    fn binary(&self, index: usize) -> Option<Binary> {
        let VariantConfig { run, binary, .. } = &self.configs[index];
        let resolve = |word: &str| path_clean::clean(self.project.join(self.expand_placeholder(index, word)));
        let is_project_executable = |word: &String| {
            let path = resolve(word);
            word.contains('/')
                && (path.starts_with(&self.project) || path.starts_with(&self.folder))
                && fs::metadata(path)
                    .is_ok_and(|file| file.is_file() && file.permissions().mode() & EXECUTE_BITS != 0)
        };
        let as_written = match binary {
            Some(binary) => binary.clone(),
            None => shlex::split(run)?.into_iter().find(is_project_executable)?,
        };
        let path = resolve(&as_written);
        let copy = self.variant_folder(index).join(COPY_FOLDER).join(path.file_name()?);
        Some(Binary { as_written, path, copy })
    }

    /// Returns the launch of the shell command `run`, with the user's arguments appended.
    fn launch(&self, index: usize, run: &str) -> Launch {
        let run =
            if self.arguments.is_empty() { run.to_owned() } else { format!("{} \"$@\"", run.trim_end()) };
        // The first word after the script becomes `$0`.
        Launch::new(self.shell_command(index, &run).arg("sh").args(&self.arguments))
    }

    pub fn build(&self, index: usize) -> Variant {
        let log = self.variant_folder(index).with_extension("log");
        let build = self.build_or_reuse(index, &log).map_err(|error| describe_build_failure(&log, &error));
        Variant { name: self.configs[index].name.clone(), build, manifest_lines: Vec::new(), pgo: None }
    }

    /// Builds a variant, unless the journal shows that an interrupted `tune` has already done so.
    fn build_or_reuse(&self, index: usize, log: &Path) -> Result<Build> {
        let VariantConfig { build, run, binary, .. } = &self.configs[index];
        let key = format!("{index} {build} {run} {binary:?}");
        let (seconds, is_reused) = match self.journal.build_seconds(&key) {
            Some(seconds) => (seconds, true),
            None => {
                let seconds = self.run_build_command(index, log)?;
                self.journal.add(&key, seconds)?;
                (seconds, false)
            }
        };
        let copy =
            self.binary(index).and_then(|binary| fs::metadata(binary.copy).ok_or_log("find a binary's size"));
        Ok(Build { launch: self.launch(index, run), bytes: copy.map(|copy| copy.len()), seconds, is_reused })
    }

    /// Empties the variant's folder, runs its build command, and copies its binary. Returns the seconds it took.
    fn run_build_command(&self, index: usize, log: &Path) -> Result<f64> {
        let folder = self.variant_folder(index);
        if folder.exists() {
            fs::remove_dir_all(&folder).ok_or_log(format_args!("remove {}", folder.display()));
        }
        fs::create_dir_all(folder.join(COPY_FOLDER))?;
        let output = File::create(log)?;
        let mut shell = self.shell_command(index, &self.configs[index].build);
        let started = Instant::now();
        let status = shell.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).status()?;
        let seconds = started.elapsed().as_secs_f64();
        ensure!(status.success(), "the build failed ({status})");
        if let Some(Binary { path, copy, .. }) = self.binary(index) {
            fs::copy(&path, copy).with_context(|| format!("the build made no {}", path.display()))?;
        }
        Ok(seconds)
    }

    /// Makes each variant whose binary a later build replaced run its copy instead, and returns warnings.
    ///
    /// Builds often write to the same path. Call this after the last of them.
    pub fn redirect_to_copies(&self, variants: &mut [Variant]) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for (index, (config, variant)) in self.configs.iter().zip(variants).enumerate() {
            let Ok(build) = &mut variant.build else { continue };
            let Some(Binary { as_written, path, copy }) = self.binary(index) else {
                warnings.extend(self.check_unknown_binary(config)?);
                continue;
            };
            // If there is no copy, the binary exists only because a later build made it.
            ensure!(copy.exists(), "the build of `{}` made no {as_written}", config.name);
            let bytes = fs::read(&copy)?;
            let is_intact = fs::read(&path).is_ok_and(|current| current == bytes);
            if is_intact {
                if let Some(other) = self.earlier_with_same_binary(index, &path, &bytes) {
                    warnings.push(format!(
                        "{as_written} is the same after building `{}` and `{}`. Check that each `build` command builds from clean.",
                        other.name, config.name
                    ));
                }
                continue;
            }
            let Some(run) =
                replace_path(&config.run, &as_written, &shlex::try_quote(&copy.to_string_lossy())?)
            else {
                bail!(
                    "a later build replaced {as_written} of `{}`. Build each variant into {DIR_PLACEHOLDER}",
                    config.name
                );
            };
            build.launch = self.launch(index, &run);
            warnings.push(format!(
                "Several builds write {as_written}, so each variant runs its own copy. Any other file that they all write comes from the last build. Build into {DIR_PLACEHOLDER} to avoid that."
            ));
        }
        warnings.dedup();
        Ok(warnings)
    }

    /// Checks a variant whose binary callsite cannot identify.
    ///
    /// It fails if another build certainly replaces what the variant runs, and returns a warning if one might.
    fn check_unknown_binary(&self, config: &VariantConfig) -> Result<Option<String>> {
        let other_builds: Vec<_> = self.configs.iter().filter(|other| other.build != config.build).collect();
        if config.run.contains(DIR_PLACEHOLDER) || other_builds.is_empty() {
            return Ok(None);
        }
        if let Some(other) = other_builds.iter().find(|other| other.run == config.run) {
            bail!(
                "`{}` and `{}` run the same command, so both would run the last build. Build each into {DIR_PLACEHOLDER}, or name its `binary`",
                config.name,
                other.name
            );
        }
        Ok(Some(format!(
            "callsite cannot tell whether one variant's build replaced what another runs. Build into {DIR_PLACEHOLDER}, or name each `binary`."
        )))
    }

    /// Finds an earlier variant with a different build command that also left these bytes at this path.
    fn earlier_with_same_binary(&self, index: usize, path: &Path, bytes: &[u8]) -> Option<&VariantConfig> {
        for (other_index, other) in self.configs[..index].iter().enumerate() {
            if other.build != self.configs[index].build
                && let Some(binary) = self.binary(other_index)
                && binary.path == path
                && fs::read(binary.copy).is_ok_and(|copy| copy == bytes)
            {
                return Some(other);
            }
        }
        None
    }
}

/// Replaces each word of `command` that names the same file as `path`. Returns `None` if there is no such word.
fn replace_path(command: &str, path: &str, replacement: &str) -> Option<String> {
    let (mut result, mut is_found) = (String::new(), false);
    for piece in command.split_inclusive(char::is_whitespace) {
        let (word, whitespace) = piece.split_at(piece.trim_end().len());
        if path_clean::clean(word) == path_clean::clean(path) {
            result.extend([replacement, whitespace]);
            is_found = true;
        } else {
            result += piece;
        }
    }
    is_found.then_some(result)
}

#[test]
fn a_copy_takes_the_place_of_whole_words_only() {
    assert_eq!(replace_path("env A=1 ./app  app.txt", "app", "/copy").unwrap(), "env A=1 /copy  app.txt");
    assert_eq!(replace_path("./run.sh", "app", "/copy"), None);
}
