//! What the compiler did differently, as far as the sampled code shows it.

use super::pairing::{Line, Pair};
use super::{AFTER, BEFORE, Comparison};
use crate::queries::symbols;
use crate::reports::loops;
use crate::reports::loops::{Decoded, SourceLoop};
use crate::reports::{Amount, Position};
use callsite_profile::text::units;
use callsite_profile::{FunctionId, InstanceId, ModuleId, SourceLine, StackId, SymbolId};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Fewer do not show how a call is mostly made.
const MIN_SAMPLES: u64 = 3;
const MOSTLY: f64 = 0.9;
/// A symbol's size must change by this factor and by this many bytes.
const LEAST_GROWTH: f64 = 1.25;
const MIN_BYTES: u64 = 32;

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Change {
    pub kind: Kind,
    pub text: String,
    /// The line of the function that it is about, if any.
    #[serde(flatten)]
    pub at: Position,
    /// What ran in that code, in the build where it is more.
    pub cost: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "ChangeKind"))]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Inlining,
    Vectorisation,
    Size,
}

/// The costliest of each function first.
pub fn changes(comparison: &Comparison) -> FxHashMap<Pair, Vec<Change>> {
    let finder = Finder::new(comparison);
    let mut changes = FxHashMap::<Pair, Vec<Change>>::default();
    for (pair, change) in [finder.inlining(), finder.vectorisation(), finder.size()].concat() {
        changes.entry(pair).or_default().push(change);
    }
    for changes in changes.values_mut() {
        changes.sort_by_key(|change| (change.kind == Kind::Size, Reverse(change.cost)));
        let mut said = FxHashSet::default();
        changes.retain(|change| said.insert(change.text.clone()));
    }
    changes
}

/// A line that both builds have, by its place in the later.
type ResolvedLocation = (Pair, SourceLine);

/// What ran under a call in one build.
#[derive(Clone, Copy, Default)]
struct Made {
    called: Amount,
    inlined: Amount,
}

impl Made {
    /// `None` unless it was mostly made in one way.
    fn is_inlined(self) -> Option<bool> {
        let all = self.called.samples + self.inlined.samples;
        let is_most = |part: Amount| all >= MIN_SAMPLES && part.samples as f64 >= all as f64 * MOSTLY;
        (is_most(self.called) || is_most(self.inlined)).then(|| is_most(self.inlined))
    }
}

#[derive(Default)]
struct Call {
    /// For each side.
    made: [Made; 2],
    /// The own lines that lead to it.
    owners: BTreeMap<ResolvedLocation, u64>,
}

struct Finder<'a> {
    comparison: &'a Comparison<'a>,
    /// For each side, the modules whose build ID the other side lacks.
    rebuilt: [FxHashSet<ModuleId>; 2],
}

impl<'a> Finder<'a> {
    fn new(comparison: &'a Comparison) -> Self {
        let modules = comparison.sides.each_ref().map(|side| &side.selection.profile.recording.modules);
        let rebuilt = [BEFORE, AFTER].map(|side| {
            let others: FxHashSet<_> =
                modules[1 - side].iter().filter_map(|module| module.build_id.as_ref()).collect();
            let is_rebuilt =
                |id: &ModuleId| modules[side][*id].build_id.as_ref().is_none_or(|id| !others.contains(id));
            modules[side].keys().filter(is_rebuilt).collect()
        });
        Self { comparison, rebuilt }
    }

    fn place(&self, side: usize, function: FunctionId, at: SourceLine) -> Option<ResolvedLocation> {
        let pairing = &self.comparison.pairing;
        match pairing.line(side, function, at) {
            Line::Now(at) if at.line.is_some() => Some((pairing.pair(side, function), at)),
            _ => None,
        }
    }

    fn position(&self, at: SourceLine) -> (Position, String) {
        let at = Position::of(&self.comparison.sides[AFTER].selection.profile.tables, at);
        let text = at.brief();
        (at, text)
    }

    fn in_one_run(&self, totals: [u64; 2]) -> u64 {
        let [before, after] =
            [BEFORE, AFTER].map(|side| self.comparison.sides[side].in_one_run(totals[side]));
        before.max(after)
    }

    fn calls(&self) -> BTreeMap<(ResolvedLocation, Pair), Call> {
        let mut calls = BTreeMap::<_, Call>::new();
        for (number, side) in self.comparison.sides.iter().enumerate() {
            let (profile, ownership) = (side.selection.profile, &side.selection.ownership);
            let mut made = FxHashMap::<_, (Amount, Option<StackId>)>::default();
            for (weighted, _) in side.stacks() {
                let frames = Vec::from_iter(profile.frames(weighted.stack));
                let mut owner = None;
                for (callee, caller) in frames.iter().zip(frames.iter().skip(1)).rev() {
                    if ownership.is_own(&profile.tables, caller) {
                        owner = Some((caller.function, caller.at));
                    }
                    if self.rebuilt[number].contains(&caller.module) {
                        let (amount, last) = made
                            .entry((caller.function, caller.at, callee.function, callee.is_inlined(), owner))
                            .or_default();
                        if last.replace(weighted.stack) != Some(weighted.stack) {
                            amount.add(weighted.amount);
                        }
                    }
                }
            }
            for ((caller, at, callee, inlined, owner), (amount, _)) in made {
                let Some(place) = self.place(number, caller, at) else { continue };
                let call = calls.entry((place, self.comparison.pairing.pair(number, callee))).or_default();
                match inlined {
                    true => call.made[number].inlined.add(amount),
                    false => call.made[number].called.add(amount),
                }
                if let Some(owner) = owner.and_then(|(function, at)| self.place(number, function, at)) {
                    *call.owners.entry(owner).or_default() += amount.total;
                }
            }
        }
        calls
    }

    fn inlining(&self) -> Vec<(Pair, Change)> {
        let name = |pair| &self.comparison.pairing.newest(pair).1.name;
        let mut changes = Vec::new();
        for (((caller, line), callee), Call { made, owners }) in self.calls() {
            let now = match made.map(Made::is_inlined) {
                [Some(false), Some(true)] => "now",
                [Some(true), Some(false)] => "no longer",
                _ => continue,
            };
            let cost = self.in_one_run(made.map(|made| made.called.total + made.inlined.total));
            let mut add =
                |pair, at, text| changes.push((pair, Change { kind: Kind::Inlining, text, at, cost }));
            let (at, place) = self.position(line);
            add(caller, at, format!("{now} inlines {} at {place}", name(callee)));
            let owner = owners.into_iter().max_by_key(|(_, cost)| *cost).map(|(owner, _)| owner);
            match owner.filter(|(owner, _)| *owner != caller) {
                Some((owner, line)) => {
                    let (at, place) = self.position(line);
                    add(
                        callee,
                        Position::default(),
                        format!("{now} inlined into {}, under {} at {place}", name(caller), name(owner)),
                    );
                    add(owner, at, format!("the library code at {place} {now} inlines {}", name(callee)));
                }
                None if callee != caller => add(
                    callee,
                    Position::default(),
                    format!("{now} inlined into {} at {place}", name(caller)),
                ),
                None => {}
            }
        }
        changes
    }

    /// The sampled loops of rebuilt code that are on a line of both builds.
    fn loops(&self, side: usize) -> BTreeMap<ResolvedLocation, SourceLoop> {
        let (selection, rebuilt) = (&self.comparison.sides[side].selection, &self.rebuilt[side]);
        if rebuilt.is_empty() {
            return BTreeMap::new();
        }
        let tables = &selection.profile.tables;
        let mut found = loops::find(selection, None, &Decoded::new(tables)).loops;
        found.retain(|each| {
            each.self_cost > 0
                && each.copies.iter().any(|copy| rebuilt.contains(&tables.symbols[copy.symbol].module))
        });
        // Of the loops on one line, the costliest stays.
        found.sort_by_key(|each| each.self_cost);
        found
            .into_iter()
            .filter_map(|each| Some((self.place(side, each.link.0, each.link.1)?, each)))
            .collect()
    }

    fn vectorisation(&self) -> Vec<(Pair, Change)> {
        let [before, after] = [BEFORE, AFTER].map(|side| self.loops(side));
        let changes = before.iter().filter_map(|(&(pair, at), old)| {
            let new = after.get(&(pair, at))?;
            // Another input can make the scalar remainder of a vector loop its hottest copy.
            let widest = [old, new].map(|each| each.copies.iter().map(|copy| copy.vector_bits).max());
            let what = match (old.vector_bits, new.vector_bits) {
                (old, new) if old == new || widest[BEFORE] == widest[AFTER] => return None,
                (0, new) => format!("is now vectorised, {new} bits wide"),
                (old, 0) => format!("is no longer vectorised, and was {old} bits wide"),
                (old, new) => format!("is {new} bits wide, and was {old}"),
            };
            let (at, place) = self.position(at);
            let cost = self.in_one_run([old.total, new.total]);
            Some((
                pair,
                Change { kind: Kind::Vectorisation, text: format!("the loop at {place} {what}"), at, cost },
            ))
        });
        changes.collect()
    }

    /// The bytes and the self cost of each sampled symbol of rebuilt code, by its function and full name.
    fn sizes(&self, side: usize) -> BTreeMap<(Pair, String), (u64, u64)> {
        let selection = &self.comparison.sides[side].selection;
        let (recording, tables) = (&selection.profile.recording, &selection.profile.tables);
        let mut costs = BTreeMap::<SymbolId, u64>::new();
        for weighted in &selection.stacks {
            let location = recording.stacks[weighted.stack].location;
            *costs.entry(tables.resolved[location].symbol).or_default() += weighted.amount.total;
        }
        let mut sampled = Vec::from_iter(costs.into_iter().map(|(id, cost)| (&tables.symbols[id], cost)));
        sampled
            .retain(|(symbol, _)| self.rebuilt[side].contains(&symbol.module) && !symbol.pieces.is_empty());
        // Of the copies of one instantiation, the costliest stays.
        sampled.sort_by_key(|(_, cost)| *cost);
        let sizes = sampled.into_iter().map(|(symbol, cost)| {
            let pair = self.comparison.pairing.pair(side, symbols::root_id(tables, symbol));
            let name = symbols::full_name(tables, symbol.instances[InstanceId(0)].instantiation);
            let bytes: u64 = symbol.pieces.iter().map(|piece| piece.code.len() as u64).sum();
            ((pair, name), (bytes, cost))
        });
        sizes.collect()
    }

    fn size(&self) -> Vec<(Pair, Change)> {
        let [before, after] = [BEFORE, AFTER].map(|side| self.sizes(side));
        let changes = before.iter().filter_map(|(key, &(old, old_cost))| {
            let &(new, new_cost) = after.get(key)?;
            let way = if new > old { "grew" } else { "shrank" };
            let text =
                format!("its code {way} from {} to {} bytes", units::grouped(old), units::grouped(new));
            let change = Change {
                kind: Kind::Size,
                text,
                at: Position::default(),
                cost: self.in_one_run([old_cost, new_cost]),
            };
            (old.abs_diff(new) >= MIN_BYTES && old.max(new) as f64 >= old.min(new) as f64 * LEAST_GROWTH)
                .then_some((key.0, change))
        });
        changes.collect()
    }
}
