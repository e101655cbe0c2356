//! Reads the counters of a `.profdata` file, and computes the thresholds that LLVM derives from them.

use super::profdata::Profdata;
use crate::pgo::start_of;
use anyhow::{Context, Result, bail, ensure};
use callsite_analysis::comparisons::audit;
use callsite_analysis::comparisons::audit::{Heat, Training};
use callsite_profile::names;
use callsite_profile::names::Name;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The first bytes of an indexed profile, which `llvm-profdata merge` writes and compilers read.
const INDEXED_MAGIC: &[u8] = b"\xfflprofi\x81";
/// The first bytes of a raw profile, which an instrumented program writes.
const RAW_MAGIC: &[u8] = b"\x81rforpl\xff";
/// LLVM gives a cutoff in millionths of all counts.
const CUTOFF_SCALE: u32 = 1_000_000;
/// LLVM treats the blocks within this cutoff as hot.
const HOT_CUTOFF: u32 = 990_000;
/// LLVM treats the blocks beyond this cutoff as cold.
const COLD_CUTOFF: u32 = 999_999;
const REPORTED_CUTOFFS: [u32; 7] = [500_000, 800_000, 900_000, 950_000, HOT_CUTOFF, 999_000, COLD_CUTOFF];
/// LLVM's pre-inliner, which runs before the instrumentation, inlines functions of up to about this many counters.
const MAX_PREINLINED_COUNTERS: usize = 4;
/// In LLVM's text format, the line that says how the code was instrumented is among this many at the start.
const HEADER_LINES: usize = 4;

/// The contents of an LLVM instrumentation profile.
#[derive(Debug, Default)]
pub struct Counts {
    pub records: Vec<Record>,
    /// Whether the profile comes from `-fprofile-generate`, and not from clang's older `-fprofile-instr-generate`.
    pub is_ir_level: bool,
}

/// The counters of one instrumented function.
#[derive(Debug)]
pub struct Record {
    /// The hash of the function's control flow graph.
    pub hash: String,
    /// The function's symbol. If the function is local to its compilation unit, the unit's name comes first.
    pub name: String,
    pub counters: Vec<u64>,
}

/// An entry of LLVM's profile summary: the hottest blocks that together hold a given share of all counts.
#[derive(Debug, PartialEq, Serialize)]
pub struct Cutoff {
    pub share: f64,
    /// The number of those blocks.
    pub blocks: usize,
    /// The smallest count among those blocks.
    pub min_count: u64,
    /// Whether this is the cutoff that decides which blocks are hot.
    #[serde(skip)]
    pub is_hot_threshold: bool,
}

fn read_magic(path: &Path) -> Vec<u8> {
    start_of(path, INDEXED_MAGIC.len() as u64)
}

/// Whether a file is an LLVM profile. Its extension counts too, so that a damaged one gets the right message.
pub fn is_llvm_profile(path: &Path) -> bool {
    matches!(&read_magic(path)[..], INDEXED_MAGIC | RAW_MAGIC)
        || path.extension().is_some_and(|extension| extension == "profdata")
}

/// Splits a record's name into the source file, which only a static C or C++ function has, and the symbol.
///
/// The separator is a semicolon, or a colon before LLVM 18.
pub(super) fn split_record_name(name: &str) -> (Option<&str>, &str) {
    match name.rsplit_once([';', ':']) {
        Some((unit, symbol)) => (Name::can_be_static(symbol).then_some(unit), symbol),
        None => (None, name),
    }
}

impl Record {
    pub fn max_count(&self) -> u64 {
        self.counters.iter().copied().max().unwrap_or(0)
    }

    pub fn sum(&self) -> u64 {
        self.counters.iter().copied().fold(0, u64::saturating_add)
    }
}

impl Counts {
    /// Reads a profile with the newest `llvm-profdata` that is installed.
    pub fn load(path: &Path) -> Result<Self> {
        Self::check_format(path)?;
        Self::read(path, &Profdata::newest().with_context(|| format!("cannot use {}", path.display()))?)
    }

    /// Fails unless the file starts as an indexed profile does.
    pub fn check_format(path: &Path) -> Result<()> {
        std::fs::File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        match &read_magic(path)[..] {
            INDEXED_MAGIC => Ok(()),
            RAW_MAGIC => bail!(
                "{} holds the raw counts of a run. Turn it into a profile with `llvm-profdata merge`",
                path.display()
            ),
            _ => bail!(
                "{} is not a profile of instrumented code. Make one with `callsite pgo train`",
                path.display()
            ),
        }
    }

    /// Reads a profile by having `llvm-profdata` convert it to text, whose format is stable across LLVM releases.
    pub(super) fn read(path: &Path, profdata: &Profdata) -> Result<Self> {
        let read = || {
            let mut command = profdata.merge_command();
            command.args(["--text", "-o", "-"]).arg(std::path::absolute(path)?);
            Self::parse(&profdata.run(&mut command)?)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Parses LLVM's text format. A record has a name, a hash, a number of counters, their values and an empty line.
    fn parse(text: &str) -> Result<Self> {
        let is_ir_level = text.lines().take(HEADER_LINES).any(|line| [":ir", ":csir"].contains(&line));
        let mut records = Vec::new();
        for paragraph in text.split("\n\n") {
            let lines: Vec<&str> = paragraph.lines().collect();
            // The name is the line before this comment, and the hash is the line after it.
            let Some(hash_comment @ 1..) = lines.iter().position(|line| *line == "# Func Hash:") else {
                continue;
            };
            let values =
                lines[hash_comment..].iter().skip_while(|line| **line != "# Counter Values:").skip(1);
            let counters = values.take_while(|line| !line.starts_with('#')).map(|line| line.parse());
            records.push(Record {
                name: lines[hash_comment - 1].to_owned(),
                hash: lines.get(hash_comment + 1).unwrap_or(&"").to_string(),
                counters: counters.collect::<Result<_, _>>().context("a counter is not a number")?,
            });
        }
        ensure!(!records.is_empty(), "it has no functions");
        Ok(Self { records, is_ir_level })
    }

    /// Returns the count of each block that ran, the largest first.
    pub fn block_counts(&self) -> Vec<u64> {
        let counters = self.records.iter().flat_map(|record| &record.counters);
        let mut counts: Vec<u64> = counters.copied().filter(|count| *count > 0).collect();
        counts.sort_unstable_by_key(|count| std::cmp::Reverse(*count));
        counts
    }

    /// Returns the sum of all counters.
    pub fn total(&self) -> u64 {
        self.records.iter().map(Record::sum).fold(0, u64::saturating_add)
    }

    /// Computes the profile summary as LLVM does. Blocks with equal counts are always on the same side of a cutoff.
    pub fn cutoffs(&self) -> Vec<Cutoff> {
        let (block_counts, total) = (self.block_counts(), u128::from(self.total()));
        let mut equal_groups = block_counts.chunk_by(|a, b| a == b);
        let (mut sum, mut blocks, mut min_count) = (0, 0, 0);
        let mut cutoffs = Vec::new();
        for cutoff in REPORTED_CUTOFFS {
            let needed = total * u128::from(cutoff) / u128::from(CUTOFF_SCALE);
            while sum < needed
                && let Some(group) = equal_groups.next()
            {
                min_count = group[0];
                sum += u128::from(min_count) * group.len() as u128;
                blocks += group.len();
            }
            let share = f64::from(cutoff) / f64::from(CUTOFF_SCALE);
            cutoffs.push(Cutoff { share, blocks, min_count, is_hot_threshold: cutoff == HOT_CUTOFF });
        }
        cutoffs
    }

    /// Returns how often a block must have run for LLVM to treat it as hot.
    pub fn hot_threshold(&self) -> u64 {
        self.cutoffs().iter().find(|cutoff| cutoff.is_hot_threshold).map_or(0, |cutoff| cutoff.min_count)
    }

    /// Returns the name, file and largest counter of each function that ran. Its instantiations count as one.
    pub fn max_count_by_function(&self) -> Vec<(String, Option<String>, u64)> {
        let mut functions = BTreeMap::<_, u64>::new();
        for record in self.records.iter().filter(|record| record.max_count() > 0) {
            let (file, symbol) = split_record_name(&record.name);
            let name = Name::of_symbol(symbol);
            let key = (name.short.clone(), name.global_key().to_owned(), file.map(str::to_owned));
            let max_count = functions.entry(key).or_default();
            *max_count = record.max_count().max(*max_count);
        }
        functions.into_iter().map(|((name, _, file), max_count)| (name, file, max_count)).collect()
    }

    /// Returns the records with counts whose function has another symbol or control flow in `later`, the largest first.
    pub fn outdated_by(&self, later: &Self) -> Vec<&Record> {
        let function_of = |record: &Record| {
            let (file, symbol) = split_record_name(&record.name);
            (file.map(str::to_owned), names::stable_name(symbol))
        };
        let later_records: BTreeSet<_> =
            later.records.iter().map(|record| (&record.name, &record.hash)).collect();
        let later_functions: BTreeSet<_> = later.records.iter().map(function_of).collect();
        let is_outdated = |record: &&Record| {
            record.sum() > 0
                && !later_records.contains(&(&record.name, &record.hash))
                && later_functions.contains(&function_of(record))
        };
        let mut outdated: Vec<&Record> = self.records.iter().filter(is_outdated).collect();
        outdated.sort_by_key(|record| std::cmp::Reverse(record.sum()));
        outdated
    }

    /// Returns how hot each function was, for `pgo audit`.
    pub fn training(&self) -> Training {
        let (mut training, threshold) = (Training::default(), self.hot_threshold());
        for record in &self.records {
            let (file, symbol) = split_record_name(&record.name);
            let heat = match record.max_count() {
                0 => Heat::Missed,
                count if count < threshold => Heat::Cold,
                _ => Heat::Hot,
            };
            let is_small = self.is_ir_level && record.counters.len() <= MAX_PREINLINED_COUNTERS;
            let record = audit::Record { file: file.map(str::to_owned), heat, is_small };
            training.records.entry(names::stable_name(symbol)).or_default().push(record);
        }
        training
    }
}
