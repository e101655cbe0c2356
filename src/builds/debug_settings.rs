//! The settings that give a Cargo profile debug information. They go on the command line, where
//! they outrank the manifest and leave `RUSTFLAGS` and the user's configuration in force.

use std::collections::BTreeSet;

/// `manifest` is the text of the workspace's `Cargo.toml`.
pub fn with_debug_information(profile: &str, manifest: &str) -> Vec<String> {
    let quoted = |key: &str| format!("{key:?}");
    let base = format!("profile.{}", quoted(profile));
    let packages = overridden_packages(profile, manifest)
        .into_iter()
        .map(|name| format!("{base}.package.{}", quoted(&name)));
    let tables = std::iter::once(base.clone()).chain(packages);
    tables
        .flat_map(|table| {
            ["debug=true", "strip=false", "split-debuginfo='off'"].map(|setting| format!("{table}.{setting}"))
        })
        .collect()
}

/// The packages for which the profile, or one that it inherits from, sets one of these itself.
fn overridden_packages(profile: &str, manifest: &str) -> BTreeSet<String> {
    let manifest: toml::Table = manifest.parse().unwrap_or_default();
    let table = |name: &str| manifest.get("profile")?.get(name);
    let mut ancestry = Vec::new();
    let mut next = Some(profile);
    while let Some(name) = next.filter(|name| !ancestry.contains(name)) {
        ancestry.push(name);
        next = match name {
            "bench" => Some("release"),
            "test" => Some("dev"),
            _ => table(name).and_then(|table| table.get("inherits")?.as_str()),
        };
    }
    let packages = ancestry.into_iter().filter_map(|name| table(name)?.get("package")?.as_table()).flatten();
    let sets_one = |settings: &toml::Value| {
        ["debug", "strip", "split-debuginfo"].iter().any(|key| settings.get(key).is_some())
    };
    packages.filter(|(_, settings)| sets_one(settings)).map(|(name, _)| name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_that_opts_out_of_debug_information_gets_it_too() {
        let manifest = r#"
            profile.dist.inherits = "release"
            profile.release.package."*".debug = false
            profile.release.package.fast.opt-level = 3
            profile.dev.package.other.strip = true
        "#;
        assert_eq!(overridden_packages("dist", manifest), BTreeSet::from(["*".to_owned()]));
        assert!(
            with_debug_information("dist", manifest)
                .contains(&r#"profile."dist".package."*".debug=true"#.to_owned())
        );
    }
}
