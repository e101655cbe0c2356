//! An index of the code in a jitdump file, which follows the file as it grows. The records themselves stay in the file.

use super::records::{FILE_HEADER_SIZE, FileHeader, RECORD_HEADER_SIZE, Record, RecordHeader};
use anyhow::{Result, ensure};
use callsite_profile::logging::LogError;
use rustc_hash::FxHashMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// Code is indexed under each block of this size that it touches.
const BLOCK_SIZE: u64 = 4096;
const MAX_RECORD_SIZE: usize = 256 << 20;

/// The offset of a record in the file, and its size.
pub type RecordPlace = (u64, usize);

/// One piece of code at one address, from the time at which it was loaded or moved there.
#[derive(Clone)]
pub struct Load {
    pub range: Range<u64>,
    pub time: u64,
    pub record: RecordPlace,
    pub debug_info: Option<RecordPlace>,
    pub unwinding_info: Option<RecordPlace>,
}

pub struct Index {
    file: File,
    /// This is `None` until the runtime has written it.
    pub header: Option<FileHeader>,
    /// The offset of the first record that has not been read.
    next: u64,
    pub loads: Vec<Load>,
    by_block: FxHashMap<u64, Vec<u32>>,
    /// The latest load of each `code_index`, which is how a move names its code.
    by_code_index: FxHashMap<u64, usize>,
    /// The records that wait for their code. Those with lines are kept by its address.
    debug_info: FxHashMap<u64, RecordPlace>,
    unwinding_info: Option<RecordPlace>,
}

impl Index {
    pub fn new(file: File) -> Self {
        let (header, next, loads, by_block, by_code_index, debug_info, unwinding_info) = Default::default();
        Self { file, header, next, loads, by_block, by_code_index, debug_info, unwinding_info }
    }

    /// Reads the records that have been completed since the last call.
    pub fn update(&mut self) -> Result<()> {
        let length = self.file.metadata()?.len();
        if self.header.is_none() {
            self.header = self.read((0, FILE_HEADER_SIZE)).as_deref().and_then(FileHeader::parse);
            let Some(header) = &self.header else { return Ok(()) };
            self.next = header.size.into();
        }
        if length <= self.next {
            return Ok(());
        }
        let (mut reader, mut bytes) = (BufReader::new(self.file.try_clone()?), Vec::new());
        reader.seek(SeekFrom::Start(self.next))?;
        while length - self.next >= RECORD_HEADER_SIZE as u64 {
            bytes.resize(RECORD_HEADER_SIZE, 0);
            reader.read_exact(&mut bytes)?;
            let header = RecordHeader::parse(&bytes)?;
            let size = header.size as usize;
            ensure!((RECORD_HEADER_SIZE..=MAX_RECORD_SIZE).contains(&size), "a record has {size} bytes");
            if length - self.next < size as u64 {
                break;
            }
            bytes.resize(size, 0);
            reader.read_exact(&mut bytes[RECORD_HEADER_SIZE..])?;
            if let Some(record) = Record::parse(&bytes).ok_or_log("parse a jitdump record") {
                self.add(&record, header.time, (self.next, size));
            }
            self.next += size as u64;
        }
        Ok(())
    }

    fn add(&mut self, record: &Record, time: u64, place: RecordPlace) {
        match *record {
            Record::Load { address, index, code, .. } => {
                let (debug_info, unwinding_info) =
                    (self.debug_info.remove(&address), self.unwinding_info.take());
                let range = address..address.saturating_add(code.len() as u64);
                self.add_load(index, Load { range, time, record: place, debug_info, unwinding_info });
            }
            Record::Move { new_address, index } => {
                if let Some(old) = self.by_code_index.get(&index).map(|old| self.loads[*old].clone()) {
                    let range = new_address..new_address.saturating_add(old.range.end - old.range.start);
                    self.add_load(index, Load { range, time, ..old });
                }
            }
            Record::DebugInfo { address, .. } => drop(self.debug_info.insert(address, place)),
            Record::UnwindingInfo { eh_frame } => {
                self.unwinding_info = (!eh_frame.is_empty()).then_some(place)
            }
            Record::Other => {}
        }
    }

    fn add_load(&mut self, code_index: u64, load: Load) {
        for block in load.range.start / BLOCK_SIZE..load.range.end.div_ceil(BLOCK_SIZE) {
            self.by_block.entry(block).or_default().push(self.loads.len() as u32);
        }
        self.by_code_index.insert(code_index, self.loads.len());
        self.loads.push(load);
    }

    /// Every load that has ever covered `address`, with its number, from the first to the last.
    pub fn covering(&self, address: u64) -> impl DoubleEndedIterator<Item = (u32, &Load)> {
        let numbers = self.by_block.get(&(address / BLOCK_SIZE)).into_iter().flatten();
        numbers
            .map(|number| (*number, &self.loads[*number as usize]))
            .filter(move |(_, load)| load.range.contains(&address))
    }

    pub fn read(&self, (offset, size): RecordPlace) -> Option<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.file.read_exact_at(&mut bytes, offset).ok_or_log("read a jitdump file")?;
        Some(bytes)
    }
}
