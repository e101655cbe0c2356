//! Which functions a file wants left out, by its `drop_frames` and `keep_frames`.

use super::messages as pb;
use anyhow::Result;
use callsite_profile::names;
use regex::Regex;

#[derive(Default)]
pub struct Pruning {
    dropped: Option<Regex>,
    kept: Option<Regex>,
}

impl Pruning {
    /// With a note where it cannot do all that the file asks.
    pub fn of(file: &pb::Profile) -> Result<(Self, Option<String>)> {
        let (dropped, kept) = (file.text(file.drop_frames)?, file.text(file.keep_frames)?);
        let pattern =
            |text: &str| (!text.is_empty()).then(|| Regex::new(&format!("^(?:{text})$"))).transpose();
        let has_nameless = || file.locations.iter().any(|location| location.lines.is_empty());
        let note = |rest: &str| format!("The pprof file asks for some functions to be left out, but {rest}.");
        Ok(match (pattern(&dropped), pattern(&kept)) {
            (Ok(None), _) => Default::default(),
            (Ok(dropped), Ok(kept)) => {
                (Self { dropped, kept }, has_nameless().then(|| note("those that it has no names for stay")))
            }
            _ => (Self::default(), Some(note("callsite cannot read its pattern, so all stay"))),
        })
    }

    pub fn drops(&self, name: &str) -> bool {
        let fits = |pattern: &Regex| pattern.is_match(without_parameters(&names::full(name, Some(name), "")));
        self.dropped.as_ref().is_some_and(fits) && !self.kept.as_ref().is_some_and(fits)
    }
}

fn without_parameters(name: &str) -> &str {
    let name = name.strip_prefix('.').unwrap_or(name);
    let is_part_of_name = |at: usize| {
        name[at..].starts_with("(anonymous namespace)")
            || name[..at].ends_with("operator") && name[at..].starts_with("()")
    };
    name.match_indices('(').find(|(at, _)| !is_part_of_name(*at)).map_or(name, |(at, _)| &name[..at])
}

#[test]
fn a_pattern_sees_a_name_demangled_and_without_its_parameters() {
    let pattern = r"^(operator new|malloc|\(anonymous namespace\)::F::operator\(\))$";
    let pruning = Pruning { dropped: Regex::new(pattern).ok(), kept: None };
    let names = [
        "operator new(unsigned long)",
        "_Znwm",
        ".malloc",
        "(anonymous namespace)::F::operator()(int)",
        "free",
    ];
    assert_eq!(names.map(|name| pruning.drops(name)), [true, true, true, true, false]);
}
