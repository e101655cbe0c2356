//! Keeps the Cargo options of a training in a JSON file beside its profile.
//!
//! Rust's symbols change with the Cargo profile, the target and the features, so a later build needs the same options.

use crate::builds::cargo::Request;
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

/// Returns the path of the options that belong to a profile, such as `app.profdata.json`.
pub fn path_for(profile: &Path) -> PathBuf {
    let mut path = profile.as_os_str().to_owned();
    path.push(".json");
    path.into()
}

fn read(path: &Path) -> Result<Request> {
    // Decoding drops the byte order mark that an editor may have added.
    Ok(serde_json::from_str(&encoding_rs::UTF_8.decode(&std::fs::read(path)?).0)?)
}

/// Deletes the saved options of a profile that no longer comes from a Cargo build.
///
/// A file of that name that no training wrote is left alone.
pub fn remove(profile: &Path) -> Result<()> {
    let path = path_for(profile);
    if read(&path).is_ok_and(|trained| trained.program.is_some()) {
        std::fs::remove_file(&path)
            .with_context(|| format!("cannot remove the outdated {}", path.display()))?;
    }
    Ok(())
}

/// Fills in the options that the user left out from those of the training. It fails if the two conflict.
pub fn complete(profile: &Path, requested: Request) -> Result<Request> {
    let path = path_for(profile);
    if !path.exists() {
        return Ok(requested);
    }
    let trained =
        read(&path).with_context(|| format!("cannot read the training's settings in {}", path.display()))?;
    for (flag, requested, trained) in [
        ("--profile", &requested.profile, &trained.profile),
        ("--target", &requested.triple, &trained.triple),
    ] {
        if let (Some(requested), Some(trained)) = (requested, trained) {
            ensure!(
                requested == trained,
                "{} was trained with {flag} {trained}, and does not fit a build with {flag} {requested}. Run `callsite pgo train` again",
                profile.display()
            );
        }
    }
    // The features are taken as a whole from one side, and so are the package and the target.
    let names_features =
        !requested.features.is_empty() || requested.all_features || requested.no_default_features;
    let names_program = requested.package.is_some() || requested.program.is_some();
    let features = if names_features { &requested } else { &trained };
    let program = if names_program { &requested } else { &trained };
    Ok(Request {
        package: program.package.clone(),
        program: program.program.clone(),
        features: features.features.clone(),
        all_features: features.all_features,
        no_default_features: features.no_default_features,
        profile: requested.profile.or(trained.profile),
        triple: requested.triple.or(trained.triple),
        ..requested
    })
}

#[test]
fn removed_options_fill_in_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let profile = folder.path().join("app.profdata");
    std::fs::write(path_for(&profile), r#"{"profile": "shipped", "program": ["bin", "app"]}"#).unwrap();
    assert_eq!(complete(&profile, Request::default()).unwrap().profile.unwrap(), "shipped");
    remove(&profile).unwrap();
    assert_eq!(complete(&profile, Request::default()).unwrap(), Request::default());
}
