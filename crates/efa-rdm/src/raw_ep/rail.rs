//! What a rail group asks of its endpoints.

use std::time::Duration;

use efa_core::{Addr, Error, FiAddr, Flags, Iov, Msg, RmaIov, Segment};

use crate::engine::Engine;
use crate::peer::State;
use crate::proto::rail;
use crate::recovery::resync;
use crate::{RawEp, fast_path};

/// How long the delivery of a notice is waited for. A peer that has stopped costs this once.
const NOTICE_TIMEOUT: Duration = Duration::from_millis(100);

/// What [`RailEp::post_pieces`] has done.
#[derive(Debug, Default)]
pub struct Posted {
    /// How many pieces were posted. The rest found no room, or met `error`.
    pub pieces: usize,
    /// Their bytes.
    pub bytes: usize,
    /// How many completions will follow.
    pub completions: usize,
    /// Whether the adapter itself moves them, so that none can land after its completion.
    pub is_native: bool,
    /// Why the next piece cannot be posted.
    pub error: Option<Error>,
}

/// The operations of an endpoint that is a rail of a group.
pub trait RailEp {
    /// Makes an unused endpoint take [`Notice`](crate::internal::Notice)s.
    fn become_rail(&mut self);

    /// Stops reporting the writes with `immediate` that peers start before they hear of this reset.
    fn reset_immediate(&mut self, immediate: u64, serial: u64);

    /// Drops the writes and the unmatched messages of `peer` until [`insert_peer`](Self::insert_peer),
    /// and cancels the receives that name it.
    fn remove_peer(&mut self, peer: Addr, serial: u64);

    /// Undoes [`remove_peer`](Self::remove_peer), and returns whether a notice was sent to `peer`.
    fn insert_peer(&mut self, peer: Addr) -> bool;

    /// Waits until the notices are in their peers' receive queues. The peers need not poll for that.
    fn deliver_notices(&mut self);

    /// Returns how many messages, writes and reads of peers this endpoint has handled.
    fn arrivals(&self) -> u64;

    /// Returns whether `peer` is known to have removed this endpoint.
    ///
    /// # Errors
    /// `peer` is not in the address vector.
    fn is_removed_by(&mut self, peer: FiAddr) -> Result<bool, Error>;

    /// Posts reads or writes of the first of `pieces`, which are within both `ranges`. Each is delivery
    /// complete, and each write has the immediate, if there is one. `context` may complete
    /// once for several pieces, and RNR may fail it.
    fn post_pieces(
        &mut self,
        how: (Flags, Option<u32>),
        ranges: (Iov, RmaIov),
        pieces: &[Segment],
        to: (FiAddr, usize),
    ) -> Posted;

    /// Makes the next poll find the new connections on this host, unless `peer` has been heard from.
    fn find_new_peers(&mut self, peer: Option<FiAddr>);

    /// Sets whether later reads and writes on this host avoid system calls. In packets, each side
    /// copies at the same time, which is faster for many bytes but needs a peer that polls.
    fn avoid_kernel_copies(&mut self, avoids: bool);

    /// Swaps `spare` with the immediates of the RDMA writes that have landed since the last call.
    /// From the first call on, those get no completions.
    fn take_immediates(&mut self, spare: &mut Vec<u32>);

    /// Fails every operation with `peer`, as soon as the device has done with its memory.
    fn abort(&mut self, peer: FiAddr, error: Error);

    /// Returns the device's clock.
    fn now(&self) -> Duration;

    /// Returns whether closing still has to deliver: not in a forked child, and not a second time.
    fn may_linger(&self) -> bool;
}

impl RailEp for RawEp {
    fn become_rail(&mut self) {
        rail::enable(&mut self.engine.ep);
    }

    fn reset_immediate(&mut self, immediate: u64, serial: u64) {
        self.transmit_after(|engine| rail::reset_immediate(&mut engine.ep, immediate, serial));
    }

    fn remove_peer(&mut self, peer: Addr, serial: u64) {
        self.transmit_after(|Engine { ep, rx, .. }| rail::remove_peer(rx, ep, peer, serial));
    }

    fn insert_peer(&mut self, peer: Addr) -> bool {
        self.transmit_after(|engine| rail::insert_peer(&mut engine.ep, peer))
    }

    fn deliver_notices(&mut self) {
        let delivered = self.wait_for(NOTICE_TIMEOUT, |raw| {
            raw.progress();
            rail::undelivered_notices(&raw.engine.tx, &raw.engine.ep).next().is_none().then_some(())
        });
        if delivered.is_err() {
            rail::mark_late(&self.engine.tx, &mut self.engine.ep);
        }
    }

    fn arrivals(&self) -> u64 {
        self.engine.ep.traffic.received.total().operations
    }

    fn is_removed_by(&mut self, peer: FiAddr) -> Result<bool, Error> {
        let id = self.engine.ep.resolve(peer)?;
        let is_removed = rail::is_removed_by(&mut self.engine.ep, id);
        if is_removed {
            self.engine.transmit(&mut self.port);
        }
        Ok(is_removed)
    }

    fn post_pieces(
        &mut self,
        (kind, immediate): (Flags, Option<u32>),
        (local, remote): (Iov, RmaIov),
        pieces: &[Segment],
        (to, context): (FiAddr, usize),
    ) -> Posted {
        let (how, ranges) = ((kind | Flags::RMA, immediate), (local, remote));
        let batch = fast_path::try_batch(
            &mut self.engine,
            &mut self.port,
            how,
            ranges,
            pieces,
            (to, context),
        );
        let mut posted = Posted::default();
        if let Some((pieces, bytes)) = batch {
            posted = Posted { pieces, bytes, completions: 1, is_native: true, error: None };
        }
        // Delivery complete is free for native RDMA writes.
        let flags = Flags::COMPLETION | Flags::MORE | Flags::DELIVERY_COMPLETE;
        for piece in pieces.iter().take_while(|_| batch.is_none()) {
            let here = [local.part(piece.local, piece.len).expect("the pieces are in bounds")];
            let addr = remote.addr.wrapping_add(piece.remote as u64);
            let there = [RmaIov { addr, len: piece.len as u64, ..remote }];
            let mut msg = Msg::to(to);
            msg.data = immediate.map(u64::from);
            let result = match kind == Flags::READ {
                true => self.read(&here, &there, msg, context, flags),
                false => self.write(&here, &there, msg, context, flags),
            };
            if let Err(error) = result {
                posted.error = Some(error).filter(|error| !matches!(error, Error::Again));
                break;
            }
            (posted.pieces, posted.completions) = (posted.pieces + 1, posted.completions + 1);
            posted.bytes += piece.len;
        }
        self.flush();
        posted
    }

    fn find_new_peers(&mut self, peer: Option<FiAddr>) {
        let peers = &self.engine.ep.peers;
        let known = peer.and_then(|peer| peers.cached(peer));
        if !known.is_some_and(|id| matches!(peers[id].state, State::Connected)) {
            self.port.check_peers();
        }
    }

    fn avoid_kernel_copies(&mut self, avoids: bool) {
        self.engine.ep.avoids_kernel_copies = avoids;
    }

    fn take_immediates(&mut self, spare: &mut Vec<u32>) {
        self.engine.ep.collects_immediates = true;
        std::mem::swap(&mut self.engine.ep.immediates, spare);
    }

    fn abort(&mut self, peer: FiAddr, error: Error) {
        if let Ok(id) = self.engine.ep.resolve(peer) {
            self.transmit_after(|engine| resync::on_unreachable(engine, id, error));
        }
    }

    fn now(&self) -> Duration {
        self.port.now()
    }

    fn may_linger(&self) -> bool {
        !self.has_lingered && !self.port.is_inherited()
    }
}
