//! The kinds of processor that a profile's code can be for.

use serde::{Deserialize, Serialize};

/// The instruction set of a module. Its code is decoded by this, whatever machine reads the profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    X86_64,
    Aarch64,
}
