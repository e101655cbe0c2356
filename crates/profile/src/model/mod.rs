//! The model that every source of samples fills and every analysis reads: interned tables with
//! typed indexes, and the file that holds them.

pub mod address;
mod architecture;
mod builder;
mod events;
mod frames;
mod merge;
mod recording;
mod symbol_tables;
mod validate;

pub use architecture::Architecture;
pub use builder::Builder;
pub use events::{align_units, split_before_and_after};
pub use frames::Frame;
pub use merge::merge;
pub use recording::*;
pub use symbol_tables::*;

pub type Table<Id, Row> = typed_index_collections::TiVec<Id, Row>;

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

indexes!(EventId, RunId, ThreadId, ModuleId, LocationId, StackId);
indexes!(SymbolId, InstanceId, InstantiationId, FunctionId, FileId);
