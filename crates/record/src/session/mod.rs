//! One recording from start to finish, of a running program or of a `perf.data` file.

pub mod import;
pub mod live;
mod runs;
pub(crate) mod watch;
