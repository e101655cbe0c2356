//! Passing the new modules and locations of a running recording to the thread that symbolizes them.

use crate::module::SymbolSource;
use callsite_profile::{Location, Module, ModuleId, Recording, ScriptFunction};
use std::sync::mpsc;

/// The rows that a recording's tables have gained since the batch before.
#[derive(Default)]
pub struct Batch {
    pub modules: Vec<(Module, SymbolSource)>,
    pub script_functions: Vec<ScriptFunction>,
    pub locations: Vec<Location>,
}

impl Batch {
    /// Joins two consecutive batches into one.
    pub fn followed_by(mut self, next: Self) -> Self {
        self.modules.extend(next.modules);
        self.script_functions.extend(next.script_functions);
        self.locations.extend(next.locations);
        self
    }
}

/// The sending end of a channel of batches.
pub struct BatchSender {
    sender: mpsc::Sender<Batch>,
    modules_sent: usize,
    script_functions_sent: usize,
    locations_sent: usize,
}

/// Creates a channel of batches.
pub fn feed() -> (BatchSender, mpsc::Receiver<Batch>) {
    let (sender, receiver) = mpsc::channel();
    (BatchSender { sender, modules_sent: 0, script_functions_sent: 0, locations_sent: 0 }, receiver)
}

impl BatchSender {
    /// Sends the modules and locations that `recording` has gained since the last call, if there are any.
    pub fn hand_over(&mut self, recording: &Recording, symbol_source: impl Fn(ModuleId) -> SymbolSource) {
        let new_modules = (self.modules_sent..recording.modules.len()).map(ModuleId::from);
        let batch = Batch {
            modules: new_modules.map(|id| (recording.modules[id].clone(), symbol_source(id))).collect(),
            script_functions: recording.script_functions.raw[self.script_functions_sent..].to_vec(),
            locations: recording.locations.raw[self.locations_sent..].to_vec(),
        };
        (self.modules_sent, self.locations_sent) = (recording.modules.len(), recording.locations.len());
        // A script function is added together with its first location.
        self.script_functions_sent = recording.script_functions.len();
        if !batch.locations.is_empty() || !batch.modules.is_empty() {
            // The receiver is gone only if its thread has panicked, and joining that thread reports the panic.
            let _ = self.sender.send(batch);
        }
    }
}
