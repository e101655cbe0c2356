//! An ELF file in memory: its identity, its layout and its bytes.

mod compression;
pub(crate) mod dynamic;
pub(crate) mod mmap;
pub(crate) mod plt;
pub(crate) mod relocations;
pub(crate) mod symtab;
#[cfg(test)]
mod tests;

use crate::arch::{self, Arch, Instruction};
use anyhow::{Context, Result, ensure};
use callsite_profile::address::{ElfAddress, FileOffset};
use callsite_profile::logging::LogError;
use callsite_profile::{Architecture, Compiler, FileStamp};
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

/// A section that claims to expand by more than this factor is refused. zlib cannot reach it.
const MAX_COMPRESSION_RATIO: u64 = 2000;
const MAX_SECTION_SIZE: u64 = 8 << 30;
/// The ELF magic number, then `ELFCLASS64` and `ELFDATA2LSB`.
const ELF64_LITTLE_ENDIAN: &[u8] = b"\x7fELF\x02\x01";

/// A 64-bit little-endian ELF file of an architecture that callsite can decode.
pub struct Elf {
    bytes: Bytes,
    path: PathBuf,
    architecture: Architecture,
    arch: &'static dyn Arch,
    /// The file's metadata when it was opened. It is `None` if the bytes did not come from a file.
    metadata: Option<Metadata>,
    build_id: Option<Vec<u8>>,
    entry: u64,
    has_code: bool,
    /// For a debug file, the pieces of code that a profile has saved, sorted by address.
    saved_code: Vec<(u64, Vec<u8>)>,
    segments: Vec<Segment>,
    sections: Vec<Section>,
}

enum Bytes {
    Mapped(MappedFile),
    Owned(Vec<u8>),
}

/// A `PT_LOAD` segment.
struct Segment {
    address: u64,
    file_offsets: Range<u64>,
    /// The size in memory. A debug file keeps this, but not the size in the file.
    memory_size: u64,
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
    /// The section is not compressed, and is at these offsets of the file.
    Stored(Arc<Elf>, Range<usize>),
    Expanded(Vec<u8>),
}

impl Segment {
    /// The part of it that the file holds.
    fn in_file(&self) -> callsite_profile::Segment {
        let Range { start, end } = self.file_offsets;
        callsite_profile::Segment { address: self.address, offset: start, size: end - start }
    }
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

/// The size and the modification time of a file, which tell it from a later file at the same path.
pub fn stamp(metadata: &Metadata) -> FileStamp {
    let modified_nanoseconds =
        metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec());
    FileStamp { size: metadata.size(), modified_nanoseconds }
}

impl Elf {
    /// Maps the file at `access_path`, which the user knows as `path`. The two differ if the file is reached through
    /// `/proc`, for example in a container.
    pub fn open(access_path: &Path, path: &Path) -> Result<Self> {
        // Opening a pipe or a device could block or have side effects.
        ensure!(fs::metadata(access_path)?.is_file(), "it is not a regular file");
        let file = File::open(access_path)?;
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

    /// Gives a debug file the pieces of code that a profile has saved, each with its address.
    pub(crate) fn with_saved_code(self, mut saved_code: Vec<(u64, Vec<u8>)>) -> Self {
        saved_code.sort_unstable();
        Self { saved_code, ..self }
    }

    /// Copies the file into memory, where later writes to the file cannot affect it.
    pub fn copied(&self) -> Result<Self> {
        let bytes = self.bytes.to_vec();
        ensure!(self.is_intact(), "it was overwritten during the recording");
        Self::parse(Bytes::Owned(bytes), self.path.clone(), self.metadata.clone())
    }

    fn parse(bytes: Bytes, path: PathBuf, metadata: Option<Metadata>) -> Result<Self> {
        let file = ElfFile64::<LittleEndian>::parse(&*bytes).map_err(|error| {
            match bytes.starts_with(ELF64_LITTLE_ENDIAN) {
                true => anyhow::anyhow!("it is a damaged ELF file ({error})"),
                false => anyhow::anyhow!("it is not a 64-bit ELF file"),
            }
        })?;
        let architecture = arch::from_elf_machine(file.architecture())
            .context("it is for a processor architecture that callsite does not support")?;
        let arch = arch::of(architecture);
        let segments = file.segments().map(|segment| {
            let (offset, size) = segment.file_range();
            let executable = segment.permissions().executable();
            Segment {
                address: segment.address(),
                file_offsets: offset..offset.saturating_add(size),
                memory_size: segment.size(),
                executable,
            }
        });
        let sections = file.sections().filter_map(|section| {
            Some(Section {
                name: section
                    .name()
                    .ok_or_log("read the name of an ELF section")?
                    .replace(".zdebug_", ".debug_"),
                addresses: section.address()..section.address().saturating_add(section.size()),
                is_code: section.kind() == SectionKind::Text,
                stored: section.compressed_file_range().ok_or_log("read the header of an ELF section")?,
            })
        });
        let (segments, sections): (_, Vec<Section>) = (segments.collect(), sections.collect());
        let has_code =
            sections.iter().all(|section| section.name != ".text" || section.stored.compressed_size > 0);
        let build_id = file.build_id().ok_or_log(format_args!("read the build ID of {}", path.display()));
        let (build_id, entry) = (build_id.flatten().map(<[u8]>::to_vec), file.entry());
        Ok(Self {
            bytes,
            path,
            architecture,
            arch,
            metadata,
            build_id,
            entry,
            has_code,
            saved_code: Vec::new(),
            segments,
            sections,
        })
    }

    /// Parses the file again, for the parts that are not kept. That fails only if the file has been overwritten.
    pub(crate) fn object(&self) -> Option<ElfFile64<'_, LittleEndian>> {
        ElfFile64::parse(&*self.bytes).ok_or_log(format_args!("parse {} again", self.path.display()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The architecture that the `e_machine` field of its header names.
    pub fn architecture(&self) -> Architecture {
        self.architecture
    }

    /// The decoder and the ABI of its architecture.
    pub fn arch(&self) -> &'static dyn Arch {
        self.arch
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.build_id.as_deref()
    }

    /// Whether `id` is its build ID. Trailing zeros are ignored, because old `perf.data` files pad short IDs with them.
    pub fn has_build_id(&self, id: &[u8]) -> bool {
        self.build_id()
            .and_then(|own| id.strip_prefix(own))
            .is_some_and(|rest| rest.iter().all(|byte| *byte == 0))
    }

    /// The CRC-32 of the whole file, which a binary's `.gnu_debuglink` gives for its debug file.
    pub(crate) fn checksum(&self) -> u32 {
        crc32fast::hash(&self.bytes)
    }

    /// False for a separate debug file, whose code sections have no contents.
    pub fn has_code(&self) -> bool {
        self.has_code
    }

    /// Its executable segments.
    pub fn code_segments(&self) -> impl Iterator<Item = callsite_profile::Segment> {
        self.segments.iter().filter(|segment| segment.executable).map(Segment::in_file)
    }

    /// Its largest executable segment.
    pub fn code_segment(&self) -> Option<callsite_profile::Segment> {
        self.code_segments().max_by_key(|segment| segment.size)
    }

    /// The last segment that has bytes in the file.
    pub fn last_segment(&self) -> Option<callsite_profile::Segment> {
        self.segments.iter().map(Segment::in_file).rfind(|segment| segment.size > 0)
    }

    /// The `length` bytes at an offset of the file, if it has that many.
    pub fn bytes_at(&self, FileOffset(offset): FileOffset, length: usize) -> Option<&[u8]> {
        self.bytes.get(offset as usize..)?.get(..length)
    }

    /// Finds the ELF address of a process's mapping of the binary, for a debug file, whose own file offsets are
    /// meaningless. Returns `None` unless the mapping can only be that of the binary's one executable segment.
    pub fn locate_mapping(&self, mapping: callsite_profile::Segment) -> Option<callsite_profile::Segment> {
        let [code] = Vec::from_iter(self.segments.iter().filter(|segment| segment.executable))[..] else {
            return None;
        };
        // A loader reserves the address space for the whole file when it maps the first segment.
        let is_first =
            mapping.offset == 0 && self.segments.iter().all(|segment| segment.address >= code.address);
        // The mapping may be from another machine, so its page size is any that the file's architecture has.
        let page_size = self.arch.page_sizes().iter().find(|&&page_size| {
            let pages = |start: u64, size: u64| (start % page_size).saturating_add(size).div_ceil(page_size);
            is_first || pages(code.address, code.memory_size) == pages(mapping.offset, mapping.size)
        })?;
        let address = code.address - code.address % page_size + mapping.offset % page_size;
        Some(callsite_profile::Segment { address, ..mapping })
    }

    pub fn inode(&self) -> Option<u64> {
        self.metadata.as_ref().map(Metadata::ino)
    }

    pub fn stamp(&self) -> Option<FileStamp> {
        self.metadata.as_ref().map(stamp)
    }

    /// False once the file has been overwritten in place, as `cp` does. Its bytes must not be used after that.
    pub fn is_intact(&self) -> bool {
        let (Bytes::Mapped(mapped), Some(opened)) = (&self.bytes, &self.metadata) else { return true };
        let is_rewritten = |now: Metadata| {
            (now.dev(), now.ino()) == (opened.dev(), opened.ino()) && stamp(&now) != stamp(opened)
        };
        !mapped.was_truncated() && !fs::metadata(&self.path).is_ok_and(is_rewritten)
    }

    /// Converts a file offset to an address. Segments can share a page, so the one that contains this byte decides.
    pub fn address_of(&self, FileOffset(offset): FileOffset) -> Option<ElfAddress> {
        let containing = self.segments.iter().filter(|segment| segment.file_offsets.contains(&offset));
        let segment = containing.max_by_key(|segment| segment.executable)?;
        segment.address.checked_add(offset - segment.file_offsets.start).map(ElfAddress)
    }

    /// The bytes of the segment that contains `address`, split at that address. A debug file uses its saved code.
    fn split_at(&self, address: u64) -> Option<(&[u8], &[u8])> {
        if !self.has_code {
            let after = self.saved_code.partition_point(|(start, _)| *start <= address);
            let (start, bytes) = self.saved_code[..after].last()?;
            return bytes.split_at_checked((address - start) as usize);
        }
        self.segments.iter().find_map(|Segment { address: start, file_offsets, .. }| {
            let bytes = self.bytes.get(file_offsets.start as usize..file_offsets.end as usize)?;
            let position = address.checked_sub(*start)? as usize;
            (position < bytes.len()).then(|| bytes.split_at(position))
        })
    }

    /// The bytes from `address` to the end of its segment, or none if the file does not contain the address.
    pub(crate) fn bytes_from(&self, address: u64) -> &[u8] {
        self.split_at(address).unwrap_or_default().1
    }

    /// The bytes at the addresses `range`, as far as the file contains them.
    pub(crate) fn bytes_in(&self, range: &Range<u64>) -> &[u8] {
        let bytes = self.bytes_from(range.start);
        bytes.get(..range.end.saturating_sub(range.start) as usize).unwrap_or(bytes)
    }

    /// The bytes just before `address`, enough to hold any call instruction that ends there.
    pub fn call_bytes_before(&self, address: u64) -> &[u8] {
        let (before_last_byte, _) = self.split_at(address.saturating_sub(1)).unwrap_or_default();
        let length = self.arch.max_call_size().min(before_last_byte.len() + 1);
        self.bytes_in(&(address.saturating_sub(length as u64)..address))
    }

    /// Whether the bytes before `address` could be a call instruction.
    pub fn follows_call(&self, ElfAddress(address): ElfAddress) -> bool {
        self.arch.ends_in_call(self.call_bytes_before(address))
    }

    /// Decodes the code at the addresses `range`.
    pub(crate) fn instructions_in(&self, range: &Range<u64>) -> impl Iterator<Item = Instruction> + use<'_> {
        self.arch.instructions(self.bytes_in(range), range.start)
    }

    pub fn entry(&self) -> u64 {
        self.entry
    }

    /// Whether its entry point is real. Old linkers also give one to libraries, which have `.init` and no interpreter.
    pub(crate) fn can_be_started(&self) -> bool {
        self.entry != 0 && (self.has_interpreter() || !self.has(".init"))
    }

    /// Whether the file names a dynamic linker, which is what loads the libraries of `LD_PRELOAD`.
    pub fn has_interpreter(&self) -> bool {
        self.segment_address(PT_INTERP).is_some()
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

    /// Finds a section that has contents. A debug file also keeps the headers of sections whose contents it lacks.
    pub(crate) fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name && section.stored.compressed_size > 0)
    }

    /// Whether it has a section of this name with contents.
    pub fn has(&self, name: &str) -> bool {
        self.section(name).is_some()
    }

    pub fn is_rewritten_by_bolt(&self) -> bool {
        self.has(".note.bolt_info")
    }

    /// The contents of the `.text` section.
    pub fn text(&self) -> &[u8] {
        self.section(".text").map_or(&[], |section| self.bytes_in(&section.addresses))
    }

    /// The lowest address of any section of code. Those of a debug file have no contents, so only their flags tell.
    pub(crate) fn code_start(&self) -> Option<u64> {
        let sections = self.object()?.elf_section_table().iter();
        let code = sections
            .filter(|section| section.sh_flags.get(LittleEndian).contains(object::elf::SHF_EXECINSTR));
        code.map(|section| section.sh_addr.get(LittleEndian)).min()
    }

    pub(crate) fn code_section_at(&self, address: u64) -> Option<&Section> {
        self.sections.iter().find(|section| section.is_code && section.addresses.contains(&address))
    }

    /// The decompressed contents of a section. They are empty if there is no such section.
    pub(crate) fn contents(self: &Arc<Self>, name: &str) -> Result<Contents> {
        let Some(Section { stored, .. }) = self.section(name) else {
            return Ok(Contents::Expanded(Vec::new()));
        };
        let data = stored.data(&*self.bytes).with_context(|| format!("{name} lies outside the file"))?;
        let max_size = stored.compressed_size.saturating_mul(MAX_COMPRESSION_RATIO).min(MAX_SECTION_SIZE);
        ensure!(
            stored.uncompressed_size <= max_size,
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

    /// Like [`Self::contents`], for a section that callsite can do without.
    pub(crate) fn contents_or_log(self: &Arc<Self>, name: &str) -> Option<Contents> {
        self.contents(name).ok_or_log(format_args!("read a section of {}", self.path.display()))
    }

    pub fn is_go(&self) -> bool {
        self.has(".go.buildinfo")
    }

    /// The compiler that `.comment` names. gcc built the C runtime of every program, so any other compiler wins.
    pub(crate) fn compiler(self: &Arc<Self>) -> Option<Compiler> {
        let comment = self.contents_or_log(".comment")?;
        let comment = String::from_utf8_lossy(&comment);
        let marks = [("rustc", Compiler::Rustc), ("clang", Compiler::Clang), ("GCC", Compiler::Gcc)];
        let marked = marks.into_iter().find(|(mark, _)| comment.contains(mark)).map(|(_, compiler)| compiler);
        self.is_go().then_some(Compiler::Go).or(marked)
    }
}
