//! Finding a piece of a profile's code in another binary, whatever its address and its name are there.

use super::equivalence::equivalent_code;
use super::listing::Listing;
use crate::arch::{Arch, Fingerprint, Flow, Operation};
use crate::module::inventory::{CodeRange, Inventory};
use callsite_profile::names::{self, Name};
use callsite_profile::{ModuleId, Piece, Symbol};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::cmp::Ordering;
use std::ops::Range;

/// The number of leading bytes that are compared as a quick test. At least half of them are the same in any link.
const PREFIX_BYTES: usize = 32;

/// Another link may move an address by this many bytes, or by half the size of the binary if that is more.
const MAX_ADDRESS_SHIFT: i64 = 16 << 20;

/// Whether a binary has the code of a piece. A greater value is a closer match.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    None,
    /// It has the same instructions, but calls something else where the piece calls the function with this name.
    OtherCallee(String),
    Same,
}

/// The two hashes of a function's [`Fingerprint`].
#[derive(Clone, Copy)]
pub(super) struct Hashes {
    pub digest: u64,
    pub mnemonics: u64,
}

impl Hashes {
    fn of(&Fingerprint { digest, mnemonics, .. }: &Fingerprint) -> Self {
        Self { digest, mnemonics }
    }
}

/// An index of one binary's code. The pieces that are looked up in it must be of that binary's architecture.
pub struct CodeMatcher<'a> {
    binary: &'a Inventory<'a>,
    /// Each function with its number of instructions.
    functions: Vec<(&'a CodeRange<'a>, usize)>,
    pub(super) by_address: FxHashMap<u64, Hashes>,
    pub(super) by_digest: FxHashMap<u64, Vec<&'a CodeRange<'a>>>,
    by_mnemonics: FxHashMap<u64, Vec<&'a CodeRange<'a>>>,
    pub(super) by_name: FxHashMap<String, Vec<&'a CodeRange<'a>>>,
    /// Each address in unlisted code at which a function could start, with the code from there on.
    possible_starts: Vec<(u64, &'a [u8])>,
    /// The symbols of the profile, by their entry points.
    pub(super) profiled: FxHashMap<(ModuleId, u64), Hashes>,
}

impl<'a> CodeMatcher<'a> {
    /// `profiled` are the profile's symbols that have the binary's architecture.
    pub fn new(binary: &'a Inventory<'a>, profiled: &[&Symbol]) -> Self {
        let summarise = |function: &'a CodeRange<'a>| {
            let fingerprint = binary.arch.fingerprint(function.code, function.address);
            let names = Vec::from_iter(function.names.iter().map(|name| names::stable_name(name)));
            (function, Hashes::of(&fingerprint), fingerprint.operations.len(), names)
        };
        let summaries: Vec<_> = binary.functions.par_iter().map(summarise).collect();
        let profiled = profiled.par_iter().filter_map(|symbol| {
            let entry = symbol.pieces.first()?;
            Some((
                (symbol.module, entry.address),
                Hashes::of(&binary.arch.fingerprint(&entry.code, entry.address)),
            ))
        });
        let mut matcher = Self {
            binary,
            functions: Vec::new(),
            by_address: FxHashMap::default(),
            by_digest: FxHashMap::default(),
            by_mnemonics: FxHashMap::default(),
            by_name: FxHashMap::default(),
            possible_starts: binary
                .unlisted
                .iter()
                .flat_map(|code| possible_starts(binary.arch, code))
                .collect(),
            profiled: profiled.collect(),
        };
        for (function, hashes, length, names) in summaries {
            matcher.functions.push((function, length));
            matcher.by_address.insert(function.address, hashes);
            matcher.by_digest.entry(hashes.digest).or_default().push(function);
            matcher.by_mnemonics.entry(hashes.mnemonics).or_default().push(function);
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

    /// The functions that have the symbol's name, if the binary names all its functions and has any such.
    fn namesakes(&self, symbol: &Symbol) -> Option<&Vec<&'a CodeRange<'a>>> {
        let name = symbol.linkage_name.as_ref().filter(|_| self.binary.has_names)?;
        self.by_name.get(&names::stable_name(name))
    }

    /// Looks for the code of a piece of `symbol`. If the binary has functions of its name, only those are compared.
    pub fn find(&self, symbol: &Symbol, piece: &Piece) -> Match {
        let wanted = self.fingerprint_of_piece(piece);
        let namesakes = self.namesakes(symbol);
        let listed = namesakes.or(self.by_digest.get(&wanted.digest)).into_iter().flatten();
        let unlisted =
            self.possible_starts.iter().filter(|_| namesakes.is_none()).filter_map(|&(address, code)| {
                let code = code.get(..piece.code.len())?;
                let prefix = &piece.code[..piece.code.len().min(PREFIX_BYTES)];
                let equal_bytes = code.iter().zip(prefix).filter(|(a, b)| a == b).count();
                (equal_bytes * 2 >= prefix.len()).then_some((address, code))
            });
        let mut best = Match::None;
        for (address, code) in listed.map(|function| (function.address, function.code)).chain(unlisted) {
            let found = self.binary.arch.fingerprint(code, address);
            if wanted.digest == found.digest
                && self.constants_agree(
                    &wanted.wide_constants,
                    &found.wide_constants,
                    found.uses_thread_pointer,
                )
            {
                best = best.max(self.with_listings(symbol, piece, (address, code), |listings| {
                    self.compare_targets(symbol.module, listings)
                }));
            }
            if best == Match::Same {
                break;
            }
        }
        best
    }

    /// Looks for a function that computes the same as a piece of `symbol`, with other registers, stack slots or order.
    /// Returns the addresses of the piece's instructions whose blocks also have the same instructions there.
    pub fn find_equivalent(&self, symbol: &Symbol, piece: &Piece) -> Option<Vec<Range<u64>>> {
        let wanted = self.fingerprint_of_piece(piece);
        let candidates = self.namesakes(symbol).or(self.by_mnemonics.get(&wanted.mnemonics))?;
        let compare = |function: &&CodeRange| {
            self.with_listings(symbol, piece, (function.address, function.code), |listings| {
                equivalent_code(listings, |[profiled, found]| {
                    self.constants_agree(
                        &profiled.wide_constants,
                        &found.wide_constants,
                        wanted.uses_thread_pointer,
                    ) && self.other_callee(symbol.module, listings, [profiled, found]).is_none()
                })
            })
        };
        candidates.iter().filter_map(compare).max_by_key(Vec::len)
    }

    /// Applies `compare` to a piece of `symbol` and to some code of the binary, which is given with its address.
    fn with_listings<T>(
        &self,
        symbol: &Symbol,
        piece: &Piece,
        (address, code): (u64, &[u8]),
        compare: impl FnOnce([&Listing; 2]) -> T,
    ) -> T {
        let (arch, references) = (self.binary.arch, self.binary.references(code, address));
        compare([
            &Listing::new(arch, &piece.code, piece.address, &symbol.references),
            &Listing::new(arch, code, address, &references),
        ])
    }

    /// Compares the callees and the jump tables of two listings with the same instructions, where both know them.
    fn compare_targets(&self, module: ModuleId, [profiled, found]: [&Listing; 2]) -> Match {
        let pairs = || profiled.operations.iter().zip(&found.operations).map(<[&Operation; 2]>::from);
        let mut tables = pairs()
            .filter(|[jump, _]| jump.instruction.flow() == Flow::IndirectJump)
            .filter_map(|[jump, other]| profiled.cases(jump).zip(found.cases(other)));
        // The binary's table is read for one piece, so it seems to end at the first entry that leads to another piece.
        let differ = |(cases, others): (Vec<_>, Vec<_>)| match cases.contains(&None) {
            true => others.iter().any(|other| !cases.contains(other)),
            false => cases.iter().zip(&others).any(|(case, other)| case != other),
        };
        if tables.any(differ) {
            return Match::None;
        }
        let callee = pairs().find_map(|pair| self.other_callee(module, [profiled, found], pair));
        callee.map_or(Match::Same, |callee| Match::OtherCallee(Name::of_symbol(&callee.name).short))
    }

    /// A wide constant may differ if it is an absolute address, or the offset of a thread-local variable.
    fn constants_agree(&self, wanted: &[i64], found: &[i64], uses_thread_pointer: bool) -> bool {
        let Inventory { fixed_addresses, tls_offsets, .. } = self.binary;
        let max_shift =
            ((fixed_addresses.end - fixed_addresses.start) / 2).max(MAX_ADDRESS_SHIFT).unsigned_abs();
        let agree = |(wanted, constant): (&i64, &i64)| {
            let is_moved_address = fixed_addresses.contains(constant)
                && *wanted >= fixed_addresses.start / 4
                && wanted.abs_diff(*constant) <= max_shift;
            let is_tls_offset = uses_thread_pointer && tls_offsets.contains(constant) && *wanted < 0;
            wanted == constant || is_moved_address || is_tls_offset
        };
        wanted.len() == found.len() && wanted.iter().zip(found).all(agree)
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
