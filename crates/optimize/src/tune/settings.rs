//! The settings of a Cargo profile that `tune` varies, and which of them to try.

use crate::builds::cargo::Project;
use crate::builds::profile_settings::Profile;
use anyhow::Result;

pub const KEYS: [&str; 3] = ["lto", "opt-level", "codegen-units"];
const LTO: usize = 0;
const LEVEL: usize = 1;
const UNITS: usize = 2;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// One for each of `KEYS`.
    pub values: [String; 3],
    pub pgo: bool,
}

/// Cargo has two words for each of these.
fn lto_of(value: &str) -> &str {
    match value {
        "true" | "y" | "yes" | "on" => "fat",
        "n" | "no" | "none" => "off",
        other => other,
    }
}

impl Settings {
    pub fn of(project: &Project) -> Result<Self> {
        let profile = Profile::read(project)?;
        let value = |key, release: &str, dev: &str| {
            profile.value(key).unwrap_or(if profile.is_of_release() { release } else { dev }.to_owned())
        };
        let units = if value("incremental", "false", "true") == "true" { "256" } else { "16" };
        let lto = lto_of(&value(KEYS[LTO], "false", "false")).to_owned();
        Ok(Self { values: [lto, value(KEYS[LEVEL], "3", "0"), value(KEYS[UNITS], units, units)], pgo: false })
    }

    fn with(&self, changes: &[(usize, &str)]) -> Self {
        let mut changed = self.clone();
        changes.iter().for_each(|(key, value)| changed.values[*key] = lto_of(value).to_owned());
        changed
    }

    /// `lto = false` is thin LTO among the units of one crate, so it needs several and an optimiser.
    fn gives_the_code_of(&self, other: &Self) -> bool {
        let plain = |settings: &Self| match &settings.values {
            [lto, level, units] if lto == "false" && (level == "0" || units == "1") => {
                settings.with(&[(LTO, "off")])
            }
            _ => settings.clone(),
        };
        plain(self) == plain(other)
    }

    /// As TOML.
    pub fn line(&self, key: usize) -> String {
        match &self.values[key] {
            value if value == "false" || value.parse::<u32>().is_ok() => format!("{} = {value}", KEYS[key]),
            value => format!("{} = {value:?}", KEYS[key]),
        }
    }

    pub fn differing(&self, other: &Self) -> impl Iterator<Item = usize> {
        (0..KEYS.len()).filter(|key| self.values[*key] != other.values[*key])
    }

    /// By the settings in which the plan's variants differ.
    pub fn name(&self, plan: &[Self]) -> String {
        let varied =
            (0..KEYS.len()).filter(|key| plan.iter().any(|other| other.values[*key] != self.values[*key]));
        let words = Vec::from_iter(
            varied
                .map(|key| format!("{}={}", KEYS[key], self.values[key]))
                .chain(self.pgo.then(|| "pgo".to_owned())),
        );
        if words.is_empty() { "baseline".to_owned() } else { words.join(" ") }
    }
}

/// The baseline, and every combination of the listed values. Without any, a few that often gain.
pub fn plan(baseline: &Settings, lists: &[Vec<String>; 3], pgo: bool) -> Vec<Settings> {
    let (mut plain, mut trained) = (vec![baseline.clone()], vec![baseline.clone()]);
    if lists.iter().all(Vec::is_empty) {
        let whole_program = baseline.with(&[(LTO, "fat"), (UNITS, "1")]);
        let other_lto =
            if ["false", "off"].contains(&&*baseline.values[LTO]) { (UNITS, "1") } else { (LTO, "off") };
        let other_level = (LEVEL, if baseline.values[LEVEL] == "3" { "2" } else { "3" });
        plain.extend([
            baseline.with(&[(LTO, "thin")]),
            whole_program.clone(),
            baseline.with(&[other_lto]),
            baseline.with(&[other_level]),
        ]);
        trained.push(whole_program);
    } else {
        let mut all = vec![baseline.clone()];
        for (key, values) in lists.iter().enumerate().filter(|(_, values)| !values.is_empty()) {
            all = all
                .iter()
                .flat_map(|each| values.iter().map(move |value| each.with(&[(key, value)])))
                .collect();
        }
        plain.extend(all);
        trained = plain.clone();
    }
    let trained = trained.into_iter().filter(|_| pgo).map(|each| Settings { pgo: true, ..each });
    let mut plan = Vec::<Settings>::new();
    for each in plain.into_iter().chain(trained) {
        if !plan.iter().any(|earlier| earlier.gives_the_code_of(&each)) {
            plan.push(each);
        }
    }
    plan
}

#[test]
fn a_variant_that_equals_the_baseline_is_the_baseline() {
    let names = |baseline: [&str; 3], lists: [&str; 3], pgo| {
        let lists = lists.map(|list| list.split_terminator(',').map(str::to_owned).collect());
        let plan = plan(&Settings { values: baseline.map(str::to_owned), pgo: false }, &lists, pgo);
        Vec::from_iter(plan.iter().map(|each| each.name(&plan))).join("; ")
    };
    assert_eq!(names(["fat", "3", "1"], ["off,true,fat", "", ""], false), "lto=fat; lto=off");
    assert_eq!(names(["false", "3", "1"], ["off", "3", ""], true), "baseline; pgo");
    assert_eq!(
        names(["false", "3", "16"], ["off", "", ""], true),
        "lto=false; lto=off; lto=false pgo; lto=off pgo"
    );
    assert_eq!(
        names(["fat", "3", "1"], ["thin,fat", "s", ""], false),
        "lto=fat opt-level=3; lto=thin opt-level=s; lto=fat opt-level=s"
    );
    assert_eq!(
        names(["fat", "3", "1"], [""; 3], false),
        "lto=fat opt-level=3; lto=thin opt-level=3; lto=off opt-level=3; lto=fat opt-level=2"
    );
}
