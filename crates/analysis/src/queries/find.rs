//! From what a user types for FUNCTION to one function of the profile, and back.

use anyhow::{Result, bail};
use callsite_profile::names::ends_in;
use callsite_profile::{FunctionId, Profile, SymbolTables};
use std::collections::BTreeSet;
use std::path::Path;

const SUGGESTIONS: usize = 5;
const LISTED: usize = 20;

struct Finder<'p> {
    tables: &'p SymbolTables,
    /// A profile also knows the functions that were inlined beside the sampled ones.
    sampled: BTreeSet<FunctionId>,
}

/// `wanted` is a name or its end. `@FILE`, `@FILE:LINE` or `@NUMBER` may follow, to pick among several.
pub fn function(profile: &Profile, wanted: &str) -> Result<FunctionId> {
    let finder = Finder::new(profile);
    match finder.fitting(wanted)[..] {
        [only] => Ok(only),
        [] => bail!("the profile has no function `{wanted}`. {}", finder.suggest(wanted)),
        ref several => {
            let line = |function: &FunctionId| format!("\n  {}", quoted(&finder.way_to_name(*function)));
            let more = if several.len() > LISTED {
                format!("\n  and {} more", several.len() - LISTED)
            } else {
                String::new()
            };
            let list: String = several.iter().take(LISTED).map(line).collect();
            bail!("`{wanted}` fits {} functions. Pick one:{list}{more}", several.len())
        }
    }
}

/// Whether `wanted` fits any function.
pub fn has(profile: &Profile, wanted: &str) -> bool {
    !Finder::new(profile).fitting(wanted).is_empty()
}

/// The plainest text for which `function` finds this one.
pub fn way_to_name(profile: &Profile, function: FunctionId) -> String {
    Finder::new(profile).way_to_name(function)
}

fn quoted(text: &str) -> String {
    shlex::try_quote(text).map_or_else(|_| text.to_owned(), String::from)
}

impl<'p> Finder<'p> {
    fn new(Profile { recording, tables }: &'p Profile) -> Self {
        let frames = recording.locations.keys().flat_map(|location| tables.chain(location));
        Self { tables, sampled: frames.map(|frame| frame.function).collect() }
    }

    fn fitting(&self, wanted: &str) -> Vec<FunctionId> {
        let whole = self.named(wanted, |_| true);
        // A function that only returns an async block has all its cost in that block.
        if !whole.iter().any(|function| self.sampled.contains(function)) {
            let blocks = self
                .named(&format!("{wanted}::{{async_block#0}}"), |function| self.sampled.contains(&function));
            if !blocks.is_empty() {
                return blocks;
            }
        }
        let Some((name, pick)) = wanted.rsplit_once('@').filter(|_| whole.is_empty()) else { return whole };
        if let Ok(number) = pick.parse::<usize>() {
            return self.named(name, |_| true).into_iter().skip(number.wrapping_sub(1)).take(1).collect();
        }
        let with_line = pick.rsplit_once(':').and_then(|(file, line)| Some((file, Some(line.parse().ok()?))));
        let (file, line) = with_line.unwrap_or((pick, None));
        self.named(name, |function| {
            let declared = self.tables.functions[function].declared;
            self.tables.path(declared.file).is_some_and(|path| Path::new(path).ends_with(file))
                && (line.is_none() || line == declared.line)
        })
    }

    /// A full name is better than an end, and a sampled function better than one that is not.
    fn named(&self, name: &str, is_allowed: impl Fn(FunctionId) -> bool) -> Vec<FunctionId> {
        let ranked = self.tables.functions.iter_enumerated().filter_map(|(id, function)| {
            let is_exact = function.name == name;
            // rustc adds a `main` without source, which only starts the user's.
            let has_source = name != "main" || function.declared.file.is_some();
            ((is_exact || ends_in(&function.name, name)) && is_allowed(id))
                .then(|| ((self.sampled.contains(&id), has_source, is_exact), id))
        });
        let ranked: Vec<_> = ranked.collect();
        let best = ranked.iter().map(|(rank, _)| *rank).max();
        ranked.into_iter().filter(|(rank, _)| Some(*rank) == best).map(|(_, id)| id).collect()
    }

    fn way_to_name(&self, id: FunctionId) -> String {
        let (name, declared) = (&self.tables.functions[id].name, self.tables.functions[id].declared);
        let line = declared.line.map(|line| format!(":{line}")).unwrap_or_default();
        let path = self.tables.path(declared.file).unwrap_or_default();
        let path_ends = path.rmatch_indices('/').map(|(slash, _)| &path[slash + 1..]).chain([path]);
        let by_place = path_ends.filter(|end| !end.is_empty()).map(|end| format!("{name}@{end}{line}"));
        let by_number = || {
            let earlier = self.fitting(name).iter().take_while(|other| **other != id).count();
            format!("{name}@{}", earlier + 1)
        };
        let mut ways = std::iter::once(name.clone()).chain(by_place);
        ways.find(|way| self.fitting(way) == [id]).unwrap_or_else(by_number)
    }

    fn suggest(&self, wanted: &str) -> String {
        let last_part = |name: &str| name.rsplit("::").next().unwrap_or(name).to_lowercase();
        let wanted = last_part(wanted.split(['<', '(', '@']).next().unwrap_or(wanted));
        let names: BTreeSet<&str> =
            self.sampled.iter().map(|id| self.tables.functions[*id].name.as_str()).collect();
        let likeness = |name: &str| {
            let bonus = if name.to_lowercase().contains(&wanted) { 0.5 } else { 0.0 };
            strsim::normalized_damerau_levenshtein(&wanted, &last_part(name)) + bonus
        };
        let mut near: Vec<(f64, &str)> = names.into_iter().map(|name| (likeness(name), name)).collect();
        near.sort_by(|a, b| b.0.total_cmp(&a.0));
        let Some(&(best, _)) = near.first() else { return "It has no samples".to_owned() };
        let names: Vec<&str> = near
            .iter()
            .take(SUGGESTIONS)
            .filter(|(score, _)| *score >= best * 0.8)
            .map(|(_, name)| *name)
            .collect();
        format!("The nearest: {}. `callsite top` lists those that were sampled", names.join(", "))
    }
}
