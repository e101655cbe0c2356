//! Completing the reads and writes that a stop cuts short, such as a large write to a pipe.
//!
//! The thread is made to issue another system call for the remaining bytes. callsite changes only its registers for
//! that, and never its memory. It therefore cannot build a new `iovec`, and completes a vectored call one buffer at a
//! time, with calls that take a single buffer.

use super::address_space::AddressSpace;
use super::descriptors;
use super::user_regs::UserRegs;
use crate::events::Task;
use nix::sys::socket::{SockType, getsockopt, sockopt};
use nix::sys::stat::makedev;
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use syscalls::Sysno;

/// The most bytes that the kernel transfers in one call.
const MAX_RW_COUNT: u64 = 0x7fff_f000;
/// The most buffers that a vectored call accepts.
const UIO_MAXIOV: u64 = 1024;
/// The device numbers of `/dev/zero`, `/dev/full`, `/dev/random` and `/dev/urandom`, which always fill a buffer.
const ENDLESS_DEVICES: [u64; 4] = [makedev(1, 5), makedev(1, 7), makedev(1, 8), makedev(1, 9)];
/// As the offset of `preadv2` or `pwritev2`, this value stands for the file's own position.
const CURRENT_POSITION: u64 = u64::MAX;
/// The flag of `pwritev2` that suppresses `SIGPIPE`.
const RWF_NOSIGNAL: i32 = 0x100;
/// The flags that say how and where data is stored. They have no effect on a pipe, a socket or a terminal.
const STORAGE_FLAGS: i32 =
    libc::RWF_HIPRI | libc::RWF_DSYNC | libc::RWF_SYNC | libc::RWF_APPEND | libc::RWF_NOAPPEND;

/// A system call with its arguments.
type Call = (Sysno, [u64; 6]);

/// Whether `continuation` knows this call.
pub fn is_transfer(syscall: Sysno) -> bool {
    use Sysno::*;
    let reads = [read, pread64, readv, preadv, preadv2, recvfrom, recvmsg, recvmmsg, getrandom];
    let writes =
        [write, pwrite64, writev, pwritev, pwritev2, sendto, sendmsg, sendmmsg, sendfile, copy_file_range];
    reads.contains(&syscall) || writes.contains(&syscall)
}

/// If `regs` are those of a call that has transferred only some of its bytes, returns the registers for a call that
/// continues where it stopped. Returns `None` if the short count is a result that the program has to expect.
pub fn continuation(regs: &UserRegs, task: Task, memory: &mut AddressSpace) -> Option<UserRegs> {
    let (syscall, arguments) = (regs.syscall()?, regs.arguments());
    let done = u64::try_from(regs.result()).ok().filter(|done| (1..MAX_RW_COUNT).contains(done))?;
    let (syscall, arguments) = match syscall {
        Sysno::read | Sysno::pread64 | Sysno::recvfrom | Sysno::write | Sysno::pwrite64 | Sysno::sendto => {
            continue_buffer((syscall, arguments), done, task)
        }
        Sysno::readv | Sysno::preadv | Sysno::preadv2 | Sysno::writev | Sysno::pwritev | Sysno::pwritev2 => {
            continue_vectored((syscall, arguments), done, task, memory)
        }
        Sysno::recvmsg => continue_message((Sysno::recvfrom, arguments), done, task, memory),
        Sysno::sendmsg => continue_message((Sysno::sendto, arguments), done, task, memory),
        Sysno::recvmmsg | Sysno::sendmmsg => continue_batch((syscall, arguments), done, task),
        Sysno::sendfile | Sysno::copy_file_range => continue_copy((syscall, arguments), done, task),
        Sysno::getrandom => {
            let [buffer, length, flags, ..] = arguments;
            (done < length).then(|| (syscall, [buffer + done, length - done, flags, 0, 0, 0]))
        }
        _ => None,
    }?;
    Some(regs.with_syscall(syscall, arguments))
}

/// Continues a call whose first arguments are a descriptor, a buffer and its length.
fn continue_buffer((syscall, arguments): Call, done: u64, task: Task) -> Option<Call> {
    let [fd, buffer, length, mut offset_or_flags, address, address_length] = arguments;
    if done >= length || !transfers_everything((syscall, arguments), task) {
        return None;
    }
    if matches!(syscall, Sysno::pread64 | Sysno::pwrite64) {
        offset_or_flags = offset_or_flags.wrapping_add(done);
    }
    let remaining = length.min(MAX_RW_COUNT) - done;
    Some((syscall, [fd, buffer + done, remaining, offset_or_flags, address, address_length]))
}

/// Continues `readv`, `writev` or one of their variants with an offset.
fn continue_vectored(
    (syscall, arguments): Call,
    done: u64,
    task: Task,
    memory: &mut AddressSpace,
) -> Option<Call> {
    let [fd, iov, iov_count, offset, _, flags] = arguments;
    let mut single = match syscall {
        Sysno::preadv2 if offset == CURRENT_POSITION => Sysno::read,
        Sysno::pwritev2 if offset == CURRENT_POSITION => Sysno::write,
        Sysno::preadv | Sysno::preadv2 => Sysno::pread64,
        Sysno::pwritev | Sysno::pwritev2 => Sysno::pwrite64,
        Sysno::readv => Sysno::read,
        _ => Sysno::write,
    };
    if !transfers_everything((single, arguments), task) {
        return None;
    }
    let mut offset_or_flags = offset.wrapping_add(done);
    let flags = flags as i32;
    if matches!(syscall, Sysno::preadv2 | Sysno::pwritev2) && flags != 0 {
        let file = descriptors::metadata(task, fd)?;
        if single == Sysno::write && file.file_type().is_socket() && flags & !STORAGE_FLAGS == RWF_NOSIGNAL {
            (single, offset_or_flags) = (Sysno::sendto, libc::MSG_NOSIGNAL as u64);
        } else if !may_drop_flags(flags, &file) {
            return None;
        }
    }
    let (buffer, length) = unfinished_buffer(iov, iov_count, done, task, memory)?;
    Some((single, [fd, buffer, length, offset_or_flags, 0, 0]))
}

/// Whether a call without the `RWF_*` flags of `preadv2` or `pwritev2` does the same to this file as one with them.
/// No call for a single buffer takes these flags, so the transfer must stay short where they matter:
///
/// - With `RWF_NOWAIT`, the continuation could block. The program has asked for a short count instead.
/// - With `RWF_NOSIGNAL` on a pipe, the continuation could raise `SIGPIPE`.
/// - On a regular file or a block device, the rest could be written unsynchronised or in the wrong place. Local file
///   systems do not let a stop cut a transfer short.
/// - A flag that is not known here could mean anything.
fn may_drop_flags(flags: i32, file: &Metadata) -> bool {
    let is_storage = file.is_file() || file.file_type().is_block_device();
    // An endless device stores nothing, raises no signal, and never blocks once it has given its first byte.
    let without_effect = if is_endless_device(file) {
        STORAGE_FLAGS | libc::RWF_NOWAIT | RWF_NOSIGNAL
    } else if is_storage {
        // This flag is only a hint.
        libc::RWF_HIPRI
    } else {
        STORAGE_FLAGS
    };
    flags & !without_effect == 0
}

/// Continues `recvmsg` or `sendmsg`, whose `arguments` these are, with the call `single`.
fn continue_message(
    (single, arguments): Call,
    done: u64,
    task: Task,
    memory: &mut AddressSpace,
) -> Option<Call> {
    let [fd, header, flags, ..] = arguments;
    let msg_iov = header.wrapping_add(std::mem::offset_of!(libc::msghdr, msg_iov) as u64);
    let [iov, iov_count] = memory.read_words(task, msg_iov)?;
    if !transfers_everything((single, [fd, 0, 0, flags, 0, 0]), task) {
        return None;
    }
    let (buffer, length) = unfinished_buffer(iov, iov_count, done, task, memory)?;
    Some((single, [fd, buffer, length, flags, 0, 0]))
}

/// Continues `recvmmsg` or `sendmmsg`, for which `done` counts messages. A batch with a timeout is allowed to be short.
fn continue_batch((syscall, arguments): Call, done: u64, task: Task) -> Option<Call> {
    let [fd, messages, count, flags, timeout, _] = arguments;
    let remaining =
        u64::from(count as u32).min(UIO_MAXIOV).checked_sub(done).filter(|remaining| *remaining > 0)?;
    let may_be_short = flags as i32 & libc::MSG_DONTWAIT != 0
        || syscall == Sysno::recvmmsg && (flags as i32 & libc::MSG_WAITFORONE != 0 || timeout != 0);
    let next = messages + done * size_of::<libc::mmsghdr>() as u64;
    (!may_be_short && descriptors::is_blocking(task, fd))
        .then_some((syscall, [fd, next, remaining, flags, 0, 0]))
}

/// Continues `sendfile` or `copy_file_range`. These advance their own offsets, so only the length changes.
fn continue_copy((syscall, mut arguments): Call, done: u64, task: Task) -> Option<Call> {
    let length = if syscall == Sysno::sendfile { &mut arguments[3] } else { &mut arguments[4] };
    *length = (*length).min(MAX_RW_COUNT).checked_sub(done).filter(|remaining| *remaining > 0)?;
    transfers_everything((syscall, arguments), task).then_some((syscall, arguments))
}

/// Skips `done` bytes in the array of `iovec` at `iov`, and returns the address and length of the rest of that buffer.
fn unfinished_buffer(
    iov: u64,
    iov_count: u64,
    done: u64,
    task: Task,
    memory: &mut AddressSpace,
) -> Option<(u64, u64)> {
    let mut to_skip = done;
    for index in 0..iov_count.min(UIO_MAXIOV) {
        let [base, length] =
            memory.read_words(task, iov.wrapping_add(index * size_of::<libc::iovec>() as u64))?;
        if to_skip < length {
            return Some((base + to_skip, length - to_skip));
        }
        to_skip -= length;
    }
    None
}

/// Whether the call, undisturbed, would go on until it had transferred all its bytes. Most reads return what is
/// available instead, and must not be made to wait for more.
fn transfers_everything((syscall, arguments): Call, task: Task) -> bool {
    let [fd, _, _, flags, ..] = arguments;
    match syscall {
        Sysno::read | Sysno::pread64 => {
            descriptors::metadata(task, fd).is_some_and(|file| is_endless_device(&file))
        }
        Sysno::sendfile => descriptors::metadata(task, fd).is_some_and(|file| !file.file_type().is_fifo()),
        Sysno::recvfrom => {
            flags as i32 & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL
                && descriptors::duplicate(task, fd)
                    .is_some_and(|socket| getsockopt(&socket, sockopt::SockType) == Ok(SockType::Stream))
        }
        _ => true,
    }
}

fn is_endless_device(file: &Metadata) -> bool {
    file.file_type().is_char_device() && ENDLESS_DEVICES.contains(&file.rdev())
}

#[test]
fn flags_are_dropped_only_where_they_have_no_effect() {
    use libc::{RWF_APPEND, RWF_DSYNC, RWF_HIPRI, RWF_NOWAIT};
    const UNKNOWN_FLAG: i32 = 1 << 30;
    let droppable = |file: std::fs::File| {
        [RWF_HIPRI, RWF_DSYNC, RWF_APPEND, RWF_DSYNC | RWF_NOWAIT, RWF_NOSIGNAL, UNKNOWN_FLAG]
            .map(|flags| may_drop_flags(flags, &file.metadata().unwrap()))
    };
    let pipe = std::os::fd::OwnedFd::from(std::io::pipe().unwrap().1);
    assert_eq!(droppable(std::fs::File::open("/dev/zero").unwrap()), [true, true, true, true, true, false]);
    assert_eq!(droppable(pipe.into()), [true, true, true, false, false, false]);
    assert_eq!(droppable(tempfile::tempfile().unwrap()), [true, false, false, false, false, false]);
}
