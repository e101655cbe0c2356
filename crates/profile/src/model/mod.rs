//! The model that every source of samples fills and every analysis reads: interned tables with typed indexes.

pub mod address;
mod architecture;
mod branches;
mod builder;
mod events;
mod frames;
mod heap;
mod merge;
mod metadata;
mod modules;
mod recording;
pub(crate) mod samples;
mod stacks;
mod symbol_tables;
mod validate;

pub use address::{Address, Wait};
pub use architecture::Architecture;
pub use branches::{BranchRange, BranchSampling, Branches, Executions};
pub use builder::Builder;
pub use events::{align_units, split_before_and_after};
pub use frames::{Frame, FrameKind};
pub use heap::*;
pub use merge::merge;
pub use metadata::*;
pub use modules::*;
pub use recording::*;
pub use samples::{CpuMode, Sample, Samples};
pub use stacks::*;
pub use symbol_tables::*;

/// A vector that can be indexed only by its own type of ID.
pub type Table<Id, Row> = typed_index_collections::TiVec<Id, Row>;

/// A recording, together with the names, lines and code that its addresses stand for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub recording: Recording,
    pub tables: SymbolTables,
}

macro_rules! indexes {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "testing", derive(ts_rs::TS))]
        pub struct $name(pub u32);

        impl From<usize> for $name {
            fn from(index: usize) -> Self {
                Self(index as u32)
            }
        }

        impl From<$name> for usize {
            fn from(id: $name) -> Self {
                id.0 as usize
            }
        }
    )*};
}

indexes!(EventId, RunId, ThreadId, LabelSetId, ModuleId, LocationId, StackId, ScriptFunctionId);
indexes!(SymbolId, InstanceId, InstantiationId, FunctionId, FileId);
