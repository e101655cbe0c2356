//! Keeps a profile from getting a function inlined.
//!
//! Where the function is the callee, it gets a name that matches nothing in the program, so no hot edge leads to it.
//! Where it is the caller it keeps its name, and every edge keeps its weight.

use super::edges::incoming_edges;
use super::{Calls, Frame, Node, Weight, report_name};
use anyhow::{Result, bail};
use callsite_profile::names::ends_in;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// What is put before the name of a renamed function. Datadog's datadog-pgo uses the same prefix.
pub(super) const PREFIX: &str = "DO NOT INLINE: ";
/// The functions that are renamed by default, because they use far more stack once inlined (golang/go#65532).
pub const DEFAULT_NO_INLINE: [&str; 2] =
    ["google.golang.org/grpc/internal/transport.(*loopyWriter).processData", "runtime.gopark"];

/// A function that was renamed where it is called.
#[derive(Debug, PartialEq, Serialize)]
pub struct Renamed {
    pub name: String,
    /// The total weight of the edges that led to the function.
    pub weight: u64,
}

impl Calls {
    /// Returns the function that has this name, or whose name ends in it. It is an error if several do.
    pub fn find_function(&self, name: &str) -> Result<Option<String>> {
        let (name, functions) = (report_name(name.trim()), self.self_samples());
        if functions.contains_key(&name) {
            return Ok(Some(name));
        }
        let mut matches: Vec<String> =
            functions.into_keys().filter(|function| ends_in(function, &name)).collect();
        if matches.len() > 1 {
            bail!(
                "`{name}` fits several functions. Give --no-inline one of these:\n  {}",
                matches.join("\n  ")
            );
        }
        Ok(matches.pop())
    }

    /// Returns the function whose name, or the last part of it, is closest to `name` by edit distance.
    pub fn most_similar_function(&self, name: &str) -> Option<String> {
        let similarity_per_mille = |function: &String| {
            let last_part = function.rsplit('.').next().unwrap_or(function);
            let similarity = |text| strsim::normalized_damerau_levenshtein(name, text);
            (similarity(function).max(similarity(last_part)) * 1000.0) as u32
        };
        self.self_samples().into_keys().max_by_key(similarity_per_mille)
    }

    /// Renames these functions wherever an edge leads to them, and returns those for which that happened.
    pub fn rename_callees(&mut self, functions: &BTreeSet<String>) -> Vec<Renamed> {
        // A generic function has a different name in the profile for each instantiation.
        let mut names = self.functions.clone();
        names.retain(|name| !name.starts_with(PREFIX) && functions.contains(&report_name(name)));

        let mut weights = BTreeMap::<String, u64>::new();
        for (frames, weight) in std::mem::take(&mut self.stacks) {
            let has_edge = incoming_edges(&frames);
            let is_renamed = |index: usize| has_edge[index] && names.contains(&frames[index].node.name);
            if !(0..frames.len()).any(is_renamed) {
                self.stacks.entry(frames).or_default().add(weight);
                continue;
            }
            for index in (0..frames.len()).filter(|index| is_renamed(*index)) {
                let sum = weights.entry(report_name(&frames[index].node.name)).or_default();
                *sum = sum.saturating_add(weight.samples);
            }
            // Each part needs the samples, so that its edges keep their weights. Only the innermost keeps the time.
            let mut parts = split_and_rename(&frames, &has_edge, is_renamed);
            let innermost = parts.pop().unwrap_or_default();
            self.stacks.entry(innermost).or_default().add(weight);
            for part in parts.into_iter().filter(|part| part.len() > 1) {
                self.stacks.entry(part).or_default().add(Weight::new(weight.samples, 0));
            }
        }
        weights.into_iter().map(|(name, weight)| Renamed { name, weight }).collect()
    }
}

/// Renames frames of a stack, and returns it in parts that together have the same edges, the outermost part first.
///
/// One frame cannot have two names, so the stack is split where a renamed function is both a callee and a caller. It is
/// also split at each call that made no edge, because that call might make one in a shorter stack.
fn split_and_rename(
    frames: &[Frame],
    has_edge: &[bool],
    is_renamed: impl Fn(usize) -> bool,
) -> Vec<Vec<Frame>> {
    let (mut parts, mut part) = (Vec::new(), Vec::new());
    for (index, frame) in frames.iter().enumerate() {
        if !has_edge[index] && !part.is_empty() {
            parts.push(std::mem::take(&mut part));
        }
        if is_renamed(index) {
            let node = Node { name: format!("{PREFIX}{}", frame.node.name).into(), ..frame.node };
            part.push(Frame { node, ..*frame });
            let is_innermost = index + 1 == frames.len();
            if is_innermost {
                break;
            }
            parts.push(std::mem::take(&mut part));
        }
        part.push(frame.clone());
    }
    parts.push(part);
    parts
}
