//! The arguments `--own` and `--library`, which correct what counts as the user's own code.

use callsite_analysis::{Correction, Corrections};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct OwnCode {
    /// Count the source or binaries at this path as your own code
    #[arg(long, value_name = "PATH")]
    own: Vec<PathBuf>,
    /// Count the source or binaries at this path as library code
    #[arg(long, value_name = "PATH")]
    library: Vec<PathBuf>,
}

impl OwnCode {
    pub fn corrections(&self) -> Corrections {
        let own = self.own.iter().map(|path| Correction { is_own: true, spellings: spellings(path) });
        let library =
            self.library.iter().map(|path| Correction { is_own: false, spellings: spellings(path) });
        Corrections(own.chain(library).collect())
    }

    /// Turns these arguments back into words, for a suggested command.
    pub fn flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        for (flag, paths) in [("--own", &self.own), ("--library", &self.library)] {
            for path in paths {
                flags.extend([flag.to_owned(), path.display().to_string()]);
            }
        }
        flags
    }
}

/// Returns the ways in which a profile may spell `path`.
///
/// A path that exists on this machine is made absolute, both with and without its symbolic links resolved.
/// Any other path is only normalised.
fn spellings(path: &Path) -> Vec<PathBuf> {
    match (path.canonicalize(), std::path::absolute(path)) {
        (Ok(canonical), Ok(absolute)) => vec![canonical, path_clean::clean(absolute)],
        _ => vec![path_clean::clean(path)],
    }
}
