//! The variants that `callsite.toml` names, each with a command to build it and one to run it.

use super::config;
use super::config::Entry;
use super::journal::Journal;
use super::{Built, Launch, Variant, reason_in};
use anyhow::{Context, Result, bail, ensure};
use md5::{Digest, Md5};
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

/// Stands for a folder that is the variant's own.
const OWN_FOLDER: &str = "{dir}";

/// The program that a variant runs.
struct Binary {
    /// As `run` spells it.
    word: String,
    path: PathBuf,
    /// Where it is kept as its own build left it.
    copy: PathBuf,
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

/// A folder outside the project, named after the path of its file.
fn cache_folder(config: &Path) -> Result<PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let cache = cache
        .or(std::env::home_dir().map(|home| home.join(".cache")))
        .context("set XDG_CACHE_HOME to a folder to build in")?;
    let digest = hex::encode(Md5::digest(config.as_os_str().as_encoded_bytes()));
    let folder = std::path::absolute(cache)?.join("callsite/tune").join(&digest[..12]);
    fs::create_dir_all(&folder).with_context(|| {
        format!("cannot write to {}. XDG_CACHE_HOME names another place", folder.display())
    })?;
    Ok(folder)
}

/// `run` with `copy` in place of each word that is the path `word`, if there is one.
fn with_copy(run: &str, word: &str, copy: &str) -> Option<String> {
    let is_it = |part: &str| path_clean::clean(part.trim_end()) == path_clean::clean(word);
    let parts = || run.split_inclusive(char::is_whitespace);
    let replaced =
        |part: &str| if is_it(part) { part.replacen(part.trim_end(), copy, 1) } else { part.to_owned() };
    parts().any(is_it).then(|| parts().map(replaced).collect())
}

impl Variants {
    pub fn open(path: &Path, arguments: Vec<OsString>) -> Result<Self> {
        let entries = config::read(path).with_context(|| format!("cannot use {}", path.display()))?;
        let path = std::path::absolute(path)?;
        let folder = cache_folder(&path)?;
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

    fn with_own_folder(&self, index: usize, text: &str) -> String {
        text.replace(OWN_FOLDER, &self.own_folder(index).to_string_lossy())
    }

    fn shell(&self, index: usize, text: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.current_dir(&self.project).arg("-c").arg(self.with_own_folder(index, text.trim_end()));
        shell
    }

    fn binary(&self, index: usize) -> Option<Binary> {
        let Entry { run, binary, .. } = &self.entries[index];
        let place = |word: &str| path_clean::clean(self.project.join(self.with_own_folder(index, word)));
        let is_program = |word: &String| {
            let path = place(word);
            word.contains('/')
                && [&self.project, &self.folder].iter().any(|folder| path.starts_with(folder))
                && fs::metadata(path)
                    .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let word = binary.clone().or_else(|| shlex::split(run)?.into_iter().find(is_program))?;
        let path = place(&word);
        let copy = self.own_folder(index).join("copy").join(path.file_name()?);
        Some(Binary { word, path, copy })
    }

    fn launch(&self, index: usize, run: &str) -> Launch {
        let run =
            if self.arguments.is_empty() { run.to_owned() } else { format!("{} \"$@\"", run.trim_end()) };
        Launch::new(self.shell(index, &run).arg("sh").args(&self.arguments))
    }

    pub fn build(&self, index: usize) -> Variant {
        let Entry { name, build, run, binary } = &self.entries[index];
        let log = self.own_folder(index).with_extension("log");
        let key = format!("{index} {build} {run} {binary:?}");
        let earlier = self.journal.seconds_of(&key);
        let build_and_note = || {
            let seconds = self.build_anew(index, &log)?;
            self.journal.add(&key, seconds).map(|()| seconds)
        };
        let seconds = earlier.map_or_else(build_and_note, Ok).map_err(|error| reason_in(&log, &error));
        let built = seconds.map(|seconds| Built {
            launch: self.launch(index, run),
            bytes: self
                .binary(index)
                .and_then(|binary| fs::metadata(binary.copy).ok())
                .map(|file| file.len()),
            seconds,
            is_reused: earlier.is_some(),
        });
        Variant { name: name.clone(), built, settings: Vec::new(), is_trained: false }
    }

    /// Returns the seconds that it took.
    fn build_anew(&self, index: usize, log: &Path) -> Result<f64> {
        let folder = self.own_folder(index);
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(folder.join("copy"))?;
        let output = File::create(log)?;
        let mut shell = self.shell(index, &self.entries[index].build);
        let started = Instant::now();
        let status = shell.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).status()?;
        let seconds = started.elapsed().as_secs_f64();
        ensure!(status.success(), "the build failed ({status})");
        if let Some(Binary { path, copy, .. }) = self.binary(index) {
            fs::copy(&path, copy).with_context(|| format!("the build made no {}", path.display()))?;
        }
        Ok(seconds)
    }

    /// Builds often write to one place. A variant whose binary a later one replaced runs from its copy.
    /// Returns warnings.
    pub fn set_apart(&self, variants: &mut [Variant]) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for (index, (entry, variant)) in self.entries.iter().zip(variants).enumerate() {
            let Ok(built) = &mut variant.built else { continue };
            let Some(Binary { word, path, copy }) = self.binary(index) else {
                warnings.extend(self.check_without_binary(entry)?);
                continue;
            };
            // Without a copy, it was a later build that made the binary.
            ensure!(copy.exists(), "the build of `{}` made no {word}", entry.name);
            let bytes = fs::read(&copy)?;
            if fs::read(&path).is_ok_and(|now| now == bytes) {
                warnings.extend(self.earlier_with_the_same(index, &path, &bytes).map(|other| {
                    format!(
                        "{word} is the same after building `{}` and `{}`. Does the build start from nothing?",
                        other.name, entry.name
                    )
                }));
                continue;
            }
            let Some(run) = with_copy(&entry.run, &word, &shlex::try_quote(&copy.to_string_lossy())?) else {
                bail!(
                    "a later build replaced {word} of `{}`. Build each variant into {OWN_FOLDER}",
                    entry.name
                );
            };
            built.launch = self.launch(index, &run);
            warnings.push(format!("Several builds write {word}, so each variant runs its own copy. Any other file that they write is the last one's."));
        }
        warnings.dedup();
        Ok(warnings)
    }

    /// Fails if another build surely replaces what this variant runs, and returns a warning if one may.
    fn check_without_binary(&self, entry: &Entry) -> Result<Option<String>> {
        let mut other_builds = self.entries.iter().filter(|other| other.build != entry.build).peekable();
        if entry.run.contains(OWN_FOLDER) || other_builds.peek().is_none() {
            return Ok(None);
        }
        if let Some(other) = other_builds.find(|other| other.run == entry.run) {
            bail!(
                "`{}` and `{}` run the same command, so both would run the last build. Build each into {OWN_FOLDER}, or name its `binary`",
                entry.name,
                other.name
            );
        }
        Ok(Some(format!(
            "callsite cannot tell whether a build replaced what another runs. Build into {OWN_FOLDER}, or name each `binary`."
        )))
    }

    /// An earlier variant whose different build left these bytes at this path too.
    fn earlier_with_the_same(&self, index: usize, path: &Path, bytes: &[u8]) -> Option<&Entry> {
        let is_same =
            |binary: Binary| binary.path == path && fs::read(binary.copy).is_ok_and(|left| left == bytes);
        let mut others = (0..index).filter(|other| self.entries[*other].build != self.entries[index].build);
        others.find(|other| self.binary(*other).is_some_and(is_same)).map(|other| &self.entries[other])
    }
}

#[test]
fn a_copy_takes_the_place_of_whole_words_only() {
    assert_eq!(with_copy("env A=1 ./app  app.txt", "app", "/copy").unwrap(), "env A=1 /copy  app.txt");
    assert_eq!(with_copy("./run.sh", "app", "/copy"), None);
}
