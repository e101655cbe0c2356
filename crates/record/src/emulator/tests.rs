//! Compares the emulator with the CPU, by single-stepping a program through the instructions that were just emulated.

use super::{Emulator, Step};
use crate::events::Task;
use crate::sources::ptrace::requests::Tracee;
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Builds and starts the test program, and returns it once it is stopped at its first instruction.
fn start_traced(flags: &str) -> (std::process::Child, Pid) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("program.c"), include_str!("test_program.c")).unwrap();
    let build = format!("gcc {flags} program.c -lm -Wl,-z,now -o program");
    assert!(Command::new("sh").args(["-c", &build]).current_dir(&folder).status().unwrap().success());
    // SAFETY: `ptrace` is async-signal-safe.
    let child =
        unsafe { Command::new(folder.path().join("program")).pre_exec(|| Ok(ptrace::traceme()?)).spawn() };
    let child = child.unwrap();
    let pid = Pid::from_raw(child.id() as i32);
    waitpid(pid, None).unwrap();
    (child, pid)
}

/// The instruction pointer and the general registers.
type State = (u64, Vec<u64>);

#[cfg(target_arch = "x86_64")]
const FLAGS: [&str; 2] = ["-O0", "-O3 -march=native"];
/// Single steps never get past an exclusive pair, so both builds use the atomic instructions of Armv8.1.
#[cfg(target_arch = "aarch64")]
const FLAGS: [&str; 2] = ["-O0 -march=armv8.1-a", "-O3 -march=native"];

fn load(emulator: &mut Emulator, pid: Pid) -> State {
    let task = Task { pid: pid.as_raw() as u32, tid: pid.as_raw() as u32 };
    assert!(emulator.load(task, &Tracee(task.tid).registers().unwrap()));
    emulator.registers()
}

/// Runs the program to its next stop, and emulates up to 10,000 instructions from there. Returns the registers after each
/// of them, and the last step.
fn emulate_from_next_stop(emulator: &mut Emulator, pid: Pid) -> (Vec<State>, Option<Step>) {
    ptrace::cont(pid, None).unwrap();
    assert_eq!(waitpid(pid, None), Ok(WaitStatus::Stopped(pid, Signal::SIGSTOP)));
    load(emulator, pid);
    let mut states = Vec::new();
    loop {
        match emulator.step() {
            Some(Step::Next | Step::Taken { .. }) if states.len() < 10_000 => {
                states.push(emulator.registers())
            }
            last => return (states, last),
        }
    }
}

#[test]
fn the_registers_are_those_of_the_real_thread_after_every_instruction() {
    let mut emulator = Emulator::new().unwrap();
    for flags in FLAGS {
        let (mut child, pid) = start_traced(flags);
        for kind in ["integers", "strings", "floats"] {
            let (states, _) = emulate_from_next_stop(&mut emulator, pid);
            let mut real = load(&mut emulator, pid);
            assert_eq!(states.len(), 10_000, "{kind} with {flags}: {:x?}", states.last());
            for emulated in states {
                // The CPU stops after each repetition of a string instruction.
                let address = real.0;
                while real.0 == address {
                    ptrace::step(pid, None).unwrap();
                    waitpid(pid, None).unwrap();
                    real = load(&mut emulator, pid);
                }
                assert!(emulated == real, "{kind} with {flags}, at {address:x}:\n{emulated:x?}\n{real:x?}");
            }
        }
        let (_, last) = emulate_from_next_stop(&mut emulator, pid);
        assert!(matches!(last, Some(Step::SystemCall { .. })), "reading the clock ended with {last:?}");
        let (_, last) = emulate_from_next_stop(&mut emulator, pid);
        assert_eq!(last, None, "an instruction that faults ends the emulation");
        child.kill().unwrap();
        child.wait().unwrap();
    }
}
