//! Drives compilers: Cargo and clang builds, profile-guided optimisation (PGO), and `callsite tune`. It also runs
//! the rounds of `callsite compare`.

pub mod builds;
pub mod interleave;
pub mod pgo;
pub mod rounds;
pub mod tune;
