//! Finding a piece of a profile's code in another binary, whatever its address and its name are there.

use crate::arch::{Arch, Fingerprint, Flow};
use crate::module::inventory::{CodeRange, Inventory};
use callsite_profile::Piece;
use callsite_profile::names;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::cmp::Ordering;

/// The number of leading bytes that are compared as a quick test. At least half of them are the same in any link.
const PREFIX_BYTES: usize = 32;

/// Another link may move an address by this many bytes, or by half the size of the binary if that is more.
const MAX_ADDRESS_SHIFT: i64 = 16 << 20;

/// An index of one binary's code. The pieces that are looked up in it must be of that binary's architecture.
pub struct CodeMatcher<'a> {
    binary: &'a Inventory<'a>,
    /// Each function with its number of instructions.
    functions: Vec<(&'a CodeRange<'a>, usize)>,
    by_digest: FxHashMap<u64, Vec<&'a CodeRange<'a>>>,
    by_name: FxHashMap<String, Vec<&'a CodeRange<'a>>>,
    /// Each address in unlisted code at which a function could start, with the code from there on.
    possible_starts: Vec<(u64, &'a [u8])>,
}

impl<'a> CodeMatcher<'a> {
    pub fn new(binary: &'a Inventory<'a>) -> Self {
        let summarise = |function: &'a CodeRange<'a>| {
            let Fingerprint { digest, operations, .. } =
                binary.arch.fingerprint(function.code, function.address);
            let names = Vec::from_iter(function.names.iter().map(|name| names::stable_name(name)));
            (function, digest, operations.len(), names)
        };
        let summaries: Vec<_> = binary.functions.par_iter().map(summarise).collect();
        let mut matcher = Self {
            binary,
            functions: Vec::new(),
            by_digest: FxHashMap::default(),
            by_name: FxHashMap::default(),
            possible_starts: binary
                .unlisted
                .iter()
                .flat_map(|code| possible_starts(binary.arch, code))
                .collect(),
        };
        for (function, digest, length, names) in summaries {
            matcher.functions.push((function, length));
            matcher.by_digest.entry(digest).or_default().push(function);
            for name in names {
                matcher.by_name.entry(name).or_default().push(function);
            }
        }
        matcher
    }

    fn fingerprint_of_function(&self, function: &CodeRange) -> Fingerprint {
        self.binary.arch.fingerprint(function.code, function.address)
    }

    fn fingerprint_of_piece(&self, piece: &Piece) -> Fingerprint {
        self.binary.arch.fingerprint(&piece.code, piece.address)
    }

    /// Whether the binary contains the code of `piece`. If it has functions named `symbol`, only those are compared.
    pub fn has(&self, piece: &Piece, symbol: Option<&str>) -> bool {
        let wanted = self.fingerprint_of_piece(piece);
        let matches = |function: &&CodeRange| self.is_same(&wanted, &self.fingerprint_of_function(function));
        if self.binary.has_names
            && let Some(symbol) = symbol
            && let Some(same_name) = self.by_name.get(&names::stable_name(symbol))
        {
            return same_name.iter().any(matches);
        }
        let starts_here = |&(address, code): &(u64, &[u8])| {
            let Some(code) = code.get(..piece.code.len()) else { return false };
            let prefix = &piece.code[..piece.code.len().min(PREFIX_BYTES)];
            let equal_bytes = code.iter().zip(prefix).filter(|(a, b)| a == b).count();
            equal_bytes * 2 >= prefix.len()
                && self.is_same(&wanted, &self.binary.arch.fingerprint(code, address))
        };
        self.by_digest.get(&wanted.digest).into_iter().flatten().any(matches)
            || self.possible_starts.iter().any(starts_here)
    }

    /// A wide constant may differ if it is an absolute address, or the offset of a thread-local variable.
    fn is_same(&self, wanted: &Fingerprint, found: &Fingerprint) -> bool {
        let Inventory { fixed_addresses, tls_offsets, .. } = self.binary;
        let max_shift =
            ((fixed_addresses.end - fixed_addresses.start) / 2).max(MAX_ADDRESS_SHIFT).unsigned_abs();
        let constants_agree = |(wanted, constant): (&i64, &i64)| {
            let is_moved_address = fixed_addresses.contains(constant)
                && *wanted >= fixed_addresses.start / 4
                && wanted.abs_diff(*constant) <= max_shift;
            let is_tls_offset = found.uses_thread_pointer && tls_offsets.contains(constant) && *wanted < 0;
            wanted == constant || is_moved_address || is_tls_offset
        };
        wanted.digest == found.digest
            && wanted.wide_constants.iter().zip(&found.wide_constants).all(constants_agree)
    }

    /// The highest similarity, from 0 to 1, between `piece` and a function named `symbol`.
    pub fn likeness_of_namesake(&self, piece: &Piece, symbol: &str) -> Option<f64> {
        let wanted = bigrams(&self.fingerprint_of_piece(piece));
        let similarity =
            |function: &&CodeRange| dice(&wanted, &bigrams(&self.fingerprint_of_function(function)));
        self.by_name.get(&names::stable_name(symbol))?.iter().map(similarity).reduce(f64::max)
    }

    /// For each piece, the highest similarity to any function that has from half to twice as many instructions.
    pub fn likeness_of_any(&self, pieces: &[&Piece]) -> Vec<f64> {
        let wanted = Vec::from_iter(pieces.iter().map(|piece| bigrams(&self.fingerprint_of_piece(piece))));
        let zeros = || vec![0.0; pieces.len()];
        let compare = |mut best: Vec<f64>, &(function, length): &(&CodeRange, usize)| {
            // The function is decoded only if some piece has a similar length.
            let found = std::cell::LazyCell::new(|| bigrams(&self.fingerprint_of_function(function)));
            for (best, wanted) in best.iter_mut().zip(&wanted) {
                if (wanted.len() / 2..=wanted.len() * 2).contains(&length) {
                    *best = best.max(dice(wanted, &found));
                }
            }
            best
        };
        let maxima = |a: Vec<f64>, b: Vec<f64>| a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect();
        self.functions.par_iter().fold(zeros, compare).reduce(zeros, maxima)
    }
}

/// A function can start after padding, or after an instruction that need not fall through.
fn possible_starts<'a>(arch: &dyn Arch, range: &CodeRange<'a>) -> Vec<(u64, &'a [u8])> {
    let mut starts = Vec::new();
    let mut follows_end = true;
    for instruction in arch.instructions(range.code, range.address) {
        if follows_end && !instruction.is_padding() {
            let offset = instruction.address.wrapping_sub(range.address) as usize;
            starts.push((instruction.address, &range.code[offset..]));
        }
        follows_end = instruction.is_padding() || !matches!(instruction.flow(), Flow::Next | Flow::Branch(_));
    }
    starts
}

/// Pairs each operation with the one before it, and sorts the pairs.
fn bigrams(fingerprint: &Fingerprint) -> Vec<(u32, u32)> {
    let operations = fingerprint.operations.iter().copied();
    let mut bigrams = Vec::from_iter([0].into_iter().chain(operations.clone()).zip(operations));
    bigrams.sort_unstable();
    bigrams
}

/// The Dice coefficient of two sorted multisets: the share of their elements that they have in common.
fn dice(a: &[(u32, u32)], b: &[(u32, u32)]) -> f64 {
    let (mut in_a, mut in_b, mut common) = (0, 0, 0);
    while in_a < a.len() && in_b < b.len() {
        match a[in_a].cmp(&b[in_b]) {
            Ordering::Less => in_a += 1,
            Ordering::Greater => in_b += 1,
            Ordering::Equal => (in_a, in_b, common) = (in_a + 1, in_b + 1, common + 1),
        }
    }
    2.0 * f64::from(common) / (a.len() + b.len()).max(1) as f64
}
