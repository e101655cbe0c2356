//! The arguments that say where debug files and source are.

use super::output;
use crate::load;
use anyhow::{Context, Result, ensure};
use callsite_binary::symbolize::SourceSearch;
use callsite_binary::{Debuginfod, Lookup};
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(clap::Args, Default)]
pub struct Search {
    /// Look for debug files and binaries anywhere under DIR, before /usr/lib/debug
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    /// Read the source that was under FROM from under TO
    #[arg(long, value_name = "FROM=TO", value_parser = source_map)]
    source_map: Vec<(PathBuf, PathBuf)>,
    /// Read missing source from this checkout
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
}

fn source_map(text: &str) -> Result<(PathBuf, PathBuf)> {
    let (from, to) = text.split_once('=').context("write it as FROM=TO, such as /build/app=.")?;
    Ok((from.into(), to.into()))
}

fn folder(flag: &str, path: &Path) -> Result<PathBuf> {
    ensure!(path.is_dir(), "{flag}: {} is not a folder", path.display());
    Ok(path.canonicalize()?)
}

impl Search {
    pub fn options(&self, no_source: bool) -> Result<load::Options> {
        let folders =
            |flag, paths: &[PathBuf]| paths.iter().map(|path| folder(flag, path)).collect::<Result<_>>();
        let servers = Debuginfod::from_environment(output::note);
        let lookup = Arc::new(Lookup::new(folders("--debug-dir", &self.debug_dir)?, servers));
        let maps = self
            .source_map
            .iter()
            .map(|(from, to)| Ok((path_clean::clean(from), folder("--source-map", to)?)));
        let sources = SourceSearch {
            is_withheld: no_source,
            maps: maps.collect::<Result<_>>()?,
            dirs: folders("--source-dir", &self.source_dir)?,
        };
        Ok(load::Options { looks_again: lookup.has_dirs(), lookup, sources })
    }

    /// These arguments again, for a command that is suggested.
    pub fn flags(&self) -> Vec<(&'static str, String)> {
        let dirs = |flag, paths: &[PathBuf]| {
            Vec::from_iter(paths.iter().map(|path| (flag, path.display().to_string())))
        };
        let maps = self
            .source_map
            .iter()
            .map(|(from, to)| ("--source-map", format!("{}={}", from.display(), to.display())));
        [dirs("--debug-dir", &self.debug_dir), maps.collect(), dirs("--source-dir", &self.source_dir)]
            .concat()
    }
}
