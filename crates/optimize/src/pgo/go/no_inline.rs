//! Keeping a function from being inlined: where it is called it gets a name that matches nothing, so
//! no hot edge leads to it. Where it calls it keeps its name, and every edge keeps its weight.

use super::edges::is_called;
use super::{Calls, Frame, Node, Weight, function_of};
use anyhow::{Result, bail};
use callsite_profile::names::ends_in;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// As datadog-pgo has it.
pub(super) const PREFIX: &str = "DO NOT INLINE: ";
/// These take far more stack once they are inlined: golang/go#65532.
pub const BADLY_INLINED: [&str; 2] =
    ["google.golang.org/grpc/internal/transport.(*loopyWriter).processData", "runtime.gopark"];

#[derive(Debug, PartialEq, Serialize)]
pub struct Blocked {
    pub name: String,
    /// Of the edges that led to it.
    pub weight: u64,
}

impl Calls {
    /// The one function that has this name or whose name ends so, if there is one.
    pub fn find(&self, wanted: &str) -> Result<Option<String>> {
        let (wanted, names) = (function_of(wanted.trim()), self.own_samples());
        if names.contains_key(&wanted) {
            return Ok(Some(wanted));
        }
        let mut fitting = Vec::from_iter(names.into_keys().filter(|name| ends_in(name, &wanted)));
        if fitting.len() > 1 {
            bail!(
                "`{wanted}` fits several functions. Give --no-inline one of these:\n  {}",
                fitting.join("\n  ")
            );
        }
        Ok(fitting.pop())
    }

    pub fn nearest(&self, wanted: &str) -> Option<String> {
        let likeness = |name: &String| {
            let end = name.rsplit('.').next().unwrap_or(name);
            let [whole, end] = [name, end].map(|name| strsim::normalized_damerau_levenshtein(wanted, name));
            (whole.max(end) * 1000.0) as u32
        };
        self.own_samples().into_keys().max_by_key(likeness)
    }

    /// Returns those that some edge led to.
    pub fn block(&mut self, functions: &BTreeSet<String>) -> Vec<Blocked> {
        let names = self
            .ran
            .iter()
            .filter(|name| !name.starts_with(PREFIX) && functions.contains(&function_of(name)));
        let names = BTreeSet::from_iter(names.cloned());
        let mut weights = BTreeMap::<String, u64>::new();
        for (frames, weight) in std::mem::take(&mut self.rows) {
            let called = Vec::from_iter(is_called(&frames));
            let is_blocked = |at: usize| called[at] && names.contains(&frames[at].node.name);
            if !(0..frames.len()).any(is_blocked) {
                self.rows.entry(frames).or_default().add(weight);
                continue;
            }
            for at in (0..frames.len()).filter(|at| is_blocked(*at)) {
                let sum = weights.entry(function_of(&frames[at].node.name)).or_default();
                *sum = sum.saturating_add(weight.samples);
            }
            // The compiler counts each part, and the time stays with the last.
            let mut parts = renamed_parts(&frames, &called, is_blocked);
            self.rows.entry(parts.pop().unwrap_or_default()).or_default().add(weight);
            for part in parts.into_iter().filter(|part| part.len() > 1) {
                self.rows.entry(part).or_default().add(Weight::new(weight.samples, 0));
            }
        }
        weights.into_iter().map(|(name, weight)| Blocked { name, weight }).collect()
    }
}

/// One frame cannot have two names, so a stack is cut where a blocked function is both callee and caller.
/// It is also cut at each call that made no edge, which could otherwise make one in its part.
fn renamed_parts(frames: &[Frame], called: &[bool], is_blocked: impl Fn(usize) -> bool) -> Vec<Vec<Frame>> {
    let mut parts = Vec::<Vec<Frame>>::new();
    for (at, frame) in frames.iter().enumerate() {
        let mut part = parts.pop_if(|_| called[at]).unwrap_or_default();
        if is_blocked(at) {
            let node = Node { name: format!("{PREFIX}{}", frame.node.name).into(), ..frame.node };
            part.push(Frame { node, ..*frame });
            parts.push(std::mem::take(&mut part));
        }
        if !is_blocked(at) || at + 1 < frames.len() {
            part.push(frame.clone());
            parts.push(part);
        }
    }
    parts
}
