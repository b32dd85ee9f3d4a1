//! The ways to wait for completions.

use std::cell::RefCell;
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use efa_rdm::{Completion, Cq, CqSource, Ep, EpAttr, Error, Side, Usage, Waiter};

use crate::message::Message;
use crate::rank::Rank;

/// Rank 1 has three more endpoints on one queue. Each gets only what is sent to it.
pub fn shared_cq(rank: &mut Rank) -> Result<()> {
    let (lens, mut cq) = (rank.size_classes(), Cq::open());
    let all = Message::series(0, lens.repeat(3));
    let all = Vec::from_iter(all.iter().map(|message| message.with_tag(None)));
    let (mut bindings, mut sends) = (Vec::new(), Vec::new());
    for messages in all.chunks(lens.len()) {
        let mut ep = Ep::open(rank.ep.av(), &EpAttr::default())?;
        let addr = rank.gather(ep.addr())?[1];
        for &message in messages {
            if rank.id == 0 {
                let msg = message.msg(rank.ep.av().insert(addr)?);
                sends.push(rank.post_send(rank.source(message)?, msg)?);
            } else {
                ep.recv(rank.destination(message)?, message.wanted(), message.number)?;
            }
        }
        bindings.push(cq.bind(ep, Side::Both));
    }
    if rank.id == 1 {
        check_all(rank, &mut cq, &all)?;
    }
    rank.finish_sends(sends)?;
    bindings.into_iter().try_for_each(|binding| {
        await_empty(rank, cq.endpoint(binding).context("a binding is lost")?)
    })
}

/// Rank 1 has one more endpoint, whose sends report to one queue and its receives to another.
pub fn split_cqs(rank: &mut Rank) -> Result<()> {
    let [ours, theirs] = [rank.id, 1 - rank.id].map(|id| Message::series(id, rank.size_classes()));
    let ep = Rc::new(RefCell::new(Ep::open(rank.ep.av(), &EpAttr::default())?));
    let addr = ep.borrow().addr();
    let addr = rank.gather(addr)?[1];
    if rank.id == 0 {
        let peer = rank.ep.av().insert(addr)?;
        for (ours, theirs) in ours.into_iter().zip(theirs) {
            let send = rank.post_send(rank.source(ours)?, ours.msg(peer))?;
            let (recv, _) = rank.expect(theirs, theirs.wanted().from(peer))?;
            theirs.check_bytes(&rank.finish(recv)?.into_buf()?, theirs.len)?;
            rank.finish_sends([send])?;
        }
        return Ok(());
    }
    let (mut tx, mut rx) = (Cq::open(), Cq::open());
    tx.bind(Rc::clone(&ep), Side::Tx);
    rx.bind(Rc::clone(&ep), Side::Rx);
    for (&ours, &theirs) in ours.iter().zip(&theirs) {
        ep.borrow_mut().send(rank.source(ours)?, ours.msg(rank.peer(0)?), ours.number)?;
        ep.borrow_mut().recv(rank.destination(theirs)?, theirs.wanted(), theirs.number)?;
    }
    check_all(rank, &mut rx, &theirs)?;
    for _ in &ours {
        let sent = rank.until("a send's completion", |_| Ok(tx.poll()))?;
        ensure!(!sent.is_recv() && sent.result.is_ok(), "the send queue has {sent:?}");
    }
    ensure!(tx.poll().is_none() && rx.poll().is_none(), "a completion is on both queues");
    await_empty(rank, &mut ep.borrow_mut())
}

/// Reads one completion for each message, whose number is its context.
fn check_all<S>(rank: &mut Rank, cq: &mut Cq<S>, messages: &[Message]) -> Result<()>
where
    S: CqSource<Completion = Completion>,
{
    let mut missing = messages.to_vec();
    while !missing.is_empty() {
        let completion = rank.until("a receive's completion", |_| Ok(cq.poll()))?;
        let index = missing.iter().position(|message| message.number == completion.context);
        let index = index.with_context(|| format!("nothing waits for {completion:?}"))?;
        rank.check(completion, missing.swap_remove(index))?;
    }
    Ok(())
}

fn await_empty(rank: &mut Rank, ep: &mut Ep) -> Result<()> {
    rank.until("another endpoint's pools to empty", |_| {
        ensure!(ep.poll().is_none(), "a stray completion");
        let mut usage = ep.usage();
        usage.peers = 0;
        Ok((usage == Usage::default()).then_some(()))
    })
}

/// Each side in turn is late, so that the other has gone to sleep in a send or a receive.
pub fn blocking_wait(rank: &mut Rank) -> Result<()> {
    let mut attr = EpAttr::default();
    attr.may_sleep = true;
    rank.reopen(&attr)?;
    let peer = rank.peer(1 - rank.id)?;
    let idle = rank.ep.wait(Duration::from_millis(10));
    ensure!(matches!(idle, Err(Error::TimedOut)), "an idle wait gave {idle:?}");
    for message in Message::both_kinds(0, rank.size_classes()) {
        if message.number % 2 == rank.id as u64 {
            thread::sleep(Duration::from_millis(20));
        }
        if rank.id == 0 {
            rank.ep.send(rank.source(message)?, message.msg(peer).delivery_complete(), 0)?;
            rank.sleep(Ep::wait)?.result?;
        } else {
            rank.ep.recv(rank.destination(message)?, message.wanted(), 0)?;
            let completion = rank.sleep(Ep::wait)?;
            rank.check(completion, message)?;
        }
    }
    Ok(())
}

/// Rank 1 sleeps on a queue of two endpoints, and rank 0, always late, wakes it through each.
pub fn cq_wait(rank: &mut Rank) -> Result<()> {
    let (mut attr, mut cq) = (EpAttr::default(), Cq::open_with(&Waiter::construct()?));
    attr.may_sleep = true;
    let mut bound = Vec::new();
    for _ in 0..2 {
        let ep = Ep::open(rank.ep.av(), &attr)?;
        let addr = rank.gather(ep.addr())?[1];
        bound.push((cq.bind(ep, Side::Both), addr));
    }
    let idle = cq.wait(Duration::from_millis(10));
    ensure!(matches!(idle, Err(Error::TimedOut)), "an idle wait gave {idle:?}");
    for message in Message::both_kinds(0, rank.size_classes()) {
        let (binding, addr) = bound[message.number as usize % 2];
        if rank.id == 0 {
            thread::sleep(Duration::from_millis(10));
            let msg = message.msg(rank.ep.av().insert(addr)?);
            let send = rank.post_send(rank.source(message)?, msg)?;
            rank.finish_sends([send])?;
        } else {
            let ep = cq.endpoint(binding).context("a binding is lost")?;
            ep.recv(rank.destination(message)?, message.wanted(), 0)?;
            let completion = rank.sleep(|_, left| cq.wait(left))?;
            rank.check(completion, message)?;
        }
    }
    Ok(())
}
