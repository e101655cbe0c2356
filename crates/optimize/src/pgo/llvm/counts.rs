//! The counters of a `.profdata` file, and the thresholds that LLVM draws from them.

use super::tool::Tool;
use crate::pgo::start_of;
use anyhow::{Context, Result, bail, ensure};
use callsite_analysis::comparisons::audit;
use callsite_analysis::comparisons::audit::{Heat, Training};
use callsite_profile::names;
use callsite_profile::names::Name;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

const INDEXED: &[u8] = b"\xfflprofi\x81";
const RAW: &[u8] = b"\x81rforpl\xff";
/// In millionths of all counts. LLVM takes what is within 990,000 to be hot, and beyond 999,999 cold.
const CUT_OFFS: [u32; 7] = [500_000, 800_000, 900_000, 950_000, HOT, 999_000, 999_999];
const HOT: u32 = 990_000;
/// LLVM inlines functions of about this many counters before it instruments.
const SMALL: usize = 4;

#[derive(Debug, Default)]
pub struct Counts {
    pub records: Vec<Record>,
    /// Whether it is of `-fprofile-generate`, and not of clang's older `-fprofile-instr-generate`.
    pub is_of_ir: bool,
}

#[derive(Debug)]
pub struct Record {
    /// Of its control flow.
    pub hash: String,
    /// That of a function that is local to its unit starts with the unit's name.
    pub name: String,
    pub counters: Vec<u64>,
}

/// The hottest blocks that together have a share of all counts.
#[derive(Debug, PartialEq, Serialize)]
pub struct CutOff {
    pub share: f64,
    pub blocks: usize,
    pub min_count: u64,
    #[serde(skip)]
    pub is_hot_threshold: bool,
}

fn magic(path: &Path) -> Vec<u8> {
    start_of(path, INDEXED.len() as u64)
}

/// By its name too, so that a damaged one gets the right message.
pub fn is_llvm_profile(path: &Path) -> bool {
    [INDEXED, RAW].contains(&&*magic(path))
        || path.extension().is_some_and(|extension| extension == "profdata")
}

/// The file of a static function of C or C++, and the symbol. Before LLVM 18 a colon parted them.
pub(super) fn split(name: &str) -> (Option<&str>, &str) {
    match name.rsplit_once([';', ':']) {
        Some((unit, symbol)) => (Name::can_be_static(symbol).then_some(unit), symbol),
        None => (None, name),
    }
}

impl Record {
    pub fn largest(&self) -> u64 {
        self.counters.iter().copied().max().unwrap_or(0)
    }

    pub fn sum(&self) -> u64 {
        self.counters.iter().copied().fold(0, u64::saturating_add)
    }
}

impl Counts {
    pub fn load(path: &Path) -> Result<Self> {
        Self::check(path)?;
        Self::read(path, &Tool::newest().with_context(|| format!("cannot use {}", path.display()))?)
    }

    pub fn check(path: &Path) -> Result<()> {
        std::fs::File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        match &magic(path)[..] {
            INDEXED => Ok(()),
            RAW => bail!(
                "{} holds the raw counts of a run. `llvm-profdata merge` makes a profile of it",
                path.display()
            ),
            _ => bail!(
                "{} is not a profile of instrumented code. `callsite pgo train` makes one",
                path.display()
            ),
        }
    }

    pub(super) fn read(path: &Path, tool: &Tool) -> Result<Self> {
        let read = || {
            let text = tool.run(tool.merge().args(["--text", "-o", "-"]).arg(std::path::absolute(path)?))?;
            Self::parse(&text)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// LLVM's text format. A record is a name, a hash, a number of counters and those, and ends at an empty line.
    fn parse(text: &str) -> Result<Self> {
        let mut counts = Self {
            is_of_ir: text.lines().take(4).any(|line| [":ir", ":csir"].contains(&line)),
            ..Self::default()
        };
        for record in text.split("\n\n") {
            let lines = Vec::from_iter(record.lines());
            let Some(at) = lines.iter().position(|line| *line == "# Func Hash:").filter(|at| *at > 0) else {
                continue;
            };
            let values = lines[at..].iter().skip_while(|line| **line != "# Counter Values:").skip(1);
            let counters = values.take_while(|line| !line.starts_with('#')).map(|line| line.parse());
            let counters = counters.collect::<Result<Vec<_>, _>>().context("a counter is no number")?;
            counts.records.push(Record {
                name: lines[at - 1].to_owned(),
                hash: lines.get(at + 1).unwrap_or(&"").to_string(),
                counters,
            });
        }
        ensure!(!counts.records.is_empty(), "it has no functions");
        Ok(counts)
    }

    /// The counters that are not 0, largest first.
    pub fn blocks(&self) -> Vec<u64> {
        let counters = self.records.iter().flat_map(|record| &record.counters);
        let mut blocks = Vec::from_iter(counters.copied().filter(|count| *count > 0));
        blocks.sort_unstable_by_key(|count| std::cmp::Reverse(*count));
        blocks
    }

    pub fn total(&self) -> u64 {
        self.records.iter().map(Record::sum).fold(0, u64::saturating_add)
    }

    pub fn cut_offs(&self) -> Vec<CutOff> {
        let (blocks, total) = (self.blocks(), u128::from(self.total()));
        let mut equals = blocks.chunk_by(|a, b| a == b);
        let (mut sum, mut taken, mut min_count) = (0, 0, 0);
        let cut_off = |millionths: u32| {
            while sum < total * u128::from(millionths) / 1_000_000
                && let Some(next) = equals.next()
            {
                min_count = next[0];
                sum += u128::from(min_count) * next.len() as u128;
                taken += next.len();
            }
            CutOff {
                share: f64::from(millionths) / 1e6,
                blocks: taken,
                min_count,
                is_hot_threshold: millionths == HOT,
            }
        };
        CUT_OFFS.map(cut_off).into()
    }

    pub fn hot_threshold(&self) -> u64 {
        self.cut_offs().iter().find(|cut_off| cut_off.is_hot_threshold).map_or(0, |cut_off| cut_off.min_count)
    }

    /// Name, file and largest counter, with a function's instantiations as one.
    pub fn largest_by_function(&self) -> Vec<(String, Option<String>, u64)> {
        let mut functions = BTreeMap::<_, u64>::new();
        for record in self.records.iter().filter(|record| record.largest() > 0) {
            let (file, symbol) = split(&record.name);
            let name = Name::of_symbol(symbol);
            let largest = functions
                .entry((name.short.clone(), name.anywhere().to_owned(), file.map(str::to_owned)))
                .or_default();
            *largest = record.largest().max(*largest);
        }
        functions.into_iter().map(|((name, _, file), largest)| (name, file, largest)).collect()
    }

    /// The records with counts whose function `later` has only in another form, the largest first.
    pub fn outdated_by(&self, later: &Self) -> Vec<&Record> {
        let lasting = |record: &Record| {
            let (file, symbol) = split(&record.name);
            (file.map(str::to_owned), names::lasting(symbol))
        };
        let forms = BTreeSet::from_iter(later.records.iter().map(|record| (&record.name, &record.hash)));
        let functions = BTreeSet::from_iter(later.records.iter().map(lasting));
        let is_outdated = |record: &&Record| {
            record.sum() > 0
                && !forms.contains(&(&record.name, &record.hash))
                && functions.contains(&lasting(record))
        };
        let mut outdated = Vec::from_iter(self.records.iter().filter(is_outdated));
        outdated.sort_by_key(|record| std::cmp::Reverse(record.sum()));
        outdated
    }

    pub fn training(&self) -> Training {
        let (mut training, threshold) = (Training::default(), self.hot_threshold());
        for record in &self.records {
            let (file, symbol) = split(&record.name);
            let heat = match record.largest() {
                0 => Heat::Missed,
                count if count < threshold => Heat::Cold,
                _ => Heat::Hot,
            };
            let is_small = self.is_of_ir && record.counters.len() <= SMALL;
            let record = audit::Record { file: file.map(str::to_owned), heat, is_small };
            training.records.entry(names::lasting(symbol)).or_default().push(record);
        }
        training
    }
}
