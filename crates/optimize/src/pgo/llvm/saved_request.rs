//! How a Cargo project was built for its training, kept in a file beside the profile. Rust's symbols
//! change with the Cargo profile, the target and the features, so a later build needs the same.

use crate::builds::cargo::Request;
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

pub fn path_for(profile: &Path) -> PathBuf {
    let mut path = profile.as_os_str().to_owned();
    path.push(".json");
    path.into()
}

fn read(path: &Path) -> Result<Request> {
    // Decoding drops the byte order mark that an editor may have added.
    Ok(serde_json::from_str(&encoding_rs::UTF_8.decode(&std::fs::read(path)?).0)?)
}

/// For a profile that no longer comes from a Cargo build. A file that no training wrote stays.
pub fn forget(profile: &Path) -> Result<()> {
    let path = path_for(profile);
    if read(&path).is_ok_and(|trained| trained.program.is_some()) {
        std::fs::remove_file(&path)
            .with_context(|| format!("cannot remove the outdated {}", path.display()))?;
    }
    Ok(())
}

/// Fills in what the user left out, and refuses what is at odds with the training.
pub fn as_trained(profile: &Path, asked: Request) -> Result<Request> {
    let path = path_for(profile);
    if !path.exists() {
        return Ok(asked);
    }
    let trained =
        read(&path).with_context(|| format!("cannot read the training's settings in {}", path.display()))?;
    for (flag, asked, trained) in
        [("--profile", &asked.profile, &trained.profile), ("--target", &asked.triple, &trained.triple)]
    {
        if let Some((asked, trained)) = asked.as_ref().zip(trained.as_ref()) {
            ensure!(
                asked == trained,
                "{} was trained with {flag} {trained}, and does not fit a build with {flag} {asked}. Train again",
                profile.display()
            );
        }
    }
    let names_features = !asked.features.is_empty() || asked.all_features || asked.no_default_features;
    let names_program = asked.package.is_some() || asked.program.is_some();
    let features = if names_features { &asked } else { &trained };
    let program = if names_program { &asked } else { &trained };
    Ok(Request {
        package: program.package.clone(),
        program: program.program.clone(),
        features: features.features.clone(),
        all_features: features.all_features,
        no_default_features: features.no_default_features,
        profile: asked.profile.or(trained.profile),
        triple: asked.triple.or(trained.triple),
        ..asked
    })
}

#[test]
fn settings_that_are_forgotten_fill_in_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let profile = folder.path().join("app.profdata");
    std::fs::write(path_for(&profile), r#"{"profile": "shipped", "program": ["bin", "app"]}"#).unwrap();
    assert_eq!(as_trained(&profile, Request::default()).unwrap().profile.unwrap(), "shipped");
    forget(&profile).unwrap();
    assert_eq!(as_trained(&profile, Request::default()).unwrap(), Request::default());
}
