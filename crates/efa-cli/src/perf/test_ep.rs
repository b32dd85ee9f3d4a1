//! One side's endpoint and buffers, with the operations that the tests are made of.

use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::{Result, bail, ensure};
use efa_rdm::{
    Av, Backend, Buf, Completion, Domain, Endpoint, Ep, EpAttr, Error, FiAddr, Match, Msg,
};

use super::batch::{Batch, ControlChannel, Message, TIMEOUT};
use super::payload::Check;
use crate::control_channel;

/// The tag of measured messages. Acknowledgements are untagged and empty.
const TAG: u64 = 1;
const CACHE_LINE: usize = 64;
/// How many empty polls a side that has a core to itself makes before it starts to yield.
const SPINS: u32 = 20_000;

/// The size of the buffers, and how many there are of each kind.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Shape {
    size: usize,
    sends: usize,
    receives: usize,
}

/// The endpoint of the client or the server.
pub struct TestEp<'a> {
    pub control: &'a mut ControlChannel,
    /// This side's core and the peer's, if both are pinned.
    pub cores: Option<[usize; 2]>,
    ep: Ep,
    peer: FiAddr,
    check: Check,
    /// The send buffers and the receive buffers that are not posted.
    send_bufs: Vec<Buf>,
    recv_bufs: Vec<Buf>,
    shape: Shape,
    /// The buffer for the next acknowledgement, unless its receive is posted.
    ack_buf: Option<Buf>,
    /// The numbers of the last message sent, and of the last one for which a receive is posted.
    sent: u64,
    posted: u64,
}

impl<'a> TestEp<'a> {
    /// Opens an endpoint, and exchanges addresses with the peer.
    pub fn construct(
        domain: &Domain,
        control: &'a mut ControlChannel,
        core: Option<usize>,
    ) -> Result<Self> {
        let ep = Ep::open(&Av::open(domain), &EpAttr::default())?;
        control.send(&Message::Ready { addr: ep.addr().to_string(), core })?;
        let Message::Ready { addr, core: theirs } = control.recv(TIMEOUT)? else {
            bail!("the other process did not begin with its address");
        };
        let addr = addr.parse()?;
        Ok(Self {
            control,
            cores: core.zip(theirs).map(Into::into),
            peer: ep.av().insert(addr)?,
            ep,
            check: Check::Whole,
            send_bufs: Vec::new(),
            recv_bufs: Vec::new(),
            shape: Shape::default(),
            ack_buf: Some(Buf::new(domain, 0)?),
            sent: 0,
            posted: 0,
        })
    }

    /// Returns the backend that carries messages to the peer, once one has been sent.
    pub fn route(&self) -> Result<Option<Backend>> {
        Ok(self.ep.as_raw().peer_info(self.peer)?.route)
    }

    /// Allocates a buffer for each message of `batch` that can be in flight.
    pub fn prepare(&mut self, batch: &Batch, sends: usize, receives: usize) -> Result<()> {
        let domain = self.ep.av().domain();
        let limit = domain.settings().rx_size;
        ensure!(receives <= limit, "FI_EFA_RX_SIZE={limit} is less than the window of {receives}");
        self.check = batch.check;
        let shape = Shape { size: batch.size, sends, receives };
        if self.shape != shape {
            self.shape = shape;
            self.send_bufs.clear();
            self.recv_bufs.clear();
            self.send_bufs = buffers(domain, batch.size, sends)?;
            self.recv_bufs = buffers(domain, batch.size, receives)?;
        }
        Ok(())
    }

    /// Sends the next message.
    #[inline]
    pub fn send(&mut self) -> Result<()> {
        let mut buf = self.poll_until(|side| Ok(side.send_bufs.pop()))?;
        self.sent += 1;
        self.check.write(&mut buf, self.sent);
        let msg = Msg::to(self.peer).tag(TAG);
        if self.shape.size <= self.ep.inject_size() {
            self.inject(&buf, msg)?;
            self.send_bufs.push(buf);
            return Ok(());
        }
        let mut unsent = Some(buf);
        self.poll_until(|side| match unsent.take().map(|buf| side.ep.send(buf, msg, 0)) {
            Some(Err(refused)) => {
                unsent = Some(refused.buf);
                accepted(Err(refused.error))
            }
            _ => Ok(Some(())),
        })
    }

    /// Posts a receive for each free receive buffer.
    #[inline]
    pub fn post_receives(&mut self) -> Result<()> {
        while let Some(buf) = self.recv_bufs.pop() {
            self.posted += 1;
            self.ep.recv(buf, Match::tag(TAG), self.posted).map_err(Error::from)?;
        }
        Ok(())
    }

    /// Waits until all posted receives are complete and verified.
    #[inline]
    pub fn await_receives(&mut self) -> Result<()> {
        self.poll_until(|side| Ok((side.recv_bufs.len() == side.shape.receives).then_some(())))
    }

    /// Waits for one window of receives, and reposts each buffer as it completes.
    #[inline]
    pub fn repost_receives(&mut self) -> Result<()> {
        let last = self.posted + self.shape.receives as u64;
        self.poll_until(|side| {
            side.post_receives()?;
            Ok((side.posted >= last).then_some(()))
        })
    }

    pub fn ack(&mut self) -> Result<()> {
        self.inject(&[], Msg::to(self.peer))
    }

    pub fn await_ack(&mut self) -> Result<()> {
        if let Some(buf) = self.ack_buf.take() {
            self.ep.recv(buf, Match::untagged(), 0).map_err(Error::from)?;
        }
        self.poll_until(|side| Ok(side.ack_buf.is_some().then_some(())))
    }

    /// Waits until every send has completed, so that this side may stop polling.
    pub fn await_sends(&mut self) -> Result<()> {
        self.poll_until(|side| {
            let (usage, are_back) = (side.ep.usage(), side.send_bufs.len() == side.shape.sends);
            Ok((are_back && usage.txes + usage.requests == 0).then_some(()))
        })
    }

    #[inline]
    fn inject(&mut self, bytes: &[u8], msg: Msg) -> Result<()> {
        self.poll_until(|side| accepted(side.ep.inject(bytes, msg)))
    }

    #[inline]
    fn poll_until<T>(&mut self, mut go: impl FnMut(&mut Self) -> Result<Option<T>>) -> Result<T> {
        let (mut spins, mut stall) = (0, None);
        loop {
            if let Some(value) = go(self)? {
                return Ok(value);
            }
            match self.ep.poll() {
                Some(completion) => self.complete(completion)?,
                None if spins < SPINS && self.cores.is_some() => spins += 1,
                None => self.idle(&mut stall)?,
            }
        }
    }

    /// Yields the core and checks the peer. `stall` has the time of the last yield, and the total.
    #[cold]
    fn idle(&mut self, stall: &mut Option<(Instant, Duration)>) -> Result<()> {
        let (last, total) = stall.get_or_insert_with(|| (Instant::now(), Duration::ZERO));
        // A long gap means that this process was suspended, so it does not count against the peer.
        *total += last.elapsed().min(Duration::from_secs(1));
        *last = Instant::now();
        ensure!(*total < TIMEOUT, control_channel::timed_out(TIMEOUT));
        thread::yield_now();
        self.control.check()
    }

    #[inline]
    fn complete(&mut self, completion: Completion) -> Result<()> {
        let (is_recv, number, len) = (completion.is_recv(), completion.context, completion.len);
        let buf = completion.into_buf().map_err(|error| self.control.explain(error.into()))?;
        if !is_recv {
            self.send_bufs.push(buf);
        } else if number == 0 {
            self.ack_buf = Some(buf);
        } else {
            ensure!(len == self.shape.size, "message {number} arrived with {len} bytes");
            ensure!(self.check.passes(&buf, number), "message {number} arrived with wrong bytes");
            self.recv_bufs.push(buf);
        }
        Ok(())
    }
}

/// Returns `None` if the operation must be retried.
#[inline]
fn accepted(posted: Result<(), Error>) -> Result<Option<()>> {
    match posted {
        Err(Error::Again) => Ok(None),
        posted => Ok(Some(posted?)),
    }
}

/// Splits one registration into `count` buffers that share no cache line.
fn buffers(domain: &Domain, size: usize, count: usize) -> Result<Vec<Buf>> {
    let stride = size.next_multiple_of(CACHE_LINE);
    let mut whole = Buf::new(domain, stride * count)?;
    let pieces = iter::from_fn(|| whole.split_off(whole.len().checked_sub(stride)?));
    pieces.map(|mut piece| Ok(piece.set_len(size).map(|()| piece)?)).collect()
}
