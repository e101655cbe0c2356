//! The `--config` settings that give a Cargo profile debug information.
//!
//! On the command line they override the manifest, and leave `RUSTFLAGS` and the user's configuration in force.

use super::profile::CargoProfile;
use std::collections::BTreeSet;

/// The keys of a Cargo profile that decide on debug information, with the values that callsite needs.
const SETTINGS: [(&str, &str); 3] = [("debug", "true"), ("strip", "false"), ("split-debuginfo", "'off'")];

/// Returns the `KEY=VALUE` settings for the profile called `name`, and for each package that overrides one of them.
pub fn config_settings(name: &str, profile: &CargoProfile) -> Vec<String> {
    let profile_table = format!("profile.{name:?}");
    let mut tables = vec![profile_table.clone()];
    for package in overridden_packages(profile) {
        tables.push(format!("{profile_table}.package.{package:?}"));
    }
    tables.iter().flat_map(|table| SETTINGS.map(|(key, value)| format!("{table}.{key}={value}"))).collect()
}

/// Returns the packages that have their own value for one of `SETTINGS`, in the profile or one that it inherits from.
fn overridden_packages(profile: &CargoProfile) -> BTreeSet<String> {
    let has_setting = |table: &toml::Value| SETTINGS.iter().any(|(key, _)| table.get(key).is_some());
    profile
        .package_overrides()
        .filter(|(_, table)| has_setting(table))
        .map(|(name, _)| name.clone())
        .collect()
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
        let profile = CargoProfile::new("dist", [manifest.to_owned()]);
        assert_eq!(overridden_packages(&profile), BTreeSet::from(["*".to_owned()]));
        assert!(
            config_settings("dist", &profile)
                .contains(&r#"profile."dist".package."*".debug=true"#.to_owned())
        );
    }
}
