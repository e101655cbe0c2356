//! Writes the shell command that builds with a profile and needs no callsite, for use in CI.

use crate::builds::cargo::Project;
use crate::builds::cargo::rustflags::Toolchain;
use crate::builds::command::{FLAG_VARIABLES, append_flags};
use anyhow::Result;
use std::path::Path;

/// Returns the user's build command, preceded by the variables that give the compiler `flags`, and `option` with the profile.
pub fn for_command(command: &str, flags: &[&str], option: &str, profile: &Path) -> Result<String> {
    let mut assignments = Vec::new();
    for variable in FLAG_VARIABLES {
        let flags = append_flags(variable, &[flags, &[option]].concat());
        assignments.push(format!("{variable}={}{}", shlex::try_quote(&flags)?, shell_path(profile)?));
    }
    Ok(format!("{} sh -c {}", assignments.join(" "), shlex::try_quote(command)?))
}

/// Returns a Cargo command, preceded by the variable that gives rustc the user's flags, `more_flags`, and `option` with
/// the profile.
pub fn for_cargo(
    project: &Project,
    toolchain: &Toolchain,
    more_flags: &[&str],
    option: &str,
    profile: &Path,
) -> Result<String> {
    let mut flags = toolchain.user_flags.clone();
    flags.extend(more_flags.iter().chain([&option]).map(|flag| flag.to_string()));
    let path = std::path::absolute(profile)?.display().to_string();
    // Cargo splits RUSTFLAGS at every space. It splits the encoded form at the ASCII unit separator, octal 037.
    let assignment = if path.contains(' ') || flags.iter().any(|flag| flag.contains(' ')) {
        let quoted = flags.iter().map(|flag| shlex::try_quote(flag)).collect::<Result<Vec<_>, _>>()?;
        format!("CARGO_ENCODED_RUSTFLAGS={}", quoted.join("\"$(printf '\\037')\""))
    } else {
        format!("RUSTFLAGS={}", shlex::try_quote(&flags.join(" "))?)
    };
    let arguments = shlex::try_join(project.build_arguments().iter().map(String::as_str))?;
    Ok(format!("{assignment}{} cargo {arguments}", shell_path(profile)?))
}

/// Returns the profile's absolute path, which a compiler needs, quoted for a shell.
///
/// A path within the current folder starts with `$PWD`, so that it also works in another checkout.
pub fn shell_path(profile: &Path) -> Result<String> {
    let absolute = path_clean::clean(std::path::absolute(profile)?);
    let (prefix, path) = match absolute.strip_prefix(std::env::current_dir()?) {
        Ok(relative) => ("\"$PWD\"/", relative),
        Err(_) => ("", absolute.as_path()),
    };
    Ok(format!("{prefix}{}", shlex::try_quote(&path.to_string_lossy())?))
}
