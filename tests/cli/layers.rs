//! No import runs against the direction of the pipeline.

use crate::support::ROOT;
use regex::Regex;

/// A module may use only those of earlier layers.
const LAYERS: [&str; 14] = [
    "address harmless highlight http names temporary threads",
    "arch",
    "profile",
    "units",
    "binary capture",
    "code trace symbolise remarks",
    "analysis builds",
    "shifts",
    "formats",
    "load recorder",
    "pgo",
    "tune",
    "terminal web",
    "cli fuzz main",
];

#[test]
fn each_module_uses_only_earlier_layers() {
    let layer = |module: &str| {
        LAYERS
            .iter()
            .position(|layer| layer.split(' ').any(|name| name == module))
            .unwrap_or_else(|| panic!("{module} has no layer"))
    };
    let (paths, starts) =
        (Regex::new(r"\bcrate::(\w+|\{[^;]*)").unwrap(), Regex::new(r"(?:^\{?|,)\s*([a-z_]+)").unwrap());
    let (inner, source) = (Regex::new(r"::\{[^}]*\}").unwrap(), format!("{ROOT}/src"));
    let files = walkdir::WalkDir::new(&source).into_iter().flatten().map(walkdir::DirEntry::into_path);
    for file in
        files.filter(|file| file.extension().is_some_and(|end| end == "rs") && !file.ends_with("tests.rs"))
    {
        let user = file
            .strip_prefix(&source)
            .unwrap()
            .iter()
            .next()
            .unwrap()
            .to_str()
            .unwrap()
            .trim_end_matches(".rs");
        for path in paths.captures_iter(&std::fs::read_to_string(&file).unwrap()) {
            for used in starts.captures_iter(&inner.replace_all(&path[1], "")) {
                assert!(
                    &used[1] == user || layer(&used[1]) < layer(user),
                    "{} uses {}",
                    file.display(),
                    &used[1]
                );
            }
        }
    }
}
