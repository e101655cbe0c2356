//! Finds what the compiler did differently in two builds, as far as the sampled code shows it.

use super::Comparison;
use super::pairing::loops::{LoopPair, pair_loops};
use super::pairing::{Line, Pair};
use super::side::{AFTER, BEFORE};
use crate::queries::amounts::Amount;
use crate::queries::call_tree::{Path, Total};
use crate::queries::symbols;
use crate::reports::Position;
use crate::reports::loops::{self, LoopCache, SourceLoop};
use callsite_profile::text::units;
use callsite_profile::{FunctionId, InstanceId, LocationId, ModuleId, SourceLine, SymbolId};
use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Fewer samples than this do not show whether a call is mostly inlined.
const MIN_SAMPLES: u64 = 3;
/// A call counts as inlined, or as not inlined, if at least this share of its samples agree.
const MIN_MAJORITY: f64 = 0.9;
/// A change in a symbol's size is reported if it is by at least this factor, and by at least `MIN_BYTES`.
const MIN_SIZE_FACTOR: f64 = 1.25;
const MIN_BYTES: u64 = 32;

/// One thing that the compiler did differently in a function.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Change {
    pub kind: Kind,
    pub text: String,
    /// The line of the function that the change is about, if any.
    #[serde(flatten)]
    pub at: Position,
    /// The cost of the changed code, in the build where it is higher.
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

/// The changes in each function, the costliest first and changes of size last.
pub fn changes(comparison: &Comparison) -> FxHashMap<Pair, Vec<Change>> {
    let finder = Finder::new(comparison);
    let mut changes = FxHashMap::<Pair, Vec<Change>>::default();
    for (pair, change) in [finder.inlining(), finder.vectorisation(), finder.size()].concat() {
        changes.entry(pair).or_default().push(change);
    }
    for changes in changes.values_mut() {
        changes.sort_by_key(|change| (change.kind == Kind::Size, Reverse(change.cost)));
        let mut seen = FxHashSet::default();
        changes.retain(|change| seen.insert(change.text.clone()));
    }
    changes
}

/// A line that both builds have, identified by its function and its position in the later build.
type CommonLine = (Pair, SourceLine);

/// The samples under one call in one build, split by whether the callee was inlined.
#[derive(Clone, Copy, Default)]
struct CallAmounts {
    called: Amount,
    inlined: Amount,
}

impl CallAmounts {
    /// Whether the call was inlined, or `None` if the samples do not show that clearly.
    fn is_inlined(self) -> Option<bool> {
        let all = self.called.samples + self.inlined.samples;
        let is_majority =
            |part: Amount| all >= MIN_SAMPLES && part.samples as f64 >= all as f64 * MIN_MAJORITY;
        if is_majority(self.inlined) {
            Some(true)
        } else if is_majority(self.called) {
            Some(false)
        } else {
            None
        }
    }
}

#[derive(Default)]
struct Call {
    /// The samples under the call on each side.
    amounts: [CallAmounts; 2],
    /// The own lines that lead to the call, with the cost that comes through each.
    owners: BTreeMap<CommonLine, u64>,
}

/// A call in one build, under the innermost own line that leads to it.
#[derive(PartialEq, Eq, Hash)]
struct SampledCall {
    caller: FunctionId,
    at: SourceLine,
    callee: FunctionId,
    inlined: bool,
    owner: Option<(FunctionId, SourceLine)>,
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

    /// Identifies a line of one side in both builds, or returns `None` if the later build lacks it.
    fn common_line(&self, side: usize, function: FunctionId, at: SourceLine) -> Option<CommonLine> {
        let pairing = &self.comparison.pairing;
        match pairing.line(side, function, at) {
            Line::Now(at) if at.line.is_some() => Some((pairing.pair(side, function), at)),
            _ => None,
        }
    }

    /// A position in the later build, and its short `FILE:LINE` form.
    fn position(&self, at: SourceLine) -> (Position, String) {
        let at = Position::of(&self.comparison.sides[AFTER].selection.profile.tables, at);
        let text = at.brief();
        (at, text)
    }

    /// The larger of the two sides' costs per run, given their costs over all runs.
    fn per_run(&self, totals: [u64; 2]) -> u64 {
        let [before, after] = [BEFORE, AFTER].map(|side| self.comparison.sides[side].per_run(totals[side]));
        before.max(after)
    }

    /// The samples under each call in one side's rebuilt code.
    fn sampled_calls(&self, side: usize) -> IndexMap<SampledCall, Total, FxBuildHasher> {
        let mut calls = IndexMap::<_, Total, _>::default();
        if self.rebuilt[side].is_empty() {
            return calls;
        }
        let selection = &self.comparison.sides[side].selection;
        let (tables, tree) = (&selection.profile.tables, selection.call_tree());
        // A node's calls depend only on its location, on that of its caller, and on the own line above them. Each distinct
        // step is a range of `indexes`, which lead into `calls`.
        let (mut steps, mut indexes) = (FxHashMap::default(), Vec::new());
        let mut owners = IndexSet::<_, FxBuildHasher>::from_iter([None]);
        let mut path = Path::<(LocationId, u32)>::default();
        for node in &tree.nodes {
            path.enter(node, |above| {
                let (range, owner) = steps.entry((node.location, above)).or_insert_with(|| {
                    let innermost_above = above.and_then(|(location, _)| tables.chain(location).next());
                    let frames = Vec::from_iter(tables.chain(node.location).chain(innermost_above));
                    let (first, mut owner) =
                        (indexes.len(), above.and_then(|(_, owner)| owners[owner as usize]));
                    for (callee, caller) in frames.iter().zip(frames.iter().skip(1)).rev() {
                        if selection.ownership.is_own(tables, caller) {
                            owner = Some((caller.function, caller.at));
                        }
                        if self.rebuilt[side].contains(&caller.module) {
                            let (callee, inlined) = (callee.function, callee.is_inlined());
                            let entry = calls.entry(SampledCall {
                                caller: caller.function,
                                at: caller.at,
                                callee,
                                inlined,
                                owner,
                            });
                            indexes.push(entry.index());
                            entry.or_default();
                        }
                    }
                    (first..indexes.len(), owners.insert_full(owner).0 as u32)
                });
                indexes[range.clone()].iter().for_each(|index| calls[*index].add(tree, node));
                (node.location, *owner)
            });
        }
        calls
    }

    /// The sampled calls in rebuilt code, by calling line and callee.
    fn calls(&self) -> BTreeMap<(CommonLine, Pair), Call> {
        let mut calls = BTreeMap::<_, Call>::new();
        let (before, after) = rayon::join(|| self.sampled_calls(BEFORE), || self.sampled_calls(AFTER));
        for (number, sampled) in [(BEFORE, before), (AFTER, after)] {
            for (SampledCall { caller, at, callee, inlined, owner }, Total { amount, .. }) in sampled {
                let Some(line) = self.common_line(number, caller, at) else { continue };
                let call = calls.entry((line, self.comparison.pairing.pair(number, callee))).or_default();
                match inlined {
                    true => call.amounts[number].inlined.add(amount),
                    false => call.amounts[number].called.add(amount),
                }
                if let Some(owner) = owner.and_then(|(function, at)| self.common_line(number, function, at)) {
                    *call.owners.entry(owner).or_default() += amount.total;
                }
            }
        }
        calls
    }

    /// Finds the calls that are inlined in only one build. Each is reported on the caller and on the callee, and if the
    /// caller is library code, also on the own function above it.
    fn inlining(&self) -> Vec<(Pair, Change)> {
        let name = |pair| &self.comparison.pairing.newest(pair).1.name;
        let mut changes = Vec::new();
        for (((caller, line), callee), Call { amounts, owners }) in self.calls() {
            let now = match amounts.map(CallAmounts::is_inlined) {
                [Some(false), Some(true)] => "now",
                [Some(true), Some(false)] => "no longer",
                _ => continue,
            };
            let cost = self.per_run(amounts.map(|amounts| amounts.called.total + amounts.inlined.total));
            let mut add =
                |pair, at, text| changes.push((pair, Change { kind: Kind::Inlining, text, at, cost }));
            let (at, file_line) = self.position(line);
            add(caller, at, format!("{now} inlines {} at {file_line}", name(callee)));
            let owner = owners.into_iter().max_by_key(|(_, cost)| *cost).map(|(owner, _)| owner);
            match owner.filter(|(owner, _)| *owner != caller) {
                Some((owner, line)) => {
                    let (at, file_line) = self.position(line);
                    add(
                        callee,
                        Position::default(),
                        format!("{now} inlined into {}, under {} at {file_line}", name(caller), name(owner)),
                    );
                    add(owner, at, format!("the library code at {file_line} {now} inlines {}", name(callee)));
                }
                None if callee != caller => add(
                    callee,
                    Position::default(),
                    format!("{now} inlined into {} at {file_line}", name(caller)),
                ),
                None => {}
            }
        }
        changes
    }

    /// The sampled loops of rebuilt code.
    fn loops(&self, side: usize) -> Vec<SourceLoop> {
        let (selection, rebuilt) = (&self.comparison.sides[side].selection, &self.rebuilt[side]);
        if rebuilt.is_empty() {
            return Vec::new();
        }
        let tables = &selection.profile.tables;
        let mut found = loops::find(selection, None, &LoopCache::new(tables)).loops;
        found.retain(|each| {
            each.self_cost > 0
                && each.copies.iter().any(|copy| rebuilt.contains(&tables.symbols[copy.symbol].module))
        });
        found
    }

    /// Finds the loops whose vector width changed.
    fn vectorisation(&self) -> Vec<(Pair, Change)> {
        let loops = <[_; 2]>::from(rayon::join(|| self.loops(BEFORE), || self.loops(AFTER)));
        let pairs = pair_loops(&self.comparison.pairing, &loops);
        let changes = pairs.into_iter().filter_map(|LoopPair { function: pair, at, sides }| {
            let copies = |side: usize| sides[side].iter().flat_map(|each| &each.copies);
            let hottest = |side| {
                copies(side)
                    .max_by_key(|copy| (copy.self_cost, copy.vector_bits))
                    .map(|copy| (copy.vector_bits, copy.is_scalable))
            };
            // The widest copy must have changed too, because a different input alone can make the scalar remainder of a
            // vector loop its hottest copy.
            let widest = [BEFORE, AFTER]
                .map(|side| copies(side).map(|copy| (copy.vector_bits, copy.is_scalable)).max());
            let wide = |(bits, is_scalable)| {
                if is_scalable {
                    "as wide as the CPU's SVE vectors".to_owned()
                } else {
                    format!("{bits} bits wide")
                }
            };
            let what = match (hottest(BEFORE)?, hottest(AFTER)?) {
                (old, new) if old == new || widest[BEFORE] == widest[AFTER] => return None,
                ((0, _), new) => format!("is now vectorised, {}", wide(new)),
                (old, (0, _)) => format!("is no longer vectorised, and was {}", wide(old)),
                ((old, false), new @ (_, false)) => format!("is {}, and was {old}", wide(new)),
                (old, new) => format!("is {}, and was {}", wide(new), wide(old)),
            };
            let (at, file_line) = self.position(at);
            let cost =
                self.per_run(sides.map(|loops| loops.iter().map(|each| each.total).max().unwrap_or(0)));
            Some((
                pair,
                Change {
                    kind: Kind::Vectorisation,
                    text: format!("the loop at {file_line} {what}"),
                    at,
                    cost,
                },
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
        // The map keeps the last value for a key, so of the copies of one instantiation the costliest stays.
        sampled.sort_by_key(|(_, cost)| *cost);
        let sizes = sampled.into_iter().map(|(symbol, cost)| {
            let pair = self.comparison.pairing.pair(side, symbols::root_id(tables, symbol));
            let mut name = symbols::full_name(tables, symbol.instances[InstanceId(0)].instantiation);
            if self.comparison.pairing.before_name(pair).is_some() {
                // Only the generic arguments and the parameters are left to tell the instantiations apart.
                name = name.replacen(&symbols::root(tables, symbol).name, "", 1);
            }
            let bytes: u64 = symbol.pieces.iter().map(|piece| piece.code.len() as u64).sum();
            ((pair, name), (bytes, cost))
        });
        sizes.collect()
    }

    /// Finds the symbols whose size changed notably.
    fn size(&self) -> Vec<(Pair, Change)> {
        let [before, after] = [BEFORE, AFTER].map(|side| self.sizes(side));
        let changes = before.iter().filter_map(|(key, &(old, old_cost))| {
            let &(new, new_cost) = after.get(key)?;
            let verb = if new > old { "grew" } else { "shrank" };
            let text =
                format!("its code {verb} from {} to {} bytes", units::grouped(old), units::grouped(new));
            let change = Change {
                kind: Kind::Size,
                text,
                at: Position::default(),
                cost: self.per_run([old_cost, new_cost]),
            };
            (old.abs_diff(new) >= MIN_BYTES && old.max(new) as f64 >= old.min(new) as f64 * MIN_SIZE_FACTOR)
                .then_some((key.0, change))
        });
        changes.collect()
    }
}
