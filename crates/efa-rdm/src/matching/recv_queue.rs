//! The receive queue: posted receives and unexpected messages, tagged and untagged.

use efa_core::internal::{Completions, IovList, Iovs};
use efa_core::{CqEntry, Error, Flags, Iov, Match};
use slab::Slab;

use super::matcher::Matcher;
use super::multi_recv::{MultiRecv, MultiRecvId};
use crate::base_ep::BaseEp;
use crate::matching::{Envelope, Label, Pattern, PostedIovs, Recv};
use crate::peer::PeerId;
use crate::pool::Id;
use crate::rx::Rxe;

/// The completion flag of each matcher's messages.
const KINDS: [Flags; 2] = [Flags::MSG, Flags::TAGGED];

/// The receives that no message has matched, and the messages that no receive has matched.
#[derive(Debug)]
pub(crate) struct RecvQueue {
    /// The untagged matcher, then the tagged one.
    matchers: [Matcher<Recv<PostedIovs>, Id<Rxe>>; 2],
    /// How many receives may be posted.
    size: usize,
    /// The buffers of posted receives that have several.
    iov_lists: Slab<IovList>,
    multi_recvs: Slab<MultiRecv>,
    /// `FI_OPT_MIN_MULTI_RECV`.
    pub(crate) min_multi_recv: usize,
}

impl Pattern {
    #[inline]
    pub(crate) fn new(wanted: Match, source: Option<PeerId>) -> Self {
        Self { tag: wanted.tag.unwrap_or(0), ignore: wanted.ignore, source: source.map(|id| id.0) }
    }

    /// Looks up the source that `wanted` names, if it names one.
    #[inline]
    pub(crate) fn resolve(ep: &mut BaseEp, wanted: Match) -> Result<Self, Error> {
        Ok(Self::new(wanted, wanted.from.map(|peer| ep.resolve(peer)).transpose()?))
    }
}

impl RecvQueue {
    pub(crate) fn construct(size: usize) -> Self {
        let (matchers, iov_lists, multi_recvs) = Default::default();
        Self { matchers, size, iov_lists, multi_recvs, min_multi_recv: crate::MIN_MULTI_RECV }
    }

    /// Returns the tagged matcher if there is a `tag`, and otherwise the untagged one.
    #[inline]
    pub(crate) fn matcher(&mut self, tag: Option<u64>) -> &mut Matcher<Recv<PostedIovs>, Id<Rxe>> {
        &mut self.matchers[usize::from(tag.is_some())]
    }

    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.posted() < self.size
    }

    #[inline]
    pub(crate) fn posted(&self) -> usize {
        self.matchers[0].posted() + self.matchers[1].posted()
    }

    pub(crate) fn unexpected(&self) -> usize {
        self.matchers[0].unexpected() + self.matchers[1].unexpected()
    }

    /// Adds a receive that no unexpected message matches.
    pub(crate) fn post(&mut self, tag: Option<u64>, pattern: Pattern, recv: Recv<&[Iov]>) {
        let iovs = match *recv.iovs {
            [only] => PostedIovs::One([only]),
            _ => PostedIovs::Many(self.iov_lists.insert(recv.iovs.into())),
        };
        self.matcher(tag).add_posted(pattern, recv.with(iovs));
    }

    /// Creates the state of a multi-receive, and returns its entry for the matcher.
    pub(crate) fn add_multi_recv(&mut self, iov: Iov, mut recv: Recv<&[Iov]>) -> Recv<PostedIovs> {
        recv.multi = Some(MultiRecvId::new(self.multi_recvs.insert(MultiRecv::construct(iov))));
        recv.with(PostedIovs::Multi)
    }

    /// Returns the part of a multi-receive that takes `len` bytes, and whether that fills it.
    pub(crate) fn consume_multi_recv(
        &mut self,
        recv: &Recv<PostedIovs>,
        len: usize,
    ) -> (Recv, bool) {
        let multi = &mut self.multi_recvs[recv.multi.expect("it is a multi-receive").index()];
        (recv.with(multi.consume(len, self.min_multi_recv)), multi.is_full())
    }

    /// Takes the receive, or the part of a multi-receive, for an arriving message of `len` bytes.
    pub(crate) fn match_message(
        &mut self,
        tag: Option<u64>,
        label: Label,
        len: usize,
    ) -> Option<Recv> {
        let mut part = None;
        let taken = self.matchers[usize::from(tag.is_some())].take_posted_if(label, |recv| {
            let Some(id) = recv.multi else { return Some(*recv) };
            let multi = &mut self.multi_recvs[id.index()];
            part = Some(recv.with(multi.consume(len, self.min_multi_recv)));
            multi.is_full().then_some(*recv)
        });
        part.or_else(|| Some(taken?.take_iovs(&mut self.iov_lists)))
    }

    /// Takes the unexpected messages that `select` picks, by looking at all of them.
    pub(crate) fn take_unexpected_if(&mut self, select: impl Fn(Id<Rxe>) -> bool) -> Vec<Id<Rxe>> {
        self.matchers.iter_mut().flat_map(|matcher| matcher.take_unexpected_if(&select)).collect()
    }

    /// Writes the completion of a matched receive.
    pub(crate) fn complete(
        &mut self,
        recv: &Recv,
        message: Envelope,
        error: Option<Error>,
        to: &mut Completions,
    ) {
        let released = recv.multi.and_then(|id| {
            self.multi_recvs[id.index()].unfinished -= 1;
            self.take_multi_recv_if_done(id)
        });
        let is_last = released.as_ref().is_some_and(|multi| multi.error.is_none());
        let flags = if is_last { Flags::MULTI_RECV } else { Flags::empty() };
        match error {
            _ if recv.is_discard() => {}
            Some(error) => recv.fail(message, flags, 0, error, to),
            None => recv.complete(message, flags, to),
        }
        if let Some(error) = released.and_then(|multi| multi.error) {
            report_unmatched(recv.context, Flags::MSG | Flags::MULTI_RECV, error, to);
        }
    }

    /// `fi_cancel`: fails the oldest posted receive whose context `name_of` maps to `name`. Every
    /// call on one endpoint must pass the same `name_of`.
    pub(crate) fn cancel(
        &mut self,
        name: u64,
        name_of: impl Fn(usize) -> u64,
        to: &mut Completions,
    ) -> bool {
        let cancelled = (self.matchers.iter_mut().zip(KINDS)).find_map(|(matcher, kind)| {
            matcher.cancel(name, |recv| name_of(recv.context)).zip(Some(kind))
        });
        cancelled.map(|(recv, kind)| self.fail_unmatched(recv, kind, Error::Canceled, to)).is_some()
    }

    /// Fails the receives that only messages from `peer` could match.
    pub(crate) fn fail_directed(&mut self, peer: PeerId, error: &Error, to: &mut Completions) {
        for (matcher, kind) in KINDS.into_iter().enumerate() {
            for recv in self.matchers[matcher].take_directed(peer.0) {
                self.fail_unmatched(recv, kind, error.clone(), to);
            }
        }
    }

    /// Fails a receive that has left its matcher. A multi-receive fails after its messages have ended.
    fn fail_unmatched(
        &mut self,
        recv: Recv<PostedIovs>,
        kind: Flags,
        error: Error,
        to: &mut Completions,
    ) {
        recv.take_iovs(&mut self.iov_lists);
        let Some(id) = recv.multi else { return report_unmatched(recv.context, kind, error, to) };
        self.multi_recvs[id.index()].error = Some(error.clone());
        if self.take_multi_recv_if_done(id).is_some() {
            report_unmatched(recv.context, kind | Flags::MULTI_RECV, error, to);
        }
    }

    fn take_multi_recv_if_done(&mut self, id: MultiRecvId) -> Option<MultiRecv> {
        self.multi_recvs[id.index()].is_done().then(|| self.multi_recvs.remove(id.index()))
    }

    /// Returns each posted receive: whether it is tagged, its pattern, its context and its length.
    pub(crate) fn iter_posted(
        &self,
    ) -> impl Iterator<Item = (bool, Pattern, usize, Option<usize>)> {
        self.matchers.iter().zip([false, true]).flat_map(move |(matcher, is_tagged)| {
            matcher.iter_posted().map(move |(pattern, recv)| {
                let len = match recv.iovs {
                    PostedIovs::One(iovs) => Some(iovs.total()),
                    PostedIovs::Many(list) => Some(self.iov_lists[list].total()),
                    PostedIovs::Multi => None,
                };
                (is_tagged, pattern, recv.context, len)
            })
        })
    }

    pub(crate) fn shrink(&mut self) {
        self.matchers.iter_mut().for_each(Matcher::shrink);
    }
}

fn report_unmatched(context: usize, flags: Flags, error: Error, to: &mut Completions) {
    to.finish_rx(CqEntry::new(context, Flags::RECV | flags).failed(error), true);
}
