//! Reads the settings of a Cargo profile from the environment, Cargo's configuration and the manifest.

use super::Project;
use anyhow::Result;
use callsite_profile::logging::LogError;

/// A Cargo profile such as `release`, with the settings that it inherits.
pub struct CargoProfile {
    /// The files that may hold settings, by precedence: Cargo's configuration, the nearest first, then the manifest.
    files: Vec<toml::Table>,
    /// The name of the profile, followed by the names of those that it inherits from.
    inheritance: Vec<String>,
}

impl CargoProfile {
    /// Reads the profile that `project` is built with.
    pub fn read(project: &Project) -> Result<Self> {
        let mut files = Vec::new();
        for path in cargo_config2::Walk::new(&std::env::current_dir()?) {
            files.extend(std::fs::read_to_string(&path).ok_or_log(format_args!("read {}", path.display())));
        }
        files.push(project.read_root_manifest()?);
        Ok(Self::new(project.profile_name(), files))
    }

    /// `files` are TOML texts, by precedence. One that is not valid is skipped, because Cargo itself reports it.
    pub fn new(name: &str, files: impl IntoIterator<Item = String>) -> Self {
        let files = files.into_iter().filter_map(|text| text.parse().ok()).collect();
        let mut profile = Self { files, inheritance: Vec::new() };
        let mut next = Some(name.to_owned());
        while let Some(name) = next
            && !profile.inheritance.contains(&name)
        {
            next = match name.as_str() {
                "bench" => Some("release".to_owned()),
                "test" => Some("dev".to_owned()),
                _ => profile.uninherited_value(&name, "inherits"),
            };
            profile.inheritance.push(name);
        }
        profile
    }

    /// Whether this is the `release` profile or inherits from it.
    pub fn is_based_on_release(&self) -> bool {
        self.inheritance.iter().any(|name| name == "release")
    }

    /// Returns the value of a setting without TOML's quotes, or `None` if it has Cargo's default.
    pub fn value(&self, key: &str) -> Option<String> {
        self.inheritance.iter().find_map(|name| self.uninherited_value(name, key))
    }

    /// Returns the name and the table of each `[profile.NAME.package.PACKAGE]` section that applies.
    pub fn package_overrides(&self) -> impl Iterator<Item = (&String, &toml::Value)> {
        self.inheritance
            .iter()
            .flat_map(|name| self.tables(name))
            .filter_map(|table| table.get("package")?.as_table())
            .flatten()
    }

    /// Returns the `[profile.NAME]` table of each file that has one.
    fn tables(&self, name: &str) -> impl Iterator<Item = &toml::Value> {
        self.files.iter().filter_map(move |file| file.get("profile")?.get(name))
    }

    /// Returns the value that the profile called `name` sets itself. The environment overrides the files.
    fn uninherited_value(&self, name: &str, key: &str) -> Option<String> {
        let variable = format!("CARGO_PROFILE_{name}_{key}").to_uppercase().replace('-', "_");
        if let Ok(value) = std::env::var(variable) {
            return Some(value);
        }
        match self.tables(name).find_map(|table| table.get(key))? {
            toml::Value::String(text) => Some(text.clone()),
            toml::Value::Integer(number) => Some(number.to_string()),
            toml::Value::Boolean(is_on) => Some(is_on.to_string()),
            _ => None,
        }
    }
}

#[test]
fn the_nearest_file_and_then_the_nearest_ancestor_decides() {
    let files = [
        "profile.release.lto = 'thin'",
        "profile.release = { lto = true, opt-level = 2, debug = 1 }\nprofile.dist = { inherits = 'release', debug = false }",
    ];
    let profile = CargoProfile::new("dist", files.map(str::to_owned));
    assert_eq!(
        ["lto", "opt-level", "debug", "strip"].map(|key| profile.value(key).unwrap_or_default()),
        ["thin", "2", "false", ""]
    );
    assert!(profile.is_based_on_release() && !CargoProfile::new("test", []).is_based_on_release());
}
