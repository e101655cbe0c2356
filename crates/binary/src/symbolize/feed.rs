//! Handing what a recording gains to the thread that names it.

use crate::module::SymbolSource;
use callsite_profile::{Location, Module, ModuleId, Recording};
use std::sync::mpsc;

#[derive(Default)]
pub struct Batch {
    pub modules: Vec<(Module, SymbolSource)>,
    pub locations: Vec<Location>,
}

impl Batch {
    pub fn followed_by(mut self, next: Self) -> Self {
        self.modules.extend(next.modules);
        self.locations.extend(next.locations);
        self
    }
}

pub struct Feed {
    batches: mpsc::Sender<Batch>,
    /// How many of each earlier batches had.
    modules: usize,
    locations: usize,
}

pub fn feed() -> (Feed, mpsc::Receiver<Batch>) {
    let (batches, unnamed) = mpsc::channel();
    (Feed { batches, modules: 0, locations: 0 }, unnamed)
}

impl Feed {
    pub fn hand_over(&mut self, recording: &Recording, symbol_source: impl Fn(ModuleId) -> SymbolSource) {
        let modules = (self.modules..recording.modules.len()).map(ModuleId::from);
        let batch = Batch {
            modules: modules.map(|id| (recording.modules[id].clone(), symbol_source(id))).collect(),
            locations: recording.locations.raw[self.locations..].to_vec(),
        };
        (self.modules, self.locations) = (recording.modules.len(), recording.locations.len());
        if !batch.locations.is_empty() || !batch.modules.is_empty() {
            // Only a panic ends the other thread early, and joining it reports that.
            let _ = self.batches.send(batch);
        }
    }
}
