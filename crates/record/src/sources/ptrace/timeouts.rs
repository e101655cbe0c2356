//! The system calls that fail with `EINTR` when a thread is stopped, and their timeouts. signal(7) lists these calls.
//! The kernel restarts all others by itself.

use super::address_space::AddressSpace;
use super::descriptors;
use crate::events::Task;
use nix::errno::Errno;
use nix::sys::socket::{getsockopt, sockopt};
use std::time::Duration;
use syscalls::Sysno;

/// With this flag, the fifth argument of `io_uring_enter` points to a `struct io_uring_getevents_arg`.
const IORING_ENTER_EXT_ARG: u64 = 1 << 3;
/// With this flag, the timeout of `io_uring_enter` is a point in time, so a restart does not prolong it.
const IORING_ENTER_ABS_TIMER: u64 = 1 << 5;
/// The offset of `ts`, the pointer to the timeout, in `struct io_uring_getevents_arg`.
const GETEVENTS_ARG_TS: u64 = 16;

pub enum CallKind {
    /// A call that a stop interrupts, and that can simply be restarted. It has no relative timeout, or none that
    /// callsite can read.
    UntimedWait,
    /// A call that a stop interrupts, and whose timeout would start again with a restart.
    TimedWait(Timeout),
    /// A call that callsite must not restart.
    Other,
}

pub struct Timeout {
    pub duration: Duration,
    /// What the call returns when it times out.
    pub result: i64,
}

impl CallKind {
    pub fn timeout(self) -> Option<Timeout> {
        match self {
            Self::TimedWait(timeout) => Some(timeout),
            Self::UntimedWait | Self::Other => None,
        }
    }
}

pub fn classify(syscall: Sysno, arguments: [u64; 6], task: Task, memory: &mut AddressSpace) -> CallKind {
    let receive_timeout = || socket_timeout(task, arguments[0], Direction::Receive);
    let send_timeout = || socket_timeout(task, arguments[0], Direction::Send);
    let (duration, error) = match syscall {
        #[cfg(target_arch = "x86_64")]
        Sysno::epoll_wait => (milliseconds(arguments[3]), None),
        Sysno::epoll_pwait => (milliseconds(arguments[3]), None),
        Sysno::epoll_pwait2 => (read_timespec(arguments[3], task, memory), None),
        Sysno::io_getevents => (read_timespec(arguments[4], task, memory), None),
        Sysno::io_uring_enter => (io_uring_timeout(arguments, task, memory), Some(Errno::ETIME)),
        Sysno::rt_sigtimedwait => (read_timespec(arguments[2], task, memory), Some(Errno::EAGAIN)),
        Sysno::semtimedop => (read_timespec(arguments[3], task, memory), Some(Errno::EAGAIN)),
        Sysno::semop => (None, None),
        Sysno::read
        | Sysno::readv
        | Sysno::preadv2
        | Sysno::recvfrom
        | Sysno::recvmsg
        | Sysno::recvmmsg
        | Sysno::accept
        | Sysno::accept4 => (receive_timeout(), Some(Errno::EAGAIN)),
        Sysno::write
        | Sysno::writev
        | Sysno::pwritev2
        | Sysno::sendto
        | Sysno::sendmsg
        | Sysno::sendmmsg
        | Sysno::sendfile => (send_timeout(), Some(Errno::EAGAIN)),
        Sysno::connect => (send_timeout(), Some(Errno::EINPROGRESS)),
        _ => return CallKind::Other,
    };
    let result = error.map_or(0, |error| -(error as i64));
    match duration {
        Some(duration) => CallKind::TimedWait(Timeout { duration, result }),
        None => CallKind::UntimedWait,
    }
}

/// A negative number means no timeout.
fn milliseconds(argument: u64) -> Option<Duration> {
    u64::try_from(argument as i32).ok().map(Duration::from_millis)
}

/// Reads the `struct timespec` at `address`. A null pointer means no timeout.
fn read_timespec(address: u64, task: Task, memory: &mut AddressSpace) -> Option<Duration> {
    if address == 0 {
        return None;
    }
    let [seconds, nanoseconds] = memory.read_words(task, address)?;
    Duration::from_secs(seconds).checked_add(Duration::from_nanos(nanoseconds))
}

fn io_uring_timeout(arguments: [u64; 6], task: Task, memory: &mut AddressSpace) -> Option<Duration> {
    let [_, _, _, flags, getevents_arg, _] = arguments;
    if flags & IORING_ENTER_EXT_ARG == 0 || flags & IORING_ENTER_ABS_TIMER != 0 {
        return None;
    }
    let [timespec] = memory.read_words(task, getevents_arg.wrapping_add(GETEVENTS_ARG_TS))?;
    read_timespec(timespec, task, memory)
}

pub enum Direction {
    Receive,
    Send,
}

/// The `SO_RCVTIMEO` or `SO_SNDTIMEO` of one of the program's descriptors, if it is a socket that has one.
pub fn socket_timeout(task: Task, fd: u64, direction: Direction) -> Option<Duration> {
    let socket = descriptors::duplicate(task, fd)?;
    let timeval = match direction {
        Direction::Receive => getsockopt(&socket, sockopt::ReceiveTimeout).ok()?,
        Direction::Send => getsockopt(&socket, sockopt::SendTimeout).ok()?,
    };
    let duration =
        Duration::from_secs(timeval.tv_sec() as u64) + Duration::from_micros(timeval.tv_usec() as u64);
    (!duration.is_zero()).then_some(duration)
}
