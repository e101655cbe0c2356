//! Names for code that has no binary: what a runtime lists in `/tmp/perf-PID.map`, and the kernel's own.

use super::ranges::RangeIndex;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

const LARGEST_MAP: u64 = 1 << 30;

#[derive(Clone)]
pub enum SymbolList {
    /// One that is older than `since`, or belongs to neither `owner` nor root, is that of another
    /// process with the same ID.
    PerfMap { way: PathBuf, name: String, since: SystemTime, owner: Option<u32> },
    /// For code that a process inherited by `fork`. Its own map comes first. Its parent's names what was there before.
    Forked { own: Box<SymbolList>, parent: Box<SymbolList> },
    /// Addresses count from this symbol.
    RunningKernel { anchor: String },
}

pub struct ListedSymbols {
    /// Each with its line in the list.
    symbols: RangeIndex<(usize, String)>,
    /// The list of the process that this one was forked from.
    inherited: Option<Box<ListedSymbols>>,
}

impl FromIterator<(Range<u64>, (usize, String))> for ListedSymbols {
    fn from_iter<I: IntoIterator<Item = (Range<u64>, (usize, String))>>(symbols: I) -> Self {
        Self { symbols: symbols.into_iter().collect(), inherited: None }
    }
}

fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

impl SymbolList {
    pub fn name(&self) -> &str {
        match self {
            Self::PerfMap { name, .. } => name,
            Self::Forked { own, parent } => if own.is_there() { own } else { parent }.name(),
            Self::RunningKernel { .. } => "/proc/kallsyms",
        }
    }

    fn is_there(&self) -> bool {
        matches!(self, Self::PerfMap { way, .. } if way.exists())
    }

    pub fn read(&self) -> Option<ListedSymbols> {
        match self {
            Self::PerfMap { way, since, owner, .. } => {
                let file =
                    std::fs::metadata(way).ok().filter(|file| file.is_file() && file.len() <= LARGEST_MAP)?;
                let is_its_own = file.modified().ok()? >= *since
                    && owner.is_none_or(|owner| [0, owner].contains(&file.uid()));
                let bytes = std::fs::read(way).ok().filter(|_| is_its_own)?;
                Some(perf_map(&String::from_utf8_lossy(&bytes)))
            }
            Self::Forked { own, parent } => match (own.read(), parent.read()) {
                (None, None) => None,
                (own, parent) => Some(ListedSymbols {
                    inherited: parent.map(Box::new),
                    ..own.unwrap_or_else(|| ListedSymbols::from_iter([]))
                }),
            },
            Self::RunningKernel { anchor } => kernel(&std::fs::read_to_string(self.name()).ok()?, anchor),
        }
    }
}

/// `START SIZE NAME`. Memory is used again, and the latest line holds.
fn perf_map(text: &str) -> ListedSymbols {
    let symbols = text.lines().enumerate().filter_map(|(number, line)| {
        let (start, rest) = line.trim().split_once(char::is_whitespace)?;
        let (size, name) = rest.trim_start().split_once(char::is_whitespace)?;
        let start = hexadecimal(start)?;
        Some((start..start.checked_add(hexadecimal(size)?)?, (number, name.trim_start().to_owned())))
    });
    symbols.collect()
}

/// `ADDRESS TYPE NAME`. An ordinary user may be shown 0 for every address.
fn kernel(text: &str, anchor: &str) -> Option<ListedSymbols> {
    let symbols = text.lines().filter_map(|line| match Vec::from_iter(line.split_whitespace())[..] {
        [address, _, name] => Some((hexadecimal(address)?, name)),
        _ => None,
    });
    let mut symbols = Vec::from_iter(symbols);
    symbols.sort_by_key(|(address, _)| *address);
    let (base, _) = *symbols.iter().find(|(address, name)| *name == anchor && *address != 0)?;
    let ranges = symbols
        .windows(2)
        .filter_map(|pair| Some((pair[0].0.checked_sub(base)?..pair[1].0 - base, (0, pair[0].1.to_owned()))));
    Some(ranges.collect())
}

impl ListedSymbols {
    pub fn find(&self, address: u64) -> Option<(&Range<u64>, &String)> {
        let latest = self.symbols.holding(address).max_by_key(|(_, (number, _))| *number);
        latest
            .map(|(range, (_, name))| (range, name))
            .or_else(|| self.inherited.as_ref()?.find_unambiguous(address))
    }

    /// A map has no times. Where a parent has used an address twice, it does not tell which code its child got.
    fn find_unambiguous(&self, address: u64) -> Option<(&Range<u64>, &String)> {
        let (range, name) = self.find(address)?;
        self.symbols.holding(address).all(|(_, (_, other))| other == name).then_some((range, name))
    }
}

#[test]
fn lists_give_names_and_leave_gaps() {
    let name = |list: &ListedSymbols, address| list.find(address).map(|(_, name)| name.clone());
    let map = perf_map("10 8 old\r\n14 4 older\r\nnonsense\n0x10  0x8 JS:*run app.js:3\r\n20 4");
    assert_eq!([0x17, 0x18, 0x20].map(|at| name(&map, at)), [Some("JS:*run app.js:3".into()), None, None]);
    let listed = kernel("100 T _text\n110 t work\n120 T _etext\n500 t other [module]", "_text").unwrap();
    assert_eq!([0x11, 0x20].map(|at| name(&listed, at)), [Some("work".into()), None]);
    assert!(kernel("0 T _text\n0 t work", "_text").is_none());
}
