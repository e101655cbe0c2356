//! Describing the machine that records, so that a comparison can tell when its profiles are from different ones.

use callsite_profile::Machine;
use callsite_profile::logging::LogError;
use callsite_profile::text::units::count;
use std::io::{BufRead, BufReader};

pub fn describe() -> Option<Machine> {
    // Reading all of this file is slow on a large machine, so only the first CPU's lines are read.
    let cpuinfo = BufReader::new(std::fs::File::open("/proc/cpuinfo").ok_or_log("open /proc/cpuinfo")?);
    let mut first_cpu = cpuinfo.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let model = first_cpu
        .find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim().to_owned()));
    let cpus =
        nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN).ok_or_log("count the CPUs")??;
    let system = nix::sys::utsname::uname().ok_or_log("name the kernel")?;
    let model = model.unwrap_or_else(|| system.machine().to_string_lossy().into_owned());
    Some(Machine {
        description: format!(
            "{model} with {} and Linux {}",
            count(cpus as u64, "CPU"),
            system.release().to_string_lossy()
        ),
        boot_id: procfs::sys::kernel::random::boot_id().ok_or_log("read the boot ID"),
    })
}
