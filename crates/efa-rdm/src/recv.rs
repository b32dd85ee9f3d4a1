//! A receive, as the caller posted it.

use efa_core::internal::{Completions, IovList, Iovs};
use efa_core::{CqEntry, Error, FiAddr, Flags, Iov};
use slab::Slab;

use crate::msg::{Envelope, kind_flag};
use crate::multi_recv::MultiId;

/// A receive with its ranges in `B`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Recv<B = IovList> {
    pub(crate) iovs: B,
    pub(crate) context: usize,
    wants: Wants,
    /// The multi-receive that it is a part of.
    pub(crate) multi: Option<MultiId>,
}

/// Which outcomes of a receive are reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Wants {
    All,
    Failure,
    /// The message is being discarded.
    Nothing,
}

/// The ranges of a receive that waits for a message. Small, since matching moves it twice.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Parked {
    One([Iov; 1]),
    /// An index into the endpoint's lists.
    Many(usize),
    /// It is a multi-receive, which has the range.
    Multi,
}

impl Recv {
    pub(crate) const DISCARD: Self =
        Self { iovs: IovList::new_const(), context: 0, wants: Wants::Nothing, multi: None };
}

impl<B> Recv<B> {
    #[inline(always)]
    pub(crate) fn new(iovs: B, context: usize, flags: Flags) -> Self {
        let wants = if flags.contains(Flags::COMPLETION) { Wants::All } else { Wants::Failure };
        Self { iovs, context, wants, multi: None }
    }

    #[inline(always)]
    pub(crate) fn with<C>(&self, iovs: C) -> Recv<C> {
        Recv { iovs, context: self.context, wants: self.wants, multi: self.multi }
    }
}

impl Recv<Parked> {
    /// It, if it has one range.
    #[inline(always)]
    pub(crate) fn single(&self) -> Option<Recv<[Iov; 1]>> {
        match self.iovs {
            Parked::One(only) => Some(self.with(only)),
            Parked::Many(_) | Parked::Multi => None,
        }
    }

    pub(crate) fn unpark(self, lists: &mut Slab<IovList>) -> Recv {
        self.with(match self.iovs {
            Parked::One(only) => IovList::from_slice(&only),
            Parked::Many(list) => lists.remove(list),
            Parked::Multi => IovList::new(),
        })
    }
}

impl<B: AsRef<[Iov]>> Recv<B> {
    /// Reports, if that is wanted, that all of `message` has come. With `MULTI_RECV` in `flags` it
    /// is always wanted.
    #[inline(always)]
    pub(crate) fn complete(&self, message: Envelope, flags: Flags, to: &mut Completions) {
        let room = self.iovs.as_ref().total();
        if message.len > room {
            self.fail(message, flags, room, Error::Truncated { overflow: message.len - room }, to);
        } else {
            to.finish_rx(self.entry(message, flags), self.wants == Wants::All || !flags.is_empty());
        }
    }

    /// Reports a failure after `len` bytes.
    #[inline(always)]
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
        self.wants == Wants::Nothing
    }

    #[inline(always)]
    fn entry(&self, message: Envelope, flags: Flags) -> CqEntry {
        let entry = message.entry(self.context);
        let buf = self.iovs.as_ref().first().map_or(0, Iov::addr);
        CqEntry { buf, flags: entry.flags | flags, ..entry }
    }
}

impl Envelope {
    #[inline(always)]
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
