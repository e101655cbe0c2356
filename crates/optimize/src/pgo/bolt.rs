//! Carries out `pgo bolt`, which has `llvm-bolt` lay out the code of a finished binary by a recording's branch records.

use crate::builds::child_output::stdout_of;
use crate::builds::llvm_tools::{candidate_paths, parse_major_version};
use anyhow::{Context, Result, bail, ensure};
use callsite_analysis::Selection;
use callsite_analysis::reports::exports::binary_branches::binary_branches;
use callsite_binary::Elf;
use callsite_profile::Module;
use callsite_profile::file::temporary;
use regex::Regex;
use std::ffi::OsString;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

const NAME: &str = "llvm-bolt";
/// The first version whose best algorithm for ordering functions is called `cdsort`.
const CDSORT_VERSION: u32 = 18;
/// The options that callsite gives, unless the user gives one of the same name.
const LAYOUT_OPTIONS: [&str; 4] =
    ["--reorder-blocks=ext-tsp", "--split-functions", "--split-all-cold", "--split-eh"];

/// An installed `llvm-bolt` program.
pub struct Bolt {
    path: PathBuf,
    version: u32,
}

/// The report of `pgo bolt`.
pub struct BoltReport {
    /// The number of the binary's functions that have a profile, and the number of all, if BOLT said so.
    pub functions: Option<(u64, u64)>,
    /// The percentage by which BOLT expects the number of taken branches to change, if it said so.
    pub taken_branches_change: Option<f64>,
    pub warnings: Vec<String>,
}

impl Bolt {
    /// Finds the newest version.
    pub fn find() -> Result<Self> {
        let tools = candidate_paths(NAME, None).into_iter().filter_map(|path| {
            Some(Self { version: parse_major_version(&stdout_of(&path, &["--version"]), "LLVM")?, path })
        });
        tools.max_by_key(|tool| tool.version).with_context(|| {
            format!("there is no {NAME} on the PATH. On Debian and Ubuntu, install a package such as bolt-22")
        })
    }

    /// Rewrites `binary` to `output`, which is replaced only if that succeeds. `options` go to BOLT.
    pub fn rewrite(
        &self,
        selection: &Selection,
        binary: &Path,
        output: &Path,
        options: &[OsString],
    ) -> Result<BoltReport> {
        let elf = open_rewritable(binary)?;
        let records = binary_branches(selection, |module| is_recording_of(module, &elf))
            .with_context(|| format!("cannot use the profile for {}", binary.display()))?;
        let profile = tempfile::NamedTempFile::new()?;
        let mut writer = BufWriter::new(profile.as_file());
        callsite_formats::bolt::write(&records.body, &mut writer)?;
        writer.flush()?;

        let rewritten = temporary::beside(&std::path::absolute(output)?, 0o777)?.into_temp_path();
        let mut command = Command::new(&self.path);
        command
            .arg(std::path::absolute(binary)?)
            .arg("-o")
            .arg(&rewritten)
            .args(["--pa", "-p"])
            .arg(profile.path());
        command.args(self.default_options(&elf, options)).args(options);
        let finished = command.output().with_context(|| format!("cannot run {}", self.path.display()))?;
        let [stdout, stderr] =
            [&finished.stdout, &finished.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        log::debug!("{NAME} printed:\n{stdout}{stderr}");
        if !finished.status.success() {
            let error = stderr.lines().find(|line| line.contains("ERROR")).or(stderr.lines().next());
            bail!("{NAME} failed ({}): {}", finished.status, error.unwrap_or_default());
        }
        let report = BoltReport::parse(&stdout, records.warnings);
        ensure!(
            report.functions.is_none_or(|(with_profile, _)| with_profile > 0),
            "{NAME} applied the profile to no function of {}",
            binary.display()
        );
        std::fs::set_permissions(&rewritten, std::fs::metadata(binary)?.permissions())?;
        rewritten.persist(output).with_context(|| format!("cannot write {}", output.display()))?;
        Ok(report)
    }

    fn default_options(&self, elf: &Elf, user_options: &[OsString]) -> Vec<&'static str> {
        let mut options = Vec::from(LAYOUT_OPTIONS);
        options.push(if self.version >= CDSORT_VERSION {
            "--reorder-functions=cdsort"
        } else {
            "--reorder-functions=hfsort+"
        });
        options.push("--dyno-stats");
        options.extend(elf.has(".debug_info").then_some("--update-debug-sections"));
        let name = |option: &str| option.trim_start_matches('-').split('=').next().map(str::to_owned);
        options
            .retain(|option| user_options.iter().all(|given| name(&given.to_string_lossy()) != name(option)));
        options
    }
}

/// Opens a binary, and fails with advice if BOLT cannot move its functions.
pub fn open_rewritable(binary: &Path) -> Result<Elf> {
    let (elf, name) = (Elf::open(binary, binary), binary.display());
    let elf = elf.with_context(|| format!("cannot read {name}"))?;
    ensure!(
        !elf.is_rewritten_by_bolt(),
        "BOLT has already rewritten {name}. Record the original binary, and give that one"
    );
    ensure!(
        elf.has(".symtab"),
        "{name} is stripped, and BOLT needs its symbols. Strip it after BOLT has rewritten it"
    );
    ensure!(
        elf.has(".rela.text"),
        "{name} has no relocations, without which BOLT cannot move its functions. Link it with -Wl,--emit-relocs, and record \
         it again. For Cargo, add -Clink-arg=-Wl,--emit-relocs to your rustflags"
    );
    Ok(elf)
}

fn is_recording_of(module: &Module, elf: &Elf) -> bool {
    match &module.build_id {
        Some(id) => hex::decode(id).is_ok_and(|id| elf.has_build_id(&id)),
        None => module.stamp.is_some() && module.stamp == elf.stamp(),
    }
}

impl BoltReport {
    fn parse(output: &str, warnings: Vec<String>) -> Self {
        let find = |pattern| Regex::new(pattern).expect("the pattern is valid").captures(output);
        let functions = find(r"(\d+) out of (\d+) functions in the binary");
        let change = find(r"\d+ : taken branches \((?:=|([-+][\d.]+)%)\)");
        Self {
            functions: functions.and_then(|found| found[1].parse().ok().zip(found[2].parse().ok())),
            taken_branches_change: change
                .and_then(|found| found.get(1).map_or("0", |number| number.as_str()).parse().ok()),
            warnings,
        }
    }
}
