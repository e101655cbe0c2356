//! Reading `jit-PID.dump`, in which a JIT compiler logs the name, the bytes, the lines and the unwind table of its code.
//!
//! The runtime reuses addresses, so each piece of code, which is called a load here, has a number and a time. Times are
//! nanoseconds of `CLOCK_MONOTONIC`.

mod file_names;
mod index;
mod records;

pub(crate) use file_names::FileNames;
pub(crate) use records::LineEntry;

use crate::arch::Arch;
use crate::derived_rules::MachineCode;
use crate::unwind_tables::cfi::UnwindTable;
use crate::unwind_tables::rule::Rule;
use callsite_profile::logging::LogError;
use index::Index;
use records::Record;
use std::borrow::Cow;
use std::fs::File;
use std::sync::{Mutex, OnceLock, PoisonError};

/// The time of a sample from ptrace can be earlier than its stop, by up to this many nanoseconds.
const TIME_TOLERANCE: u64 = 20_000_000;
/// An unwind table counts its addresses as if it followed its code, at the next multiple of this size.
const UNWIND_TABLE_ALIGNMENT: u64 = 8;
/// A runtime may shift the addresses of a line table by up to this many bytes.
const MAX_LINE_SHIFT: u64 = 256;

/// The jitdump file of one process. It has no code until the process has announced such a file.
#[derive(Default)]
pub struct JitDump(OnceLock<(String, Mutex<Index>)>);

/// Everything that the file says about one load.
pub struct LoadedCode {
    pub address: u64,
    pub bytes: Vec<u8>,
    pub(crate) name: String,
    /// The addresses of these entries count from the start of the code.
    pub(crate) lines: Vec<LineEntry>,
    eh_frame: Vec<u8>,
}

impl JitDump {
    /// Whether a file with this name is a jitdump file. A runtime announces it by mapping it as executable.
    pub fn has_name(file_name: &str) -> bool {
        let pid = file_name.strip_prefix("jit-").and_then(|rest| rest.strip_suffix(".dump"));
        pid.is_some_and(|pid| pid.parse::<u32>().is_ok())
    }

    /// Takes the open file, which the user knows as `path`. Only the first call has an effect.
    pub fn attach(&self, path: String, file: File) {
        self.0.get_or_init(|| (path, Mutex::new(Index::new(file))));
    }

    pub fn path(&self) -> Option<&str> {
        self.0.get().map(|(path, _)| path.as_str())
    }

    fn with_index<T>(&self, work: impl FnOnce(&mut Index) -> Option<T>) -> Option<T> {
        work(&mut self.0.get()?.1.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Reads what the runtime has added to the file.
    pub fn update(&self) {
        self.with_index(|index| index.update().ok_or_log("read a jitdump file"));
    }

    /// Whether any code in the file has ever been at `address`.
    pub fn covers(&self, address: u64) -> bool {
        self.with_index(|index| index.covering(address).next().map(drop)).is_some()
    }

    /// The load that was at `address` at this time. If the time is not known, that must be the only one ever there.
    pub fn load_at(&self, address: u64, time: Option<u64>) -> Option<u32> {
        self.with_index(|index| {
            let mut loads = index.covering(address);
            let (first, first_load) = loads.next()?;
            match time.filter(|_| index.header.as_ref().is_some_and(|header| header.has_monotonic_times)) {
                None => loads.next().is_none().then_some(first),
                Some(time) => (loads.rfind(|(_, load)| load.time <= time).map(|(number, _)| number))
                    .or((first_load.time <= time.saturating_add(TIME_TOLERANCE)).then_some(first)),
            }
        })
    }

    /// All the code in the file.
    pub(crate) fn all_code(&self) -> impl Iterator<Item = LoadedCode> {
        let count = self.with_index(|index| Some(index.loads.len() as u32)).unwrap_or(0);
        (0..count).filter_map(|load| self.code(load))
    }

    pub fn code(&self, load: u32) -> Option<LoadedCode> {
        self.with_index(|index| {
            let load = index.loads.get(load as usize)?;
            let records = [Some(load.record), load.debug_info, load.unwinding_info]
                .map(|place| place.and_then(|place| index.read(place)));
            let [code, debug_info, unwinding_info] =
                records.each_ref().map(|bytes| Record::parse(bytes.as_ref()?).ok());
            let Record::Load { address, name, code, .. } = code? else { return None };
            let mut lines = match debug_info {
                Some(Record::DebugInfo { count, entries, .. }) => records::line_entries(
                    count,
                    entries,
                    address..address.saturating_add(code.len() as u64 + MAX_LINE_SHIFT),
                )
                .ok_or_log("parse a jitdump line table")
                .unwrap_or_default(),
                _ => Vec::new(),
            };
            lines.iter_mut().for_each(|entry| entry.address = entry.address.wrapping_sub(address));
            let eh_frame =
                if let Some(Record::UnwindingInfo { eh_frame }) = unwinding_info { eh_frame } else { &[] };
            Some(LoadedCode {
                address: load.range.start,
                bytes: code.to_vec(),
                name: String::from_utf8_lossy(name).into_owned(),
                lines,
                eh_frame: eh_frame.to_vec(),
            })
        })
    }
}

impl LoadedCode {
    /// The rule that the code's unwind table has for `address`, if it has one.
    pub fn rule_at(&self, arch: &'static dyn Arch, address: u64) -> Option<Rule> {
        let table_address =
            self.address.wrapping_add((self.bytes.len() as u64).next_multiple_of(UNWIND_TABLE_ALIGNMENT));
        let rule = UnwindTable::in_memory(arch, table_address, self.eh_frame.clone()).rule_at(address);
        rule.filter(|rule| matches!(rule, Rule::Step(_)))
    }
}

impl MachineCode for LoadedCode {
    fn bytes_from(&self, address: u64) -> Cow<'_, [u8]> {
        self.bytes.get(address.wrapping_sub(self.address) as usize..).unwrap_or_default().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    fn record(id: u32, time: u64, words: &[u64], rest: &[u8]) -> Vec<u8> {
        let size = 16 + 8 * words.len() + rest.len();
        let header = [u64::from(id) | (size as u64) << 32, time];
        header.iter().chain(words).flat_map(|word| word.to_le_bytes()).chain(rest.iter().copied()).collect()
    }

    const SECOND: u64 = 1_000_000_000;

    fn contents() -> Vec<u8> {
        let header = [0x1_4A69_5444_u64, 40, 0, 0, 0].map(u64::to_le_bytes).concat();
        let lines = record(2, 0, &[0x1000, 1, 0x1002, 7], b"a.js\0");
        let first = record(0, SECOND, &[0, 0, 0x1000, 4, 1], b"first\0code");
        let moved = record(1, 2 * SECOND, &[0, 0, 0x1000, 0x2000, 4, 1], b"");
        let second = record(0, 3 * SECOND, &[0, 0, 0x1000, 2, 2], b"second\0ab");
        [header, lines, first, moved, second].concat()
    }

    fn open(bytes: &[u8]) -> (JitDump, tempfile::NamedTempFile) {
        let (dump, mut file) = (JitDump::default(), tempfile::NamedTempFile::new().unwrap());
        file.write_all(bytes).unwrap();
        dump.attach(String::new(), file.reopen().unwrap());
        dump.update();
        (dump, file)
    }

    #[test]
    fn each_load_has_its_own_span_of_time_wherever_the_writing_pauses() {
        let contents = contents();
        for pause in 0..contents.len() {
            let (dump, mut file) = open(&contents[..pause]);
            file.write_all(&contents[pause..]).unwrap();
            dump.update();
            let at = |address, seconds: u64| dump.load_at(address, Some(seconds * SECOND));
            assert_eq!([0, 1, 2, 3].map(|seconds| at(0x1001, seconds)), [None, Some(0), Some(0), Some(2)]);
            assert_eq!([0x1001, 0x2001].map(|address| dump.load_at(address, None)), [None, Some(1)]);
            let moved = dump.code(1).unwrap();
            assert_eq!(
                (moved.address, moved.name.as_str(), &moved.bytes[..]),
                (0x2000, "first", &b"code"[..])
            );
            assert_eq!((moved.lines[0].address, &*moved.lines[0].file), (2, &b"a.js"[..]));
        }
    }

    #[test]
    fn damage_keeps_the_loads_before_it() {
        let contents = contents();
        let second_starts = contents.len() - 65;
        for position in 0..contents.len() {
            let mut damaged = contents.clone();
            damaged[position] ^= 0xff;
            let (dump, _file) = open(&damaged);
            let first = dump.code(0).map(|code| code.name);
            assert!(position < second_starts || first.as_deref() == Some("first"), "{position}");
        }
    }
}
