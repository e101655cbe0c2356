//! Folding the native frames of an interpreter into the frames of the scripts that it runs.
//!
//! Only the frames next to a script's are folded. If an extension calls the interpreter, as it does to make an object,
//! that call stays, so that its cost is not taken for the extension's own.

use super::ownership::{Corrections, Ownership};
use callsite_profile::{Caller, ModuleId, ModuleKind, Profile, Recording, Stack, StackId, Table};
use rustc_hash::FxHashMap;
use std::borrow::Cow;

/// Removes the frames of each interpreter that is not the user's own code.
pub fn fold_interpreters<'p>(mut profile: Cow<'p, Profile>, corrections: &Corrections) -> Cow<'p, Profile> {
    let modules = &profile.recording.modules;
    if modules.iter().any(|module| module.kind == ModuleKind::Interpreted) {
        let ownership = Ownership::new(&profile, corrections);
        let is_folded = modules.iter_enumerated().map(|(id, module)| {
            let runtime = callsite_runtimes::of_binary(module.file_name());
            runtime.is_some_and(|runtime| runtime.eval_function().is_some())
                && !ownership.has_own_source_in(id)
        });
        let is_folded = is_folded.collect();
        fold(&mut profile.to_mut().recording, &is_folded);
    }
    profile
}

/// What a frame's callees need to know about it.
#[derive(Clone, Copy)]
enum Role {
    /// It is a script's frame, or has been folded into one.
    Script,
    /// It is the interpreter's, and stays unless it leads to a script. That script would then have this caller.
    Interpreter(Caller),
    Other,
}

fn fold(recording: &mut Recording, is_folded: &Table<ModuleId, bool>) {
    let (mut stacks, mut known) = (Table::<StackId, Stack>::new(), FxHashMap::default());
    let (mut new_ids, mut roles) = (Table::<StackId, StackId>::new(), Table::<StackId, Role>::new());
    for &Stack { location, caller } in &recording.stacks {
        let (caller, role_of_caller) = match caller {
            Caller::Stack(old) => (Caller::Stack(new_ids[old]), roles[old]),
            Caller::None(_) => (caller, Role::Other),
        };
        let mut add = |caller| {
            *known
                .entry(Stack { location, caller })
                .or_insert_with_key(|stack| stacks.push_and_get_key(*stack))
        };
        let module = recording.locations[location].module;
        let outside_interpreter =
            if let Role::Interpreter(outside) = role_of_caller { outside } else { caller };
        let (id, role) = match (role_of_caller, caller) {
            _ if recording.modules[module].kind == ModuleKind::Interpreted => {
                (add(outside_interpreter), Role::Script)
            }
            _ if !is_folded[module] => (add(caller), Role::Other),
            (Role::Script, Caller::Stack(script)) => (script, Role::Script),
            _ => (add(caller), Role::Interpreter(outside_interpreter)),
        };
        new_ids.push(id);
        roles.push(role);
    }
    recording.replace_stacks(stacks, &new_ids);
}
