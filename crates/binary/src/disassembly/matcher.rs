//! Finding a piece of code in another binary, wherever it was put and whatever it is called.

use crate::arch;
use crate::arch::{Flow, Shape};
use crate::module::inventory::{Inventory, Stretch};
use callsite_profile::Piece;
use callsite_profile::names;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

/// Of a function's first bytes, at least half are the same in any link.
const GLANCE: usize = 32;

/// Another link may put an address this far away, or half the size of the binary.
const FARTHEST_MOVE: i64 = 16 << 20;

pub struct CodeMatcher<'a> {
    binary: &'a Inventory<'a>,
    /// With its number of instructions.
    functions: Vec<(&'a Stretch<'a>, usize)>,
    by_digest: FxHashMap<u64, Vec<&'a Stretch<'a>>>,
    by_name: FxHashMap<String, Vec<&'a Stretch<'a>>>,
    /// From each place in unlisted code where a function could start.
    starts: Vec<(u64, &'a [u8])>,
}

fn shape(stretch: &Stretch) -> Shape {
    Shape::of(stretch.code, stretch.address)
}

fn shape_of_piece(piece: &Piece) -> Shape {
    Shape::of(&piece.code, piece.address)
}

impl<'a> CodeMatcher<'a> {
    pub fn new(binary: &'a Inventory<'a>) -> Self {
        let summary = |function| {
            let shape = shape(function);
            (
                function,
                shape.digest,
                shape.outline.len(),
                Vec::from_iter(function.names.iter().map(|name| names::stable_name(name))),
            )
        };
        let starts = binary.unlisted.iter().flat_map(possible_starts).collect();
        let (functions, by_digest, by_name) = Default::default();
        let mut all = Self { binary, functions, by_digest, by_name, starts };
        for (function, digest, length, names) in binary.functions.par_iter().map(summary).collect::<Vec<_>>()
        {
            all.functions.push((function, length));
            all.by_digest.entry(digest).or_default().push(function);
            names.into_iter().for_each(|name| all.by_name.entry(name).or_default().push(function));
        }
        all
    }

    /// Where the binary has functions named `symbol`, only those count.
    pub fn has(&self, piece: &Piece, symbol: Option<&str>) -> bool {
        let wanted = shape_of_piece(piece);
        if let Some(namesakes) = symbol
            .filter(|_| self.binary.has_names)
            .and_then(|symbol| self.by_name.get(&names::stable_name(symbol)))
        {
            return namesakes.iter().any(|function| self.is_same(&wanted, &shape(function)));
        }
        let mut listed = self.by_digest.get(&wanted.digest).into_iter().flatten();
        let is_at = |&(address, code): &(u64, &[u8])| {
            let glance = piece.code.len().min(GLANCE);
            code.get(..piece.code.len()).is_some_and(|code| {
                code.iter().zip(&piece.code[..glance]).filter(|(a, b)| a == b).count() * 2 >= glance
                    && self.is_same(&wanted, &Shape::of(code, address))
            })
        };
        listed.any(|function| self.is_same(&wanted, &shape(function))) || self.starts.iter().any(is_at)
    }

    fn is_same(&self, wanted: &Shape, found: &Shape) -> bool {
        let Inventory { fixed_addresses, thread_offsets, .. } = self.binary;
        let farthest = ((fixed_addresses.end - fixed_addresses.start) / 2).max(FARTHEST_MOVE).unsigned_abs();
        // A wide operand may differ where it is an address, or an offset among the thread-local variables.
        let agree = |(wanted, ours): (&i64, &i64)| {
            wanted == ours
                || fixed_addresses.contains(ours)
                    && *wanted >= fixed_addresses.start / 4
                    && wanted.abs_diff(*ours) <= farthest
                || found.uses_thread_pointer && thread_offsets.contains(ours) && *wanted < 0
        };
        wanted.digest == found.digest && wanted.wide.iter().zip(&found.wide).all(agree)
    }

    /// How like the piece the likest function of this name is, from 0 to 1.
    pub fn likeness_of_namesake(&self, piece: &Piece, symbol: &str) -> Option<f64> {
        let wanted = pairs(&shape_of_piece(piece));
        let namesakes = self.by_name.get(&names::stable_name(symbol))?;
        namesakes.iter().map(|function| likeness(&wanted, &pairs(&shape(function)))).reduce(f64::max)
    }

    /// The same for any function of up to half or twice the length, and for many pieces at once.
    pub fn likeness_of_any(&self, pieces: &[&Piece]) -> Vec<f64> {
        let wanted = Vec::from_iter(pieces.iter().map(|piece| pairs(&shape_of_piece(piece))));
        let none = || vec![0.0; pieces.len()];
        let compare = |mut best: Vec<f64>, &(function, length): &(&Stretch, usize)| {
            let mut found = None;
            for (best, wanted) in best.iter_mut().zip(&wanted) {
                if (wanted.len() / 2..=wanted.len() * 2).contains(&length) {
                    *best = best.max(likeness(wanted, found.get_or_insert_with(|| pairs(&shape(function)))));
                }
            }
            best
        };
        let greater = |a: Vec<f64>, b: Vec<f64>| a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect();
        self.functions.par_iter().fold(none, compare).reduce(none, greater)
    }
}

fn possible_starts<'a>(stretch: &Stretch<'a>) -> Vec<(u64, &'a [u8])> {
    let mut follows_end = true;
    let starts = arch::disassemble(stretch.code, stretch.address).into_iter().filter(|each| {
        let is_end = each.is_padding() || !matches!(each.flow(), Flow::Next | Flow::Branch(_));
        std::mem::replace(&mut follows_end, is_end) && !each.is_padding()
    });
    starts
        .map(|each| (each.address, &stretch.code[each.address.wrapping_sub(stretch.address) as usize..]))
        .collect()
}

/// Each instruction with the one before it, sorted.
fn pairs(shape: &Shape) -> Vec<(u32, u32)> {
    let mut pairs = Vec::from_iter(
        [0].into_iter().chain(shape.outline.iter().copied()).zip(shape.outline.iter().copied()),
    );
    pairs.sort_unstable();
    pairs
}

fn likeness(a: &[(u32, u32)], b: &[(u32, u32)]) -> f64 {
    let mut rest = b.iter().peekable();
    let common = a.iter().filter(|pair| {
        while rest.next_if(|other| other < pair).is_some() {}
        rest.next_if_eq(pair).is_some()
    });
    2.0 * common.count() as f64 / (a.len() + b.len()).max(1) as f64
}
