//! The calls that fail with `EINTR` when a thread is stopped, where all others start again by themselves.
//! signal(7) lists them.

use super::address_space::Process;
use crate::events::Task;
use nix::errno::Errno;
use nix::sys::socket::{getsockopt, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use std::os::fd::OwnedFd;
use std::time::Duration;
use syscalls::Sysno;

/// `io_uring_enter` then takes a structure, which has its timeout at this offset.
const RING_HAS_ARGUMENTS: u64 = 1 << 3;
const RING_TIME_IS_ABSOLUTE: u64 = 1 << 5;
const RING_TIMEOUT: u64 = 16;

pub struct Timeout {
    pub length: Duration,
    /// What the call returns after it.
    pub result: i64,
}

/// A copy of one of the program's descriptors. Containers may forbid this.
pub fn descriptor(task: Task, number: u64) -> Option<OwnedFd> {
    let pid = Pid::from_raw(task.pid as i32)?;
    let pidfd = pidfd_open(pid, PidfdFlags::empty()).ok()?;
    pidfd_getfd(pidfd, number as i32, PidfdGetfdFlags::empty()).ok()
}

/// `None` for a call that must not be made again.
pub fn timeout(
    call: Sysno,
    arguments: [u64; 6],
    task: Task,
    process: &mut Process,
) -> Option<Option<Timeout>> {
    let mut word = |address: u64| {
        let mut bytes = [0; 8];
        process.read(task, address, &mut bytes).map(|()| u64::from_ne_bytes(bytes))
    };
    let (ring, is_absolute) =
        (arguments[3] & RING_HAS_ARGUMENTS != 0, arguments[3] & RING_TIME_IS_ABSOLUTE != 0);
    let ring_timeout = (call == Sysno::io_uring_enter && ring && !is_absolute)
        .then(|| word(arguments[4].wrapping_add(RING_TIMEOUT)))
        .flatten();
    let mut pointed_at = |address: u64| {
        Duration::from_secs(word(Some(address).filter(|address| *address != 0)?)?)
            .checked_add(Duration::from_nanos(word(address + 8)?))
    };
    let of_socket = |is_receiving: bool| {
        let socket = descriptor(task, arguments[0])?;
        let time = if is_receiving {
            getsockopt(&socket, sockopt::ReceiveTimeout)
        } else {
            getsockopt(&socket, sockopt::SendTimeout)
        }
        .ok()?;
        Some(Duration::from_secs(time.tv_sec() as u64) + Duration::from_micros(time.tv_usec() as u64))
            .filter(|time| !time.is_zero())
    };
    let (length, error) = match call {
        Sysno::epoll_wait | Sysno::epoll_pwait => {
            (u64::try_from(arguments[3] as i32).ok().map(Duration::from_millis), None)
        }
        Sysno::epoll_pwait2 => (pointed_at(arguments[3]), None),
        Sysno::io_getevents => (pointed_at(arguments[4]), None),
        Sysno::io_uring_enter => (ring_timeout.and_then(pointed_at), Some(Errno::ETIME)),
        Sysno::rt_sigtimedwait => (pointed_at(arguments[2]), Some(Errno::EAGAIN)),
        Sysno::semtimedop => (pointed_at(arguments[3]), Some(Errno::EAGAIN)),
        Sysno::semop => (None, None),
        Sysno::read
        | Sysno::readv
        | Sysno::preadv2
        | Sysno::recvfrom
        | Sysno::recvmsg
        | Sysno::recvmmsg
        | Sysno::accept
        | Sysno::accept4 => (of_socket(true), Some(Errno::EAGAIN)),
        Sysno::write
        | Sysno::writev
        | Sysno::pwritev2
        | Sysno::sendto
        | Sysno::sendmsg
        | Sysno::sendmmsg
        | Sysno::sendfile => (of_socket(false), Some(Errno::EAGAIN)),
        Sysno::connect => (of_socket(false), Some(Errno::EINPROGRESS)),
        _ => return None,
    };
    Some(length.map(|length| Timeout { length, result: error.map_or(0, |error| -(error as i64)) }))
}
