//! Pairs the loops of two builds by their place in the source.
//!
//! A line number is not enough. A compiler may give a loop's test the line of its body, so that two builds, or two
//! copies in one build, know the same loop by different lines. An edit may also replace the loop's statement.

use super::{Line, Pair, Pairing};
use crate::comparisons::diff::side::AFTER;
use crate::reports::loops::SourceLoop;
use callsite_profile::SourceLine;
use std::collections::{BTreeMap, BTreeSet};

/// One loop of the source that both builds have.
pub struct LoopPair<'l> {
    pub function: Pair,
    /// The line of the loop in the later build.
    pub at: SourceLine,
    /// The loops that each build has for it. There are several if its copies are known by different lines.
    pub sides: [Vec<&'l SourceLoop>; 2],
}

/// Loops of one function that are known to be the same loop of the source.
#[derive(Default)]
struct Group<'l> {
    sides: [Vec<&'l SourceLoop>; 2],
    /// The lines that the loops are known by.
    statements: BTreeSet<Line>,
    /// The lines of the function that have code in the loops, outside any inner loops.
    body: BTreeSet<Line>,
}

impl Group<'_> {
    fn is_paired(&self) -> bool {
        self.sides.iter().all(|loops| !loops.is_empty())
    }

    fn is_innermost(&self) -> bool {
        self.sides.iter().flatten().all(|each| !each.has_inner_loops)
    }

    /// Whether this unpaired group is the same loop as `other`, because most of the smaller body is in the other one.
    fn belongs_to(&self, other: &Self) -> bool {
        let other_side = usize::from(self.sides[AFTER].is_empty());
        let shared = self.body.intersection(&other.body).count();
        !other.sides[other_side].is_empty()
            && self.is_innermost()
            && other.is_innermost()
            && shared > 0
            && shared * 2 >= self.body.len().min(other.body.len())
    }

    fn absorb(&mut self, other: Self) {
        for (loops, more) in self.sides.iter_mut().zip(other.sides) {
            loops.extend(more);
        }
        self.statements.extend(other.statements);
        self.body.extend(other.body);
    }
}

pub fn pair_loops<'l>(pairing: &Pairing, loops: &'l [Vec<SourceLoop>; 2]) -> Vec<LoopPair<'l>> {
    let mut functions = BTreeMap::<Pair, BTreeMap<Line, Group>>::new();
    for (side, loops) in loops.iter().enumerate() {
        for each in loops.iter().filter(|each| each.link.1.line.is_some()) {
            let (function, at) = each.link;
            let statement = pairing.line(side, function, at);
            let group =
                functions.entry(pairing.pair(side, function)).or_default().entry(statement).or_default();
            let written = each.lines.written.iter().filter(|at| at.line.is_some());
            group.sides[side].push(each);
            group.statements.insert(statement);
            group.body.extend(written.map(|at| pairing.line(side, function, *at)));
        }
    }
    let mut pairs = Vec::new();
    for (function, by_line) in functions {
        for group in merge_by_body(by_line.into_values().collect()).into_iter().filter(Group::is_paired) {
            // A loop's statement comes before its body, and every `Line::Now` sorts before every `Line::Gone`.
            if let Some(&Line::Now(at)) = group.statements.first() {
                pairs.push(LoopPair { function, at, sides: group.sides });
            }
        }
    }
    pairs
}

/// Merges each group that only one build has into the group that shares its body, if there is exactly one.
fn merge_by_body(mut groups: Vec<Group>) -> Vec<Group> {
    for index in 0..groups.len() {
        if groups[index].is_paired() {
            continue;
        }
        let owners = (0..groups.len()).filter(|other| groups[index].belongs_to(&groups[*other]));
        if let [owner] = Vec::from_iter(owners.take(2))[..] {
            let stray = std::mem::take(&mut groups[index]);
            groups[owner].absorb(stray);
        }
    }
    groups
}
