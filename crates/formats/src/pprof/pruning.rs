//! Deciding which functions a pprof file wants left out, by its `drop_frames` and `keep_frames` patterns.

use super::messages as pb;
use anyhow::Result;
use callsite_profile::logging::LogError;
use callsite_profile::names;
use regex::Regex;

#[derive(Default)]
pub struct Pruning {
    drop_frames: Option<Regex>,
    keep_frames: Option<Regex>,
}

impl Pruning {
    /// Compiles the file's patterns. Also returns a warning if callsite cannot do all that they ask.
    pub fn of(file: &pb::Profile) -> Result<(Self, Option<String>)> {
        let warning =
            |problem: &str| format!("The pprof file asks for some functions to be left out, but {problem}.");
        let drop_frames = compile(&file.text(file.drop_frames)?).ok_or_log("compile drop_frames");
        let keep_frames = compile(&file.text(file.keep_frames)?).ok_or_log("compile keep_frames");
        match (drop_frames, keep_frames) {
            (Some(None), _) => Ok((Self::default(), None)),
            (Some(drop_frames), Some(keep_frames)) => {
                let has_unnamed = file.locations.iter().any(|location| location.lines.is_empty());
                let warning = has_unnamed.then(|| warning("those that it has no names for stay"));
                Ok((Self { drop_frames, keep_frames }, warning))
            }
            _ => Ok((Self::default(), Some(warning("callsite cannot read its pattern, so all stay")))),
        }
    }

    pub fn drops(&self, name: &str) -> bool {
        let matches =
            |pattern: &Regex| pattern.is_match(without_parameters(&names::full(name, Some(name), "")));
        self.drop_frames.as_ref().is_some_and(matches) && !self.keep_frames.as_ref().is_some_and(matches)
    }
}

/// Compiles a pattern that must match a whole name. An empty pattern is the same as none.
fn compile(pattern: &str) -> Result<Option<Regex>, regex::Error> {
    if pattern.is_empty() { Ok(None) } else { Regex::new(&format!("^(?:{pattern})$")).map(Some) }
}

/// Shortens a name as `go tool pprof` does before it matches a pattern. PowerPC symbols may start with a dot.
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
    let pruning = Pruning { drop_frames: Regex::new(pattern).ok(), keep_frames: None };
    let names = [
        "operator new(unsigned long)",
        "_Znwm",
        ".malloc",
        "(anonymous namespace)::F::operator()(int)",
        "free",
    ];
    assert_eq!(names.map(|name| pruning.drops(name)), [true, true, true, true, false]);
}
