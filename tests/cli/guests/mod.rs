//! Recording in emulated machines, which have another architecture, other kernels, a PMU and settings of their own. The
//! reports are then made on this machine.
//!
//! CI runs the one test that is not ignored. `scripts/check-guests` runs them all. Time is uneven in a guest, so their
//! tolerances are wide.

mod arm64;
mod kernels;
mod other_machine;

use crate::support::{Finished, Lab, ROOT, succeeded};
use serde_json::Value;

const ARM64_GCC: &str = "aarch64-linux-gnu-gcc -O2 -g -pthread";
/// This CPU has pointer authentication and SVE.
const NEWEST_CPU: (&str, &str) = ("GUEST_CPU", "max,pauth-impdef=on,sve256=on");

impl Lab {
    /// Runs a shell script as root in a guest. `settings` are variables of `scripts/guest`.
    fn attempt_in_guest(&self, architecture: &str, settings: &[(&str, &str)], script: &str) -> Finished {
        let mut guest = self.command(format!("{ROOT}/scripts/guest"));
        guest.args([architecture, "sh", "-ec", script]).envs(settings.iter().copied());
        guest.output().unwrap().into()
    }

    #[track_caller]
    fn in_guest(&self, architecture: &str, settings: &[(&str, &str)], script: &str) -> Finished {
        succeeded(self.attempt_in_guest(architecture, settings, script))
    }

    /// Makes the file `NAME.callsite` the one that reports read, and returns the report `info` on it.
    fn select(&self, name: &str) -> Value {
        std::fs::copy(self.path(&format!("{name}.callsite")), self.path("profile.callsite")).unwrap();
        self.json("info")
    }
}
