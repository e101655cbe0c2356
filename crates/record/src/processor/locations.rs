//! The cache between unwinding and the binaries: for each distinct address, its location in the
//! recording and the rule for leaving it.

use super::mappings::Mappings;
use super::modules::{ImageId, Modules};
use crate::unwind::{Code, Counter};
use callsite_binary::arch::Wait;
use callsite_binary::{Binary, Rule};
use callsite_profile::address::{ElfAddress, FileOffset, ProcessAddress};
use callsite_profile::{Breakage, Location, LocationId, Recording, StackEnd};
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
        self.modules.materials[self.recording.locations[location].module].binary.as_deref()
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
    fn frame(&mut self, counter: Counter) -> Result<(LocationId, &Rule), StackEnd> {
        let (Counter::Instruction(address) | Counter::ReturnAddress(address)) = counter;
        let is_return = matches!(counter, Counter::ReturnAddress(_));
        // A call can be the last instruction of a mapping.
        let back = u64::from(is_return);
        let (image, offset) = match self.mappings.find(ProcessAddress(address.0.wrapping_sub(back))) {
            Some(found) => found,
            None if is_return => return Err(StackEnd::Broken(Breakage::UnmappedCode)),
            None => (self.modules.unmapped(), FileOffset(0)),
        };
        let Sites { sites, locations, .. } = self.sites;
        let site = sites.entry((image, offset, is_return)).or_insert_with(|| {
            let module = self.modules.module_of(image, &mut self.recording.modules);
            let binary = self.modules.materials[module].binary.clone();
            let ends = |breakage| Rule::End(StackEnd::Broken(breakage));
            let (address, rule) = match binary
                .as_ref()
                .map(|binary| (binary, binary.elf().address_of(offset)))
            {
                Some((binary, Some(address))) if !binary.elf().is_intact() => {
                    (address.0, ends(Breakage::NoBinary))
                }
                Some((binary, Some(mut address))) if is_return => {
                    address.0 += 1;
                    binary.frame_returning_to(address).map(|(address, rule)| (address.0, rule))?
                }
                Some((binary, Some(address))) => (address.0, binary.rule_at(address)),
                Some((_, None)) if is_return => return Err(StackEnd::Broken(Breakage::FalseReturnAddress)),
                // The padding of a page has no address. 0 is in no symbol either.
                Some((_, None)) => (0, ends(Breakage::NoUnwindTable)),
                None if self.recording.modules[module].unreadable.is_some() => {
                    (offset.0, ends(Breakage::NoBinary))
                }
                None if image == self.modules.unmapped() => (0, ends(Breakage::UnmappedCode)),
                None => (offset.0, ends(Breakage::NoUnwindTable)),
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
