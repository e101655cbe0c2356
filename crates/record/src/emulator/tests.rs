//! Compares the emulator with the CPU, by single-stepping a program through the instructions that were just emulated.

use super::native::NativeInstruction;
use super::*;
use crate::sources::ptrace::requests::Tracee;
use iced_x86::{Decoder, DecoderOptions};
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

/// Runs the program to its next stop, and emulates up to 10,000 instructions from there. Returns the registers after each
/// of them, and the last step.
fn emulate_from_next_stop(emulator: &mut Emulator, pid: Pid) -> (Vec<Registers>, Option<Step>) {
    ptrace::cont(pid, None).unwrap();
    assert_eq!(waitpid(pid, None), Ok(WaitStatus::Stopped(pid, Signal::SIGSTOP)));
    let task = Task { pid: pid.as_raw() as u32, tid: pid.as_raw() as u32 };
    assert!(
        emulator.load(task, &ptrace::getregs(pid).unwrap(), |buffer| Tracee(task.tid).read_xstate(buffer))
    );
    let mut states = Vec::new();
    loop {
        match emulator.step() {
            Some(Step::Next | Step::Taken { .. }) if states.len() < 10_000 => {
                states.push(emulator.machine.registers)
            }
            last => return (states, last),
        }
    }
}

#[test]
fn the_registers_are_those_of_the_real_thread_after_every_instruction() {
    let mut emulator = Emulator::new().unwrap();
    for flags in ["-O0", "-O3 -march=native"] {
        let (mut child, pid) = start_traced(flags);
        for kind in ["integers", "strings", "floats"] {
            let (states, _) = emulate_from_next_stop(&mut emulator, pid);
            let mut real = Registers::of(&ptrace::getregs(pid).unwrap());
            assert_eq!(states.len(), 10_000, "{kind} with {flags}: {:x?}", states.last());
            for emulated in states {
                // The CPU stops after each repetition of a string instruction.
                let address = real.instruction_pointer;
                while real.instruction_pointer == address {
                    ptrace::step(pid, None).unwrap();
                    waitpid(pid, None).unwrap();
                    real = Registers::of(&ptrace::getregs(pid).unwrap());
                }
                let [emulated, real] =
                    [emulated, real].map(|state| (state.instruction_pointer, state.general));
                assert!(emulated == real, "{kind} with {flags}, at {address:x}:\n{emulated:x?}\n{real:x?}");
            }
        }
        let (_, last) = emulate_from_next_stop(&mut emulator, pid);
        assert!(matches!(last, Some(Step::SystemCall { .. })), "reading the clock ended with {last:?}");
        let (_, last) = emulate_from_next_stop(&mut emulator, pid);
        assert_eq!(last, None, "a division by zero ends the emulation");
        child.kill().unwrap();
        child.wait().unwrap();
    }
}

#[test]
fn an_instruction_that_could_reach_beyond_its_operands_is_not_run() {
    let mut stubs = Stubs::new().unwrap();
    let mut is_run = |code: &[u8]| {
        NativeInstruction::new(&Decoder::new(64, code, DecoderOptions::NONE).decode(), &mut stubs).is_some()
    };
    assert!(is_run(b"\x64\x48\x03\x24\x25\x28\0\0\0"), "add rsp, fs:[0x28]");
    for (code, name) in [
        (&b"\x0f\x05"[..], "syscall"),
        (b"\xcd\x80", "int 0x80"),
        (b"\x9d", "popfq"),
        (b"\xd7", "xlat"),
        (b"\xac", "lodsb"),
        (b"\x8e\xe0", "mov fs, eax"),
        (b"\x0f\xb4\x00", "lfs eax, [rax]"),
        (b"\xf3\x48\x0f\xae\xd0", "wrfsbase rax"),
        (b"\x66\x0f\xf7\xc1", "maskmovdqu xmm0, xmm1"),
        (b"\xc4\xe2\x6d\x90\x04\x88", "vpgatherdd"),
        (b"\x0f\xae\x20", "xsave [rax]"),
        (b"\x0f\xae\x00", "fxsave [rax]"),
        (b"\xa3\0\0\0\0\x01\0\0\0", "mov [0x100000000], eax"),
        (b"\xe2\xfe", "loop"),
        (b"\xfd", "std"),
        (b"\x06", "an invalid byte"),
    ] {
        assert!(!is_run(code), "{name}");
    }
}
