//! A Cargo project as it was at a git revision. Its files go to a folder of callsite's, through an index of their own, so the
//! user's working tree, index and branches stay as they are.

use super::{Project, Request};
use crate::builds::cache;
use anyhow::{Context, Result, ensure};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The mode of a submodule in a git tree.
const GITLINK: &[u8] = b"160000 commit ";

/// Opens the same target as `project` has, at `revision`.
pub fn open(project: &Project, revision: &str) -> Result<Project> {
    let workspace = project.workspace_root().canonicalize()?;
    let root = run(git(&workspace).args(["rev-parse", "--show-toplevel"]))
        .context("--rev needs a git repository")?;
    let root = Path::new(OsStr::from_bytes(root.trim_ascii_end()));
    let commit =
        run(git(root).args(["rev-parse", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")]))
            .ok()
            .with_context(|| format!("git knows no revision {revision}"))?;
    let folder = cache::create_folder("revision", root)?;
    let tree = folder.join(root.file_name().unwrap_or("project".as_ref()));
    let copy_of = |path: &Path| anyhow::Ok(tree.join(path.canonicalize()?.strip_prefix(root)?));
    // An earlier run may have left a copy of the working tree's lock file.
    let lock_file = copy_of(&workspace)?.join("Cargo.lock");
    if lock_file.exists() {
        std::fs::remove_file(&lock_file)?;
    }
    check_out(root, OsStr::from_bytes(commit.trim_ascii_end()), &tree)?;

    // Without its own lock file, the revision gets the same dependencies as the working tree.
    if !lock_file.exists()
        && workspace.join("Cargo.lock").exists()
        && lock_file.with_file_name("Cargo.toml").exists()
    {
        std::fs::copy(workspace.join("Cargo.lock"), &lock_file)?;
    }
    let manifest = project
        .request
        .manifest_path
        .clone()
        .or_else(nearest_manifest)
        .unwrap_or(workspace.join("Cargo.toml"));
    let manifest_path = copy_of(&manifest)?;
    ensure!(
        manifest_path.exists(),
        "revision {revision} has no {}",
        manifest_path.strip_prefix(&tree)?.display()
    );
    let mut earlier =
        Project::open(Request { manifest_path: Some(manifest_path), ..project.request.clone() })
            .with_context(|| format!("at revision {revision}"))?;
    earlier.own_build_folder = Some(project.build_folder().join("revision"));
    Ok(earlier)
}

/// The manifest that Cargo uses in the current folder.
fn nearest_manifest() -> Option<PathBuf> {
    std::env::current_dir()
        .ok()?
        .ancestors()
        .map(|folder| folder.join("Cargo.toml"))
        .find(|path| path.exists())
}

/// Makes `tree` hold the files of `commit` and of its submodules. Files that are already right keep their times, so Cargo
/// does not build them again.
fn check_out(repository: &Path, commit: &OsStr, tree: &Path) -> Result<()> {
    std::fs::create_dir_all(tree)?;
    let mut read_tree = git(repository);
    read_tree.env("GIT_INDEX_FILE", tree.join(".callsite-index")).arg("--work-tree").arg(tree);
    run(read_tree
        .args(["read-tree", "--reset", "-u", "--no-sparse-checkout", "--no-recurse-submodules"])
        .arg(commit))?;
    let entries = run(git(repository).args(["ls-tree", "-r", "-z"]).arg(commit))?;
    for entry in entries.split(|byte| *byte == 0).filter_map(|entry| entry.strip_prefix(GITLINK)) {
        let mut fields = entry.splitn(2, |byte| *byte == b'\t').map(OsStr::from_bytes);
        // A submodule that the user has not checked out cannot be needed for the build.
        if let (Some(commit), Some(path)) = (fields.next(), fields.next())
            && repository.join(path).join(".git").exists()
        {
            check_out(&repository.join(path), commit, &tree.join(path))?;
        }
    }
    Ok(())
}

fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    callsite_record::restore_signals_in(&mut command);
    // A split index would write its shared part into the repository.
    command.args(["-c", "core.splitIndex=false", "-C"]).arg(folder);
    command
}

/// Returns the standard output of a command that has to succeed.
fn run(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().context("cannot run git")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(output.stdout)
}
