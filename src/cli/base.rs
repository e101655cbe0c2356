//! The argument `--base`, with which `view` and `export` compare a profile with an earlier one.

use super::input::Input;
use super::values;
use crate::load::load_both;
use crate::web::PageInput;
use anyhow::Result;
use callsite_analysis::comparisons::diff::{Comparison, Settings};
use callsite_profile::Profile;
use std::borrow::Cow;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Base {
    /// Show what has changed since this earlier profile
    #[arg(long, value_name = "BEFORE")]
    pub base: Option<PathBuf>,
    /// With --base, compare shares of the total instead of costs
    #[arg(long, requires = "base")]
    normalize: bool,
    /// With --base, divide the costs of each profile by the work that one of its runs did
    #[arg(long, value_name = "BEFORE,AFTER", requires = "base", conflicts_with = "normalize", value_parser = values::work)]
    work: Option<[f64; 2]>,
}

impl Base {
    /// Loads the profile that `input` names, and the earlier profile if there is one.
    pub fn load(&self, input: &Input) -> Result<(Profile, Option<Profile>)> {
        let fold = |profile| input.filters.fold(Cow::Owned(profile)).into_owned();
        let Some(base) = &self.base else { return Ok((fold(input.load()?), None)) };
        let [profile, base] = load_both([&input.input, base], &input.filters.options()?)?.map(fold);
        Ok((profile, Some(base)))
    }

    /// Describes what the web page or the flame graph shows: the profile, its filters and the comparison, if any.
    pub fn page_input<'p>(
        &self,
        input: &Input,
        profile: &'p Profile,
        base: Option<&'p Profile>,
    ) -> Result<PageInput<'p>> {
        let file_name = || input.input.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let flags =
            input.filters.narrowing_flags().into_iter().map(|(flag, value)| format!("{flag} {value}"));
        let flags = Vec::from_iter(flags).join(" ");
        let compared = self.base.as_deref().zip(base).map(|earlier| {
            [earlier, (&input.input, profile)].map(|(path, profile)| (display_name(path), profile))
        });
        let title = match &compared {
            Some([(before, _), (after, _)]) if flags.is_empty() => format!("{before} → {after}"),
            Some([(before, _), (after, _)]) => format!("{before} → {after}, with {flags}"),
            None => profile.recording.metadata.short_command().unwrap_or_else(file_name),
        };
        let query = input.filters.query();
        let settings = Settings { normalize: self.normalize, work: self.work, gate: None };
        let base = base.map(|base| Comparison::new([base, profile], &query, settings)).transpose()?;
        Ok(PageInput { profile, query, title, flags, base, compared })
    }
}

/// Names a profile as the user did. The folders stay, because two profiles often have the same file name.
fn display_name(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}
