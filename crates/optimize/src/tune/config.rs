//! Reading `callsite.toml`, which names the variants of a project that is not Cargo's.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

pub const FILE: &str = "callsite.toml";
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
pub(super) struct Entry {
    pub name: String,
    #[serde(default)]
    pub build: String,
    #[serde(default)]
    pub run: String,
    /// The first program of the project's that `run` names, unless it says.
    pub binary: Option<String>,
}

/// The baseline first. Each has its `run`.
pub(super) fn read(path: &Path) -> Result<Vec<Entry>> {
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
    let mut names = BTreeSet::new();
    for entry in &mut entries {
        ensure!(names.insert(entry.name.clone()), "two variants are named `{}`", entry.name);
        if entry.run.trim().is_empty() {
            entry.run = run.clone().with_context(|| format!("the variant `{}` has no `run`", entry.name))?;
        }
    }
    Ok(entries)
}
