//! A UDP socket that never blocks, with segmentation offload where the system has it.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;

use efa_os::udp::{take_datagram_error, tune_datagrams};
use quinn_udp::{Transmit, UdpSocketState};
use socket2::SockRef;

use super::burst::{Burst, TooLong, Wire};

/// The socket buffer size in each direction. The kernel uses the memory only as datagrams queue.
const KERNEL_BUFFER: usize = 4 << 20;
/// The most that one read returns.
pub(super) const MAX_READ: usize = 1 << 16;

#[derive(Debug)]
pub(super) struct Socket {
    pub(super) socket: Arc<UdpSocket>,
    /// `None` if the system refuses one of quinn-udp's options, as Wine does.
    offload: Option<UdpSocketState>,
    /// The destinations for which an ICMP port-unreachable error has arrived.
    pub(super) closed_ports: Vec<SocketAddr>,
}

impl Socket {
    pub(super) fn construct(ip: IpAddr) -> io::Result<Self> {
        let mut socket = UdpSocket::bind((ip, 0))?;
        let offload = UdpSocketState::new((&socket).into());
        match &offload {
            Ok(state) => tune_datagrams(&socket, state),
            Err(error) => {
                tracing::info!("udp moves one datagram at a time: {error}");
                // The first socket may be half configured, with GRO enabled.
                socket = UdpSocket::bind((ip, 0))?;
                socket.set_nonblocking(true)?;
            }
        }
        // Failing to enlarge the buffers only costs speed.
        _ = SockRef::from(&socket).set_recv_buffer_size(KERNEL_BUFFER);
        _ = SockRef::from(&socket).set_send_buffer_size(KERNEL_BUFFER);
        Ok(Self { socket: Arc::new(socket), offload: offload.ok(), closed_ports: Vec::new() })
    }

    /// Reads one or more datagrams of one sender, if any have come.
    #[inline]
    pub(super) fn recv<'a>(&mut self, buffer: &'a mut [u8]) -> Option<(SocketAddr, &'a [u8])> {
        match self.socket.recv_from(buffer) {
            Ok((len, from)) => Some((SocketAddr::new(from.ip(), from.port()), buffer.get(..len)?)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            // The error belongs to an earlier send. It is reported as an empty datagram.
            Err(_) => {
                self.read_errors();
                Some((([0; 4], 0).into(), &[]))
            }
        }
    }

    /// Reads a bounded number of entries from the error queue. Returns whether there were any.
    #[cold]
    fn read_errors(&mut self) -> bool {
        let mut has_any = false;
        for (error, to) in std::iter::from_fn(|| take_datagram_error(&self.socket)).take(256) {
            has_any = true;
            // An unreachable host or network may be temporary, so only a closed port counts.
            let closed = to.filter(|_| error.kind() == ErrorKind::ConnectionRefused);
            let closed = closed.map(|to| SocketAddr::new(to.ip(), to.port()));
            self.closed_ports.extend(closed.filter(|to| !self.closed_ports.contains(to)));
        }
        has_any
    }

    fn try_send(&self, to: SocketAddr, burst: &Burst<'_>) -> io::Result<()> {
        let stride = burst.stride();
        match burst.contiguous() {
            None => {
                SockRef::from(&*self.socket).send_to_vectored(&burst.slices(), &to.into()).map(drop)
            }
            Some(bytes)
                if let Some(offload) = self.offload.as_ref().filter(|_| bytes.len() > stride) =>
            {
                bytes.chunks(stride * offload.max_gso_segments()).try_for_each(|contents| {
                    let (segment_size, ecn, src_ip) = (Some(stride), None, None);
                    let transmit =
                        Transmit { destination: to, ecn, contents, segment_size, src_ip };
                    offload.try_send((&*self.socket).into(), &transmit)
                })
            }
            Some(bytes) => {
                bytes.chunks(stride).try_for_each(|one| self.socket.send_to(one, to).map(drop))
            }
        }
    }
}

impl Wire for Socket {
    /// A datagram that the host does not accept counts as lost in the network.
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
