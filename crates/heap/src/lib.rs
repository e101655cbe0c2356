//! The library that `record --heap` preloads into a program, and the memory that it shares with callsite.
//!
//! This crate is compiled twice. With `--cfg preload` it becomes the library itself, which has no standard library and
//! never allocates. Without that flag it gives callsite the library's bytes and the layout of the shared memory.

#![cfg_attr(preload, no_std)]

#[cfg(preload)]
mod preload;
pub mod sampling;
pub mod shared;

/// The shared library, as an ELF file. It connects to callsite once its [`shared::Rendezvous`] has been filled in.
#[cfg(not(preload))]
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
