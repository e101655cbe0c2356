//! Finds the function that a FUNCTION argument on the command line means, and writes the argument for a given function.

use anyhow::{Result, bail};
use callsite_profile::names::{self, ends_in};
use callsite_profile::{FunctionId, Profile, SymbolTables};
use std::collections::BTreeSet;
use std::path::Path;

/// An error suggests at most this many similar names for a name that matches nothing.
const MAX_SUGGESTIONS: usize = 5;
/// An error lists at most this many functions for an ambiguous name.
const MAX_CANDIDATES: usize = 20;

struct Finder<'p> {
    tables: &'p SymbolTables,
    /// The functions that appear in a stack. A profile also knows functions that were only inlined next to them.
    sampled: BTreeSet<FunctionId>,
}

/// Finds the one function whose name is `wanted` or ends in it. To choose among several, `@FILE`, `@FILE:LINE` or
/// `@NUMBER` may follow the name.
pub fn function(profile: &Profile, wanted: &str) -> Result<FunctionId> {
    let finder = Finder::new(profile);
    match finder.matching(wanted)[..] {
        [only] => Ok(only),
        [] => bail!("the profile has no function `{wanted}`. {}", finder.suggest(wanted)),
        ref several => {
            let line = |function: &FunctionId| format!("\n  {}", quoted(&finder.argument_for(*function)));
            let more = if several.len() > MAX_CANDIDATES {
                format!("\n  and {} more", several.len() - MAX_CANDIDATES)
            } else {
                String::new()
            };
            let list: String = several.iter().take(MAX_CANDIDATES).map(line).collect();
            bail!("`{wanted}` fits {} functions. Pick one:{list}{more}", several.len())
        }
    }
}

/// Whether `wanted` matches any function.
pub fn has(profile: &Profile, wanted: &str) -> bool {
    !Finder::new(profile).matching(wanted).is_empty()
}

/// The simplest text for which [`function`] finds this function.
pub fn argument_for(profile: &Profile, function: FunctionId) -> String {
    Finder::new(profile).argument_for(function)
}

fn quoted(text: &str) -> String {
    shlex::try_quote(text).map_or_else(|_| text.to_owned(), String::from)
}

impl<'p> Finder<'p> {
    fn new(Profile { recording, tables }: &'p Profile) -> Self {
        let frames = recording.locations.keys().flat_map(|location| tables.chain(location));
        Self { tables, sampled: frames.map(|frame| frame.function).collect() }
    }

    /// The functions that `wanted` may mean, with any `@` qualifier applied.
    fn matching(&self, wanted: &str) -> Vec<FunctionId> {
        let by_name = self.named(wanted, |_| true);
        // A function that only returns an async block has all its cost in that block, so its name means the block.
        if !by_name.iter().any(|function| self.sampled.contains(function)) {
            let blocks = self
                .named(&format!("{wanted}::{{async_block#0}}"), |function| self.sampled.contains(&function));
            if !blocks.is_empty() {
                return blocks;
            }
        }
        if !by_name.is_empty() {
            return by_name;
        }
        let Some((name, qualifier)) = wanted.rsplit_once('@') else { return Vec::new() };
        if let Ok(number) = qualifier.parse::<usize>() {
            // The numbers start at 1.
            let namesakes = self.named(name, |_| true);
            return Vec::from_iter(number.checked_sub(1).and_then(|index| namesakes.get(index)).copied());
        }
        let with_line =
            qualifier.rsplit_once(':').and_then(|(file, line)| Some((file, Some(line.parse().ok()?))));
        let (file, line) = with_line.unwrap_or((qualifier, None));
        self.named(name, |function| {
            let declared = self.tables.functions[function].declared;
            self.tables.path(declared.file).is_some_and(|path| Path::new(path).ends_with(file))
                && (line.is_none() || line == declared.line)
        })
    }

    /// The best of the allowed functions that match `name`. A sampled function is better than one that is not, and a
    /// whole name is better than the end of one.
    fn named(&self, name: &str, is_allowed: impl Fn(FunctionId) -> bool) -> Vec<FunctionId> {
        let mut ranked = Vec::new();
        for (id, function) in self.tables.functions.iter_enumerated() {
            let is_exact = function.name == name;
            if (is_exact || ends_in(&function.name, name)) && is_allowed(id) {
                // rustc adds a `main` without source, which only starts the user's.
                let has_source = name != "main" || function.declared.file.is_some();
                ranked.push(((self.sampled.contains(&id), has_source, is_exact), id));
            }
        }
        if ranked.is_empty() {
            return self.named_by_async_body(name, &is_allowed);
        }
        let best = ranked.iter().map(|(rank, _)| *rank).max();
        ranked.into_iter().filter(|(rank, _)| Some(*rank) == best).map(|(_, id)| id).collect()
    }

    /// Finds an async function by rustc's name for its body, such as `Disk::store::{async_block#0}`, or a closure by a
    /// name that includes the body around it.
    fn named_by_async_body(&self, name: &str, is_allowed: &dyn Fn(FunctionId) -> bool) -> Vec<FunctionId> {
        let innermost = names::without_outer_closures(name);
        let shorter = if innermost != name { Some(&*innermost) } else { names::without_async_body(name) };
        let Some(shorter) = shorter else { return Vec::new() };
        let has_closure_symbol = |function| {
            let copies = self.tables.instantiations.iter().filter(|copy| copy.function == function);
            let mut symbols = copies.filter_map(|copy| copy.linkage_name.as_deref());
            symbols.any(|symbol| names::is_rust_closure(&names::stable_name(symbol)))
        };
        self.named(shorter, |function| is_allowed(function) && has_closure_symbol(function))
    }

    /// Tries the bare name, then the name with more and more of its file's path, and last the name with a number.
    fn argument_for(&self, id: FunctionId) -> String {
        let (name, declared) = (&self.tables.functions[id].name, self.tables.functions[id].declared);
        let line = declared.line.map(|line| format!(":{line}")).unwrap_or_default();
        let path = self.tables.path(declared.file).unwrap_or_default();
        let path_ends = path.rmatch_indices('/').map(|(slash, _)| &path[slash + 1..]).chain([path]);
        let by_path = path_ends.filter(|end| !end.is_empty()).map(|end| format!("{name}@{end}{line}"));
        let by_number = || {
            let earlier = self.matching(name).iter().take_while(|other| **other != id).count();
            format!("{name}@{}", earlier + 1)
        };
        let mut arguments = std::iter::once(name.clone()).chain(by_path);
        arguments.find(|argument| self.matching(argument) == [id]).unwrap_or_else(by_number)
    }

    /// A sentence that lists the sampled functions whose names are most like `wanted`.
    fn suggest(&self, wanted: &str) -> String {
        let last_part = |name: &str| name.rsplit("::").next().unwrap_or(name).to_lowercase();
        let wanted = last_part(wanted.split(['<', '(', '@']).next().unwrap_or(wanted));
        let names: BTreeSet<&str> =
            self.sampled.iter().map(|id| self.tables.functions[*id].name.as_str()).collect();
        let similarity = |name: &str| {
            let bonus = if name.to_lowercase().contains(&wanted) { 0.5 } else { 0.0 };
            strsim::normalized_damerau_levenshtein(&wanted, &last_part(name)) + bonus
        };
        let mut nearest: Vec<(f64, &str)> = names.into_iter().map(|name| (similarity(name), name)).collect();
        nearest.sort_by(|a, b| b.0.total_cmp(&a.0));
        let Some(&(best, _)) = nearest.first() else { return "It has no samples".to_owned() };
        let names: Vec<&str> = nearest
            .iter()
            .take(MAX_SUGGESTIONS)
            .filter(|(score, _)| *score >= best * 0.8)
            .map(|(_, name)| *name)
            .collect();
        format!("The nearest: {}. `callsite top` lists those that were sampled", names.join(", "))
    }
}
