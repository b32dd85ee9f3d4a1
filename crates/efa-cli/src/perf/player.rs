//! One side's endpoint and buffers: the moves of which the tests are made.

use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::{Result, bail, ensure};
use efa_rdm::{Av, Buf, Completion, Domain, Ep, EpAttr, Error, FiAddr, Match, Msg};

use super::batch::Batch;
use super::note::{Link, Note, PATIENCE};
use super::payload::Check;
use crate::link;

/// The tag of measured messages. Signals are untagged and empty.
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

/// One of the two sides.
pub struct Player<'a> {
    pub link: &'a mut Link,
    /// Ours and theirs, if both are pinned.
    pub cores: Option<[usize; 2]>,
    /// The other side is on this host, and messages bypass the device.
    pub uses_shm: bool,
    ep: Ep,
    peer: FiAddr,
    check: Check,
    /// The buffers that the endpoint does not have.
    sources: Vec<Buf>,
    destinations: Vec<Buf>,
    shape: Shape,
    /// For the next signal, unless the receive for that is posted.
    signal: Option<Buf>,
    /// The numbers of the last message sent, and of the last that has a receive.
    sent: u64,
    posted: u64,
}

impl<'a> Player<'a> {
    /// Opens an endpoint, and swaps addresses with the other side.
    pub fn construct(domain: &Domain, link: &'a mut Link, core: Option<usize>) -> Result<Self> {
        let ep = Ep::open(&Av::open(domain), &EpAttr::default())?;
        link.send(&Note::Ready { addr: ep.addr().to_string(), core })?;
        let Note::Ready { addr, core: theirs } = link.recv(PATIENCE)? else {
            bail!("the other process did not begin with its address");
        };
        let addr = addr.parse()?;
        Ok(Self {
            link,
            uses_shm: domain.settings().enable_shm_transfer && domain.device().is_local(&addr),
            cores: core.zip(theirs).map(Into::into),
            peer: ep.av().insert(addr)?,
            ep,
            check: Check::Whole,
            sources: Vec::new(),
            destinations: Vec::new(),
            shape: Shape::default(),
            signal: Some(Buf::new(domain, 0)?),
            sent: 0,
            posted: 0,
        })
    }

    /// Gets ready for `batch`, with a buffer for each message that can be in flight.
    pub fn prepare(&mut self, batch: &Batch, sends: usize, receives: usize) -> Result<()> {
        let domain = self.ep.av().domain();
        let limit = domain.settings().rx_size;
        ensure!(receives <= limit, "FI_EFA_RX_SIZE={limit} is less than the window of {receives}");
        self.check = batch.check;
        let shape = Shape { size: batch.size, sends, receives };
        if self.shape != shape {
            self.shape = shape;
            self.sources.clear();
            self.destinations.clear();
            self.sources = buffers(domain, batch.size, sends)?;
            self.destinations = buffers(domain, batch.size, receives)?;
        }
        Ok(())
    }

    /// Sends the next message.
    #[inline]
    pub fn send(&mut self) -> Result<()> {
        let mut buf = self.poll_until(|player| Ok(player.sources.pop()))?;
        self.sent += 1;
        self.check.write(&mut buf, self.sent);
        let msg = Msg::to(self.peer).tag(TAG);
        if self.shape.size <= self.ep.inject_size() {
            self.inject(&buf, msg)?;
            self.sources.push(buf);
            return Ok(());
        }
        let mut unsent = Some(buf);
        self.poll_until(|player| match unsent.take().map(|buf| player.ep.send(buf, msg, 0)) {
            Some(Err(refused)) => {
                unsent = Some(refused.buf);
                accepted(Err(refused.error))
            }
            _ => Ok(Some(())),
        })
    }

    /// Posts a receive in each destination.
    #[inline(always)]
    pub fn post_receives(&mut self) -> Result<()> {
        while let Some(buf) = self.destinations.pop() {
            self.posted += 1;
            self.ep.recv(buf, Match::tag(TAG), self.posted).map_err(Error::from)?;
        }
        Ok(())
    }

    /// Waits until all of them are complete and checked.
    #[inline]
    pub fn await_receives(&mut self) -> Result<()> {
        self.poll_until(|player| {
            Ok((player.destinations.len() == player.shape.receives).then_some(()))
        })
    }

    /// The same, and posts each again as it comes back.
    #[inline]
    pub fn renew_receives(&mut self) -> Result<()> {
        let last = self.posted + self.shape.receives as u64;
        self.poll_until(|player| {
            player.post_receives()?;
            Ok((player.posted >= last).then_some(()))
        })
    }

    pub fn signal(&mut self) -> Result<()> {
        self.inject(&[], Msg::to(self.peer))
    }

    pub fn await_signal(&mut self) -> Result<()> {
        if let Some(buf) = self.signal.take() {
            self.ep.recv(buf, Match::untagged(), 0).map_err(Error::from)?;
        }
        self.poll_until(|player| Ok(player.signal.is_some().then_some(())))
    }

    /// Waits until nothing that was sent depends on further polling.
    pub fn await_sends(&mut self) -> Result<()> {
        self.poll_until(|player| {
            let (usage, are_back) = (player.ep.usage(), player.sources.len() == player.shape.sends);
            Ok((are_back && usage.txes + usage.requests == 0).then_some(()))
        })
    }

    #[inline]
    fn inject(&mut self, bytes: &[u8], msg: Msg) -> Result<()> {
        self.poll_until(|player| accepted(player.ep.inject(bytes, msg)))
    }

    #[inline(always)]
    fn poll_until<T>(&mut self, mut go: impl FnMut(&mut Self) -> Result<Option<T>>) -> Result<T> {
        let (mut spins, mut stall) = (0, None);
        loop {
            if let Some(value) = go(self)? {
                return Ok(value);
            }
            match self.ep.poll() {
                Some(completion) => self.complete(completion)?,
                None if spins < SPINS && self.cores.is_some() => spins += 1,
                None => self.rest(&mut stall)?,
            }
        }
    }

    /// `stall` is when this wait last rested, and for how long it has done so.
    #[cold]
    fn rest(&mut self, stall: &mut Option<(Instant, Duration)>) -> Result<()> {
        let (last, total) = stall.get_or_insert_with(|| (Instant::now(), Duration::ZERO));
        // A long gap means that this process was suspended, which is not the other's fault.
        *total += last.elapsed().min(Duration::from_secs(1));
        *last = Instant::now();
        ensure!(*total < PATIENCE, link::silent(PATIENCE));
        thread::yield_now();
        self.link.check()
    }

    #[inline(always)]
    fn complete(&mut self, completion: Completion) -> Result<()> {
        let (is_recv, number, len) = (completion.is_recv(), completion.context, completion.len);
        let buf = completion.into_buf().map_err(|error| self.link.explain(error.into()))?;
        if !is_recv {
            self.sources.push(buf);
        } else if number == 0 {
            self.signal = Some(buf);
        } else {
            ensure!(len == self.shape.size, "message {number} arrived with {len} bytes");
            ensure!(self.check.passes(&buf, number), "message {number} arrived with wrong bytes");
            self.destinations.push(buf);
        }
        Ok(())
    }
}

/// `None` if the operation is to be tried again.
#[inline]
fn accepted(posted: Result<(), Error>) -> Result<Option<()>> {
    match posted {
        Err(Error::Again) => Ok(None),
        posted => Ok(Some(posted?)),
    }
}

/// Cuts one registration into `count` buffers that share no cache line.
fn buffers(domain: &Domain, size: usize, count: usize) -> Result<Vec<Buf>> {
    let stride = size.next_multiple_of(CACHE_LINE);
    let mut whole = Buf::new(domain, stride * count)?;
    let pieces = iter::from_fn(|| whole.split_off(whole.len().checked_sub(stride)?));
    pieces.map(|mut piece| Ok(piece.set_len(size).map(|()| piece)?)).collect()
}
