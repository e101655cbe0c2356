//! An ELF file in memory: its identity, its layout and its bytes.

mod compression;
pub(crate) mod mmap;
pub(crate) mod plt;
pub(crate) mod symtab;

use crate::arch;
use anyhow::{Context, Result, ensure};
use callsite_profile::address::{ElfAddress, FileOffset};
use callsite_profile::{Compiler, FileStamp};
use mmap::MappedFile;
use object::elf::{PT_GNU_EH_FRAME, PT_INTERP};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{
    CompressedFileRange, CompressionFormat, LittleEndian, Object, ObjectSection, ObjectSegment, SectionKind,
};
use std::fs::{self, File, Metadata};
use std::ops::{Deref, Range};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A compressed section may grow this many times, which is beyond what zlib can do, and to this size.
const LARGEST_EXPANSION: u64 = 2000;
const LARGEST_SECTION: u64 = 8 << 30;

pub struct Elf {
    bytes: Bytes,
    path: PathBuf,
    metadata: Option<Metadata>,
    build_id: Option<Vec<u8>>,
    entry: u64,
    has_code: bool,
    /// For a debug file, what is known of the code, in order of address.
    known_code: Vec<(u64, Vec<u8>)>,
    segments: Vec<Segment>,
    sections: Vec<Section>,
}

enum Bytes {
    Mapped(MappedFile),
    Owned(Vec<u8>),
}

struct Segment {
    address: u64,
    file: Range<u64>,
    /// In memory, which is all that a debug file keeps.
    size: u64,
    executable: bool,
}

pub(crate) struct Section {
    pub name: String,
    pub addresses: Range<u64>,
    pub is_code: bool,
    stored: CompressedFileRange,
}

/// The contents of a section, decompressed.
pub(crate) enum Contents {
    Stored(Arc<Elf>, Range<usize>),
    Expanded(Vec<u8>),
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Owned(bytes) => bytes,
        }
    }
}

impl Deref for Contents {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Stored(elf, range) => elf.bytes.get(range.clone()).unwrap_or_default(),
            Self::Expanded(bytes) => bytes,
        }
    }
}

pub fn stamp(metadata: &Metadata) -> FileStamp {
    let modified_nanoseconds =
        metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec());
    FileStamp { size: metadata.size(), modified_nanoseconds }
}

impl Elf {
    /// Reads the file at `through`, which the user knows as `path`.
    pub fn open(through: &Path, path: &Path) -> Result<Self> {
        // Opening a pipe or a device could block, or do something.
        ensure!(fs::metadata(through)?.is_file(), "it is not a regular file");
        let file = File::open(through)?;
        let map = MappedFile::new(&file)?;
        Self::parse(Bytes::Mapped(map), path.to_owned(), Some(file.metadata()?))
    }

    /// The kernel gives every 64-bit process the same vDSO, so callsite reads its own.
    pub fn vdso() -> Result<Self> {
        let myself = procfs::process::Process::myself()?;
        let map = myself.maps()?.into_iter().find(|map| map.pathname == procfs::process::MMapPath::Vdso);
        let (start, end) = map.context("callsite has no vDSO of its own")?.address;
        let mut bytes = vec![0; (end - start) as usize];
        myself.mem()?.read_exact_at(&mut bytes, start)?;
        Self::parse(Bytes::Owned(bytes), "[vdso]".into(), None)
    }

    pub(crate) fn from_bytes(bytes: Vec<u8>, path: &Path) -> Result<Self> {
        Self::parse(Bytes::Owned(bytes), path.to_owned(), None)
    }

    pub(crate) fn with_code(self, mut known_code: Vec<(u64, Vec<u8>)>) -> Self {
        known_code.sort_unstable();
        Self { known_code, ..self }
    }

    /// A copy that nothing done to the file can change.
    pub fn copied(&self) -> Result<Self> {
        let bytes = self.bytes.to_vec();
        ensure!(self.is_intact(), "it was overwritten during the recording");
        Self::parse(Bytes::Owned(bytes), self.path.clone(), self.metadata.clone())
    }

    fn parse(bytes: Bytes, path: PathBuf, metadata: Option<Metadata>) -> Result<Self> {
        let file = ElfFile64::<LittleEndian>::parse(&*bytes).map_err(|error| {
            match bytes.starts_with(b"\x7fELF\x02\x01") {
                true => anyhow::anyhow!("it is a damaged ELF file ({error})"),
                false => anyhow::anyhow!("it is not a 64-bit ELF file"),
            }
        })?;
        ensure!(file.architecture() == arch::ARCHITECTURE, "it is for another kind of processor");
        let segments = file.segments().map(|segment| {
            let (offset, size) = segment.file_range();
            let executable = segment.permissions().executable();
            Segment {
                address: segment.address(),
                file: offset..offset.saturating_add(size),
                size: segment.size(),
                executable,
            }
        });
        let sections = file.sections().filter_map(|section| {
            Some(Section {
                name: section.name().ok()?.replace(".zdebug_", ".debug_"),
                addresses: section.address()..section.address().saturating_add(section.size()),
                is_code: section.kind() == SectionKind::Text,
                stored: section.compressed_file_range().ok()?,
            })
        });
        let (segments, sections): (_, Vec<Section>) = (segments.collect(), sections.collect());
        let has_code =
            sections.iter().all(|section| section.name != ".text" || section.stored.compressed_size > 0);
        let (build_id, entry) = (file.build_id().ok().flatten().map(<[u8]>::to_vec), file.entry());
        Ok(Self {
            bytes,
            path,
            metadata,
            build_id,
            entry,
            has_code,
            known_code: Vec::new(),
            segments,
            sections,
        })
    }

    pub(crate) fn object(&self) -> Option<ElfFile64<'_, LittleEndian>> {
        ElfFile64::parse(&*self.bytes).ok()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn architecture(&self) -> callsite_profile::Architecture {
        callsite_profile::Architecture::X86_64
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.build_id.as_deref()
    }

    /// An old `perf.data` file pads a short one with zeros.
    pub fn has_build_id(&self, id: &[u8]) -> bool {
        self.build_id()
            .and_then(|own| id.strip_prefix(own))
            .is_some_and(|rest| rest.iter().all(|byte| *byte == 0))
    }

    /// As `.gnu_debuglink` states it.
    pub(crate) fn checksum(&self) -> u32 {
        crc32fast::hash(&self.bytes)
    }

    /// A debug file has none.
    pub fn has_code(&self) -> bool {
        self.has_code
    }

    /// Its largest segment of code.
    pub fn code_segment(&self) -> Option<callsite_profile::Segment> {
        let size = |segment: &Segment| segment.file.end - segment.file.start;
        let code =
            self.segments.iter().filter(|segment| segment.executable).max_by_key(|segment| size(segment))?;
        Some(callsite_profile::Segment { address: code.address, offset: code.file.start, size: size(code) })
    }

    /// For a debug file, whose own offsets mean nothing: where a mapping of the binary lies among its
    /// addresses, if that can only be its one segment of code.
    pub fn place_of(&self, mapped: callsite_profile::Segment) -> Option<callsite_profile::Segment> {
        const PAGE: u64 = 4096;
        let [code] = Vec::from_iter(self.segments.iter().filter(|segment| segment.executable))[..] else {
            return None;
        };
        let pages = |start: u64, size: u64| (start % PAGE).saturating_add(size).div_ceil(PAGE);
        // A loader maps the whole file's room along with the first segment.
        let is_first =
            mapped.offset == 0 && self.segments.iter().all(|segment| segment.address >= code.address);
        let address = code.address - code.address % PAGE + mapped.offset % PAGE;
        (is_first || pages(code.address, code.size) == pages(mapped.offset, mapped.size))
            .then_some(callsite_profile::Segment { address, ..mapped })
    }

    pub fn inode(&self) -> Option<u64> {
        self.metadata.as_ref().map(Metadata::ino)
    }

    pub fn stamp(&self) -> Option<FileStamp> {
        self.metadata.as_ref().map(stamp)
    }

    /// False once the file has been written to in place, as `cp` does. Its bytes must not be read then.
    pub fn is_intact(&self) -> bool {
        let (Bytes::Mapped(mapped), Some(then)) = (&self.bytes, &self.metadata) else { return true };
        let rewritten =
            |now: Metadata| (now.dev(), now.ino()) == (then.dev(), then.ino()) && stamp(&now) != stamp(then);
        !mapped.was_truncated() && !fs::metadata(&self.path).is_ok_and(rewritten)
    }

    /// Segments can share a page, so the one that holds this very byte decides.
    pub fn address_of(&self, FileOffset(offset): FileOffset) -> Option<ElfAddress> {
        let holding = self.segments.iter().filter(|segment| segment.file.contains(&offset));
        let segment = holding.max_by_key(|segment| segment.executable)?;
        segment.address.checked_add(offset - segment.file.start).map(ElfAddress)
    }

    /// The segment around `address`, split there.
    fn split_at(&self, address: u64) -> (&[u8], &[u8]) {
        let split = |segment: &Segment| {
            let bytes = self.bytes.get(segment.file.start as usize..segment.file.end as usize)?;
            let position = address.checked_sub(segment.address)? as usize;
            (position < bytes.len()).then(|| bytes.split_at(position))
        };
        let known = || {
            let (start, bytes) =
                self.known_code[..self.known_code.partition_point(|(start, _)| *start <= address)].last()?;
            bytes.split_at_checked((address - start) as usize)
        };
        if self.has_code { self.segments.iter().find_map(split) } else { known() }.unwrap_or_default()
    }

    /// The bytes from `address` to the end of its segment.
    pub(crate) fn code_from(&self, address: u64) -> &[u8] {
        self.split_at(address).1
    }

    /// As much of the range as the file holds.
    pub(crate) fn code(&self, range: &Range<u64>) -> &[u8] {
        let bytes = self.code_from(range.start);
        bytes.get(..range.end.saturating_sub(range.start) as usize).unwrap_or(bytes)
    }

    pub(crate) fn code_before(&self, address: u64, most: usize) -> &[u8] {
        let (before, _) = self.split_at(address.saturating_sub(1));
        self.code(&(address.saturating_sub(most.min(before.len() + 1) as u64)..address))
    }

    pub(crate) fn entry(&self) -> u64 {
        self.entry
    }

    /// Whether it needs no other file to run. Old linkers give libraries an entry point that means nothing.
    pub(crate) fn can_be_started(&self) -> bool {
        self.entry != 0 && (self.segment_address(PT_INTERP).is_some() || !self.has(".init"))
    }

    fn segment_address(&self, kind: object::elf::ProgramType) -> Option<u64> {
        let file = self.object()?;
        let header = file.elf_program_headers().iter().find(|header| header.p_type(LittleEndian) == kind)?;
        Some(header.p_vaddr(LittleEndian))
    }

    pub(crate) fn eh_frame_header_address(&self) -> Option<u64> {
        self.segment_address(PT_GNU_EH_FRAME)
    }

    pub(crate) fn sections(&self) -> &[Section] {
        &self.sections
    }

    /// A debug file keeps the headers of the sections that it has no bytes for. Those do not count.
    pub(crate) fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name && section.stored.compressed_size > 0)
    }

    pub fn has(&self, name: &str) -> bool {
        self.section(name).is_some()
    }

    pub(crate) fn code_section_at(&self, address: u64) -> Option<&Section> {
        self.sections.iter().find(|section| section.is_code && section.addresses.contains(&address))
    }

    /// Empty if there is no such section.
    pub(crate) fn contents(self: &Arc<Self>, name: &str) -> Result<Contents> {
        let Some(Section { stored, .. }) = self.section(name) else {
            return Ok(Contents::Expanded(Vec::new()));
        };
        let data = stored.data(&*self.bytes).with_context(|| format!("{name} lies outside the file"))?;
        let largest = stored.compressed_size.saturating_mul(LARGEST_EXPANSION).min(LARGEST_SECTION);
        ensure!(
            stored.uncompressed_size <= largest,
            "{name} claims to hold {} bytes, which is over the limit",
            stored.uncompressed_size
        );
        Ok(match stored.format {
            CompressionFormat::None => Contents::Stored(
                self.clone(),
                stored.offset as usize..stored.offset as usize + data.data.len(),
            ),
            _ => Contents::Expanded(
                compression::decompress(data).with_context(|| format!("{name} does not decompress"))?,
            ),
        })
    }

    pub fn is_go(&self) -> bool {
        self.has(".go.buildinfo")
    }

    /// The start-up files of every program come from gcc, so any other compiler's mark wins.
    pub(crate) fn compiler(self: &Arc<Self>) -> Option<Compiler> {
        let comment = self.contents(".comment").ok()?;
        let comment = String::from_utf8_lossy(&comment);
        let marks = [("rustc", Compiler::Rustc), ("clang", Compiler::Clang), ("GCC", Compiler::Gcc)];
        let marked = marks.into_iter().find(|(mark, _)| comment.contains(mark)).map(|(_, compiler)| compiler);
        self.is_go().then_some(Compiler::Go).or(marked)
    }
}
