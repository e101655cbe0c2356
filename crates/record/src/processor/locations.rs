//! The cache between unwinding and the binaries: for each distinct address, its location in the
//! recording and the rule for leaving it.

use super::mappings::Mappings;
use super::modules::{ImageId, Modules};
use crate::unwind::{Code, FrameAddress};
use callsite_binary::arch::Wait;
use callsite_binary::{Binary, Rule};
use callsite_profile::address::{ElfAddress, FileOffset, ProcessAddress};
use callsite_profile::{Location, LocationId, Recording, StackEnd, UnwindError};
use rustc_hash::FxHashMap;

type Site = Result<(LocationId, Rule), StackEnd>;

#[derive(Default)]
pub struct Sites {
    /// The flag tells a return address from an instruction that was stopped at.
    sites: FxHashMap<(ImageId, FileOffset, bool), Site>,
    locations: FxHashMap<Location, LocationId>,
    pub call_checks: crate::unwind::skid::CallChecks,
}

/// The code of one process.
pub struct ProcessCode<'a> {
    pub mappings: &'a Mappings,
    pub sites: &'a mut Sites,
    pub modules: &'a mut Modules,
    pub recording: &'a mut Recording,
}

impl ProcessCode<'_> {
    pub fn binary_at(&self, location: LocationId) -> Option<&Binary> {
        self.modules.symbol_sources[self.recording.locations[location].module].binary.as_deref()
    }

    pub fn is_go(&self, location: LocationId) -> bool {
        self.binary_at(location).is_some_and(|binary| binary.elf().is_go())
    }

    pub fn is_near_thread_start(&self, location: LocationId) -> bool {
        let address = ElfAddress(self.recording.locations[location].address);
        self.binary_at(location).is_some_and(|binary| binary.is_near_thread_start(address))
    }

    /// Stands for callers that are known to be missing.
    pub fn gap(&mut self) -> LocationId {
        let image = self.modules.gap();
        self.location(image, 0)
    }

    pub fn waiting_in(&mut self, wait: Wait) -> LocationId {
        let image = self.modules.waiting();
        self.location(image, wait.address())
    }

    fn location(&mut self, image: ImageId, address: u64) -> LocationId {
        let module = self.modules.module_of(image, &mut self.recording.modules);
        self.intern(Location { module, address })
    }

    pub fn intern(&mut self, location: Location) -> LocationId {
        *self
            .sites
            .locations
            .entry(location)
            .or_insert_with(|| self.recording.locations.push_and_get_key(location))
    }
}

impl Code for ProcessCode<'_> {
    fn frame(&mut self, frame_address: FrameAddress) -> Result<(LocationId, &Rule), StackEnd> {
        let (FrameAddress::Instruction(address) | FrameAddress::ReturnAddress(address)) = frame_address;
        let is_return = matches!(frame_address, FrameAddress::ReturnAddress(_));
        // A call can be the last instruction of a mapping.
        let back = u64::from(is_return);
        let (image, offset) = match self.mappings.find(ProcessAddress(address.0.wrapping_sub(back))) {
            Some(found) => found,
            None if is_return => return Err(StackEnd::Broken(UnwindError::UnmappedCode)),
            None => (self.modules.unmapped(), FileOffset(0)),
        };
        let Sites { sites, locations, .. } = self.sites;
        let site = sites.entry((image, offset, is_return)).or_insert_with(|| {
            let module = self.modules.module_of(image, &mut self.recording.modules);
            let binary = self.modules.symbol_sources[module].binary.clone();
            let ends = |breakage| Rule::End(StackEnd::Broken(breakage));
            let (address, rule) =
                match binary.as_ref().map(|binary| (binary, binary.elf().address_of(offset))) {
                    Some((binary, Some(address))) if !binary.elf().is_intact() => {
                        (address.0, ends(UnwindError::NoBinary))
                    }
                    Some((binary, Some(mut address))) if is_return => {
                        address.0 += 1;
                        binary.frame_returning_to(address).map(|(address, rule)| (address.0, rule))?
                    }
                    Some((binary, Some(address))) => (address.0, binary.rule_at(address)),
                    Some((_, None)) if is_return => {
                        return Err(StackEnd::Broken(UnwindError::FalseReturnAddress));
                    }
                    // The padding of a page has no address. 0 is in no symbol either.
                    Some((_, None)) => (0, ends(UnwindError::NoUnwindTable)),
                    None if self.recording.modules[module].unreadable.is_some() => {
                        (offset.0, ends(UnwindError::NoBinary))
                    }
                    None if image == self.modules.unmapped() => (0, ends(UnwindError::UnmappedCode)),
                    None => (offset.0, ends(UnwindError::NoUnwindTable)),
                };
            let location = Location { module, address };
            Ok((
                *locations
                    .entry(location)
                    .or_insert_with(|| self.recording.locations.push_and_get_key(location)),
                rule,
            ))
        });
        site.as_ref().map(|(location, rule)| (*location, rule)).map_err(|end| *end)
    }
}
