//! Runs the protocol on a socket and the real clock, for the application's calls and for the
//! progress thread.

use std::time::Duration;

use super::peer::Flush;
use super::socket::{MAX_READ, Socket};
use super::transport::Transport;
use super::{MILLISECOND, Nanos};
use crate::{Origin, Reader, Sink};

/// The most events that one poll reports, and the most socket reads that it makes.
const POLL_BATCH: usize = 128;
const POLL_READS: usize = 8;
/// The most socket reads in one call of [`Driver::progress`].
const PROGRESS_READS: usize = 64;
/// The longest that closing waits for peers to confirm.
const LINGER: Nanos = 250 * MILLISECOND;

pub(super) fn now() -> Nanos {
    efa_os::host::now().as_nanos() as Nanos
}

#[derive(Debug)]
pub(super) struct Driver {
    pub(super) transport: Transport,
    pub(super) socket: Socket,
    /// The receive buffer, which the first read allocates.
    buffer: Vec<u8>,
    /// When the socket was last read, and whether that found something.
    pub(super) read_at: Nanos,
    is_busy: bool,
}

impl Driver {
    pub(super) fn construct(transport: Transport, socket: Socket) -> Self {
        Self { transport, socket, buffer: Vec::new(), read_at: 0, is_busy: false }
    }

    pub(super) fn poll(&mut self, now: Nanos, sink: &mut impl Sink) {
        let mut budget = POLL_BATCH;
        self.transport.on_poll();
        self.transport.report(sink, &mut budget);
        if budget > 0 {
            let mut take = |from: Origin<'_>, packet: &[u8]| {
                budget.checked_sub(1).inspect(|&left| budget = left).is_some_and(|_| {
                    sink.received(from, Reader::from(packet));
                    true
                })
            };
            // After an idle period a message is likely to be alone, and its latency matters.
            let now = self.read(now, POLL_READS, self.is_busy, &mut take);
            self.service(now, Flush::Deferrable);
            self.transport.report(sink, &mut budget);
        } else {
            self.flush(now);
        }
    }

    pub(super) fn flush(&mut self, now: Nanos) {
        self.transport.transmit(now, Flush::Deferrable, &mut self.socket);
    }

    /// Does the work of a poll, but leaves the events in the backlog for a later one.
    pub(super) fn progress(&mut self, now: Nanos, flush: Flush) {
        let now = self.read(now, PROGRESS_READS, true, &mut |_, _| false);
        self.service(now, flush);
    }

    /// Runs the timers, sends what is due, and handles ICMP errors.
    pub(super) fn service(&mut self, now: Nanos, flush: Flush) {
        self.transport.expire(now, flush);
        self.transport.transmit(now, flush, &mut self.socket);
        self.socket
            .closed_ports
            .drain(..)
            .for_each(|socket| self.transport.on_port_unreachable(socket));
    }

    /// Reads the socket at most `reads` times, and returns the time. Unless it `drains` the socket,
    /// it reads again only for datagrams that were announced.
    #[inline]
    fn read(
        &mut self,
        mut now: Nanos,
        reads: usize,
        drains: bool,
        take: &mut impl FnMut(Origin<'_>, &[u8]) -> bool,
    ) -> Nanos {
        self.buffer.resize(MAX_READ, 0);
        for read in 0..reads {
            let datagrams = self.socket.recv(&mut self.buffer);
            self.is_busy = datagrams.is_some();
            let Some((from, datagrams)) = datagrams else { break };
            now = if read == 0 { now } else { self::now() };
            let received = self.transport.receive(now, (from, datagrams), take);
            if received.needs_ack {
                self.transport.transmit(now, Flush::Deferrable, &mut self.socket);
            }
            if !drains && !received.has_more {
                break;
            }
        }
        self.read_at = now;
        now
    }

    /// Tells the peers that the endpoint is closing, and which of their packets it has received.
    pub(super) fn disconnect(&mut self) {
        let start = now();
        self.service(start, Flush::Immediate);
        self.transport.begin_close(start);
        self.service(start, Flush::Immediate);
        while !self.transport.is_closed() && now() < start + LINGER {
            let until = self.transport.due().min(start + LINGER);
            let left = Duration::from_nanos(until.saturating_sub(now()));
            efa_os::wait::wait_datagram(&self.socket.socket, None, left);
            self.progress(now(), Flush::Immediate);
        }
    }
}
