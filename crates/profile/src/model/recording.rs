//! What was observed: samples and their stacks, as addresses in modules. These tables only grow, so a log can hold
//! them piece by piece.

use super::{
    Branches, Caller, FileStamp, HeapRow, LabelSetId, Location, LocationId, Metadata, Module, ModuleId,
    Samples, ScriptFunctionId, Stack, StackId, Table, ThreadId,
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recording {
    pub metadata: Metadata,
    pub threads: Table<ThreadId, Thread>,
    /// Each distinct combination of labels that some sample has, sorted by key.
    pub label_sets: Table<LabelSetId, Vec<Label>>,
    pub modules: Table<ModuleId, Module>,
    /// The functions that `Address::Interpreted` refers to. Only symbolizing reads this table.
    pub script_functions: Table<ScriptFunctionId, ScriptFunction>,
    pub locations: Table<LocationId, Location>,
    pub stacks: Table<StackId, Stack>,
    pub samples: Samples,
    pub branches: Branches,
    pub heap: Vec<HeapRow>,
}

impl Recording {
    /// The labels of a sample whose `labels` field is `set`.
    pub fn labels(&self, set: Option<LabelSetId>) -> &[Label] {
        set.map_or(&[], |set| &self.label_sets[set])
    }

    /// Gives every sample these labels, in place of any that it has.
    pub fn label_all(&mut self, mut labels: Vec<Label>) {
        labels.sort_by(|first, second| first.key.cmp(&second.key));
        self.label_sets.clear();
        self.samples.labels.clear();
        if !labels.is_empty() {
            let set = self.label_sets.push_and_get_key(labels);
            self.samples.labels.resize(self.samples.len(), Some(set));
        }
    }

    /// The module that holds the innermost frame of a stack.
    pub fn innermost_module(&self, stack: StackId) -> &Module {
        &self.modules[self.locations[self.stacks[stack].location].module]
    }

    /// Puts frames between callers and their callees. `between` gets the locations of both, and returns those to insert,
    /// outermost first. This renumbers the stacks.
    pub fn insert_frames<'a>(&mut self, between: impl Fn(LocationId, LocationId) -> &'a [LocationId]) {
        let mut stacks = Table::<StackId, Stack>::with_capacity(self.stacks.len());
        let mut new_ids = Table::<StackId, StackId>::with_capacity(self.stacks.len());
        let mut inserted = FxHashMap::<Stack, StackId>::default();
        for &Stack { location, mut caller } in &self.stacks {
            if let Caller::Stack(old) = caller {
                caller = Caller::Stack(new_ids[old]);
                for &location in between(self.stacks[old].location, location) {
                    let entry = inserted.entry(Stack { location, caller });
                    caller =
                        Caller::Stack(*entry.or_insert_with_key(|stack| stacks.push_and_get_key(*stack)));
                }
            }
            new_ids.push(stacks.push_and_get_key(Stack { location, caller }));
        }
        self.replace_stacks(stacks, &new_ids);
    }

    /// Replaces the tree of stacks. `new_ids` says what each of the old stacks has become.
    pub fn replace_stacks(&mut self, stacks: Table<StackId, Stack>, new_ids: &Table<StackId, StackId>) {
        self.stacks = stacks;
        for stack in &mut self.samples.stack {
            *stack = new_ids[*stack];
        }
        for (stack, _) in self.heap.iter_mut().filter_map(|row| row.change.origin_mut()) {
            *stack = new_ids[*stack];
        }
    }

    /// The history of the heap in each run that has one.
    pub fn heap_runs(&self) -> impl Iterator<Item = &[HeapRow]> {
        self.heap.chunk_by(|first, second| first.run == second.run)
    }
}

/// A function of a script, as its interpreter describes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScriptFunction {
    pub name: String,
    /// Whether `name` includes the function's class and its other scopes.
    pub is_qualified: bool,
    pub path: String,
    pub first_line: u32,
    /// When the first process that ran it started, in nanoseconds since the Unix epoch. A newer file counts as changed.
    pub process_started: Option<i64>,
    /// The file as it was when the process was first seen to run it.
    pub stamp: Option<FileStamp>,
}

/// A thread under one name. After `exec` or a change of name, the same thread gets a new row.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    /// The name of the process's main thread at the time, if the source of the samples gives it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process_name: Option<String>,
}

/// A key and a value that describe a sample, as in pprof. A server might label samples with the request's path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Label {
    pub key: String,
    pub value: String,
    /// A numeric label has a unit, which may be empty. A text label has `None`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
}
