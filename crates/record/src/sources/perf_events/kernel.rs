//! Sampling inside the kernel: whether it is allowed, and where the kernel's code is.

use super::catalogue::{self, EventSpec};
use super::{attr, counter::Counter};
use crate::events::{Backing, KERNEL_PID, Mapping, Task};
use crate::sources::settings::{Rate, Settings};
use callsite_profile::address::{FileOffset, ProcessAddress};
use callsite_profile::logging::LogError;
use perf_event_open_sys::bindings::perf_event_attr;
use std::fs::File;
use std::io::{BufRead, BufReader};

/// The symbol at the start of the kernel's code. A profile stores offsets from it, so it does not reveal where the kernel
/// was loaded.
const ANCHOR: &str = "_text";
/// The kernel has the upper half of the address space.
const FIRST_KERNEL_ADDRESS: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KernelAccess {
    /// The user asked to leave the kernel out.
    Declined,
    Forbidden,
    /// The kernel may be sampled, but `/proc/kallsyms` hides its addresses.
    WithoutSymbols,
    /// The kernel may be sampled, and its code starts at this address.
    WithSymbols(ProcessAddress),
}

/// Whether the user asked to leave the kernel out.
pub fn is_kernel_declined(settings: &Settings) -> bool {
    settings.is_user_only || settings.events.iter().any(|name| catalogue::is_user_only(name))
}

impl KernelAccess {
    /// Finds out what the kernel allows, by opening an event on this CPU.
    pub fn probe(settings: &Settings, cpu: u32) -> Self {
        if is_kernel_declined(settings) {
            return Self::Declined;
        }
        let mut attr = attr::sampling(&EventSpec::cpu_clock(), Rate::Frequency(1), 8);
        Self::WithoutSymbols.apply(&mut attr);
        if Counter::open(attr, 0, cpu).ok_or_log("open an event that samples the kernel").is_none() {
            return Self::Forbidden;
        }
        let kallsyms = File::open("/proc/kallsyms").ok_or_log("open /proc/kallsyms");
        kallsyms
            .and_then(|file| anchor_address(BufReader::new(file)))
            .map_or(Self::WithoutSymbols, Self::WithSymbols)
    }

    pub fn is_sampled(self) -> bool {
        matches!(self, Self::WithoutSymbols | Self::WithSymbols(_))
    }

    /// Makes an event sample as much of the kernel as it may. Without symbols, the kernel's callers would say nothing.
    pub fn apply(self, attr: &mut perf_event_attr) {
        attr.set_exclude_kernel((!self.is_sampled()).into());
        attr.set_exclude_callchain_kernel((!matches!(self, Self::WithSymbols(_))).into());
    }

    /// One mapping for all the kernel's code, including its modules and BPF programs.
    pub fn mapping(self) -> Option<Mapping> {
        let (start, backing) = match self {
            Self::Declined | Self::Forbidden => return None,
            Self::WithoutSymbols => (ProcessAddress(FIRST_KERNEL_ADDRESS), Backing::HiddenKernel),
            Self::WithSymbols(start) => {
                let (name, anchor) = ("[kernel.kallsyms]".to_owned(), Some(ANCHOR.to_owned()));
                (start, Backing::Kernel { name, anchor, build_id: None })
            }
        };
        let task = Task { pid: KERNEL_PID, tid: 0 };
        Some(Mapping {
            task,
            range: start..ProcessAddress(u64::MAX),
            offset: FileOffset(0),
            backing,
            replaces: Vec::new(),
        })
    }
}

/// Reads only as far as the anchor, which is near the start. A user who may not see addresses is shown zeros.
fn anchor_address(kallsyms: impl BufRead) -> Option<ProcessAddress> {
    let line = kallsyms.lines().map_while(Result::ok).find(|line| line.rsplit(' ').next() == Some(ANCHOR))?;
    let address = u64::from_str_radix(line.split(' ').next()?, 16).ok()?;
    (address != 0).then_some(ProcessAddress(address))
}

#[test]
fn the_anchor_is_found_unless_addresses_are_hidden() {
    let shown = "ffffffff80000000 t arch_text\nffffffff81000000 T _text\n";
    assert_eq!(anchor_address(shown.as_bytes()), Some(ProcessAddress(0xffff_ffff_8100_0000)));
    assert_eq!(anchor_address("0000000000000000 T _text\n".as_bytes()), None);
}
