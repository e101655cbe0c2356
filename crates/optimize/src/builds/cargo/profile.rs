//! What a Cargo profile sets, wherever it is written.

use super::cargo::Project;
use anyhow::Result;

pub struct Profile {
    /// Cargo's configuration, the nearest first, and then the manifest.
    files: Vec<toml::Table>,
    /// It, and those that it inherits from.
    ancestry: Vec<String>,
}

impl Profile {
    pub fn read(project: &Project) -> Result<Self> {
        let configuration = cargo_config2::Walk::new(&std::env::current_dir()?)
            .flat_map(std::fs::read_to_string)
            .collect::<Vec<_>>();
        Ok(Self::new(project.profile(), configuration.into_iter().chain([project.manifest()?])))
    }

    /// Cargo itself reports a file that is not TOML.
    pub fn new(name: &str, files: impl IntoIterator<Item = String>) -> Self {
        let mut profile =
            Self { files: files.into_iter().flat_map(|text| text.parse()).collect(), ancestry: Vec::new() };
        let mut next = Some(name.to_owned());
        while let Some(name) = next.filter(|name| !profile.ancestry.contains(name)) {
            next = match &*name {
                "bench" => Some("release".to_owned()),
                "test" => Some("dev".to_owned()),
                _ => profile.own_value(&name, "inherits"),
            };
            profile.ancestry.push(name);
        }
        profile
    }

    pub fn is_of_release(&self) -> bool {
        self.ancestry.iter().any(|name| name == "release")
    }

    /// As it would be written in a variable.
    pub fn value(&self, key: &str) -> Option<String> {
        self.ancestry.iter().find_map(|name| self.own_value(name, key))
    }

    /// The packages that have settings of their own, with those.
    pub fn packages(&self) -> impl Iterator<Item = (&String, &toml::Value)> {
        self.ancestry
            .iter()
            .flat_map(|name| self.tables(name))
            .filter_map(|table| table.get("package")?.as_table())
            .flatten()
    }

    fn tables(&self, name: &str) -> impl Iterator<Item = &toml::Value> {
        self.files.iter().filter_map(move |file| file.get("profile")?.get(name))
    }

    fn own_value(&self, name: &str, key: &str) -> Option<String> {
        let variable = format!("CARGO_PROFILE_{name}_{key}").to_uppercase().replace('-', "_");
        std::env::var(variable).ok().or_else(|| match self.tables(name).find_map(|table| table.get(key))? {
            toml::Value::String(text) => Some(text.clone()),
            toml::Value::Integer(number) => Some(number.to_string()),
            other => other.as_bool().map(|is_on| is_on.to_string()),
        })
    }
}

#[test]
fn the_nearest_file_and_then_the_nearest_ancestor_decides() {
    let files = [
        "profile.release.lto = 'thin'",
        "profile.release = { lto = true, opt-level = 2, debug = 1 }\nprofile.dist = { inherits = 'release', debug = false }",
    ];
    let profile = Profile::new("dist", files.map(str::to_owned));
    assert_eq!(
        ["lto", "opt-level", "debug", "strip"].map(|key| profile.value(key).unwrap_or_default()),
        ["thin", "2", "false", ""]
    );
    assert!(profile.is_of_release() && !Profile::new("test", []).is_of_release());
}
