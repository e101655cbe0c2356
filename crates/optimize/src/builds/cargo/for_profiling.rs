//! Builds a Cargo project for `callsite cargo`: as it is released, but with debug information and perhaps remarks.

use super::profile::CargoProfile;
use super::{Project, debug_info, rustc_wrapper};
use crate::builds::child_output::lossy_lines;
use anyhow::Result;
use callsite_binary::Elf;
use callsite_binary::remarks::is_rustc_remark;
use callsite_profile::logging::LogError;
use cargo_metadata::diagnostic::{Diagnostic, DiagnosticLevel};
use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

/// How each remark that LLVM prints itself begins.
const REMARK_PREFIX: &str = "remark: ";

/// Returns the command that runs the target, and the path of the file of remarks if those were asked for.
pub fn build(project: &Project, with_remarks: bool) -> Result<(Command, Option<PathBuf>)> {
    let (mut rustc_flags, mut remarks) = (Vec::new(), None);
    if with_remarks {
        rustc_flags.push(rustc_wrapper::REMARK_FLAGS);
        remarks = Some(project.build_folder().join("remarks.txt"));
    }
    let mut command = build_with(project, &rustc_flags, remarks.as_deref())?;
    // The user's rustflags override the Cargo profile, and may have removed the debug information.
    if lacks_debug_info(command.get_program().as_ref()) {
        rustc_flags.push(rustc_wrapper::DEBUG_INFO_FLAGS);
        command = build_with(project, &rustc_flags, remarks.as_deref())?;
    }
    Ok((command, remarks))
}

fn lacks_debug_info(program: &Path) -> bool {
    let elf = Elf::open(program, program).ok_or_log(format_args!("read {}", program.display()));
    elf.is_some_and(|elf| !elf.has(".debug_info"))
}

fn build_with(project: &Project, rustc_flags: &[&str], remarks: Option<&Path>) -> Result<Command> {
    let mut cargo = project.cargo_command(&project.build_folder());
    for setting in debug_info::config_settings(project.profile_name(), &CargoProfile::read(project)?) {
        cargo.arg("--config").arg(setting);
    }
    if !rustc_flags.is_empty() {
        rustc_wrapper::add_flags(&mut cargo, &project.build_folder(), rustc_flags)?;
    }
    match remarks {
        Some(path) => build_saving_remarks(project, cargo, path),
        None => project.build(cargo, None),
    }
}

/// Builds, and writes the remarks to `path`.
///
/// rustc's remarks arrive as diagnostics. Those that LLVM prints itself arrive on Cargo's standard error.
fn build_saving_remarks(project: &Project, mut cargo: Command, path: &Path) -> Result<Command> {
    let mut file = BufWriter::new(File::create(path)?);
    let (stderr_reader, stderr_writer) = std::io::pipe()?;
    cargo.stderr(stderr_writer).arg("--color=always");
    let mut handler = |diagnostic: &Diagnostic, _| {
        // The notes that this does not save are remarks without a source line, which are not shown either.
        if is_rustc_remark(&diagnostic.message) {
            writeln!(file, "{}", diagnostic.message)?;
        } else if diagnostic.level != DiagnosticLevel::Note {
            project.print_diagnostic(diagnostic);
        }
        Ok(())
    };
    let (result, llvm_remarks) = std::thread::scope(|scope| {
        let reader = scope.spawn(|| extract_remarks(stderr_reader, |line| anstream::eprintln!("{line}")));
        (project.build(cargo, Some(&mut handler)), reader.join().expect("a thread panicked"))
    });
    file.write_all(llvm_remarks.as_bytes())?;
    file.flush()?;
    result
}

/// Returns the remarks that LLVM printed to `stderr`, and gives the other lines to `forward`.
///
/// LLVM's threads can write into each other's lines. Remarks that were garbled in this way are dropped.
fn extract_remarks(stderr: impl Read, mut forward: impl FnMut(&str)) -> String {
    let mut remarks = String::new();
    let mut follows_remark = false;
    for line in lossy_lines(stderr) {
        let prefix_count = line.matches(REMARK_PREFIX).count();
        if prefix_count == 1 && line.starts_with(REMARK_PREFIX) {
            remarks.extend([&line, "\n"]);
        } else if prefix_count == 0 {
            // Only Cargo's lines are coloured. A plain line may be a remark's second line, or part of a garbled one.
            let is_coloured = line.contains('\x1b');
            let may_belong_to_remark = follows_remark || line.contains("vectoriz");
            if is_coloured || !may_belong_to_remark {
                forward(&line);
            }
        }
        follows_remark = prefix_count > 0;
    }
    remarks
}

#[test]
fn the_second_line_of_a_remark_is_not_shown() {
    let stderr = "remark: a.rs:1:1: unsafe\nUnknown data dependence.\n\x1b[1mFinished\nplain\n";
    let mut shown = Vec::new();
    assert_eq!(
        extract_remarks(stderr.as_bytes(), |line| shown.push(line.to_owned())),
        "remark: a.rs:1:1: unsafe\n"
    );
    assert_eq!(shown, ["\x1b[1mFinished", "plain"]);
}
