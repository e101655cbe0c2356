//! Making profiles from start to finish. `live` records a program into one profile, and `continuous` into one for each
//! interval. `import` reads a `perf.data` file.

pub mod continuous;
pub mod import;
pub mod live;
mod runs;
pub(crate) mod shutdown;
pub(crate) mod watch;
