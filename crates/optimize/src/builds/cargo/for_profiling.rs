//! Building a Cargo project as it is released, but with debug information.

use super::cargo::Project;
use super::child_output::lines;
use super::profile_settings::Profile;
use super::{cargo_wrapper, debug_settings};
use anyhow::Result;
use callsite_binary::Elf;
use callsite_binary::remarks::is_rustc_remark;
use cargo_metadata::diagnostic::{Diagnostic, DiagnosticLevel};
use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Returns the command that runs the target, and the file of remarks if those were asked for.
pub fn build(project: &Project, with_remarks: bool) -> Result<(Command, Option<PathBuf>)> {
    let mut flags = Vec::from_iter(with_remarks.then_some(cargo_wrapper::REMARKS));
    let remarks = with_remarks.then(|| project.folder().join("remarks.txt"));
    let mut command = build_with(project, &flags, remarks.as_deref())?;
    let program = Path::new(command.get_program());
    if Elf::open(program, program).is_ok_and(|elf| !elf.has(".debug_info")) {
        flags.push(cargo_wrapper::DEBUG_INFORMATION);
        command = build_with(project, &flags, remarks.as_deref())?;
    }
    Ok((command, remarks))
}

fn build_with(project: &Project, rustc_flags: &[&str], remarks: Option<&Path>) -> Result<Command> {
    let mut cargo = project.cargo(&project.folder());
    for setting in debug_settings::with_debug_information(project.profile(), &Profile::read(project)?) {
        cargo.arg("--config").arg(setting);
    }
    if !rustc_flags.is_empty() {
        cargo_wrapper::add_flags(&mut cargo, &project.folder(), rustc_flags)?;
    }
    match remarks {
        Some(path) => build_keeping_remarks(project, cargo, path),
        None => project.build(cargo, None),
    }
}

/// rustc's remarks come among Cargo's messages, and those that LLVM prints itself on standard error.
fn build_keeping_remarks(project: &Project, mut cargo: Command, path: &Path) -> Result<Command> {
    let mut file = BufWriter::new(File::create(path)?);
    let (errors, errors_writer) = std::io::pipe()?;
    cargo.stderr(errors_writer).arg("--color=always");
    let mut listen = |said: &Diagnostic, _| {
        match said.level {
            _ if is_rustc_remark(&said.message) => writeln!(file, "{}", said.message)?,
            // The others are remarks that have no line.
            DiagnosticLevel::Note => {}
            _ => project.show(said),
        }
        Ok(())
    };
    let (built, printed) = std::thread::scope(|scope| {
        let reading = scope.spawn(|| remarks_among(errors, |line| anstream::eprintln!("{line}")));
        (project.build(cargo, Some(&mut listen)), reading.join().expect("a thread panicked"))
    });
    file.write_all(printed.as_bytes())?;
    file.flush()?;
    built
}

/// Keeps the remarks that LLVM printed, and passes the rest on. Its threads can write into each other's lines.
fn remarks_among(said: impl Read, mut pass_on: impl FnMut(&str)) -> String {
    let (mut remarks, mut follows_remark) = (String::new(), false);
    for line in lines(said) {
        let may_be_its_rest =
            std::mem::replace(&mut follows_remark, line.contains("remark: ")) || line.contains("vectoriz");
        match line.matches("remark: ").count() {
            1 if line.starts_with("remark: ") => remarks.extend([&line, "\n"]),
            // Colour shows that a line is Cargo's. A plain one may be the second line of a remark, or a torn piece.
            0 if line.contains('\x1b') || !may_be_its_rest => pass_on(&line),
            _ => {}
        }
    }
    remarks
}

#[test]
fn the_second_line_of_a_remark_is_not_shown() {
    let (said, mut shown) =
        ("remark: a.rs:1:1: unsafe\nUnknown data dependence.\n\x1b[1mFinished\nplain\n", Vec::new());
    assert_eq!(
        remarks_among(said.as_bytes(), |line| shown.push(line.to_owned())),
        "remark: a.rs:1:1: unsafe\n"
    );
    assert_eq!(shown, ["\x1b[1mFinished", "plain"]);
}
