//! The labels that `--tag` gives to every sample, and the limits that a default Pyroscope server puts on them.

use anyhow::{Context, Result, ensure};
use callsite_profile::Label;

/// The label that says what a series measures, such as `process_cpu`.
pub(super) const METRIC_LABEL: &str = "__name__";
pub(super) const SERVICE_LABEL: &str = "service_name";
/// The label that tells the programs of a machine apart, if the user has named one service for all of them.
pub(super) const PROGRAM_LABEL: &str = "program";
/// The server allows 30 labels, and callsite adds up to three.
const MAX_TAGS: usize = 27;
const MAX_NAME_BYTES: usize = 1024;
pub(super) const MAX_VALUE_BYTES: usize = 2048;

/// Parses `KEY=VALUE`.
pub fn parse_tag(text: &str) -> Result<Label> {
    let (key, value) = text.split_once('=').context("write a tag as KEY=VALUE, such as region=eu")?;
    let is_name = key.starts_with(|first: char| !first.is_ascii_digit())
        && key.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
    ensure!(is_name, "a key consists of letters, digits and underscores, and does not start with a digit");
    ensure!(!key.starts_with("__"), "the keys that start with two underscores are Pyroscope's own");
    ensure!(key.len() <= MAX_NAME_BYTES, "a key has at most {MAX_NAME_BYTES} bytes");
    ensure!(!value.is_empty(), "the value is empty");
    ensure!(value.len() <= MAX_VALUE_BYTES, "a value has at most {MAX_VALUE_BYTES} bytes");
    Ok(Label { key: key.to_owned(), value: value.to_owned(), unit: None })
}

/// Checks that a server would accept these tags together.
pub fn check_tags(tags: &[Label]) -> Result<()> {
    ensure!(tags.len() <= MAX_TAGS, "there may be at most {MAX_TAGS} tags");
    for (index, tag) in tags.iter().enumerate() {
        ensure!(tags[..index].iter().all(|earlier| earlier.key != tag.key), "`{}` is given twice", tag.key);
    }
    Ok(())
}
