//! The profile: the model that every source of samples fills and every report reads, the names of its functions, and
//! the file that holds it.

pub mod file;
pub mod logging;
mod model;
pub mod names;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod text;

pub use model::*;
