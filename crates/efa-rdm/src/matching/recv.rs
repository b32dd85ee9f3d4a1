//! A receive, as the caller posted it.

use efa_core::internal::{Completions, IovList, Iovs};
use efa_core::{CqEntry, Error, FiAddr, Flags, Iov};
use slab::Slab;

use super::multi_recv::MultiRecvId;
use crate::matching::Envelope;
use crate::work_request::kind_flag;

/// A receive with its ranges in `B`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Recv<B = IovList> {
    pub(crate) iovs: B,
    pub(crate) context: usize,
    reported: Reported,
    /// The multi-receive buffer that this receive is a part of.
    pub(crate) multi: Option<MultiRecvId>,
}

/// Which outcomes of a receive are reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reported {
    All,
    Failure,
    /// The message is being discarded.
    Nothing,
}

/// The buffer of a posted receive. It is kept small, since matching moves it twice.
#[derive(Clone, Copy, Debug)]
pub(crate) enum PostedIovs {
    One([Iov; 1]),
    /// An index into the receive queue's `iov_lists`.
    Many(usize),
    /// The receive is a multi-receive, whose `MultiRecv` has the buffer.
    Multi,
}

impl Recv {
    pub(crate) const DISCARD: Self =
        Self { iovs: IovList::new_const(), context: 0, reported: Reported::Nothing, multi: None };
}

impl<B> Recv<B> {
    #[inline]
    pub(crate) fn new(iovs: B, context: usize, flags: Flags) -> Self {
        let reported =
            if flags.contains(Flags::COMPLETION) { Reported::All } else { Reported::Failure };
        Self { iovs, context, reported, multi: None }
    }

    #[inline]
    pub(crate) fn with<C>(&self, iovs: C) -> Recv<C> {
        Recv { iovs, context: self.context, reported: self.reported, multi: self.multi }
    }
}

impl Recv<PostedIovs> {
    /// Returns the receive if its buffer is one range.
    #[inline(always)]
    pub(crate) fn single(&self) -> Option<Recv<[Iov; 1]>> {
        match self.iovs {
            PostedIovs::One(only) => Some(self.with(only)),
            PostedIovs::Many(_) | PostedIovs::Multi => None,
        }
    }

    pub(crate) fn take_iovs(self, lists: &mut Slab<IovList>) -> Recv {
        self.with(match self.iovs {
            PostedIovs::One(only) => IovList::from_slice(&only),
            PostedIovs::Many(list) => lists.remove(list),
            PostedIovs::Multi => IovList::new(),
        })
    }
}

impl<B: AsRef<[Iov]>> Recv<B> {
    /// Writes the completion for `message`, if the caller asked for one or `flags` has `MULTI_RECV`.
    #[inline(always)]
    pub(crate) fn complete(&self, message: Envelope, flags: Flags, to: &mut Completions) {
        let room = self.iovs.as_ref().total();
        if message.len > room {
            self.fail(message, flags, room, Error::Truncated { overflow: message.len - room }, to);
        } else {
            to.finish_rx(
                self.entry(message, flags),
                self.reported == Reported::All || !flags.is_empty(),
            );
        }
    }

    /// Writes an error completion after `len` bytes.
    #[inline]
    pub(crate) fn fail(
        &self,
        message: Envelope,
        flags: Flags,
        len: usize,
        error: Error,
        to: &mut Completions,
    ) {
        to.finish_rx(CqEntry { len, ..self.entry(message, flags) }.failed(error), true);
    }

    pub(crate) fn is_discard(&self) -> bool {
        self.reported == Reported::Nothing
    }

    #[inline]
    fn entry(&self, message: Envelope, flags: Flags) -> CqEntry {
        let entry = message.entry(self.context);
        let buf = self.iovs.as_ref().first().map_or(0, Iov::addr);
        CqEntry { buf, flags: entry.flags | flags, ..entry }
    }
}

impl Envelope {
    #[inline]
    pub(crate) fn entry(&self, context: usize) -> CqEntry {
        let data_flag = if self.data.is_some() { Flags::REMOTE_CQ_DATA } else { Flags::empty() };
        CqEntry {
            len: self.len,
            data: self.data.unwrap_or(0),
            tag: self.tag.unwrap_or(0),
            source: self.source.unwrap_or(FiAddr::UNKNOWN),
            ..CqEntry::new(context, Flags::RECV | kind_flag(self.tag) | data_flag)
        }
    }
}
