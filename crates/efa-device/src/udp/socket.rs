//! A UDP socket that never blocks, with segmentation offload where the system has it.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;

use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use socket2::SockRef;

use super::burst::{Burst, TooLong, Wire};
use crate::os;

/// Asked of the kernel for each direction. It uses the memory only as datagrams wait.
const KERNEL_BUFFER: usize = 4 << 20;
/// The most that one read returns.
pub(super) const MAX_READ: usize = 1 << 16;

#[derive(Debug)]
pub(super) struct Socket {
    pub(super) socket: Arc<UdpSocket>,
    state: UdpSocketState,
    /// Addresses at which, as their hosts have reported, nothing listens.
    pub(super) bounced: Vec<SocketAddr>,
}

impl Socket {
    pub(super) fn construct(ip: IpAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind((ip, 0))?;
        let state = UdpSocketState::new((&socket).into())?;
        // It works without any of these, if more slowly.
        _ = state.set_recv_buffer_size((&socket).into(), KERNEL_BUFFER);
        _ = state.set_send_buffer_size((&socket).into(), KERNEL_BUFFER);
        os::tune_datagrams(&socket, &state);
        Ok(Self { socket: Arc::new(socket), state, bounced: Vec::new() })
    }

    /// Reads one or more datagrams of one sender, if any have come.
    pub(super) fn recv<'a>(
        &mut self,
        buffer: &'a mut [u8],
    ) -> Option<(SocketAddr, impl Iterator<Item = &'a [u8]> + use<'a>)> {
        let mut meta = [RecvMeta::default()];
        match self.state.recv((&*self.socket).into(), &mut [IoSliceMut::new(buffer)], &mut meta) {
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
            // It concerns an earlier send, and counts as an empty datagram.
            Err(_) => _ = self.read_errors(),
        }
        let [RecvMeta { addr, len, stride, .. }] = meta;
        Some((SocketAddr::new(addr.ip(), addr.port()), buffer.get(..len)?.chunks(stride.max(1))))
    }

    /// Empties the queue of errors, and returns whether it had any.
    #[cold]
    fn read_errors(&mut self) -> bool {
        let mut has_any = false;
        while let Some((error, to)) = os::take_datagram_error(&self.socket) {
            has_any = true;
            // That a host or a network is unreachable may pass.
            let closed = to.filter(|_| error.kind() == ErrorKind::ConnectionRefused);
            let closed = closed.map(|to| SocketAddr::new(to.ip(), to.port()));
            self.bounced.extend(closed.filter(|to| !self.bounced.contains(to)));
        }
        has_any
    }

    fn try_send(&self, to: SocketAddr, burst: &Burst<'_>) -> io::Result<()> {
        let stride = burst.stride();
        match burst.contiguous() {
            None => {
                SockRef::from(&*self.socket).send_to_vectored(&burst.slices(), &to.into()).map(drop)
            }
            Some(bytes) if bytes.len() <= stride => self.socket.send_to(bytes, to).map(drop),
            Some(bytes) => {
                bytes.chunks(stride * self.state.max_gso_segments()).try_for_each(|contents| {
                    let (segment_size, ecn, src_ip) = (Some(stride), None, None);
                    let transmit =
                        Transmit { destination: to, ecn, contents, segment_size, src_ip };
                    self.state.try_send((&*self.socket).into(), &transmit)
                })
            }
        }
    }
}

impl Wire for Socket {
    /// What the host does not take counts as lost on the way.
    fn send(&mut self, to: SocketAddr, burst: &Burst<'_>) -> Result<(), TooLong> {
        let mut result = self.try_send(to, burst);
        // A send may fail with the error of an earlier one, to another peer.
        if result.is_err() && self.read_errors() {
            result = self.try_send(to, burst).inspect_err(|_| _ = self.read_errors());
        }
        if result.is_err_and(|error| quinn_udp::is_msg_size_err(&error)) {
            return Err(TooLong);
        }
        Ok(())
    }
}
