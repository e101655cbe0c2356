//! The cost of each function in both profiles.

pub use super::changes::Change;
use super::noise::RunCosts;
use super::pairing::Pair;
use super::{AFTER, BEFORE, Comparison, Delta, Overall, changes};
use crate::queries::ownership::Owner;
use crate::reports::{Omitted, Position, Report};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;

/// What the compiler did to code with less than one in this many of the cost explains little.
const NOTABLE: u64 = 100;
/// Shares that differ by less than this in all have hardly moved.
const ALIKE: f64 = 0.1;

#[derive(Debug, Serialize)]
pub struct Differences {
    #[serde(flatten)]
    pub overall: Overall,
    /// Whether the total changed and the shares did not, as when the machine was busier.
    pub moved_alike: bool,
    /// The notable first, and those first where the most cost moved in their own lines.
    pub functions: Vec<Row>,
    pub omitted: Omitted,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "ChangedFunction"))]
pub struct Row {
    /// Stands for the function in `lines::lines`.
    #[serde(rename = "id")]
    pub number: usize,
    pub name: String,
    #[serde(flatten)]
    pub at: Position,
    pub own: bool,
    #[serde(flatten)]
    pub total: Delta,
    /// For own code, what `lines` puts on its lines. For other code, its self cost.
    pub here: Delta,
    pub changes: Vec<Change>,
    /// Whether its cost or its code changed. A library's must have changed itself, and not be always inlined.
    pub notable: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Also leaves out what the compiler did to cold code.
    pub notable_only: bool,
    pub limit: Option<usize>,
}

struct Costs {
    total: [RunCosts; 2],
    here: [RunCosts; 2],
    own: bool,
    /// Whether no own line answers for some of `here`, or it is a real call's.
    stands_alone: bool,
    /// The side and stack that were last added to `total`.
    last: Option<(usize, usize)>,
}

pub fn functions(comparison: &Comparison, options: Options) -> Report<Differences> {
    let (mut functions, overall) = (rows(comparison), comparison.overall());
    if options.notable_only {
        functions.retain(|row| row.notable);
        functions.iter_mut().for_each(|row| row.changes.retain(|change| is_notable(change, overall)));
    }
    let omitted = Omitted::cut(&mut functions, options.limit, |row| row.here.size());
    let moved_alike = overall.cost.significant && !overall.normalized && shares_moved(comparison) < ALIKE;
    comparison.report(Differences { overall, moved_alike, functions, omitted })
}

fn is_notable(change: &Change, Overall { cost, normalized, .. }: Overall) -> bool {
    change.cost >= cost.before.max(if normalized { 0 } else { cost.after }) / NOTABLE
}

fn costs(comparison: &Comparison) -> FxHashMap<Pair, Costs> {
    let mut costs = FxHashMap::<Pair, Costs>::default();
    for (number, side) in comparison.sides.iter().enumerate() {
        let (profile, ownership) = (side.selection.profile, &side.selection.ownership);
        for (index, (weighted, measured)) in side.stacks().enumerate() {
            let owner = match ownership.owner(profile, weighted) {
                Owner::Line(_, depth) => Some(depth),
                _ => None,
            };
            for (depth, frame) in profile.frames(weighted.stack).enumerate() {
                let nothing = || Costs {
                    total: comparison.zero_costs(),
                    here: comparison.zero_costs(),
                    own: false,
                    stands_alone: false,
                    last: None,
                };
                let costs =
                    costs.entry(comparison.pairing.pair(number, frame.function)).or_insert_with(nothing);
                costs.own = costs.own || ownership.is_own(&profile.tables, &frame);
                if costs.last.replace((number, index)) != Some((number, index)) {
                    costs.total[number].add(measured);
                    if depth == 0 || Some(depth) == owner {
                        costs.stands_alone |= !frame.is_inlined() || owner.is_none();
                        costs.here[number].add(measured);
                    }
                }
            }
        }
    }
    costs
}

pub(super) fn rows(comparison: &Comparison) -> Vec<Row> {
    let costs = costs(comparison);
    let (mut changes, overall) = (changes::changes(comparison), comparison.overall());
    let shifts = comparison.test_rows(costs.values().flat_map(|costs| [&costs.total, &costs.here]));
    let mut rows = Vec::from_iter(costs.iter().zip(shifts.chunks(2)).map(|((pair, costs), shifts)| {
        let (tables, function) = comparison.pairing.newest(*pair);
        let (total, here, changes) = (shifts[0], shifts[1], changes.remove(pair).unwrap_or_default());
        let has_new_code = changes.iter().any(|change| is_notable(change, overall));
        Row {
            notable: if costs.own {
                here.significant || total.significant || has_new_code
            } else {
                here.significant && costs.stands_alone
            },
            number: pair.0,
            name: function.name.clone(),
            at: Position::of(tables, function.declared),
            own: costs.own,
            total,
            here,
            changes,
        }
    }));
    rows.sort_by_key(|Row { total, here, number, notable, .. }| {
        let sure = |shift: &Delta| if shift.significant { shift.size() } else { 0 };
        (Reverse((*notable, sure(here), sure(total), here.size(), total.before.max(total.after))), *number)
    });
    rows
}

/// The part of the cost that would have to move to another function, to give one side the shares of the other.
fn shares_moved(comparison: &Comparison) -> f64 {
    let mut moved = FxHashMap::<Pair, f64>::default();
    for (number, sign) in [(BEFORE, -1.0), (AFTER, 1.0)] {
        let side = &comparison.sides[number];
        for (weighted, measured) in side.stacks() {
            if let Some(frame) = side.selection.profile.frames(weighted.stack).next() {
                *moved.entry(comparison.pairing.pair(number, frame.function)).or_default() +=
                    sign * measured.mean() / side.total.mean();
            }
        }
    }
    // One hot function has all the cost, however it changes.
    if moved.len() < 2 || comparison.sides.iter().any(|side| side.total.mean() == 0.0) {
        return 1.0;
    }
    moved.values().map(|share| share.abs()).sum::<f64>() / 2.0
}

impl Differences {
    /// What grew beyond the noise by more than this: the total, in percent of what it was, or where
    /// costs are normalized a function's share, in points.
    pub fn grown_by_more_than(&self, percent: f64) -> Option<(Option<&Row>, f64)> {
        let whole = self.overall.cost.before.max(1) as f64;
        let growth = |shift: &Delta| {
            Some((shift.after as f64 - shift.before as f64) * 100.0 / whole)
                .filter(|growth| shift.significant && *growth > percent)
        };
        match self.overall.normalized {
            false => Some((None, growth(&self.overall.cost)?)),
            true => self
                .functions
                .iter()
                .filter(|row| row.notable)
                .find_map(|row| Some((Some(row), growth(&row.total)?))),
        }
    }
}
