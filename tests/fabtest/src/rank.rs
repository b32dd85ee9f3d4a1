//! One participant in a case: its endpoint, its peers and its barrier.

mod messages;
mod one_sided;
mod sizes;

use std::collections::{HashMap, VecDeque};
use std::io::{Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use efa_rdm::{Addr, Av, Completion, Domain, Ep, EpAttr, Error, Fabric, FiAddr, Flags, Usage};

use crate::cases::Case;
use crate::channel::{Channel, GATHER, KILL, PASS};

/// How long a case may take on a machine that is busy with much else.
pub const TIME_LIMIT: Duration = Duration::from_secs(40);
/// The context of a multi-receive, which has a completion for each message.
pub const MULTI_RECV_CONTEXT: u64 = u64::MAX;

/// What a case is given.
pub struct Rank<'a> {
    pub id: usize,
    pub size: usize,
    pub ep: Ep,
    addrs: Vec<Addr>,
    channel: &'a mut Channel,
    deadline: Instant,
    /// By context: polled, and not yet asked for.
    completions: HashMap<u64, Completion>,
    /// Completions with no context of their own: peers' writes, and a multi-receive's messages.
    unsolicited: VecDeque<Completion>,
    last_context: u64,
    is_leaving: bool,
}

/// Runs `case` as rank `id`, and tells the job how that went.
pub fn run_child(
    case: &Case,
    id: usize,
    fabric: Result<Fabric, Error>,
    reader: impl Read + Send + 'static,
    writer: impl Write + 'static,
) -> Result<()> {
    let mut channel = Channel::construct(reader, writer);
    let attempt = |channel| {
        let mut rank = Rank::open(id, case.ranks, &fabric?, channel)?;
        (case.run)(&mut rank)?;
        rank.close()
    };
    let outcome = attempt(&mut channel).map_or_else(|error| format!("{error:#}"), |()| PASS.into());
    channel.send(&outcome)
}

impl<'a> Rank<'a> {
    fn open(id: usize, size: usize, fabric: &Fabric, channel: &'a mut Channel) -> Result<Self> {
        let mut rank = Self {
            id,
            size,
            ep: Ep::open(&Av::open(&Domain::open(fabric, None)?), &EpAttr::default())?,
            addrs: Vec::new(),
            channel,
            deadline: Instant::now() + TIME_LIMIT,
            completions: HashMap::new(),
            unsolicited: VecDeque::new(),
            last_context: 0,
            is_leaving: false,
        };
        rank.addrs = rank.gather(rank.ep.addr())?;
        (0..size).try_for_each(|peer| rank.peer(peer).map(drop))?;
        Ok(rank)
    }

    /// Fails unless the case has left the endpoint with nothing.
    fn close(mut self) -> Result<()> {
        if self.is_leaving {
            return Ok(());
        }
        self.barrier()?;
        self.until("empty pools", |rank| {
            let mut usage = rank.ep.usage();
            usage.peers = 0;
            Ok((usage == Usage::default()).then_some(()))
        })?;
        self.barrier()?;
        ensure!(self.completions.is_empty(), "stray completions: {:?}", self.completions);
        ensure!(
            self.unsolicited.is_empty(),
            "stray unsolicited completions: {:?}",
            self.unsolicited
        );
        Ok(())
    }

    /// Closes the endpoint as soon as the case returns. Later barriers wait until it has gone.
    pub fn leave(&mut self) -> Result<()> {
        self.is_leaving = true;
        Ok(())
    }

    /// Has this process killed, with no more polling. Later barriers wait until it has gone.
    pub fn die(&mut self) -> Result<()> {
        self.channel.send(KILL)?;
        self.channel.answer(self.time_left()?)?;
        bail!("it was not killed")
    }

    /// Gives every rank a fresh endpoint, with nobody in its address vector.
    pub fn reopen(&mut self, attr: &EpAttr) -> Result<()> {
        self.ep = Ep::open(&Av::open(self.domain()), attr)?;
        self.exchange_addrs()
    }

    /// Every rank learns the address that each has now.
    pub fn exchange_addrs(&mut self) -> Result<()> {
        self.addrs = self.gather(self.ep.addr())?;
        Ok(())
    }

    pub fn domain(&self) -> &Domain {
        self.ep.av().domain()
    }

    /// A rank's place in the address vector, which it is given if it has none.
    pub fn peer(&self, id: usize) -> Result<FiAddr> {
        Ok(self.ep.av().insert(self.addrs[id])?)
    }

    /// Every rank but this one.
    pub fn others(&self) -> Vec<usize> {
        (0..self.size).filter(|&id| id != self.id).collect()
    }

    /// Gives each rank the address that every rank offers.
    pub fn gather(&mut self, addr: Addr) -> Result<Vec<Addr>> {
        self.exchange(&addr.to_string())?.split(' ').map(|word| Ok(word.parse()?)).collect()
    }

    /// Polls until every remaining rank is at a barrier.
    pub fn barrier(&mut self) -> Result<()> {
        self.exchange("-").map(drop)
    }

    /// A barrier during which this rank's endpoint is not polled.
    pub fn barrier_without_polling(&mut self) -> Result<()> {
        self.channel.send(&format!("{GATHER}-"))?;
        self.channel.answer(self.time_left()?)?.map(drop).context("out of time at a barrier")
    }

    fn exchange(&mut self, word: &str) -> Result<String> {
        self.channel.send(&format!("{GATHER}{word}"))?;
        self.until("a barrier", |rank| rank.channel.answer(Duration::ZERO))
    }

    /// Fails once the deadline has passed.
    pub fn time_left(&self) -> Result<Duration> {
        let left = self.deadline.checked_duration_since(Instant::now());
        left.with_context(|| format!("out of time with {:?}", self.ep.usage()))
    }

    /// Polls until `attempt` gives a value.
    pub fn until<T>(
        &mut self,
        what: &str,
        mut attempt: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut polls = 0_u64;
        loop {
            if let Some(value) = attempt(self)? {
                return Ok(value);
            }
            self.poll()?;
            polls += 1;
            // There may be more ranks than cores.
            if polls.is_multiple_of(64) {
                self.time_left().with_context(|| format!("waiting for {what}"))?;
                thread::sleep(Duration::from_micros(20));
            }
        }
    }

    /// Lets `wait` block for the time that is left. A missed wake-up sleeps to the deadline, and
    /// fails. Only a simulated clock times out sooner.
    pub fn sleep<T>(
        &mut self,
        mut wait: impl FnMut(&mut Ep, Duration) -> Result<T, Error>,
    ) -> Result<T> {
        loop {
            let left = self.time_left()?;
            let outcome = wait(&mut self.ep, left);
            self.time_left().context("asleep")?;
            if !matches!(outcome, Err(Error::TimedOut)) {
                return Ok(outcome?);
            }
        }
    }

    /// Waits for the completion of a peer's write, or of a message in a multi-receive.
    pub fn next_unsolicited(&mut self) -> Result<Completion> {
        self.until("an unsolicited completion", |rank| Ok(rank.unsolicited.pop_front()))
    }

    fn poll(&mut self) -> Result<()> {
        while let Some(completion) = self.ep.poll() {
            if completion.context == MULTI_RECV_CONTEXT
                || completion.flags.contains(Flags::REMOTE_WRITE)
            {
                self.unsolicited.push_back(completion);
                continue;
            }
            let earlier = self.completions.insert(completion.context, completion);
            ensure!(earlier.is_none(), "an operation completed twice: {earlier:?}");
        }
        Ok(())
    }
}
