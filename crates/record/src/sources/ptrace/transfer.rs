//! The calls that a stop cuts short, such as a large write to a pipe, and the call that does the rest.

use super::process::Process;
use super::user_regs::Context;
use super::waits::descriptor;
use crate::events::Task;
use nix::sys::socket::{SockType, getsockopt, sockopt};
use nix::sys::stat::makedev;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use syscalls::Sysno;

/// The kernel moves no more in one call.
const MAX_BYTES: u64 = 0x7fff_f000;
const MAX_BUFFERS: u64 = 1024;
/// The device numbers of `/dev/zero`, `/dev/full`, `/dev/random` and `/dev/urandom`, which always fill a buffer.
const ENDLESS_DEVICES: [u64; 4] = [makedev(1, 5), makedev(1, 7), makedev(1, 8), makedev(1, 9)];
/// As the offset of `preadv2` or `pwritev2`, it stands for the file's own position.
const CURRENT_POSITION: u64 = u64::MAX;

/// For a call that has moved some of its bytes, the one that goes on with the buffer where it stopped.
pub fn rest(context: &Context, task: Task, process: &mut Process) -> Option<Context> {
    let (call, mut arguments) = (context.call()?, context.arguments());
    let done = u64::try_from(context.result()).ok().filter(|done| (1..MAX_BYTES).contains(done))?;
    let mut pair = |address: u64| {
        let mut bytes = [[0; 8]; 2];
        process.read(task, address, bytes.as_flattened_mut()).map(|()| bytes.map(u64::from_ne_bytes))
    };
    let (list, count, call) = match call {
        Sysno::readv | Sysno::writev | Sysno::preadv | Sysno::pwritev | Sysno::preadv2 | Sysno::pwritev2 => {
            let call =
                for_one_buffer(call, arguments).filter(|call| waits_for_all(*call, arguments, task))?;
            arguments[3] = arguments[3].wrapping_add(done);
            (arguments[1], arguments[2], call)
        }
        Sysno::sendmsg | Sysno::recvmsg => {
            let [list, count] =
                pair(arguments[1].wrapping_add(std::mem::offset_of!(libc::msghdr, msg_iov) as u64))?;
            arguments = [arguments[0], 0, 0, arguments[2], 0, 0];
            let call = if call == Sysno::sendmsg { Sysno::sendto } else { Sysno::recvfrom };
            waits_for_all(call, arguments, task).then_some((list, count, call))?
        }
        // These move their own offsets.
        Sysno::sendfile | Sysno::copy_file_range => {
            let length = if call == Sysno::sendfile { 3 } else { 4 };
            arguments[length] =
                arguments[length].min(MAX_BYTES).checked_sub(done).filter(|left| *left > 0)?;
            return waits_for_all(call, arguments, task).then(|| context.calling(call, arguments));
        }
        Sysno::getrandom => {
            return (done < arguments[1]).then(|| {
                context.calling(call, [arguments[0] + done, arguments[1] - done, arguments[2], 0, 0, 0])
            });
        }
        Sysno::write | Sysno::pwrite64 | Sysno::sendto | Sysno::read | Sysno::pread64 | Sysno::recvfrom
            if done < arguments[2] && waits_for_all(call, arguments, task) =>
        {
            (arguments[1], arguments[2]) = (arguments[1] + done, arguments[2].min(MAX_BYTES) - done);
            if matches!(call, Sysno::pread64 | Sysno::pwrite64) {
                arguments[3] = arguments[3].wrapping_add(done);
            }
            return Some(context.calling(call, arguments));
        }
        _ => return None,
    };
    let mut skipped = done;
    for index in 0..count.min(MAX_BUFFERS) {
        let [start, length] = pair(list.wrapping_add(index * size_of::<libc::iovec>() as u64))?;
        if skipped < length {
            (arguments[1], arguments[2]) = (start + skipped, length - skipped);
            return Some(context.calling(call, arguments));
        }
        skipped -= length;
    }
    None
}

/// The call that does for one buffer what `call` does for a list of them. There is none that takes flags.
fn for_one_buffer(call: Sysno, arguments: [u64; 6]) -> Option<Sysno> {
    let [.., offset, _, flags] = arguments;
    Some(match call {
        Sysno::preadv2 | Sysno::pwritev2 if flags as u32 != 0 => return None,
        Sysno::preadv2 if offset == CURRENT_POSITION => Sysno::read,
        Sysno::pwritev2 if offset == CURRENT_POSITION => Sysno::write,
        Sysno::preadv | Sysno::preadv2 => Sysno::pread64,
        Sysno::pwritev | Sysno::pwritev2 => Sysno::pwrite64,
        Sysno::readv => Sysno::read,
        _ => Sysno::write,
    })
}

/// Most reads return what there is, and must not wait for more.
fn waits_for_all(call: Sysno, arguments: [u64; 6], task: Task) -> bool {
    let file = || std::fs::metadata(format!("/proc/{}/fd/{}", task.tid, arguments[0] as i32));
    match call {
        Sysno::read | Sysno::pread64 => file()
            .is_ok_and(|file| file.file_type().is_char_device() && ENDLESS_DEVICES.contains(&file.rdev())),
        Sysno::sendfile => file().is_ok_and(|file| !file.file_type().is_fifo()),
        Sysno::recvfrom => {
            arguments[3] as i32 & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL
                && descriptor(task, arguments[0])
                    .is_some_and(|socket| getsockopt(&socket, sockopt::SockType) == Ok(SockType::Stream))
        }
        _ => true,
    }
}
