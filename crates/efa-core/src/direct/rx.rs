//! The receive side of a direct endpoint: posted receives and unexpected messages.

use std::collections::VecDeque;

use efa_device::Reader;

use super::peers::Sender;
use crate::internal::{IovList, Iovs};
use crate::{CqEntry, Error, FiAddr, Flags};

/// With this many unexpected messages queued, receiving on the device is paused.
pub(super) const HIGH_WATER: usize = 256;

/// The receives that a poll fills by copying, and unexpected messages. At most one of those two
/// queues has entries. A receive whose own buffers are on an adapter is in neither.
#[derive(Debug, Default)]
pub(super) struct RxQueue {
    pub(super) receives: VecDeque<Receive>,
    pub(super) unexpected: VecDeque<Unexpected>,
    /// How many staged receives are on an adapter. Each of `receives` has one, and each receive
    /// that was cancelled leaves a spare.
    pub(super) staged: usize,
    /// The receives for which an adapter's receive queue had no room.
    pub(super) backlog: VecDeque<Receive>,
}

#[derive(Clone, Debug)]
pub(super) struct Receive {
    pub(super) iovs: IovList,
    pub(super) context: usize,
    pub(super) is_signaled: bool,
}

#[derive(Debug)]
pub(super) enum Unexpected {
    Message {
        sender: Sender,
        data: Option<u32>,
        bytes: Vec<u8>,
    },
    /// The completion of a write with remote CQ data, which still needs a receive's context.
    Write(CqEntry),
}

impl Receive {
    #[inline]
    pub(super) fn entry(&self) -> CqEntry {
        CqEntry::new(self.context, Flags::MSG | Flags::RECV)
    }

    /// Copies `message` into the buffer after `prefix` bytes, and returns the completion.
    #[inline]
    pub(super) fn fill(
        &self,
        prefix: usize,
        message: Reader<'_>,
        data: Option<u32>,
        source: FiAddr,
    ) -> CqEntry {
        let (needed, room) = (prefix + message.len(), self.iovs.total());
        if self.iovs.copy_in(prefix, message).is_err() {
            return self.entry().failed(Error::Copy);
        }
        let buf = self.iovs.first().map_or(0, |iov| iov.addr());
        let mut entry = CqEntry { len: needed.min(room), buf, source, ..self.entry() };
        entry.flags.set(Flags::REMOTE_CQ_DATA, data.is_some());
        entry.data = data.unwrap_or(0).into();
        if needed > room {
            entry.failed(Error::Truncated { overflow: needed - room })
        } else {
            entry
        }
    }
}
