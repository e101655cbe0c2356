//! The variants that `callsite.toml` names, each with a command to build it and one to run it.

use super::journal::Journal;
use super::{Built, Launch, Variant, reason_in};
use anyhow::{Context, Result, bail, ensure};
use md5::{Digest, Md5};
use serde::Deserialize;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

pub const FILE: &str = "callsite.toml";
/// Stands for a folder that is the variant's own.
const OWN_FOLDER: &str = "{dir}";
const LARGEST: u64 = 1 << 20;
const EXAMPLE: &str =
    "[[variant]]\nname = \"O2\"\nbuild = \"cc -O2 -o {dir}/app app.c\"\nrun = \"{dir}/app input.txt\"";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    /// For the variants that have none.
    run: Option<String>,
    #[serde(default, alias = "variants")]
    variant: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    #[serde(default)]
    build: String,
    #[serde(default)]
    run: String,
    /// The first program of the project's that `run` names, unless it says.
    binary: Option<String>,
}

pub struct Variants {
    /// The baseline first.
    entries: Vec<Entry>,
    /// Where the commands run.
    project: PathBuf,
    pub folder: PathBuf,
    arguments: Vec<OsString>,
    journal: Journal,
}

fn read(path: &Path) -> Result<Vec<Entry>> {
    let mut text = String::new();
    encoding_rs_io::DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .build(File::open(path)?.take(LARGEST + 1))
        .read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= LARGEST, "it is larger than 1 MiB");
    let Written { run, variant: mut entries } = toml::from_str(&text)?;
    ensure!(
        entries.len() >= 2,
        "it needs two variants or more, the baseline first. One looks like this:\n{EXAMPLE}"
    );
    for index in 0..entries.len() {
        let (earlier, [entry, ..]) = entries.split_at_mut(index) else { continue };
        ensure!(
            earlier.iter().all(|other| other.name != entry.name),
            "two variants are named `{}`",
            entry.name
        );
        if entry.run.trim().is_empty() {
            entry.run = run.clone().with_context(|| format!("the variant `{}` has no `run`", entry.name))?;
        }
    }
    Ok(entries)
}

impl Variants {
    pub fn open(path: &Path, arguments: Vec<OsString>) -> Result<Self> {
        let entries = read(path).with_context(|| format!("cannot use {}", path.display()))?;
        let path = std::path::absolute(path)?;
        let cache = std::env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        let cache = cache
            .or(std::env::home_dir().map(|home| home.join(".cache")))
            .context("set XDG_CACHE_HOME to a folder to build in")?;
        let folder = std::path::absolute(cache)?
            .join("callsite/tune")
            .join(&hex::encode(Md5::digest(path.as_os_str().as_encoded_bytes()))[..12]);
        fs::create_dir_all(&folder).with_context(|| {
            format!("cannot write to {}. XDG_CACHE_HOME names another place", folder.display())
        })?;
        let project = path.parent().unwrap_or(&path).to_owned();
        Ok(Self {
            entries,
            journal: Journal::open(folder.join("finished"), &project)?,
            project,
            folder,
            arguments,
        })
    }

    pub fn names(&self) -> Vec<String> {
        self.entries.iter().map(|entry| entry.name.clone()).collect()
    }

    fn own_folder(&self, index: usize) -> PathBuf {
        self.folder.join(index.to_string())
    }

    fn shell(&self, index: usize, text: &str) -> Command {
        let mut shell = Command::new("sh");
        let text = text.trim_end().replace(OWN_FOLDER, &self.own_folder(index).to_string_lossy());
        shell.current_dir(&self.project).arg("-c").arg(text);
        shell
    }

    /// As `run` spells it, and where that is.
    fn binary(&self, index: usize) -> Option<(String, PathBuf)> {
        let Entry { run, binary, .. } = &self.entries[index];
        let place = |word: &str| {
            path_clean::clean(
                self.project.join(word.replace(OWN_FOLDER, &self.own_folder(index).to_string_lossy())),
            )
        };
        let is_program = |word: &String| {
            let path = place(word);
            word.contains('/')
                && [&self.project, &self.folder].iter().any(|folder| path.starts_with(folder))
                && fs::metadata(path)
                    .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let word = binary.clone().or_else(|| shlex::split(run)?.into_iter().find(is_program))?;
        let path = place(&word);
        Some((word, path))
    }

    fn copy(&self, index: usize) -> Option<PathBuf> {
        Some(self.own_folder(index).join("copy").join(self.binary(index)?.1.file_name()?))
    }

    fn launch(&self, index: usize, run: &str) -> Launch {
        let run =
            if self.arguments.is_empty() { run.to_owned() } else { format!("{} \"$@\"", run.trim_end()) };
        Launch::new(self.shell(index, &run).arg("sh").args(&self.arguments))
    }

    pub fn build(&self, index: usize) -> Variant {
        let (Entry { name, build, run, .. }, folder) = (&self.entries[index], self.own_folder(index));
        let (log, key) =
            (folder.with_extension("log"), format!("{index} {build} {run} {:?}", self.entries[index].binary));
        let build = || {
            let _ = fs::remove_dir_all(&folder);
            fs::create_dir_all(folder.join("copy"))?;
            let (output, started) = (File::create(&log)?, Instant::now());
            let status = self
                .shell(index, build)
                .stdin(Stdio::null())
                .stdout(output.try_clone()?)
                .stderr(output)
                .status()?;
            let seconds = started.elapsed().as_secs_f64();
            ensure!(status.success(), "the build failed ({status})");
            if let Some(((_, binary), copy)) = self.binary(index).zip(self.copy(index)) {
                fs::copy(&binary, copy).with_context(|| format!("the build made no {}", binary.display()))?;
            }
            self.journal.add(&key, seconds).map(|()| seconds)
        };
        let earlier = self.journal.seconds_of(&key);
        let built =
            earlier.map_or_else(build, Ok).map_err(|error| reason_in(&log, &error)).map(|seconds| Built {
                launch: self.launch(index, run),
                bytes: self.copy(index).and_then(|copy| fs::metadata(copy).ok()).map(|file| file.len()),
                seconds,
                is_reused: earlier.is_some(),
            });
        Variant { name: name.clone(), built, settings: Vec::new(), is_trained: false }
    }

    /// Builds often write to one place. A variant whose binary a later one replaced runs from its copy.
    pub fn set_apart(&self, variants: &mut [Variant]) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for (index, (entry, variant)) in self.entries.iter().zip(variants).enumerate() {
            let Ok(built) = &mut variant.built else { continue };
            let Some(((word, binary), copy)) = self.binary(index).zip(self.copy(index)) else {
                let is_twin = |other: &&Entry| {
                    other.run == entry.run && other.build != entry.build && !entry.run.contains(OWN_FOLDER)
                };
                if let Some(other) = self.entries.iter().find(is_twin) {
                    bail!(
                        "`{}` and `{}` run the same command, so both would run the last build. Build each into {OWN_FOLDER}, or name its `binary`",
                        entry.name,
                        other.name
                    );
                }
                if !entry.run.contains(OWN_FOLDER)
                    && self.entries.iter().any(|other| other.build != entry.build)
                {
                    warnings.push(format!("callsite cannot tell whether a build replaced what another runs. Build into {OWN_FOLDER}, or name each `binary`."));
                }
                continue;
            };
            // The build did not leave it, so a later one did.
            ensure!(copy.exists(), "the build of `{}` made no {word}", entry.name);
            let (is_intact, copy) = (
                fs::read(&binary).ok() == Some(fs::read(&copy)?),
                shlex::try_quote(&copy.to_string_lossy())?.into_owned(),
            );
            let is_it = |part: &str| path_clean::clean(part.trim_end()) == path_clean::clean(&word);
            let parts = Vec::from_iter(entry.run.split_inclusive(char::is_whitespace));
            if is_intact {
                let shares = |other: usize| {
                    self.entries[other].build != entry.build
                        && self.binary(other).is_some_and(|(_, path)| path == binary)
                };
                let same = |other: &usize| {
                    self.copy(*other).is_some_and(|copy| fs::read(copy).ok() == fs::read(&binary).ok())
                };
                if let Some(other) = (0..index).filter(|other| shares(*other)).find(same) {
                    warnings.push(format!(
                        "{word} is the same after building `{}` and `{}`. Does the build start from nothing?",
                        self.entries[other].name, entry.name
                    ));
                }
            } else if parts.iter().any(|part| is_it(part)) {
                let run = String::from_iter(parts.into_iter().map(|part| {
                    if is_it(part) { part.replacen(part.trim_end(), &copy, 1) } else { part.to_owned() }
                }));
                built.launch = self.launch(index, &run);
                warnings.push(format!("Several builds write {word}, so each variant runs its own copy. Any other file that they write is the last one's."));
            } else {
                bail!(
                    "a later build replaced {word} of `{}`. Build each variant into {OWN_FOLDER}",
                    entry.name
                );
            }
        }
        warnings.dedup();
        Ok(warnings)
    }
}
