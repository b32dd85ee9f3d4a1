//! Sends on a direct endpoint, and the posting code that reads and writes share with them. The
//! `DirectPort` is the endpoint's queue pair, and a *route* is its handle for sending to one peer.

use efa_device::internal::DirectPort;
use efa_device::{Outgoing, PostError, Route, Writer};

use super::RawDirectEp;
use super::hmem::Gather;
use crate::direct::header;
use crate::direct::tx::{Operation, SplitRma};
use crate::internal::Iovs;
use crate::{Error, Fault, FiAddr, Flags, IOV_LIMIT, Iov, Msg};

impl RawDirectEp {
    /// Sends `iovs` as one packet. `flags` may have `COMPLETION`, `INJECT` and `MORE`.
    ///
    /// A reliable send completes once the message is in the peer's memory. If the peer is
    /// [zero-copy](crate::DirectAttr::is_zero_copy), it waits for a posted receive, and fails if
    /// that is too short.
    ///
    /// # Errors
    /// [`Error::Again`], an unknown peer, a tag, over four ranges, or a length that is below the
    /// prefix or above the [limits](Self::limits). [`Error::Unsupported`] if accelerator memory
    /// would have to be copied, and the attributes or its kind rule that out.
    #[inline(always)]
    pub fn send(
        &mut self,
        iovs: &[Iov],
        msg: Msg,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        match *iovs {
            [iov] if self.try_send(iov, msg, context, flags).is_some() => Ok(()),
            // The copy keeps the fast path's range out of memory.
            [iov] => self.send_any(&[iov], msg, context, flags),
            _ => self.send_any(iovs, msg, context, flags),
        }
    }

    #[inline(never)]
    fn send_any(
        &mut self,
        iovs: &[Iov],
        msg: Msg,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        if msg.tag.is_some() {
            return Err(unsupported("a direct endpoint has no tags"));
        }
        let (flags, prefix, data) = (msg.flags | flags, self.state.prefix, immediate(&msg));
        let len = check_iovs(iovs, prefix)? - prefix;
        self.check_len(len, self.limits.max_msg_size, flags)?;
        let is_inject = flags.contains(Flags::INJECT);
        let gather @ Gather { head, tail } = match iovs {
            _ if iovs.may_be_on_gpu() => self.gather(iovs, is_inject)?,
            [only] if len > self.max_copy && !is_inject => Gather {
                head: None,
                tail: only.part(prefix, len).and_then(|message| message.sge()),
            },
            _ => Gather::default(),
        };
        let (header_len, (offset, copied)) = (header::len(&self.caps), gather.copied(prefix, len));
        let fill = |mut to: Writer<'_>| {
            if header_len > 0 {
                header::write(&mut to, data);
            }
            iovs.copy_out(offset, copied, &mut to)
        };
        let kind = Flags::MSG | Flags::SEND;
        self.post(msg.to, context, kind, flags, None, |port, route, token| {
            let packet =
                Outgoing::new(header_len + copied).header_len(header_len).tail(tail).token(token);
            port.send(route, head, packet, data.filter(|_| header_len == 0), fill)
        })
    }

    #[inline]
    pub(super) fn check_len(&self, len: usize, limit: usize, flags: Flags) -> Result<(), Error> {
        let is_inject = flags.contains(Flags::INJECT);
        let limit = if is_inject { limit.min(self.limits.inject_size) } else { limit };
        if len > limit { Err(Error::TooLong { len, limit }) } else { Ok(()) }
    }

    /// Starts an operation of this `kind`. `request` posts its first WQE, with the given token.
    #[inline(always)]
    pub(super) fn post(
        &mut self,
        to: FiAddr,
        context: usize,
        kind: Flags,
        flags: Flags,
        mut split: Option<Box<SplitRma>>,
        request: impl FnOnce(&mut DirectPort, &Route, u64) -> Result<(), PostError>,
    ) -> Result<(), Error> {
        let (port, state) = (&mut self.port, &mut self.state);
        let peer_route = match state.peers.route_to(to) {
            Some(peer_route) => peer_route,
            None => match state.peers.prepare(port, to)? {
                Ok(peer_route) => peer_route,
                Err(error) => {
                    return self.fail_without_route(
                        context,
                        kind | (flags & (Flags::COMPLETION | Flags::QUIET)),
                        error,
                    );
                }
            },
        };
        if let Some(split) = split.as_mut().filter(|split| !split.requests.is_empty()) {
            split.route = Some(port.route_alloc(&peer_route.addr)?);
        }
        let posted = request(port, &peer_route.route, state.tx.posted.vacant_key() as u64);
        if !flags.contains(Flags::MORE) || posted.is_err() {
            port.flush();
        }
        let flags = kind | (flags & (Flags::COMPLETION | Flags::QUIET));
        let operation = Operation { context, flags, peer: peer_route.addr, split };
        match posted {
            Ok(()) if self.caps.finished_once_posted => state.finish(operation, Ok(())),
            Ok(()) => _ = state.tx.posted.insert(operation),
            Err(PostError::Failed(fault)) => state.finish(operation, Err(fault)),
            Err(PostError::QueueFull | PostError::RouteFull) => {
                state.finished_routes.extend(operation.split.and_then(|split| split.route));
                self.wake_waiters();
                return Err(Error::Again);
            }
        }
        self.wake_waiters();
        Ok(())
    }

    /// Fails an operation because the device cannot create a route to its peer.
    #[cold]
    fn fail_without_route(
        &mut self,
        context: usize,
        flags: Flags,
        error: efa_device::Error,
    ) -> Result<(), Error> {
        self.port.flush();
        let result = match error {
            efa_device::Error::Busy => Err(Error::Again),
            efa_device::Error::Unreachable { addr, why } => {
                let error = self.state.peer_error(addr, Fault::UNREACHABLE, Some(why));
                self.state.completions.finish_op(context, flags, Some(error));
                Ok(())
            }
            error => Err(error.into()),
        };
        self.wake_waiters();
        result
    }
}

#[inline]
pub(super) fn immediate(msg: &Msg) -> Option<u32> {
    msg.data.map(|data| data as u32)
}

/// Validates local ranges, and returns their total length, which is at least `prefix`.
#[inline]
pub(super) fn check_iovs(iovs: &[Iov], prefix: usize) -> Result<usize, Error> {
    match iovs.total() {
        _ if iovs.len() > IOV_LIMIT => Err(Error::invalid("an operation takes at most 4 ranges")),
        len if len < prefix => Err(Error::invalid("the buffer is shorter than its 40-byte prefix")),
        len => Ok(len),
    }
}

#[cold]
pub(super) fn unsupported(what: &'static str) -> Error {
    Error::Unsupported(what.into())
}
