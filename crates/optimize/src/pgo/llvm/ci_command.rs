//! The shell command that builds with a profile and needs no callsite, for CI.

use crate::builds::cargo::Project;
use crate::builds::clang;
use crate::builds::rustflags::Toolchain;
use anyhow::Result;
use std::path::Path;

pub fn of_clang(command: &str, profile: &Path) -> Result<String> {
    let set = |variable| {
        let flags = clang::with_flags(variable, &["-fprofile-use="]);
        Ok(format!("{variable}={}{}", shlex::try_quote(&flags)?, shell_path(profile)?))
    };
    let variables = clang::VARIABLES.into_iter().map(set).collect::<Result<Vec<_>>>()?;
    Ok(format!("{} sh -c {}", variables.join(" "), shlex::try_quote(command)?))
}

pub fn of_cargo(project: &Project, toolchain: &Toolchain, profile: &Path) -> Result<String> {
    let flags = [&toolchain.users_flags[..], &["-Cprofile-use=".to_owned()]].concat();
    let path = std::path::absolute(profile)?.display().to_string();
    // Cargo splits RUSTFLAGS at every space.
    let variable = match flags.iter().chain([&path]).any(|text| text.contains(' ')) {
        false => format!("RUSTFLAGS={}", shlex::try_quote(&flags.join(" "))?),
        true => {
            let parted = flags.iter().map(|flag| shlex::try_quote(flag)).collect::<Result<Vec<_>, _>>()?;
            format!("CARGO_ENCODED_RUSTFLAGS={}", parted.join("\"$(printf '\\037')\""))
        }
    };
    Ok(format!(
        "{variable}{} cargo {}",
        shell_path(profile)?,
        shlex::try_join(project.arguments().iter().map(String::as_str))?
    ))
}

/// For a shell. A compiler needs it to be absolute.
fn shell_path(profile: &Path) -> Result<String> {
    let absolute = path_clean::clean(std::path::absolute(profile)?);
    let (here, path) =
        absolute.strip_prefix(std::env::current_dir()?).map_or(("", &*absolute), |path| ("\"$PWD\"/", path));
    Ok(format!("{here}{}", shlex::try_quote(&path.to_string_lossy())?))
}
