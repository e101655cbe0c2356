//! Names for a recording that was never finished, from the binaries on this machine that match it.

use super::{Batch, Symboliser};
use crate::binary::{Binary, Elf};
use crate::profile::{Module, Profile, Recording};
use anyhow::{Result, ensure};
use std::path::Path;
use std::sync::Arc;

pub fn from_local_binaries(mut recording: Recording) -> Profile {
    recording.about.notes.push(
        "The recording was cut off, or is still running. Its last moment is missing, and its names come from the \
         binaries that are here now."
            .to_owned(),
    );
    let mut batch = Batch { locations: recording.locations.raw.clone(), ..Batch::default() };
    let mut problems = Vec::new();
    for module in &recording.modules {
        let elf = open(module);
        problems.push(
            elf.as_ref()
                .and_then(|elf| elf.as_ref().err())
                .map(|error| format!("it could not be read: {error}")),
        );
        let binary = elf.and_then(Result::ok).map(|elf| Arc::new(Binary::new(Arc::new(elf), Arc::default())));
        batch.modules.push((module.clone(), binary));
    }
    let mut symboliser = Symboliser::new(!recording.about.source_withheld);
    symboliser.add(batch);
    let mut program = symboliser.take_program();
    for (findings, problem) in program.modules.iter_mut().zip(problems) {
        findings.problem = problem.or(findings.problem.take());
    }
    Profile { recording, program }
}

/// `None` for a module that had no file to begin with.
fn open(module: &Module) -> Option<Result<Elf>> {
    let path = Path::new(&module.path);
    let elf = match &module.unreadable {
        None if module.path == "[vdso]" => Elf::vdso(),
        None if path.is_absolute() => Elf::open(path, path),
        _ => return None,
    };
    Some(elf.and_then(|elf| {
        ensure!(
            elf.build_id().map(hex::encode) == module.build_id,
            "the file at its path has another build ID"
        );
        ensure!(module.build_id.is_some() || elf.stamp() == module.stamp, "the file at its path has changed");
        Ok(elf)
    }))
}
