//! The settings of a Cargo profile that `tune` varies, and the plan of which combinations to try.

use super::pgo::PgoKind;
use crate::builds::cargo::Project;
use crate::builds::cargo::profile::CargoProfile;
use anyhow::Result;

/// The keys of a Cargo profile that `tune` varies. The three constants below are indexes into this array.
pub const KEYS: [&str; 3] = ["lto", "opt-level", "codegen-units"];
const LTO: usize = 0;
const OPT_LEVEL: usize = 1;
const CODEGEN_UNITS: usize = 2;

/// The settings of one variant.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The value for each of `KEYS`, without TOML's quotes.
    pub values: [String; 3],
    pub pgo: Option<PgoKind>,
}

/// Cargo accepts several spellings for fat LTO and for no LTO. This returns the usual one.
fn normalize_lto(value: &str) -> &str {
    match value {
        "true" | "y" | "yes" | "on" => "fat",
        "n" | "no" | "none" => "off",
        other => other,
    }
}

impl Settings {
    /// Returns the project's own settings, with Cargo's defaults for those that it does not set.
    pub fn of_project(project: &Project) -> Result<Self> {
        let profile = CargoProfile::read(project)?;
        let is_release = profile.is_based_on_release();
        let is_incremental = profile.value("incremental").map_or(!is_release, |value| value == "true");
        let value = |key: usize, default: &str| profile.value(KEYS[key]).unwrap_or(default.to_owned());
        let values = [
            normalize_lto(&value(LTO, "false")).to_owned(),
            value(OPT_LEVEL, if is_release { "3" } else { "0" }),
            value(CODEGEN_UNITS, if is_incremental { "256" } else { "16" }),
        ];
        Ok(Self { values, pgo: None })
    }

    /// Returns a copy with another value for one key.
    fn with(&self, key: usize, value: &str) -> Self {
        let mut changed = self.clone();
        changed.values[key] = if key == LTO { normalize_lto(value) } else { value }.to_owned();
        changed
    }

    /// Returns the settings in a form that is equal for all settings that generate the same code.
    ///
    /// `lto = false` means thin LTO among the codegen units of each crate. With one unit or no optimisation, that is
    /// the same as `lto = "off"`.
    fn canonical(&self) -> Self {
        let [lto, opt_level, codegen_units] = &self.values;
        if lto == "false" && (opt_level == "0" || codegen_units == "1") {
            self.with(LTO, "off")
        } else {
            self.clone()
        }
    }

    /// Returns one setting as a line of TOML.
    pub fn toml_line(&self, key: usize) -> String {
        match &self.values[key] {
            value if value == "false" || value.parse::<u32>().is_ok() => format!("{} = {value}", KEYS[key]),
            value => format!("{} = {value:?}", KEYS[key]),
        }
    }

    /// Returns the indexes of the keys for which `other` has another value.
    pub fn differing_keys(&self, other: &Self) -> impl Iterator<Item = usize> {
        (0..KEYS.len()).filter(|key| self.values[*key] != other.values[*key])
    }

    /// Returns the indexes of the keys that do not have the same value throughout a plan.
    pub fn varied_keys(plan: &[Self]) -> impl Iterator<Item = usize> {
        (0..KEYS.len()).filter(|key| plan.windows(2).any(|pair| pair[0].values[*key] != pair[1].values[*key]))
    }

    /// Returns the name of this variant of `plan`, such as `lto=fat pgo`. It mentions only the settings that vary.
    pub fn name(&self, plan: &[Self]) -> String {
        let mut words: Vec<String> =
            Self::varied_keys(plan).map(|key| format!("{}={}", KEYS[key], self.values[key])).collect();
        words.extend(self.pgo.map(|kind| kind.name().to_owned()));
        if words.is_empty() { "baseline".to_owned() } else { words.join(" ") }
    }
}

/// Returns the variants to build, the baseline first, without any that would generate the same code as another.
///
/// `lists` holds the values that the user wants to try for each of `KEYS`, and the plan has every combination of them.
/// If all the lists are empty, it has a few changes that often help.
pub fn plan(baseline: &Settings, lists: &[Vec<String>; 3], pgo_kinds: &[PgoKind]) -> Vec<Settings> {
    let mut candidates = vec![baseline.clone()];
    let pgo_candidates = if lists.iter().all(Vec::is_empty) {
        let whole_program = baseline.with(LTO, "fat").with(CODEGEN_UNITS, "1");
        let has_lto = !["false", "off"].contains(&baseline.values[LTO].as_str());
        candidates.extend([
            baseline.with(LTO, "thin"),
            whole_program.clone(),
            if has_lto { baseline.with(LTO, "off") } else { baseline.with(CODEGEN_UNITS, "1") },
            baseline.with(OPT_LEVEL, if baseline.values[OPT_LEVEL] == "3" { "2" } else { "3" }),
        ]);
        vec![baseline.clone(), whole_program]
    } else {
        candidates.extend(combinations(baseline, lists));
        candidates.clone()
    };
    for &kind in pgo_kinds {
        candidates
            .extend(pgo_candidates.iter().map(|settings| Settings { pgo: Some(kind), ..settings.clone() }));
    }

    let mut plan = Vec::<Settings>::new();
    for candidate in candidates {
        if plan.iter().all(|planned| planned.canonical() != candidate.canonical()) {
            plan.push(candidate);
        }
    }
    plan
}

/// Returns every combination of the listed values. A key whose list is empty keeps the baseline's value.
fn combinations(baseline: &Settings, lists: &[Vec<String>; 3]) -> Vec<Settings> {
    let mut combinations = vec![baseline.clone()];
    for (key, values) in lists.iter().enumerate().filter(|(_, values)| !values.is_empty()) {
        let mut extended = Vec::new();
        for settings in &combinations {
            extended.extend(values.iter().map(|value| settings.with(key, value)));
        }
        combinations = extended;
    }
    combinations
}

#[test]
fn a_variant_that_equals_the_baseline_is_the_baseline() {
    let names = |baseline: [&str; 3], lists: [&str; 3], pgo| {
        let lists = lists.map(|list| list.split_terminator(',').map(str::to_owned).collect());
        let plan = plan(
            &Settings { values: baseline.map(str::to_owned), pgo: None },
            &lists,
            if pgo { &[PgoKind::Instrumented] } else { &[] },
        );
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
