//! The protocol on its socket and the real clock. The owner and the keeper take turns with it.

use std::time::Duration;

use super::peer::Haste;
use super::socket::{MAX_READ, Socket};
use super::transport::Transport;
use super::{MILLISECOND, Nanos};
use crate::{Origin, Reader, Sink};

/// The most that one poll reports, and how often it reads the socket.
const POLL_BATCH: usize = 128;
const POLL_READS: usize = 8;
/// How often the socket is read in one turn without a sink.
const TEND_READS: usize = 64;
/// The longest that closing waits for peers to confirm.
const FAREWELL: Nanos = 250 * MILLISECOND;

pub(super) fn now() -> Nanos {
    efa_os::host::now().as_nanos() as Nanos
}

#[derive(Debug)]
pub(super) struct Driver {
    pub(super) transport: Transport,
    pub(super) socket: Socket,
    /// Empty until the first read.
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
        self.transport.note_poll();
        self.transport.report(sink, &mut budget);
        if budget > 0 {
            let mut take = |from: Origin<'_>, packet: &[u8]| {
                budget.checked_sub(1).inspect(|&left| budget = left).is_some_and(|_| {
                    sink.received(from, Reader::from(packet));
                    true
                })
            };
            // After a quiet spell a datagram is likely to be alone, and to be waited for.
            let reads = if self.is_busy { POLL_READS } else { 1 };
            let now = self.read(now, reads, &mut take);
            self.serve(now, Haste::MayWait);
            self.transport.report(sink, &mut budget);
        } else {
            self.flush(now);
        }
    }

    pub(super) fn flush(&mut self, now: Nanos) {
        self.transport.transmit(now, Haste::MayWait, &mut self.socket);
    }

    /// All that a poll does, except that what happens is kept for a later one.
    pub(super) fn tend(&mut self, now: Nanos, haste: Haste) {
        let now = self.read(now, TEND_READS, &mut |_, _| false);
        self.serve(now, haste);
    }

    pub(super) fn serve(&mut self, now: Nanos, haste: Haste) {
        self.transport.expire(now, haste);
        self.transport.transmit(now, haste, &mut self.socket);
        self.socket.bounced.drain(..).for_each(|socket| self.transport.on_bounce(socket));
    }

    /// Reads the socket at most `reads` times, and returns the time.
    #[inline]
    fn read(
        &mut self,
        mut now: Nanos,
        reads: usize,
        take: &mut impl FnMut(Origin<'_>, &[u8]) -> bool,
    ) -> Nanos {
        self.buffer.resize(MAX_READ, 0);
        for read in 0..reads {
            let datagrams = self.socket.recv(&mut self.buffer);
            self.is_busy = datagrams.is_some();
            let Some((from, datagrams)) = datagrams else { break };
            now = if read == 0 { now } else { self::now() };
            if self.transport.receive(now, (from, datagrams), take) {
                self.transport.transmit(now, Haste::MayWait, &mut self.socket);
            }
        }
        self.read_at = now;
        now
    }

    /// Tells the peers that the endpoint closes, and which of their packets it has taken.
    pub(super) fn say_farewell(&mut self) {
        let start = now();
        self.serve(start, Haste::Now);
        self.transport.leave(start);
        self.serve(start, Haste::Now);
        while !self.transport.has_left() && now() < start + FAREWELL {
            let until = self.transport.due().min(start + FAREWELL);
            let left = Duration::from_nanos(until.saturating_sub(now()));
            efa_os::wait::wait_datagram(&self.socket.socket, None, left);
            self.tend(now(), Haste::Now);
        }
    }
}
