//! What the machine code of a process says about a frame that the unwind tables do not cover. Each answer takes decoding,
//! so it is cached.

use super::locations::ProcessCode;
use crate::events::Task;
use crate::process::memory;
use crate::unwind::{Code, FrameAddress};
use callsite_binary::arch::{FunctionBytes, Registers};
use callsite_binary::{JitDump, MachineCode, Rule, Step, derive_rule};
use callsite_profile::address::{ElfAddress, ProcessAddress};
use callsite_profile::{Address, Location, LocationId, ModuleId, ModuleKind};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

/// JIT code is read in pieces of this size.
const JIT_READ_SIZE: usize = 512;

/// A function, by its module and its first address.
pub type FunctionStart = (ModuleId, Address);

#[derive(Default)]
pub struct CodeChecks {
    /// The time of the present sample on the clock of jitdump files, if that is known.
    pub time: Option<u64>,
    /// The time of the sample at which each module's jitdump file was last read.
    jitdump_updates: FxHashMap<ModuleId, Option<u64>>,
    /// The rules by location, by whether that is in a call, and by the load of JIT code that is there.
    derived_rules: FxHashMap<(LocationId, bool, Option<u32>), Option<Rule>>,
    /// Whether the call at the first location can lead to the function of the second.
    may_lead: FxHashMap<(LocationId, LocationId), bool>,
    /// Whether the frame at each location has not set up the frame pointer.
    frameless: FxHashMap<LocationId, bool>,
    function_starts: FxHashMap<LocationId, FunctionStart>,
}

/// The code in the memory of a running process.
struct JitCode(Task);

impl MachineCode for JitCode {
    fn bytes_from(&self, address: u64) -> Cow<'_, [u8]> {
        let mut bytes = vec![0; JIT_READ_SIZE];
        let length = memory::read(self.0, address, &mut bytes);
        bytes.truncate(length);
        bytes.into()
    }
}

impl ProcessCode<'_> {
    /// The rule that the instructions give for the frame at `address`, whose location is `location`. JIT code may have
    /// an unwind table in its jitdump file, which comes first.
    pub fn derived_rule(&mut self, location: LocationId, address: FrameAddress) -> Option<Rule> {
        let is_in_call = matches!(address, FrameAddress::ReturnAddress(_));
        let load = self.jit_load(location);
        let key = (location, is_in_call, load.as_ref().map(|(_, load)| *load));
        if let Some(known) = self.cache.code_checks.derived_rules.get(&key) {
            return known.clone();
        }
        let rule = match (self.in_binary(location), self.jit_address(location)) {
            (Some((binary, address)), _) => binary.derived_rule_at(address, is_in_call),
            (None, Some(ProcessAddress(address))) => {
                let loaded = load.and_then(|(dump, load)| dump.code(load));
                loaded.as_ref().and_then(|code| code.rule_at(self.arch(), address)).or_else(|| {
                    match self.running {
                        Some(task) => derive_rule(self.arch(), &JitCode(task), address, is_in_call),
                        None => derive_rule(self.arch(), &loaded?, address, is_in_call),
                    }
                })
            }
            (None, None) => None,
        };
        self.cache.code_checks.derived_rules.insert(key, rule.clone());
        rule
    }

    /// The code that a jitdump file has at this location for the present sample.
    fn jit_load(&mut self, location: LocationId) -> Option<(Arc<JitDump>, u32)> {
        let (address, module) = (self.jit_address(location)?, self.recording.locations[location].module);
        let dump = self.modules.symbol_sources[module].jitdump.as_ref()?;
        let CodeChecks { time, jitdump_updates, .. } = &mut self.cache.code_checks;
        if jitdump_updates.insert(module, *time) != Some(*time) {
            dump.update();
        }
        Some((dump.clone(), dump.load_at(address.0, *time)?))
    }

    /// Whether `caller` is a return address whose call can lead to the function of `callee`.
    pub fn can_have_called(&mut self, caller: FrameAddress, callee: LocationId) -> bool {
        let call = self.frame(caller).map(|(location, _)| location);
        call.is_ok_and(|call| self.call_may_lead(call, callee))
    }

    pub fn call_may_lead(&mut self, call: LocationId, callee: LocationId) -> bool {
        if let Some(known) = self.cache.code_checks.may_lead.get(&(call, callee)) {
            return *known;
        }
        // A signal handler is entered by no call, and neither is the code that it interrupted.
        let is_signal = |location| {
            self.in_binary(location).is_some_and(|(binary, at)| binary.rule_at(at).is_signal_frame())
        };
        let may_lead = match (self.in_binary(call), self.jit_address(call)) {
            _ if is_signal(call) || is_signal(callee) => true,
            (Some((binary, address)), _) => {
                binary.call_may_lead_to(address, self.function_in_same_module(callee, call).as_ref())
            }
            // Java's interpreter pushes a return address and jumps, so generated code need not have a call there.
            (None, Some(_)) if self.jit_address(callee).is_some() => true,
            (None, Some(address)) => self.jit_code_ends_in_call(address.0.wrapping_add(1)),
            (None, None) => {
                self.recording.modules[self.recording.locations[call].module].unreadable.is_some()
            }
        };
        self.cache.code_checks.may_lead.insert((call, callee), may_lead);
        may_lead
    }

    /// Whether `entry` is the address of a function that cannot lead to that of `callee`.
    pub fn is_unrelated_function(&mut self, entry: ProcessAddress, callee: LocationId) -> bool {
        if self.mappings.find(entry).is_none() {
            return false;
        }
        let Ok((entry, _)) = self.frame(FrameAddress::Instruction(entry)) else { return false };
        let callee = self.function_in_same_module(callee, entry);
        self.in_binary(entry)
            .is_some_and(|(binary, entry)| !binary.function_may_lead_to(entry, callee.as_ref()))
    }

    /// Whether a word of a stack could be a return address. In JIT code, any address could.
    pub fn could_return_to(&self, address: ProcessAddress) -> bool {
        let Some((image, offset)) = self.mappings.find(self.without_signature(address)) else { return false };
        match self.modules.elf_of(image) {
            Some(elf) => elf.address_of(offset).is_some_and(|address| elf.follows_call(address)),
            None => true,
        }
    }

    /// Whether the frame at `location`, whose rule is `step`, has not set up the frame pointer.
    pub fn is_frameless(&mut self, location: LocationId, step: &Step) -> bool {
        if let Some(known) = self.cache.code_checks.frameless.get(&location) {
            return *known;
        }
        let Some((binary, address)) = self.in_binary(location) else {
            return self.arch().is_frameless(step, FunctionBytes::default(), false);
        };
        let is_frameless = binary.is_frameless(address, step);
        self.cache.code_checks.frameless.insert(location, is_frameless);
        is_frameless
    }

    /// Whether a thread with these registers is in a system call, or has not run an instruction since one.
    pub fn is_at_system_call(&self, registers: &Registers) -> bool {
        let code_before = registers.instruction_pointer().and_then(|address| {
            let (image, offset) = self.mappings.find(ProcessAddress(address))?;
            let elf = self.modules.elf_of(image)?;
            Some(elf.call_bytes_before(elf.address_of(offset)?.0))
        });
        self.arch().is_at_system_call(registers, code_before.unwrap_or_default())
    }

    /// The function around `location`, if that lies in the same module as `other`.
    pub fn function_in_same_module(&self, location: LocationId, other: LocationId) -> Option<Range<u64>> {
        let (binary, address) = self.in_binary(location)?;
        let [module, other_module] = [location, other].map(|id| self.recording.locations[id].module);
        (module == other_module).then(|| binary.estimated_function(address))?
    }

    /// The function around `location`. Where that is not known, each address counts as a function of its own.
    pub fn function_start(&mut self, location: LocationId) -> FunctionStart {
        if let Some(known) = self.cache.code_checks.function_starts.get(&location) {
            return *known;
        }
        let Location { module, address } = self.recording.locations[location];
        let function = self.function_in_same_module(location, location);
        let start = (module, function.map_or(address, |function| Address::Elf(ElfAddress(function.start))));
        self.cache.code_checks.function_starts.insert(location, start);
        start
    }

    fn jit_address(&self, location: LocationId) -> Option<ProcessAddress> {
        match self.recording.locations[location] {
            Location { module, address: Address::Process(address) }
                if self.recording.modules[module].kind == ModuleKind::Jit =>
            {
                Some(address)
            }
            _ => None,
        }
    }

    /// JIT code that cannot be read, as in a `perf.data` file, has to be taken on trust.
    fn jit_code_ends_in_call(&self, end: u64) -> bool {
        let mut bytes = vec![0; self.arch().max_call_size()];
        let start = end.wrapping_sub(bytes.len() as u64);
        self.running.is_none_or(|task| memory::read(task, start, &mut bytes) < bytes.len())
            || self.arch().ends_in_call(&bytes)
    }
}
