//! Drives compilers: Cargo and clang builds, profile-guided optimisation (PGO), and `callsite tune`. It also runs
//! the rounds of `callsite compare`, and sends profiles to the store that PGO later fetches them from.

pub mod builds;
pub mod http;
pub mod interleave;
pub mod pgo;
pub mod push;
pub mod rounds;
pub mod tune;
