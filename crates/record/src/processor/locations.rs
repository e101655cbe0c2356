//! The cache between unwinding and the binaries. For each distinct address it keeps the location in the recording and
//! the unwind rule, so that a binary is consulted once for each address and not once for each sample.

use super::code_checks::CodeChecks;
use super::mappings::Mappings;
use super::modules::{ImageId, Modules};
use crate::events::Task;
use crate::unwind::skid::CallChecks;
use crate::unwind::{Code, FrameAddress};
use callsite_binary::arch::{self, Arch, Registers};
use callsite_binary::{Binary, Rule};
use callsite_profile::address::{ElfAddress, FileOffset, ProcessAddress};
use callsite_profile::{
    Address, Architecture, Location, LocationId, Module, ModuleKind, Recording, StackEnd, Synthetic,
    UnwindError, Wait,
};
use rustc_hash::FxHashMap;

#[derive(PartialEq, Eq, Hash)]
struct FrameKey {
    image: ImageId,
    offset: FileOffset,
    is_return_address: bool,
}

#[derive(Default)]
pub struct FrameCache {
    frames: FxHashMap<FrameKey, Result<(LocationId, Rule), StackEnd>>,
    /// The locations of branch records, which need no unwind rule.
    instructions: FxHashMap<(ImageId, FileOffset), LocationId>,
    locations: FxHashMap<Location, LocationId>,
    pub call_checks: CallChecks,
    pub code_checks: CodeChecks,
}

/// Everything that unwinding needs in order to look up addresses of one process.
pub struct ProcessCode<'a> {
    pub mappings: &'a Mappings,
    pub cache: &'a mut FrameCache,
    pub modules: &'a mut Modules,
    pub recording: &'a mut Recording,
    /// A thread of the process, if that is running, so that its memory can be read.
    pub running: Option<Task>,
}

impl ProcessCode<'_> {
    /// The architecture of the process. If that is not known, no sample has registers, and this machine's stands in.
    fn architecture(&self) -> Architecture {
        self.modules.architecture().unwrap_or(arch::HOST)
    }

    pub fn arch(&self) -> &'static dyn Arch {
        arch::of(self.architecture())
    }

    pub fn or_unknown(&self, registers: Option<Registers>) -> Registers {
        registers.unwrap_or_else(|| Registers::unknown(self.architecture()))
    }

    /// Removes the signature that arm64's pointer authentication puts in the upper bits of a return address.
    #[inline]
    pub fn without_signature(&self, address: ProcessAddress) -> ProcessAddress {
        match self.architecture() {
            Architecture::Aarch64 => ProcessAddress(address.0 & self.mappings.address_mask()),
            Architecture::X86_64 => address,
        }
    }

    pub fn binary_at(&self, location: LocationId) -> Option<&Binary> {
        self.modules.symbol_sources[self.recording.locations[location].module].binary.as_deref()
    }

    /// The binary that holds a location, and the location's address in it.
    pub fn in_binary(&self, location: LocationId) -> Option<(&Binary, ElfAddress)> {
        Some((self.binary_at(location)?, self.recording.locations[location].address.elf()?))
    }

    pub fn is_go(&self, location: LocationId) -> bool {
        self.binary_at(location).is_some_and(|binary| binary.elf().is_go())
    }

    pub fn is_near_thread_start(&self, location: LocationId) -> bool {
        self.in_binary(location).is_some_and(|(binary, address)| binary.is_near_thread_start(address))
    }

    /// The synthetic frame that stands for a caller that is known to be missing.
    pub fn skipped_caller(&mut self) -> LocationId {
        self.synthetic(Synthetic::SkippedCaller, Address::None)
    }

    /// The synthetic frame of the heap's bytes that no sample accounts for.
    pub fn unsampled(&mut self) -> LocationId {
        self.synthetic(Synthetic::Unsampled, Address::None)
    }

    /// The synthetic frame that goes on top of a waiting thread's stack.
    pub fn waiting_in(&mut self, wait: Wait) -> LocationId {
        self.synthetic(Synthetic::Wait, Address::Wait(wait))
    }

    /// The frame that stands for all the kernel's code.
    pub fn hidden_kernel(&mut self) -> LocationId {
        let image = self.modules.hidden_kernel();
        self.in_image(image, Address::None)
    }

    fn synthetic(&mut self, kind: Synthetic, address: Address) -> LocationId {
        let image = self.modules.of_kind(ModuleKind::Synthetic(kind));
        self.in_image(image, address)
    }

    pub fn in_image(&mut self, image: ImageId, address: Address) -> LocationId {
        let module = self.modules.module_of(image, &mut self.recording.modules);
        self.intern(Location { module, address })
    }

    /// The location of the instruction at this address, or `None` if no code is known to be mapped there.
    pub fn instruction_at(&mut self, address: ProcessAddress) -> Option<LocationId> {
        let (image, offset) = self.mappings.find(address)?;
        if let Some(location) = self.cache.instructions.get(&(image, offset)) {
            return Some(*location);
        }
        let module = self.modules.module_of(image, &mut self.recording.modules);
        let address = match &self.modules.symbol_sources[module].binary {
            Some(binary) => Address::Elf(binary.elf().address_of(offset)?),
            None => frame_without_binary(&self.recording.modules[module], offset).0,
        };
        let location = self.intern(Location { module, address });
        self.cache.instructions.insert((image, offset), location);
        Some(location)
    }

    pub fn intern(&mut self, location: Location) -> LocationId {
        intern(&mut self.cache.locations, self.recording, location)
    }
}

fn intern(
    known: &mut FxHashMap<Location, LocationId>,
    recording: &mut Recording,
    location: Location,
) -> LocationId {
    *known.entry(location).or_insert_with(|| recording.locations.push_and_get_key(location))
}

impl Code for ProcessCode<'_> {
    fn frame(&mut self, frame_address: FrameAddress) -> Result<(LocationId, &Rule), StackEnd> {
        // A call can be the last instruction of a mapping, so it is the byte before a return address that is looked up.
        let (address, is_return_address) = match frame_address {
            FrameAddress::Instruction(address) => (address, false),
            FrameAddress::ReturnAddress(address) => {
                (ProcessAddress(self.without_signature(address).0.wrapping_sub(1)), true)
            }
        };
        let (image, offset) = match self.mappings.find(address) {
            Some(found) => found,
            None if is_return_address => return Err(StackEnd::Broken(UnwindError::UnmappedCode)),
            None => (self.modules.unmapped(), FileOffset(0)),
        };
        let FrameCache { frames, locations, .. } = self.cache;
        let frame = frames.entry(FrameKey { image, offset, is_return_address }).or_insert_with(|| {
            let module = self.modules.module_of(image, &mut self.recording.modules);
            let (address, rule) = match self.modules.symbol_sources[module].binary.clone() {
                Some(binary) => frame_in_binary(&binary, offset, is_return_address)?,
                None if image == self.modules.unmapped() => {
                    (Address::None, broken(UnwindError::UnmappedCode))
                }
                None => frame_without_binary(&self.recording.modules[module], offset),
            };
            Ok((intern(locations, self.recording, Location { module, address }), rule))
        });
        frame.as_ref().map(|(location, rule)| (*location, rule)).map_err(|end| *end)
    }
}

fn broken(error: UnwindError) -> Rule {
    Rule::End(StackEnd::Broken(error))
}

/// For a return address, `offset` is that of the byte before it.
fn frame_in_binary(
    binary: &Binary,
    offset: FileOffset,
    is_return_address: bool,
) -> Result<(Address, Rule), StackEnd> {
    match binary.elf().address_of(offset) {
        Some(address) if !binary.elf().is_intact() => {
            Ok((Address::Elf(address), broken(UnwindError::NoBinary)))
        }
        Some(address) if is_return_address => {
            let (call, rule) = binary.frame_returning_to(ElfAddress(address.0 + 1))?;
            Ok((Address::Elf(call), rule))
        }
        Some(address) => {
            let (address, rule) = binary.frame_at(address);
            Ok((Address::Elf(address), rule))
        }
        // The padding at the end of a mapped page belongs to no segment, so it has no ELF address.
        None if is_return_address => Err(StackEnd::Broken(UnwindError::FalseReturnAddress)),
        None => Ok((Address::None, broken(UnwindError::NoUnwindTable))),
    }
}

fn frame_without_binary(module: &Module, offset: FileOffset) -> (Address, Rule) {
    if module.unreadable.is_some() {
        (Address::Offset(offset), broken(UnwindError::NoBinary))
    } else if module.kind == ModuleKind::Jit {
        // Anonymous memory is mapped with its own address as the offset.
        (Address::Process(ProcessAddress(offset.0)), broken(UnwindError::NoUnwindTable))
    } else {
        (Address::None, broken(UnwindError::NoUnwindTable))
    }
}
