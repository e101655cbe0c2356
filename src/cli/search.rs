//! The arguments that say where to search for debug files and source files.

use super::output;
use crate::load;
use anyhow::{Context, Result, ensure};
use callsite_binary::symbolize::SourceSearch;
use callsite_binary::{Debuginfod, Lookup};
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(clap::Args, Default)]
pub struct Search {
    /// Search everything under DIR for debug files and binaries, before searching /usr/lib/debug
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    /// Replace FROM with TO at the start of source paths
    #[arg(long, value_name = "FROM=TO", value_parser = source_map)]
    source_map: Vec<(PathBuf, PathBuf)>,
    /// Read missing source files from this checkout
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
}

fn source_map(text: &str) -> Result<(PathBuf, PathBuf)> {
    let (from, to) = text.split_once('=').context("write it as FROM=TO, such as /build/app=.")?;
    Ok((from.into(), to.into()))
}

/// Returns the canonical path of a folder that the user gave to `flag`, or an error that names the flag.
fn existing_folder(flag: &str, path: &Path) -> Result<PathBuf> {
    ensure!(path.is_dir(), "{flag}: {} is not a folder", path.display());
    Ok(path.canonicalize()?)
}

impl Search {
    /// Returns the options for loading or recording a profile. With `no_source`, source files are not read.
    pub fn options(&self, no_source: bool) -> Result<load::Options> {
        let folders = |flag, paths: &[PathBuf]| {
            paths.iter().map(|path| existing_folder(flag, path)).collect::<Result<_>>()
        };
        let servers = Debuginfod::from_environment(output::note);
        let lookup = Arc::new(Lookup::new(folders("--debug-dir", &self.debug_dir)?, servers));
        let maps = self
            .source_map
            .iter()
            .map(|(from, to)| Ok((path_clean::clean(from), existing_folder("--source-map", to)?)));
        let sources = SourceSearch {
            is_withheld: no_source,
            maps: maps.collect::<Result<_>>()?,
            dirs: folders("--source-dir", &self.source_dir)?,
        };
        Ok(load::Options { resymbolize: lookup.has_dirs(), lookup, sources })
    }

    /// Turns these arguments back into words, for a suggested command.
    pub fn flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        for path in &self.debug_dir {
            flags.extend(["--debug-dir".to_owned(), path.display().to_string()]);
        }
        for (from, to) in &self.source_map {
            flags.extend(["--source-map".to_owned(), format!("{}={}", from.display(), to.display())]);
        }
        for path in &self.source_dir {
            flags.extend(["--source-dir".to_owned(), path.display().to_string()]);
        }
        flags
    }
}
