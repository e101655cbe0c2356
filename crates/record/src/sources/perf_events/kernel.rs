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

/// The symbols at the start of the kernel's code. arm64 may list only the second. A profile stores offsets from the one that
/// comes first, so it does not reveal where the kernel was loaded.
const ANCHORS: [&str; 2] = ["_text", "_stext"];
/// The kernel has the upper half of the address space.
const FIRST_KERNEL_ADDRESS: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KernelAccess {
    /// The user asked to leave the kernel out.
    Declined,
    Forbidden,
    /// The kernel may be sampled, but `/proc/kallsyms` hides its addresses.
    WithoutSymbols,
    /// The kernel may be sampled, and its code starts with the symbol of this name, at this address.
    WithSymbols(&'static str, ProcessAddress),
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
            .and_then(|file| find_anchor(BufReader::new(file)))
            .map_or(Self::WithoutSymbols, |(name, address)| Self::WithSymbols(name, address))
    }

    pub fn is_sampled(self) -> bool {
        matches!(self, Self::WithoutSymbols | Self::WithSymbols(..))
    }

    /// Makes an event sample as much of the kernel as it may. Without symbols, the kernel's callers would say nothing.
    pub fn apply(self, attr: &mut perf_event_attr) {
        attr.set_exclude_kernel((!self.is_sampled()).into());
        attr.set_exclude_callchain_kernel((!matches!(self, Self::WithSymbols(..))).into());
    }

    /// One mapping for all the kernel's code, including its modules and BPF programs.
    pub fn mapping(self) -> Option<Mapping> {
        let (origin, backing) = match self {
            Self::Declined | Self::Forbidden => return None,
            Self::WithoutSymbols => (FIRST_KERNEL_ADDRESS, Backing::HiddenKernel),
            Self::WithSymbols(anchor, ProcessAddress(start)) => {
                let (name, anchor) = ("[kernel.kallsyms]".to_owned(), Some(anchor.to_owned()));
                (start, Backing::Kernel { name, anchor, build_id: None })
            }
        };
        let task = Task { pid: KERNEL_PID, tid: 0 };
        Some(Mapping {
            task,
            range: ProcessAddress(FIRST_KERNEL_ADDRESS)..ProcessAddress(u64::MAX),
            // On arm64, modules can lie below the anchor. Their offsets wrap around.
            offset: FileOffset(FIRST_KERNEL_ADDRESS.wrapping_sub(origin)),
            backing,
            replaces: Vec::new(),
        })
    }
}

/// Reads only as far as the anchor, which is near the start. A user who may not see addresses is shown zeros.
fn find_anchor(kallsyms: impl BufRead) -> Option<(&'static str, ProcessAddress)> {
    let named =
        |line: String| Some((ANCHORS.into_iter().find(|name| line.rsplit(' ').next() == Some(name))?, line));
    let (name, line) = kallsyms.lines().map_while(Result::ok).find_map(named)?;
    let address = u64::from_str_radix(line.split(' ').next()?, 16).ok()?;
    (address != 0).then_some((name, ProcessAddress(address)))
}

#[test]
fn the_anchor_is_found_unless_addresses_are_hidden() {
    let shown = "ffffffff80000000 t arch_text\nffffffff81000000 T _text\n";
    assert_eq!(find_anchor(shown.as_bytes()), Some(("_text", ProcessAddress(0xffff_ffff_8100_0000))));
    let on_arm64 = "ffff800008010000 t gic_handle_irq\nffff800008010000 T _stext\n";
    assert_eq!(find_anchor(on_arm64.as_bytes()), Some(("_stext", ProcessAddress(0xffff_8000_0801_0000))));
    assert_eq!(find_anchor("0000000000000000 T _text\n".as_bytes()), None);
}
