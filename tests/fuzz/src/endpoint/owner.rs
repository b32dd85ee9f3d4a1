//! The program that owns the endpoint. It makes only correct calls, and checks what comes of them.

use std::collections::BTreeSet;
use std::fmt;

use efa_device::internal::Choices;
use efa_device::sim::{SimAttr, SimNet};
use efa_rdm::{
    Access, Addr, AtomicOp, Av, Buf, Completion, Domain, Ep, EpAttr, Error, Fabric, FiAddr, Flags,
    Match, Msg, Payload, RmaIov, Settings, Usage, Window,
};

use super::mock_peer::MockPeer;
use super::{LENS, WINDOW_SIZE};

/// What lies on both sides of each buffer and window. It must neither change nor be sent.
pub(super) const GUARD: &[u8; 16] = b"not for the peer";
const FILLING: u8 = 0x55;
const ACCESSES: [Access; 3] =
    [Access::REMOTE_READ.union(Access::REMOTE_WRITE), Access::REMOTE_READ, Access::REMOTE_WRITE];

pub(super) struct Owner {
    ep: Ep,
    net: SimNet,
    /// How many of its violations came from closing a window under a read that fetches a write.
    pardoned: usize,
    /// Where buffers come from while its own device registers none.
    elsewhere: Domain,
    /// With each of [`ACCESSES`], until it is closed.
    windows: [Option<Window>; 3],
    iovs: [RmaIov; 3],
    guards: Vec<Buf>,
    /// Memory that is the owner's again, and what it held then.
    returned: Vec<(Buf, Vec<u8>)>,
    outstanding: BTreeSet<u64>,
    last_context: u64,
}

impl Owner {
    pub(super) fn new(net: &SimNet, domain: &Domain, choices: &mut Choices<'_>) -> Self {
        let mut attr = EpAttr::default();
        attr.homogeneous_peers = choices.up_to(7) == 7;
        attr.reports_rnr = choices.up_to(7) == 7;
        let elsewhere =
            Fabric::from_device(SimNet::open(SimAttr::default()).device(), Settings::default());
        let mut owner = Self {
            ep: Ep::open(&Av::open(domain), &attr).unwrap(),
            net: net.clone(),
            pardoned: 0,
            elsewhere: Domain::open(&elsewhere, None).unwrap(),
            windows: Default::default(),
            iovs: Default::default(),
            guards: Vec::new(),
            returned: Vec::new(),
            outstanding: BTreeSet::new(),
            last_context: 0,
        };
        owner.ep.set_min_multi_recv(64);
        let windows = ACCESSES.map(|it| Window::open(domain, owner.buf(WINDOW_SIZE), it).unwrap());
        (owner.iovs, owner.windows) = (windows.each_ref().map(Window::iov), windows.map(Some));
        owner
    }

    pub(super) fn addr(&self) -> Addr {
        self.ep.addr()
    }

    pub(super) fn windows(&self) -> [RmaIov; 3] {
        self.iovs
    }

    pub(super) fn insert_peer(&self, peer: Addr) -> FiAddr {
        self.ep.av().insert(peer).unwrap()
    }

    fn buf(&mut self, len: usize) -> Buf {
        let bytes = [&GUARD[..], &vec![FILLING; len], GUARD].concat();
        let registered = Buf::copy_of(self.ep.av().domain(), &bytes);
        let mut before = registered.or_else(|_| Buf::copy_of(&self.elsewhere, &bytes)).unwrap();
        let mut buf = before.split_off(GUARD.len()).unwrap();
        self.guards.extend([before, buf.split_off(len).unwrap()]);
        buf
    }

    /// Starts an operation of any kind.
    pub(super) fn start(&mut self, mock: &MockPeer, choices: &mut Choices<'_>) {
        self.last_context += 1;
        let (context, len) = (self.last_context, choices.one_of(&LENS));
        let (msg, wanted) = self.envelopes(mock, choices);
        let cut = choices.one_of(&[0, len / 2]);
        let bufs: Vec<_> =
            [cut, len - cut].into_iter().filter(|&it| it > 0).map(|it| self.buf(it)).collect();
        let (remote, untagged) = (mock.memory(len), Msg::to(msg.to).with(msg.flags));
        let operands = &vec![1_u64; len / 8];
        let result = match choices.up_to(9) {
            0..3 => self.ep.recv(bufs, wanted, context).map_err(Error::from),
            3 => {
                let buf = self.buf(len);
                self.ep.recv_multi(buf, Match::untagged(), context).map_err(Error::from)
            }
            4..6 => self.ep.send(bufs, msg, context).map_err(Error::from),
            6 => self.ep.write(bufs, remote, untagged, context).map_err(Error::from),
            7 => self.ep.read(bufs, remote, untagged, context).map_err(Error::from),
            8 => self.ep.atomic(AtomicOp::Sum, operands, remote, untagged, context),
            _ => {
                let op = AtomicOp::Sum;
                self.ep
                    .fetch_atomic(op, operands, bufs, remote, untagged, context)
                    .map_err(Error::from)
            }
        };
        self.outstanding.extend(result.ok().map(|()| context));
    }

    fn envelopes(&self, mock: &MockPeer, choices: &mut Choices<'_>) -> (Msg, Match) {
        let (peer, bits) = (self.insert_peer(mock.addr()), choices.any::<u8>());
        let (mut msg, mut wanted) = (Msg::to(peer), Match::untagged());
        if bits & 1 != 0 {
            (msg, wanted) = (msg.tag(1), Match::tag(1).ignore(u64::from(bits >> 6)));
        }
        if bits & 2 != 0 {
            (msg, wanted) = (msg.delivery_complete(), wanted.from(peer));
        }
        (if bits & 4 != 0 { msg.data(7) } else { msg }, wanted)
    }

    /// Makes one of the other calls.
    pub(super) fn meddle(&mut self, mock: &MockPeer, choices: &mut Choices<'_>) {
        let (msg, wanted) = self.envelopes(mock, choices);
        match choices.up_to(5) {
            0 => _ = self.ep.inject(&[FILLING; 8], msg),
            1 => _ = self.ep.cancel(self.last_context.saturating_sub(choices.up_to(3) as u64)),
            2 => _ = self.discard(wanted),
            3 => self.receive_claimed(wanted, choices.one_of(&LENS)),
            4 => self.ep.av().remove(msg.to).unwrap(),
            _ => self.withdraw(choices.up_to(2)),
        }
    }

    fn discard(&mut self, wanted: Match) -> bool {
        self.ep.claim(wanted).unwrap().map(|claim| self.ep.discard(&claim).unwrap()).is_some()
    }

    fn receive_claimed(&mut self, wanted: Match, len: usize) {
        let Some(claim) = self.ep.claim(wanted).unwrap() else { return };
        let buf = self.buf(len);
        self.last_context += 1;
        self.ep.recv_claimed(buf, &claim, self.last_context).unwrap();
        self.outstanding.insert(self.last_context);
    }

    fn withdraw(&mut self, window: usize) {
        let before = self.net.violations().len();
        if let Some(buf) = self.windows[window].take().map(Window::close) {
            // Such a read fails, and `returned` shows that it stores nothing more.
            self.pardoned += self.net.violations().len() - before;
            self.take_back(buf, ACCESSES[window].contains(Access::REMOTE_WRITE));
        }
    }

    fn take_back(&mut self, buf: Buf, may_have_changed: bool) {
        let content = if may_have_changed { buf.to_vec() } else { vec![FILLING; buf.len()] };
        self.returned.push((buf, content));
    }

    pub(super) fn poll(&mut self) {
        while let Some(completion) = self.ep.poll() {
            self.check_completion(completion);
        }
    }

    fn check_completion(&mut self, done: Completion) {
        if done.context == 0 {
            let is_peers = done.flags.contains(Flags::REMOTE_CQ_DATA) && !done.is_recv();
            let is_inject = done.flags.contains(Flags::SEND) && done.result.is_err();
            return assert!(is_peers || is_inject, "no operation has {done:?}");
        }
        assert!(self.outstanding.contains(&done.context), "twice: {done:?}");
        if done.flags.contains(Flags::MULTI_RECV) || !matches!(done.payload, Payload::Shared(_)) {
            self.outstanding.remove(&done.context);
        }
        if let Payload::Bufs(bufs) = done.payload {
            assert!(done.len <= bufs.iter().map(|buf| buf.len()).sum());
            let is_destination = done.flags.intersects(Flags::RECV | Flags::READ);
            bufs.into_iter().for_each(|buf| self.take_back(buf, is_destination));
        }
    }

    /// Gives up on what has not matched.
    pub(super) fn wind_down(&mut self) {
        self.outstanding.iter().for_each(|&context| _ = self.ep.cancel(context));
        while self.discard(Match::untagged()) || self.discard(Match::any_tag()) {}
        self.poll();
    }

    pub(super) fn has_finished(&self) -> bool {
        self.outstanding.is_empty()
    }

    pub(super) fn holds_nothing(&self) -> bool {
        let Usage { txes, rxes, pkes, requests, posted, unexpected, backlog, .. } = self.ep.usage();
        [txes, rxes, pkes, requests, posted, unexpected, backlog] == [0; 7]
    }

    pub(super) fn check_memory(&mut self) {
        (0..ACCESSES.len()).for_each(|window| self.withdraw(window));
        assert!(self.guards.iter().all(|guard| **guard == *GUARD), "a guard has changed");
        let is_unchanged = |(buf, content): &(Buf, Vec<u8>)| **buf == **content;
        assert!(self.returned.iter().all(is_unchanged), "memory that was not lent has changed");
        let violations = self.net.violations();
        assert_eq!(violations.len(), self.pardoned, "{violations:?}");
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "operations {:?}, {:?}", self.outstanding, self.ep.usage())
    }
}
