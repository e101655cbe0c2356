//! Debug logging, which `CALLSITE_LOG=debug` switches on.
//!
//! callsite passes over many errors on purpose: a process may exit while it is read, and a debug file may be missing.
//! `LogError` keeps those errors for a bug report.

use std::fmt::Display;
use std::panic::Location;

pub trait LogError<T> {
    /// Does what `Result::ok` does, and logs the error. `action` completes "cannot ...", as "read /proc/PID/stat" does.
    ///
    /// Pass `format_args!(...)` to name a file or a process. It costs nothing unless the error is logged.
    fn ok_or_log(self, action: impl Display) -> Option<T>;
}

impl<T, E: Display> LogError<T> for Result<T, E> {
    #[track_caller]
    fn ok_or_log(self, action: impl Display) -> Option<T> {
        let place = Location::caller();
        self.inspect_err(|error| log::debug!("{}:{}: cannot {action}: {error:#}", place.file(), place.line()))
            .ok()
    }
}
