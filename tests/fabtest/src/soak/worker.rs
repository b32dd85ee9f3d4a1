//! One process of a soak.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, bail, ensure};
use efa_rdm::{
    Access, Av, Buf, Completion, Domain, Ep, EpAttr, Error, Fabric, Match, Payload, RmaIov,
    Settings, Usage, Window,
};

use super::payloads::{MAX_LEN, Payloads};
use super::peer::{Kind, Peer, REGION, REGIONS};
use super::{COUNTS, FINISH, HELLO, LOST, REPORT, STOP, TIMEOUT};
use crate::channel::Channel;

/// Few, so that messages are often unexpected.
const RECEIVES: usize = 6;
/// A worker sleeps this many times as long as it works, so that a soak can run beside other work.
const SLEEP_RATIO: u32 = 12;

struct Worker<'a> {
    id: u64,
    ep: Ep,
    channel: &'a mut Channel,
    payloads: Payloads,
    /// By process id.
    peers: BTreeMap<u64, Peer>,
    /// By context: to whom, what, and since when.
    operations: BTreeMap<u64, (u64, Kind, Instant)>,
    receives: BTreeSet<u64>,
    last_context: u64,
    is_starting: bool,
    is_receiving: bool,
    /// Of each [`Kind`] that worked.
    finished: [u64; 4],
    received_bytes: usize,
    failures: u64,
}

/// Runs traffic until the process is killed, or has reported an error.
pub fn run_child(id: u64) -> Result<()> {
    let mut channel = Channel::construct(io::stdin(), io::stdout());
    let Err(error) = work(id, &mut channel) else { return Ok(()) };
    channel.send(&format!("{error:#}"))
}

fn work(id: u64, channel: &mut Channel) -> Result<()> {
    let domain = Domain::open(&Fabric::open(Settings::from_env()?)?, None)?;
    // Filled, so that their pages count from the start.
    let buf = |len| Buf::copy_of(&domain, &vec![1; len]);
    let access = Access::REMOTE_READ | Access::REMOTE_WRITE;
    let window = Window::open(&domain, buf(REGIONS * REGION)?, access).map_err(Error::from)?;
    let mut worker = Worker {
        id,
        ep: Ep::open(&Av::open(&domain), &EpAttr::default())?,
        channel,
        payloads: Payloads::new(&domain)?,
        peers: BTreeMap::new(),
        operations: BTreeMap::new(),
        receives: BTreeSet::new(),
        last_context: 0,
        is_starting: true,
        is_receiving: true,
        finished: [0; 4],
        received_bytes: 0,
        failures: 0,
    };
    (0..RECEIVES).try_for_each(|_| worker.receive_into(buf(MAX_LEN)?))?;
    let (addr, RmaIov { addr: start, len, key }) = (worker.ep.addr(), window.iov());
    worker.channel.send(&format!("{HELLO}{addr} {id} {start} {len} {key}"))?;
    loop {
        while let Some(line) = worker.channel.answer(Duration::ZERO)? {
            worker.handle_command(&line)?;
        }
        worker.step()?;
    }
}

impl Worker<'_> {
    fn handle_command(&mut self, line: &str) -> Result<()> {
        if let Some(hello) = line.strip_prefix(HELLO) {
            return self.insert_peer(hello);
        } else if let Some(expected) = line.strip_prefix(FINISH) {
            self.finish(expected.parse()?)?;
        } else if line == STOP {
            self.is_starting = false;
            self.until("its operations", |it| it.operations.is_empty())?;
        } else if line != REPORT {
            bail!("it was told {line:?}");
        }
        let to_survivor = self.peers.get(&(self.id ^ 1)).map_or(0, |peer| peer.sent);
        let ([sends, writes, reads, atomics], mib) = (self.finished, self.received_bytes >> 20);
        self.channel.send(&format!(
            "{COUNTS}{to_survivor} messages to the other; in all {sends} sends, {writes} writes, \
             {reads} reads, {atomics} atomics, {} failures, {mib} MiB received",
            self.failures
        ))
    }

    fn insert_peer(&mut self, hello: &str) -> Result<()> {
        let (addr, numbers) = hello.split_once(' ').context("a hello is short")?;
        let numbers = numbers.split(' ').map(str::parse).collect::<Result<Vec<u64>, _>>()?;
        let [id, start, len, key] = numbers[..] else { bail!("a hello is short") };
        let fi_addr = self.ep.av().insert(addr.parse()?)?;
        self.peers.insert(id, Peer::new(self.id, fi_addr, RmaIov { addr: start, len, key })?);
        Ok(())
    }

    /// Waits for the other survivor's `expected` messages, after which the pools must empty.
    fn finish(&mut self, expected: u64) -> Result<()> {
        let other = (self.id ^ 1) as usize;
        self.until("the other's messages", |it| it.payloads.count_from(other) == expected)?;
        self.until("empty pools", |it| {
            let Usage { txes, rxes, pkes, requests, posted, .. } = it.ep.usage();
            [txes, rxes, pkes, requests, posted] == [0, 0, 0, 0, RECEIVES]
        })?;
        self.is_receiving = false;
        self.receives.iter().for_each(|&context| _ = self.ep.cancel(context));
        self.until("its receives", |it| it.receives.is_empty())?;
        ensure!(!self.finished.contains(&0) && self.failures > 0, "too little has happened");
        Ok(())
    }

    fn until(&mut self, what: &str, is_over: impl Fn(&Self) -> bool) -> Result<()> {
        let start = Instant::now();
        while !is_over(self) {
            ensure!(start.elapsed() < TIMEOUT, "it waits for {what} with {:?}", self.ep.usage());
            self.step()?;
        }
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        let start = Instant::now();
        if self.is_starting {
            self.start_operations()?;
        }
        for _ in 0..100 {
            let Some(done) = self.ep.poll() else { break };
            self.complete(done)?;
        }
        for (_, gone) in self.peers.extract_if(.., |_, it| it.has_failed && it.is_idle()) {
            self.ep.av().remove(gone.fi_addr)?;
        }
        if let Some((_, (peer, kind, since))) = self.operations.first_key_value() {
            ensure!(since.elapsed() < TIMEOUT, "a {kind:?} to process {peer} has no completion");
        }
        thread::sleep((start.elapsed() * SLEEP_RATIO).min(Duration::from_millis(20)));
        Ok(())
    }

    fn start_operations(&mut self) -> Result<()> {
        for (&id, peer) in &mut self.peers {
            for _ in 0..fastrand::usize(..5) {
                self.last_context += 1;
                if let Some(kind) = peer.start(&mut self.ep, &self.payloads, self.last_context)? {
                    self.operations.insert(self.last_context, (id, kind, Instant::now()));
                }
            }
        }
        Ok(())
    }

    fn receive_into(&mut self, buf: Buf) -> Result<()> {
        self.last_context += 1;
        self.receives.insert(self.last_context);
        Ok(self.ep.recv(buf, Match::any_tag(), self.last_context).map_err(Error::from)?)
    }

    fn complete(&mut self, done: Completion) -> Result<()> {
        match &done.result {
            Ok(()) => {}
            Err(Error::Canceled) if !self.is_receiving => {}
            Err(Error::Peer(why)) => {
                self.failures += 1;
                let (peer, fault) = (efa_rdm::Addr { host: 0, ..why.peer }, why.fault);
                self.channel.send(&format!("{LOST}{peer} {fault}"))?;
            }
            Err(error) => bail!("an operation failed: {error}"),
        }
        if self.receives.remove(&done.context) {
            return self.complete_receive(done);
        }
        let operation = self.operations.remove(&done.context);
        let (peer, kind, _) = operation.with_context(|| format!("no operation has {done:?}"))?;
        self.finished[kind as usize] += u64::from(done.result.is_ok());
        self.peers.get_mut(&peer).context("its peer is forgotten")?.finish(
            kind,
            done,
            &self.payloads,
        )
    }

    fn complete_receive(&mut self, done: Completion) -> Result<()> {
        let Payload::Buf(buf) = done.payload else { bail!("a receive has lost its buffer") };
        if done.result.is_ok() {
            self.payloads.accept(
                done.data.context("a message has no data")?,
                done.tag,
                &buf[..done.len],
            )?;
            self.received_bytes += done.len;
        }
        if self.is_receiving { self.receive_into(buf) } else { Ok(()) }
    }
}
