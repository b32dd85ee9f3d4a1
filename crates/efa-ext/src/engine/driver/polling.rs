//! Handling the frames, completions and immediates of the endpoints.

use std::ops::ControlFlow;

use efa_rdm::internal::RailEp;

use super::Driver;
use crate::engine::control_ep::ControlEvent;
use crate::engine::landings::ID_BITS;
use crate::engine::record::{Frame, FrameKind};
use crate::{CqSource, Flags, RailAddr, Side};

impl Driver {
    /// Returns whether anything has happened.
    pub(super) fn poll(&mut self) -> bool {
        let mut events = Vec::new();
        self.cx.control.iter_mut().for_each(|ep| ep.poll(&mut events));
        let has_events = !events.is_empty();
        for event in events {
            match event {
                ControlEvent::Received(frame) => _ = self.on_frame(&frame),
                ControlEvent::Sent((number, route), result) => {
                    self.with_connection(number, |it, _| it.channel.on_sent(route, result));
                }
            }
        }
        (0..self.cx.rails.len())
            .fold(has_events, |has_events, rail| self.poll_rail(rail) | has_events)
    }

    /// Returns `None` for a frame that is malformed, or of a connection that has gone.
    fn on_frame(&mut self, bytes: &[u8]) -> Option<()> {
        let (frame, payload) = postcard::take_from_bytes::<Frame>(bytes).ok()?;
        let number = match frame.kind {
            _ if frame.from == 0 => return None,
            FrameKind::Hello => self.accept(&RailAddr::from_bytes(payload).ok()?, frame.from)?,
            _ => frame.to,
        };
        self.with_connection(number, |connection, cx| connection.on_frame(&frame, payload, cx))
    }

    /// Returns the connection for a `Hello`. One with a higher number replaces the present one.
    fn accept(&mut self, addr: &RailAddr, theirs: u64) -> Option<u64> {
        let peer = self.cx.shared.connect(addr).ok()?;
        let number = peer.number;
        self.add_connection(peer);
        let known = self.connections.get(&number)?.channel.theirs;
        if known == 0 || known >= theirs {
            return Some(number);
        }
        self.with_connection(number, |connection, cx| connection.end_as_replaced(cx));
        self.accept(addr, theirs)
    }

    fn poll_rail(&mut self, index: usize) -> bool {
        let Some(rail) = &mut self.cx.rails[index] else { return false };
        let (batches, mut finished, mut emulated) = (&mut self.cx.batches, Vec::new(), Vec::new());
        let mut has_entries = false;
        rail.ep.progress();
        rail.ep.drain(Side::Both, usize::MAX, |entry| {
            has_entries = true;
            if entry.flags.intersects(Flags::READ | Flags::WRITE) {
                let batch = &mut batches[entry.context];
                batch.error = batch.error.take().or(entry.error.map(|error| *error));
                batch.completions -= 1;
                finished.extend((batch.completions == 0).then(|| batches.remove(entry.context)));
            } else if entry.error.is_none() && entry.flags.contains(Flags::REMOTE_WRITE) {
                emulated.push(entry.data as u32);
            }
            ControlFlow::Continue(())
        });
        let mut immediates = std::mem::take(&mut self.immediates);
        rail.ep.take_immediates(&mut immediates);
        immediates.extend(emulated);

        for run in immediates.chunk_by(u32::eq) {
            if let Some(&number) = self.slots.get(&((run[0] >> ID_BITS) as u16)) {
                self.with_connection(number, |it, cx| it.on_pieces(run[0], run.len() as u64, cx));
            }
        }
        for batch in finished {
            self.with_connection(batch.connection, |connection, cx| connection.on_batch(batch, cx));
        }
        has_entries |= !immediates.is_empty();
        immediates.clear();
        self.immediates = immediates;
        has_entries
    }
}
