//! Gives a program that asks for RDMA netlink a socket on which the emulator answers.
//!
//! It is a `NETLINK_USERSOCK` socket, which libnl can bind and read like any other. The kernel does
//! not listen on that protocol, so a message addressed to the kernel there can only be for us.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::slice;

use rustix::io::Errno;
use rustix::net::netlink::{SocketAddrNetlink, USERSOCK};
use rustix::net::{AddressFamily, SendFlags, getsockname, sendto, sockopt};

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
    if let Some(pieces) = unsafe { message.as_ref().and_then(|it| pieces_to_kernel(it)) }
        && fd >= 0
        // SAFETY: the descriptor is the program's, and is used only during its call.
        && let socket = unsafe { BorrowedFd::borrow_raw(fd) }
        && sockopt::socket_domain(socket) == Ok(AddressFamily::NETLINK)
        && sockopt::socket_protocol(socket) == Ok(Some(USERSOCK))
    {
        let request = Vec::from_iter(pieces.flatten().copied());
        return reply(socket, &request).map_or_else(fail, |()| request.len() as isize);
    }
    match next!(sendmsg as unsafe extern "C" fn(c_int, *const libc::msghdr, c_int) -> isize) {
        // SAFETY: this is libc's function that the program called, with its arguments.
        Some(next) => unsafe { next(fd, message, flags) },
        None => fail(Errno::NOSYS),
    }
}

/// The pieces of `message`, if it has the kernel's netlink address or none.
unsafe fn pieces_to_kernel(message: &libc::msghdr) -> Option<impl Iterator<Item = &[u8]>> {
    let to = message.msg_name.cast::<libc::sockaddr_nl>();
    let is_to_kernel = to.is_null()
        || message.msg_namelen as usize == size_of::<libc::sockaddr_nl>()
            // SAFETY: the message has an address of this size.
            && matches!(unsafe { to.read_unaligned() }, libc::sockaddr_nl { nl_pid: 0, nl_groups: 0, .. });
    if !is_to_kernel || message.msg_iov.is_null() {
        return None;
    }
    // SAFETY: the message has that many pieces.
    let pieces = unsafe { slice::from_raw_parts(message.msg_iov, message.msg_iovlen as _) };
    let pieces = pieces.iter().filter(|piece| !piece.iov_base.is_null());
    // SAFETY: a piece is readable while the message is.
    Some(pieces.map(|piece| unsafe { slice::from_raw_parts(piece.iov_base.cast(), piece.iov_len) }))
}

fn reply(socket: BorrowedFd, request: &[u8]) -> Result<()> {
    let own = SocketAddrNetlink::try_from(getsockname(socket)?)?;
    sendto(socket, &netlink::answer(request)?, SendFlags::DONTWAIT, &own).map(drop)
}
