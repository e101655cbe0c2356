//! Comparing a profile with something else: another profile, a shipped binary or the training data of PGO. The
//! statistics of timed runs are here too.

pub mod audit;
pub mod diff;
mod statistics;
pub mod timings;
pub mod verify;
