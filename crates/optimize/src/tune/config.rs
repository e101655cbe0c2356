//! Reads `callsite.toml`, which describes the variants of a project that is not built with Cargo.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The name of the file that `tune` looks for in the current folder.
pub const FILE: &str = "callsite.toml";
const MAX_FILE_BYTES: u64 = 1 << 20;
const EXAMPLE: &str =
    "[[variant]]\nname = \"O2\"\nbuild = \"cc -O2 -o {dir}/app app.c\"\nrun = \"{dir}/app input.txt\"";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigFile {
    /// The `run` command for the variants that have none of their own.
    run: Option<String>,
    #[serde(default, alias = "variants")]
    variant: Vec<VariantConfig>,
}

/// One `[[variant]]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct VariantConfig {
    pub name: String,
    /// The shell command that builds the variant.
    #[serde(default)]
    pub build: String,
    /// The shell command that is timed.
    #[serde(default)]
    pub run: String,
    /// The path of the variant's binary. By default it is the first executable of the project that `run` names.
    pub binary: Option<String>,
}

/// Returns the variants, the baseline first, each with its `run` command filled in.
pub(super) fn read(path: &Path) -> Result<Vec<VariantConfig>> {
    let mut text = String::new();
    encoding_rs_io::DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .build(File::open(path)?.take(MAX_FILE_BYTES + 1))
        .read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "it is larger than 1 MiB");
    let ConfigFile { run, variant: mut variants } = toml::from_str(&text)?;
    ensure!(
        variants.len() >= 2,
        "it needs two variants or more, the baseline first. One looks like this:\n{EXAMPLE}"
    );
    let mut names = BTreeSet::new();
    for variant in &mut variants {
        let is_new = names.insert(variant.name.clone());
        ensure!(is_new, "two variants are named `{}`", variant.name);
        if variant.run.trim().is_empty() {
            variant.run =
                run.clone().with_context(|| format!("the variant `{}` has no `run`", variant.name))?;
        }
    }
    Ok(variants)
}
