//! An endpoint that carries only frames, so that they never queue behind a transfer.

use std::ops::ControlFlow;

use slab::Slab;

use super::rail::Rail;
use super::record::TAG;
use crate::{CqSource, Desc, Domain, Error, FiAddr, Flags, Iov, Match, Msg, Side};

/// The longest frame, which is one packet on an adapter.
pub(super) const MAX_FRAME: usize = 8192;
/// Frames that find no receive wait as unexpected messages.
const RECEIVES: usize = 16;

/// A connection's number, and the index of one of its channel's routes.
pub(super) type RouteId = (u64, usize);

#[derive(Debug)]
pub(super) enum ControlEvent {
    Received(Vec<u8>),
    Sent(RouteId, Result<(), Error>),
}

#[derive(Debug)]
pub(super) struct ControlEp {
    /// Declared first, so that the endpoint is closed before its buffers are freed.
    pub(super) rail: Rail,
    /// The buffer of each operation, by its context. A send has a route.
    buffers: Slab<(Vec<u8>, Option<RouteId>)>,
    /// The buffers for receives that are not posted.
    spare: Vec<Vec<u8>>,
}

impl ControlEp {
    pub(super) fn construct(domain: &Domain) -> Result<Self, Error> {
        let spare = vec![vec![0; MAX_FRAME]; RECEIVES];
        Ok(Self { rail: Rail::construct(domain, 256)?, buffers: Slab::new(), spare })
    }

    pub(super) fn send(&mut self, to: FiAddr, frame: Vec<u8>, route: RouteId) -> Result<(), Error> {
        let (key, iovs) = self.keep(frame, Some(route));
        let sent = self.rail.ep.send(&iovs, Msg::to(to).tag(TAG), key, Flags::COMPLETION);
        sent.inspect_err(|_| _ = self.buffers.remove(key))
    }

    pub(super) fn poll(&mut self, events: &mut Vec<ControlEvent>) {
        while let Some(buffer) = self.spare.pop() {
            let (key, iovs) = self.keep(buffer, None);
            if self.rail.ep.recv(&iovs, Match::any_tag(), key, Flags::COMPLETION).is_err() {
                self.spare.push(self.buffers.remove(key).0);
                break;
            }
        }
        self.rail.ep.progress();
        self.rail.ep.drain(Side::Both, usize::MAX, |entry| {
            // Only a receive, a send or a broken queue has a completion here.
            let is_ours = entry.flags.intersects(Flags::SEND | Flags::RECV);
            match is_ours.then(|| self.buffers.remove(entry.context)) {
                Some((_, Some(route))) => {
                    events
                        .push(ControlEvent::Sent(route, entry.error.map_or(Ok(()), |it| Err(*it))));
                }
                Some((buffer, None)) => {
                    if entry.tag != TAG && entry.error.is_none() {
                        tracing::warn!("dropped a message from no engine, or from another version");
                    } else if entry.error.is_none() {
                        events.push(ControlEvent::Received(buffer[..entry.len].to_vec()));
                    }
                    self.spare.push(buffer);
                }
                None => {}
            }
            ControlFlow::Continue(())
        });
    }

    fn keep(&mut self, buffer: Vec<u8>, route: Option<RouteId>) -> (usize, [Iov; 1]) {
        let key = self.buffers.insert((buffer, route));
        let buffer = &mut self.buffers[key].0;
        // SAFETY: the bytes are on the heap, and are not touched until their operation has failed to
        // post or has completed, or the endpoint is closed.
        (key, [unsafe { Iov::new(buffer.as_mut_ptr(), buffer.len(), Desc::NEVER_CACHED) }])
    }
}
