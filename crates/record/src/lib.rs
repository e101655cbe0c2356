//! Recording a profile.
//!
//! One of the `sources` turns what the recorded `process` does into `events`. The `processor` follows those events and
//! has each sample's stack unwound by `unwind`. A `session` joins these stages, each on its own thread. The `emulator`
//! gives the ptrace source its branch records.

// Recording needs the registers and the system calls of the machine that it runs on. Reading a profile does not.
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("callsite can record only on Linux on x86-64 and arm64");

mod emulator;
mod events;
mod process;
mod processor;
pub mod session;
mod sources;
mod throttle;
mod unwind;

pub use process::inherited::{restore_signals_in, set_own_dispositions};
pub use process::signals::Signals;
pub use process::{Scope, Target, find_executable};
pub use session::shutdown::{kill_process_tree, shut_down};
pub use session::watch::{Ending, Until, Update};
pub use sources::perf_data::is_perf_data;
pub use sources::sampler::choose_sampler;
pub use sources::settings::{MAX_STACK_SIZE, Method, Rate, Settings};
