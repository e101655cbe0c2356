//! Getting events out of a running program: starting it or attaching to it, sampling it, and
//! knowing when to stop.

mod event;
mod inherited;
pub mod perf;
mod processes;
mod ptrace;
mod queue;
mod sampler;
mod scheduling;
mod series;
mod settings;
mod signals;
mod target;
mod watch;

pub use event::*;
pub use inherited::{restore_signals_in, set_own_dispositions};
pub use queue::{Receiver, Sender, queue};
pub use sampler::{Sampler, choose};
pub use series::Series;
pub use settings::{LARGEST_STACK, Method, Rate, Settings};
pub use signals::Signals;
pub use target::{Running, Target};
pub use watch::{Ending, conclude, kill_family, watch};
