//! The settings that give a Cargo profile debug information. They go on the command line, where
//! they outrank the manifest and leave `RUSTFLAGS` and the user's configuration in force.

use super::profile_settings::Profile;
use std::collections::BTreeSet;

pub fn with_debug_information(name: &str, profile: &Profile) -> Vec<String> {
    let quoted = |key: &str| format!("{key:?}");
    let base = format!("profile.{}", quoted(name));
    let packages =
        overridden_packages(profile).into_iter().map(|name| format!("{base}.package.{}", quoted(&name)));
    let tables = std::iter::once(base.clone()).chain(packages);
    tables
        .flat_map(|table| {
            ["debug=true", "strip=false", "split-debuginfo='off'"].map(|setting| format!("{table}.{setting}"))
        })
        .collect()
}

/// The packages for which the profile, or one that it inherits from, sets one of these itself.
fn overridden_packages(profile: &Profile) -> BTreeSet<String> {
    let sets_one = |settings: &toml::Value| {
        ["debug", "strip", "split-debuginfo"].iter().any(|key| settings.get(key).is_some())
    };
    profile.packages().filter(|(_, settings)| sets_one(settings)).map(|(name, _)| name.clone()).collect()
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
        let profile = Profile::new("dist", [manifest.to_owned()]);
        assert_eq!(overridden_packages(&profile), BTreeSet::from(["*".to_owned()]));
        assert!(
            with_debug_information("dist", &profile)
                .contains(&r#"profile."dist".package."*".debug=true"#.to_owned())
        );
    }
}
