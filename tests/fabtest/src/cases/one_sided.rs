//! Reads, writes and atomics.

use anyhow::{Context, Result, ensure};
use efa_rdm::{
    Access, AtomicOp, Buf, Ep, Error, Event, EventQueue, Fault, Flags, Msg, RmaIov, Window,
};

use crate::message::Message;
use crate::rank::Rank;

pub const ALL_ACCESS: Access = Access::REMOTE_READ.union(Access::REMOTE_WRITE);
const WRITE: Flags = Flags::RMA.union(Flags::WRITE);
const READ: Flags = Flags::RMA.union(Flags::READ);
const FETCH: Flags = Flags::ATOMIC.union(Flags::READ);

pub fn write(rank: &mut Rank, bytes: &[u8], to: &[RmaIov], msg: Msg) -> Result<u64> {
    let post = |ep: &mut Ep, context| {
        Ok(ep.write(Buf::copy_of(ep.av().domain(), bytes)?, to, msg, context)?)
    };
    rank.start(post)
}

pub fn read(rank: &mut Rank, from: &[RmaIov], msg: Msg) -> Result<u64> {
    let len = RmaIov::total(from) as usize;
    rank.start(|ep, context| Ok(ep.read(Buf::new(ep.av().domain(), len)?, from, msg, context)?))
}

/// One `op` on one number, with the value to compare if it takes one.
pub fn fetch(
    rank: &mut Rank,
    op: AtomicOp,
    (operand, compare): (u64, Option<u64>),
    target: RmaIov,
    msg: Msg,
) -> Result<u64> {
    rank.start(|ep, context| {
        let (old, values) = (Buf::new(ep.av().domain(), 8)?, (&[operand][..], compare.as_slice()));
        Ok(ep.compare_atomic(op, values, old, target, msg, context)?)
    })
}

fn fetched(rank: &mut Rank, context: u64) -> Result<u64> {
    Ok(u64::from_ne_bytes(rank.finish_as(FETCH, context)?.into_buf()?[..].try_into()?))
}

fn part(iov: RmaIov, start: usize, len: usize) -> Result<RmaIov> {
    iov.slice(start..start + len).context("a range is outside its window")
}

fn bytes_of(window: &Window, start: usize, len: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    window.read(start, &mut bytes)?;
    Ok(bytes)
}

/// Where each message lies in a window, with a byte after it that stays zero; then their end.
fn places(messages: &[Message]) -> Vec<usize> {
    let ends = messages.iter().scan(0, |end, message| {
        *end += message.len + 1;
        Some(*end)
    });
    [0].into_iter().chain(ends).collect()
}

/// Every second message is written as two ranges.
fn ranges(window: RmaIov, start: usize, message: &Message) -> Result<Vec<RmaIov>> {
    let cut = message.len / 3 * (message.number % 2) as usize;
    let halves = [part(window, start, cut)?, part(window, start + cut, message.len - cut)?];
    Ok(halves[usize::from(cut == 0)..].to_vec())
}

/// Each rank writes every length to the next, and the third reads that back.
pub fn write_and_read(rank: &mut Rank) -> Result<()> {
    let (id, size) = (rank.id, rank.size);
    let lens = [rank.size_boundaries(), vec![rank.size_of_many_grants(); 2]].concat();
    let [ours, from_next, from_last] =
        [0, 1, 2].map(|i| Message::series((id + i) % size, lens.clone()));
    let (places, [next, last]) = (places(&ours), [1, 2].map(|step| (id + step) % size));
    let (window, windows) = rank.share(&vec![0; places[lens.len()]], ALL_ACCESS)?;

    let (msg, mut posted) = (Msg::to(rank.peer(next)?).delivery_complete(), Vec::new());
    for (message, &at) in ours.iter().zip(&places) {
        posted.push(write(rank, &message.bytes(), &ranges(windows[next], at, message)?, msg)?);
    }
    posted.drain(..).try_for_each(|context| rank.finish_as(WRITE, context).map(drop))?;
    rank.barrier()?;
    for (message, &at) in from_last.iter().zip(&places) {
        message.check_bytes(&bytes_of(&window, at, message.len + 1)?, message.len)?;
        posted.push(read(rank, &ranges(windows[last], at, message)?, Msg::to(rank.peer(last)?))?);
    }
    for (message, context) in from_next.iter().zip(posted) {
        message.check_bytes(&rank.finish_as(READ, context)?.into_buf()?, message.len)?;
    }
    rank.barrier()
}

/// When rank 1 gets the completion of a write, all of it is there.
pub fn write_with_data(rank: &mut Rank) -> Result<()> {
    let messages = Message::series(0, rank.size_classes().repeat(4));
    let (places, peer) = (places(&messages), rank.peer(1 - rank.id)?);
    let (window, windows) = rank.share(&vec![0; places[messages.len()]], Access::REMOTE_WRITE)?;
    let mut seen = vec![false; messages.len()];
    for (message, &at) in messages.iter().zip(&places) {
        let (to, msg) = (ranges(windows[1], at, message)?, Msg::to(peer).data(message.number));
        if rank.id == 1 {
            let completion = rank.next_unsolicited()?;
            let index = completion.data.context("a write came with no data")? as usize;
            let message = messages.get(index).context("a write came with wrong data")?;
            let is_right = (completion.len, completion.source) == (message.len, Some(peer));
            ensure!(is_right && !std::mem::replace(&mut seen[index], true), "{completion:?}");
            message
                .check_bytes(&bytes_of(&window, places[index], message.len + 1)?, message.len)?;
        } else if message.len <= rank.ep.inject_size() && message.number >= 14 {
            rank.start(|ep, _| ep.inject_write(&message.bytes(), &to, msg))?;
        } else {
            let context = write(rank, &message.bytes(), &to, msg)?;
            rank.finish_as(WRITE, context)?;
        }
    }
    Ok(())
}

/// All ranks, the target among them, count on rank 0 by three means, and no step is lost.
pub fn contended_atomics(rank: &mut Rank) -> Result<()> {
    const STEPS: u64 = 40;
    let (window, windows) = rank.share(&[0; 32], ALL_ACCESS)?;
    let [sums, tickets, swaps, ticket_total] = [0, 8, 16, 24].map(|at| part(windows[0], at, 8));
    let (sums, tickets, swaps, msg) = (sums?, tickets?, swaps?, Msg::to(rank.peer(0)?));
    let (mut drawn, mut guess) = (Vec::new(), 0);
    for _ in 0..STEPS {
        let sum =
            rank.start(|ep, context| ep.atomic(AtomicOp::Sum, &[1_u64], sums, msg, context))?;
        drawn.push(fetch(rank, AtomicOp::Sum, (1, None), tickets, msg)?);
        loop {
            let swap = fetch(rank, AtomicOp::SwapEq, (guess + 1, Some(guess)), swaps, msg)?;
            if std::mem::replace(&mut guess, fetched(rank, swap)?) == guess {
                break guess += 1;
            }
        }
        rank.finish_as(Flags::ATOMIC | Flags::WRITE, sum)?;
    }
    let drawn: Vec<_> = drawn.into_iter().map(|it| fetched(rank, it)).collect::<Result<_>>()?;
    ensure!(drawn.is_sorted_by(|a, b| a < b), "tickets came out of order: {drawn:?}");
    let last = fetch(rank, AtomicOp::Sum, (drawn.iter().sum(), None), ticket_total?, msg)?;
    fetched(rank, last)?;
    rank.barrier()?;
    let all = STEPS * rank.size as u64;
    let (got, want) = (bytes_of(&window, 0, 32)?, [all, all, all, all * (all - 1) / 2]);
    ensure!(rank.id != 0 || got == want.map(u64::to_ne_bytes).concat(), "{got:?} is not {want:?}");
    Ok(())
}

/// Rank 0 names what rank 1 has not given it. Each fails alone, and changes nothing.
pub fn refusals(rank: &mut Rank) -> Result<()> {
    let (message, eq) = (Message::new(1, 0, 300_000), EventQueue::open());
    rank.ep.bind_eq(&eq, 0);
    let (readable, read_only) = rank.share(&message.bytes(), Access::REMOTE_READ)?;
    let (writable, write_only) = rank.share(&message.bytes(), Access::REMOTE_WRITE)?;
    let (_, closed) = rank.share(&message.bytes(), ALL_ACCESS)?;
    rank.barrier()?;
    if rank.id == 0 {
        let msg = Msg::to(rank.peer(1)?);
        for len in [8, message.len] {
            let head = |iov| part(iov, 0, len);
            let beyond =
                |iov: RmaIov| RmaIov { addr: iov.addr + iov.len - 7, len: len as u64, ..iov };
            for to in [head(read_only[1])?, beyond(write_only[1]), head(closed[1])?] {
                let context = write(rank, &vec![0; len], &[to], msg.delivery_complete())?;
                check_refused(rank, context)?;
                let context = fetch(rank, AtomicOp::Write, (0, None), part(to, 0, 8)?, msg)?;
                check_refused(rank, context)?;
            }
            for from in [head(write_only[1])?, beyond(read_only[1]), head(closed[1])?] {
                let context = read(rank, &[from], msg)?;
                check_refused(rank, context)?;
            }
        }
        let target = part(read_only[1], 0, 8)?;
        let unawaited =
            rank.start(|ep, it| ep.atomic(AtomicOp::Write, &[0_u64], target, msg, it))?;
        rank.finish(unawaited)?.result?;
        let context = read(rank, &[read_only[1]], msg)?;
        message.check_bytes(&rank.finish_as(READ, context)?.into_buf()?, message.len)?;
    } else {
        let event = rank.until("an event", |_| Ok(eq.poll()))?;
        let is_right = matches!(&event, Event::Failure { error, .. } if is_refusal(error));
        ensure!(is_right, "an atomic that awaits no answer raised {event:?}");
    }
    rank.barrier()?;
    ensure!(eq.is_empty(), "a stray event: {:?}", eq.poll());
    [readable, writable]
        .into_iter()
        .try_for_each(|it| message.check_bytes(&it.close(), message.len))
}

fn is_refusal(error: &Error) -> bool {
    matches!(error, Error::Peer(error) if error.fault == Fault::BAD_REMOTE_KEY)
}

pub fn check_refused(rank: &mut Rank, context: u64) -> Result<()> {
    let completion = rank.finish(context)?;
    ensure!(completion.result.as_ref().is_err_and(is_refusal), "not refused: {completion:?}");
    Ok(())
}
