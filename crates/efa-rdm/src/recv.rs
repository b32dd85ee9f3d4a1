//! A receive, as the caller posted it.

use efa_core::{Completions, CqEntry, Error, FiAddr, Flags, Iov, IovList, Iovs};
use slab::Slab;

use crate::msg::{Envelope, kind_flag};

/// A receive with its ranges in `B`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Recv<B = IovList> {
    pub(crate) iovs: B,
    pub(crate) context: usize,
    wants: Wants,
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
}

impl Recv {
    pub(crate) const DISCARD: Self =
        Self { iovs: IovList::new_const(), context: 0, wants: Wants::Nothing };
}

impl<B> Recv<B> {
    #[inline(always)]
    pub(crate) fn new(iovs: B, context: usize, flags: Flags) -> Self {
        let wants = if flags.contains(Flags::COMPLETION) { Wants::All } else { Wants::Failure };
        Self { iovs, context, wants }
    }

    #[inline(always)]
    pub(crate) fn with<C>(&self, iovs: C) -> Recv<C> {
        Recv { iovs, context: self.context, wants: self.wants }
    }
}

impl Recv<Parked> {
    /// It, if it has one range.
    #[inline(always)]
    pub(crate) fn single(&self) -> Option<Recv<[Iov; 1]>> {
        match self.iovs {
            Parked::One(only) => Some(self.with(only)),
            Parked::Many(_) => None,
        }
    }

    pub(crate) fn unpark(self, lists: &mut Slab<IovList>) -> Recv {
        self.with(match self.iovs {
            Parked::One(only) => IovList::from_slice(&only),
            Parked::Many(list) => lists.remove(list),
        })
    }
}

impl<B: AsRef<[Iov]>> Recv<B> {
    /// Reports, if that is wanted, that all of `message` has come.
    #[inline(always)]
    pub(crate) fn complete(&self, message: Envelope, to: &mut Completions) {
        let room = self.iovs.as_ref().total();
        if message.len > room {
            self.fail(message, room, Error::Truncated { overflow: message.len - room }, to);
        } else if self.wants == Wants::All {
            to.push_rx(self.entry(message));
        }
    }

    /// Reports a failure after `len` bytes.
    #[inline(always)]
    pub(crate) fn fail(&self, message: Envelope, len: usize, error: Error, to: &mut Completions) {
        if self.wants != Wants::Nothing {
            to.push_rx(CqEntry { len, ..self.entry(message) }.failed(error));
        }
    }

    #[inline(always)]
    fn entry(&self, message: Envelope) -> CqEntry {
        CqEntry {
            buf: self.iovs.as_ref().first().map_or(0, Iov::addr),
            ..message.entry(self.context)
        }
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
