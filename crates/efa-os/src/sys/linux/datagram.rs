//! UDP socket options and the socket error queue.

use std::io;
use std::mem::{self, size_of};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;

use quinn_udp::UdpSocketState;
use socket2::SockAddr;

/// Enables the socket's error queue. Disables the per-datagram control messages that quinn-udp
/// enables and we never read: timestamps would slow down every packet on the host.
pub fn tune_datagrams(socket: &UdpSocket, state: &UdpSocketState) {
    _ = state.enable_transport_errors(socket.into());
    for (level, name) in [
        (libc::SOL_SOCKET, libc::SO_TIMESTAMPNS),
        (libc::IPPROTO_IP, libc::IP_RECVTOS),
        (libc::IPPROTO_IP, libc::IP_PKTINFO),
        (libc::IPPROTO_IPV6, libc::IPV6_RECVTCLASS),
        (libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO),
    ] {
        let (off, len) = (0 as libc::c_int, size_of::<libc::c_int>() as libc::socklen_t);
        // SAFETY: each of these options is an `int`.
        unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const off).cast(), len) };
    }
}

/// Takes the oldest error from the error queue of `socket`, with the destination of the datagram
/// that caused it. quinn-udp would give only the host that reported it.
pub fn take_datagram_error(socket: &UdpSocket) -> Option<(io::Error, Option<SocketAddr>)> {
    let (mut control, mut byte) = ([0_u64; 32], 0_u8);
    // With no buffer at all, qemu-user reports success and never asks the kernel.
    let mut buffer = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: a zeroed `msghdr` is valid, and ours points only to memory that outlives the call.
    // The kernel writes whole control messages, and that of an error begins with its errno.
    let (errno, to) = unsafe {
        SockAddr::try_init(|name, name_len| {
            let mut header: libc::msghdr = mem::zeroed();
            (header.msg_name, header.msg_namelen) = (name.cast(), *name_len);
            (header.msg_iov, header.msg_iovlen) = (&raw mut buffer, 1);
            header.msg_control = control.as_mut_ptr().cast();
            header.msg_controllen = size_of_val(&control) as _;
            if libc::recvmsg(socket.as_raw_fd(), &raw mut header, libc::MSG_ERRQUEUE) < 0 {
                return Err(io::Error::last_os_error());
            }
            *name_len = header.msg_namelen;
            let first = libc::CMSG_FIRSTHDR(&raw const header);
            let kinds = [libc::IP_RECVERR, libc::IPV6_RECVERR];
            let is_error = first.as_ref().is_some_and(|first| kinds.contains(&first.cmsg_type));
            Ok(if is_error { libc::CMSG_DATA(first).cast::<i32>().read_unaligned() } else { 0 })
        })
    }
    .ok()?;
    Some((io::Error::from_raw_os_error(errno), to.as_socket()))
}
