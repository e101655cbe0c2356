//! Driving compilers: Cargo builds, profile-guided optimisation (PGO), and `tune`.

pub mod builds;
pub mod pgo;
pub mod tune;
