//! Gives a program that asks for RDMA netlink a socket on which the emulator answers.
//!
//! It is a `NETLINK_USERSOCK` socket, which libnl can bind and read like any other. The kernel does
//! not listen on that protocol, so a message addressed to the kernel there can only be for us.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::slice;

use rustix::io::Errno;
use rustix::net::netlink::{SocketAddrNetlink, USERSOCK};
use rustix::net::{SendFlags, getsockname, sendto, sockopt};

use super::fail;
use crate::{Result, netlink};

// lint-naming: allow(export-name) it stands in for libc's
#[unsafe(no_mangle)]
unsafe extern "C" fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int {
    let is_rdma = (family, protocol) == (libc::AF_NETLINK, libc::NETLINK_RDMA);
    match next!(socket as extern "C" fn(c_int, c_int, c_int) -> c_int) {
        Some(next) => next(family, kind, if is_rdma { libc::NETLINK_USERSOCK } else { protocol }),
        None => fail(Errno::NOSYS),
    }
}

// lint-naming: allow(export-name) it stands in for libc's
#[unsafe(no_mangle)]
unsafe extern "C" fn sendmsg(fd: c_int, message: *const libc::msghdr, flags: c_int) -> isize {
    // SAFETY: the program passes a valid message.
    if let Some(request) = unsafe { message.as_ref().and_then(|it| request_to_kernel(it)) }
        && fd >= 0
        // SAFETY: the descriptor is the program's, and is used only during its call.
        && let socket = unsafe { BorrowedFd::borrow_raw(fd) }
        && sockopt::socket_protocol(socket) == Ok(Some(USERSOCK))
    {
        return reply(socket, request).map_or_else(fail, |()| request.len() as isize);
    }
    match next!(sendmsg as unsafe extern "C" fn(c_int, *const libc::msghdr, c_int) -> isize) {
        // SAFETY: this is libc's function that the program called, with its arguments.
        Some(next) => unsafe { next(fd, message, flags) },
        None => fail(Errno::NOSYS),
    }
}

/// The bytes of `message`, if it goes to the kernel's netlink address in one piece.
unsafe fn request_to_kernel(message: &libc::msghdr) -> Option<&[u8]> {
    let is_sized = message.msg_namelen as usize == size_of::<libc::sockaddr_nl>();
    if !is_sized || message.msg_name.is_null() || message.msg_iovlen != 1 {
        return None;
    }
    // SAFETY: the message has an address of this size, and one piece.
    let (to, piece) = unsafe {
        (message.msg_name.cast::<libc::sockaddr_nl>().read_unaligned(), *message.msg_iov)
    };
    let is_to_kernel =
        (c_int::from(to.nl_family), to.nl_pid, to.nl_groups) == (libc::AF_NETLINK, 0, 0);
    // SAFETY: the piece is readable while the message is.
    (is_to_kernel && !piece.iov_base.is_null())
        .then(|| unsafe { slice::from_raw_parts(piece.iov_base.cast(), piece.iov_len) })
}

fn reply(socket: BorrowedFd, request: &[u8]) -> Result<()> {
    let own = SocketAddrNetlink::try_from(getsockname(socket)?)?;
    sendto(socket, &netlink::answer(request)?, SendFlags::DONTWAIT, &own).map(drop)
}
