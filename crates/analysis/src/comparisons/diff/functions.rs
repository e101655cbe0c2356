//! The cost of each function in both profiles.

pub use super::changes::Change;
use super::pairing::Pair;
use super::run_costs::RunCosts;
use super::side::{AFTER, BEFORE};
use super::verdict::{Judgement, Verdict, percent_change};
use super::{Comparison, Delta, Overall, changes};
use crate::queries::call_tree::{CallTree, Covered};
use crate::queries::ownership::Owner;
use crate::reports::{Omitted, Position, Report};
use callsite_profile::{Frame, FunctionId, LocationId, Table};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A change that the compiler made explains little if its code has less than the total cost divided by this number.
const NOTABLE_DIVISOR: u64 = 100;
/// If the [`share_distance`] of two profiles is less than this, their shares have hardly changed.
const MAX_ALIKE_DISTANCE: f64 = 0.1;

#[derive(Debug, Serialize)]
pub struct Differences {
    #[serde(flatten)]
    pub overall: Overall,
    /// Whether the total changed and the shares did not, as happens when the machine was busier.
    pub moved_alike: bool,
    /// The notable functions come first, and among them those whose own lines changed the most.
    pub functions: Vec<Row>,
    pub omitted: Omitted,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "ChangedFunction"))]
pub struct Row {
    /// Identifies the function in both profiles.
    #[serde(rename = "id")]
    pub number: usize,
    pub name: String,
    /// The name in the earlier profile, if the function was renamed.
    pub before_name: Option<String>,
    #[serde(flatten)]
    pub at: Position,
    pub own: bool,
    /// The cost of the function with all that it calls.
    #[serde(flatten)]
    pub total: Delta,
    /// For own code, the cost that the `lines` report charges to its lines. For other code, its self cost.
    pub here: Delta,
    /// What the compiler did differently.
    pub changes: Vec<Change>,
    /// Whether the function's cost or code changed. A library function is notable only if its self cost changed, and it
    /// is not always inlined into own code.
    pub notable: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Keeps only the notable functions, and leaves out what the compiler did to cold code.
    pub notable_only: bool,
    pub limit: Option<usize>,
}

struct Costs {
    total: [RunCosts; 2],
    here: [RunCosts; 2],
    own: bool,
    /// Whether some of `here` was not inlined, or was in a stack with no own line to charge it to.
    stands_alone: bool,
}

pub fn functions(comparison: &Comparison, options: Options) -> Report<Differences> {
    let (mut functions, overall) = (rows(comparison), comparison.overall());
    if options.notable_only {
        functions.retain(|row| row.notable);
        for row in &mut functions {
            row.changes.retain(|change| is_notable(change, overall));
        }
    }
    let omitted = Omitted::cut(&mut functions, options.limit, |row| row.here.size());
    // Runs that took turns had the same machine, and new code is a better explanation than the machine.
    let moved_alike = overall.cost.significant
        && comparison.sides[0].selection.heap_event().is_none()
        && !(overall.normalized || overall.paired)
        && functions.iter().any(|row| row.total.significant)
        && functions.iter().all(|row| !row.changes.iter().any(|change| is_notable(change, overall)))
        && share_distance(comparison) < MAX_ALIKE_DISTANCE;
    comparison.report(Differences { overall, moved_alike, functions, omitted })
}

/// Whether a change that the compiler made is in code that is hot enough to matter.
fn is_notable(change: &Change, Overall { cost, normalized, sampled_before, .. }: Overall) -> bool {
    change.cost >= if normalized { sampled_before } else { cost.before.max(cost.after) } / NOTABLE_DIVISOR
}

/// The costs of one function on one side.
struct SideCosts {
    total: RunCosts,
    here: RunCosts,
    own: bool,
    stands_alone: bool,
    covered: Covered,
}

fn costs(comparison: &Comparison) -> BTreeMap<Pair, Costs> {
    let (before, after) = rayon::join(|| side_costs(comparison, BEFORE), || side_costs(comparison, AFTER));
    let mut all = BTreeMap::new();
    for (number, side) in [(BEFORE, before), (AFTER, after)] {
        for (pair, SideCosts { total, here, own, stands_alone, .. }) in side {
            let zero = || comparison.zero_costs();
            let costs =
                all.entry(pair).or_insert_with(|| Costs { total: zero(), here: zero(), own, stands_alone });
            (costs.total[number], costs.here[number]) = (total, here);
            costs.own |= own;
            costs.stands_alone |= stands_alone;
        }
    }
    all
}

fn side_costs(comparison: &Comparison, number: usize) -> IndexMap<Pair, SideCosts, FxBuildHasher> {
    let side = &comparison.sides[number];
    let (profile, ownership) = (side.selection.profile, &side.selection.ownership);
    let pair_of = |frame: &Frame| comparison.pairing.pair(number, frame.function);
    let (tree, sums) = (side.selection.call_tree(), side.range_sums());
    let mut rows = IndexMap::<Pair, SideCosts, FxBuildHasher>::default();
    let mut rows_of_locations: Table<LocationId, Vec<usize>> =
        vec![Vec::new(); profile.recording.locations.len()].into();
    for node in &tree.nodes {
        let of_location = &mut rows_of_locations[node.location];
        if of_location.is_empty() {
            for frame in profile.tables.chain(node.location) {
                let (entry, zero) = (rows.entry(pair_of(&frame)), || RunCosts::zero(side.runs()));
                of_location.push(entry.index());
                let costs = entry.or_insert_with(|| SideCosts {
                    total: zero(),
                    here: zero(),
                    own: false,
                    stands_alone: false,
                    covered: Covered::default(),
                });
                costs.own = costs.own || ownership.is_own(&profile.tables, &frame);
            }
        }
        for &row in &*of_location {
            if rows[row].covered.extend(node) {
                sums.add_to(&mut rows[row].total, CallTree::span(node));
            }
        }
    }
    for (weighted, run_costs) in side.stacks() {
        let owner = match ownership.owner(profile, weighted) {
            Owner::Line(frame, depth) => Some((frame, depth)),
            _ => None,
        };
        // The owner's function may also be further in, under a line of a library. That frame then stands for it.
        let is_first = |(frame, depth): &(Frame, usize)| {
            *depth > 0
                && profile.frames(weighted.stack).take(*depth).all(|inner| pair_of(&inner) != pair_of(frame))
        };
        let owning_frame = owner.filter(is_first).map(|(frame, _)| frame);
        for frame in profile.frames(weighted.stack).take(1).chain(owning_frame) {
            let costs = &mut rows[&pair_of(&frame)];
            costs.stands_alone |= !frame.is_inlined() || owner.is_none();
            costs.here.add(run_costs);
        }
    }
    rows
}

/// A row for every sampled function, in the order of the report.
pub(super) fn rows(comparison: &Comparison) -> Vec<Row> {
    let costs = costs(comparison);
    let (mut changes, overall) = (changes::changes(comparison), comparison.overall());
    let deltas = comparison.test_rows(costs.values().flat_map(|costs| [&costs.total, &costs.here]));
    let mut rows = Vec::from_iter(costs.iter().zip(deltas.chunks(2)).map(|((pair, costs), deltas)| {
        let (tables, function) = comparison.pairing.newest(*pair);
        let (total, here, changes) = (deltas[0], deltas[1], changes.remove(pair).unwrap_or_default());
        let has_new_code = changes.iter().any(|change| is_notable(change, overall));
        Row {
            notable: if costs.own {
                // Start-up code such as `_start` has no source, and changes only with the program below it.
                here.significant || total.significant && function.declared.line.is_some() || has_new_code
            } else {
                here.significant && costs.stands_alone
            },
            number: pair.0,
            name: function.name.clone(),
            before_name: comparison.pairing.before_name(*pair).map(str::to_owned),
            at: Position::of(tables, function.declared),
            own: costs.own,
            total,
            here,
            changes,
        }
    }));
    rows.sort_by_key(|Row { total, here, number, notable, .. }| {
        // A row leads by the change in its own lines, if either of its changes is significant. Among the callers that only
        // pass a change on, the nearest to its cause has the smallest total.
        let is_significant = here.significant || total.significant;
        let is_cause = here.significant || total.significant && here.size() * 2 >= total.size();
        let own_change = if is_cause { here.size() } else { 0 };
        let size = if total.significant { total.size() } else { here.size() };
        (Reverse((*notable, is_significant, own_change, size)), total.before.max(total.after), *number)
    });
    rows
}

/// The total variation distance between the self costs of the two sides: the share of the cost that would have to move
/// to another function to give one side the shares of the other.
fn share_distance(comparison: &Comparison) -> f64 {
    let mut moved = FxHashMap::<Pair, f64>::default();
    for (number, sign) in [(BEFORE, -1.0), (AFTER, 1.0)] {
        let side = &comparison.sides[number];
        for (weighted, run_costs) in side.stacks() {
            if let Some(frame) = side.selection.profile.frames(weighted.stack).next() {
                *moved.entry(comparison.pairing.pair(number, frame.function)).or_default() +=
                    sign * run_costs.mean() / side.total.mean();
            }
        }
    }
    // A single function always has all the cost, so its share says nothing about how it changed.
    if moved.len() < 2 || comparison.sides.iter().any(|side| side.total.mean() == 0.0) {
        return 1.0;
    }
    moved.values().map(|share| share.abs()).sum::<f64>() / 2.0
}

impl Differences {
    /// The check of `--fail-above`: finds a significant growth of more than `percent`, and returns its size.
    ///
    /// Normally that is the growth of the total, in percent of its earlier value, and no row is returned. In a
    /// normalized comparison it is the growth of a function's share, in percentage points, with that function's row.
    pub fn grown_by_more_than(&self, percent: f64) -> Option<(Option<&Row>, f64)> {
        let whole = self.overall.sampled_before.max(1) as f64;
        let growth = |delta: &Delta| {
            let growth = (delta.after as f64 - delta.before as f64) * 100.0 / whole;
            (delta.significant && growth > percent).then_some(growth)
        };
        match self.overall.normalized {
            false => {
                let Judgement { verdict, ratio, .. } = self.overall.judgement;
                let growth = ratio.map_or(f64::INFINITY, percent_change);
                (verdict == Verdict::Slower && growth > percent).then_some((None, growth))
            }
            true => self
                .functions
                .iter()
                .filter(|row| row.notable)
                .find_map(|row| Some((Some(row), growth(&row.total)?))),
        }
    }
}

impl Comparison<'_> {
    /// The ID that a row's function has in the later profile, if it is there.
    pub fn later_function(&self, row: &Row) -> Option<FunctionId> {
        self.pairing.ids(Pair(row.number))[AFTER]
    }
}
