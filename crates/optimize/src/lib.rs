//! Drives compilers: Cargo and clang builds, profile-guided optimisation (PGO), and `callsite tune`.

pub mod builds;
pub mod pgo;
pub mod tune;
