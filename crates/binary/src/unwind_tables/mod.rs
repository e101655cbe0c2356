//! Call frame information (CFI), which tells how to get from a frame to its caller.

mod augmentation;
pub(crate) mod cfi;
pub(crate) mod rule;
