//! Symbols for code that has no binary: those that a JIT lists in `/tmp/perf-PID.map`, and the kernel's.

use super::ranges::RangeIndex;
use callsite_profile::logging::LogError;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

const MAX_PERF_MAP_SIZE: u64 = 1 << 30;
/// `/proc/kallsyms` gives no sizes. A symbol extends to the next one, but no further than this, so that the last function of
/// a module does not lend its name to distant code.
const MAX_KERNEL_FUNCTION_SIZE: u64 = 64 << 10;

/// Where a list of symbols can be read from.
#[derive(Clone)]
pub enum SymbolList {
    /// A perf map, which callsite opens at `path` and the user knows as `name`. If the file is older than `since`, or
    /// belongs to neither `owner` nor root, it is from another process with the same ID and is ignored.
    PerfMap { path: PathBuf, name: String, since: SystemTime, owner: Option<u32> },
    /// The lists for code that a process inherited by `fork`. Its own map takes precedence over its parent's.
    Forked { own: Box<SymbolList>, parent: Box<SymbolList> },
    /// `/proc/kallsyms`, with addresses made relative to the symbol `anchor`.
    RunningKernel { anchor: String },
}

/// The contents of a `SymbolList`, indexed by address.
pub struct ListedSymbols {
    /// The line number in the list and the name of each symbol.
    symbols: RangeIndex<(usize, String)>,
    /// The list of the process that this one was forked from.
    inherited: Option<Box<ListedSymbols>>,
}

impl FromIterator<(Range<u64>, (usize, String))> for ListedSymbols {
    fn from_iter<I: IntoIterator<Item = (Range<u64>, (usize, String))>>(symbols: I) -> Self {
        Self { symbols: symbols.into_iter().collect(), inherited: None }
    }
}

fn parse_hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

impl SymbolList {
    /// What reports call the list.
    pub fn name(&self) -> &str {
        match self {
            Self::PerfMap { name, .. } => name,
            Self::Forked { own, parent } => if own.exists() { own } else { parent }.name(),
            Self::RunningKernel { .. } => "/proc/kallsyms",
        }
    }

    fn exists(&self) -> bool {
        matches!(self, Self::PerfMap { path, .. } if path.exists())
    }

    /// Returns `None` if the list is missing or cannot be trusted.
    pub fn read(&self) -> Option<ListedSymbols> {
        match self {
            Self::PerfMap { path, since, owner, .. } => {
                // Most processes have no perf map.
                let file = std::fs::metadata(path).ok()?;
                let is_from_process = file.modified().is_ok_and(|modified| modified >= *since)
                    && owner.is_none_or(|owner| [0, owner].contains(&file.uid()));
                if !is_from_process || !file.is_file() || file.len() > MAX_PERF_MAP_SIZE {
                    log::debug!("{} is ignored because of its age, owner, type or size", path.display());
                    return None;
                }
                let bytes = std::fs::read(path).ok_or_log(format_args!("read {}", path.display()))?;
                Some(parse_perf_map(&String::from_utf8_lossy(&bytes)))
            }
            Self::Forked { own, parent } => match (own.read(), parent.read()) {
                (None, None) => None,
                (own, parent) => Some(ListedSymbols {
                    inherited: parent.map(Box::new),
                    ..own.unwrap_or_else(|| ListedSymbols::from_iter([]))
                }),
            },
            Self::RunningKernel { anchor } => parse_kallsyms(
                &std::fs::read_to_string(self.name()).ok_or_log("read /proc/kallsyms")?,
                anchor,
            ),
        }
    }
}

/// Each line is `START SIZE NAME`. A JIT reuses memory, so lines may overlap.
fn parse_perf_map(text: &str) -> ListedSymbols {
    let symbols = text.lines().enumerate().filter_map(|(number, line)| {
        let (start, rest) = line.trim().split_once(char::is_whitespace)?;
        let (size, name) = rest.trim_start().split_once(char::is_whitespace)?;
        let start = parse_hex(start)?;
        Some((start..start.checked_add(parse_hex(size)?)?, (number, name.trim_start().to_owned())))
    });
    symbols.collect()
}

/// Each line is `ADDRESS TYPE NAME`, followed by `[MODULE]` for a module or a BPF program. An unprivileged user may be
/// shown 0 for every address, which gives `None`.
fn parse_kallsyms(text: &str, anchor: &str) -> Option<ListedSymbols> {
    let symbols = text.lines().filter_map(|line| {
        let mut words = line.split_ascii_whitespace();
        Some((parse_hex(words.next()?)?, words.nth(1)?))
    });
    // The modules of arm64 have mapping symbols, such as `$x`.
    let mut symbols = Vec::from_iter(symbols.filter(|(_, name)| !name.starts_with('$')));
    // Of the names for one address, the last is used. A marker such as `__irqentry_text_start` is never the best.
    let is_marker =
        |name: &str| name.ends_with("text") || name.ends_with("_text_start") || name.ends_with("_text_end");
    symbols.sort_by_key(|(address, name)| (*address, !is_marker(name)));
    let (base, _) = *symbols.iter().find(|(address, name)| *name == anchor && *address != 0)?;
    let next_addresses = symbols.iter().skip(1).map(|(address, _)| *address).chain([u64::MAX]);
    let ranges = symbols.iter().zip(next_addresses).filter_map(|(&(start, name), next)| {
        // These symbols mark where code ends, and have none of their own.
        if ["_etext", "_einittext"].contains(&name) {
            return None;
        }
        let end = next.min(start.saturating_add(MAX_KERNEL_FUNCTION_SIZE));
        Some((start.wrapping_sub(base)..end.wrapping_sub(base), (0, name.to_owned())))
    });
    Some(ranges.collect())
}

impl ListedSymbols {
    /// If several symbols contain `address`, the one on the latest line wins.
    pub fn find(&self, address: u64) -> Option<(&Range<u64>, &String)> {
        let latest = self.symbols.containing(address).max_by_key(|(_, (number, _))| *number);
        latest
            .map(|(range, (_, name))| (range, name))
            .or_else(|| self.inherited.as_ref()?.find_unambiguous(address))
    }

    /// A perf map has no timestamps. If a parent used an address twice, it is unknown which code its child inherited.
    fn find_unambiguous(&self, address: u64) -> Option<(&Range<u64>, &String)> {
        let (range, name) = self.find(address)?;
        self.symbols.containing(address).all(|(_, (_, other))| other == name).then_some((range, name))
    }
}

#[test]
fn lists_give_names_and_leave_gaps() {
    let name = |list: &ListedSymbols, address| list.find(address).map(|(_, name)| name.clone());
    let map = parse_perf_map("10 8 old\r\n14 4 older\r\nnonsense\n0x10  0x8 JS:*run app.js:3\r\n20 4");
    assert_eq!([0x17, 0x18, 0x20].map(|at| name(&map, at)), [Some("JS:*run app.js:3".into()), None, None]);
    let listed =
        parse_kallsyms("100 T _text\n110 t work\n120 T _etext\n500 t other [module]", "_text").unwrap();
    assert_eq!([0x11, 0x20].map(|at| name(&listed, at)), [Some("work".into()), None]);
    assert_eq!([0x404, 0x2_0000].map(|at| name(&listed, at)), [Some("other".into()), None]);
    let on_arm64 = "900 t irq\n900 T _stext\n900 T __irqentry_text_start\n500 t below [module]\n500 t $x [module]\n508 t next";
    let listed = parse_kallsyms(on_arm64, "_stext").unwrap();
    assert_eq!(
        [4, 0x504_u64.wrapping_sub(0x900)].map(|at| name(&listed, at)),
        [Some("irq".into()), Some("below".into())]
    );
    assert!(parse_kallsyms("0 T _text\n0 t work", "_text").is_none());
}
