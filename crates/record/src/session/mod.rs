//! Making one profile from start to finish, either by recording a program (`live`) or from a `perf.data` file (`import`).

pub mod import;
pub mod live;
mod runs;
pub(crate) mod shutdown;
pub(crate) mod watch;
