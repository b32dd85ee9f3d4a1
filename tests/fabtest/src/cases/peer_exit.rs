//! Peers that leave, or are killed.

use anyhow::{Result, ensure};
use efa_rdm::{Backend, EpAttr, Error, Fault};

use crate::message::Message;
use crate::rank::Rank;

const SURVIVOR: usize = 0;
const VICTIM: usize = 1;
const BYSTANDER: usize = 2;

/// What a sender has seen complete can still be received after it has gone.
pub fn sender_exits(rank: &mut Rank) -> Result<()> {
    let short = Message::both_kinds(0, rank.size_classes().into_iter().take(5));
    let long = [Message::new(0, 100, 300_001)];
    if rank.id == 0 {
        rank.send(&[short.as_slice(), &long].concat(), 1)?;
        return rank.leave();
    }
    rank.recv(&long)?;
    rank.barrier()?;
    rank.recv(&short)
}

/// Each receiver closes as soon as it has its message. The sender still gets every receipt.
pub fn receiver_closes(rank: &mut Rank) -> Result<()> {
    let [_, eager, _, _, medium, _, long] = rank.size_classes();
    let messages = Message::series(0, [eager, medium, long]);
    if rank.id != 0 {
        rank.recv(&[messages[rank.id - 1]])?;
        return rank.leave();
    }
    let mut sends = Vec::new();
    for (to, message) in (1..).zip(messages) {
        let msg = message.msg(rank.peer(to)?).delivery_complete();
        sends.push(rank.post_send(rank.source(message)?, msg)?);
    }
    rank.finish_sends(sends)
}

pub fn sender_killed(rank: &mut Rank) -> Result<()> {
    kill_during_message(rank, VICTIM, SURVIVOR)
}

pub fn receiver_killed(rank: &mut Rank) -> Result<()> {
    kill_during_message(rank, SURVIVOR, VICTIM)
}

/// The survivor's operation fails, as do later sends to the victim. The bystander sees nothing.
fn kill_during_message(rank: &mut Rank, from: usize, to: usize) -> Result<()> {
    // A message that is fetched has no middle that polling could stop at.
    let mut attr = EpAttr::default();
    attr.use_device_rdma = Some(false);
    rank.reopen(&attr)?;
    let faults = match rank.domain().device().attr().backend {
        // An adapter cannot send a process that has died from one that has closed.
        Backend::Verbs => &[Fault::NO_QP, Fault::UNRESPONSIVE][..],
        // Only Linux says that a port has closed.
        Backend::Udp => &[Fault::RESET, Fault::UNRESPONSIVE],
        _ => &[Fault::RESET],
    };
    let operation = begin_message(rank, from, to)?;
    if rank.id == VICTIM {
        return rank.die();
    }
    exchange_with_bystander(rank)?;
    if let Some(operation) = operation {
        check_failed(rank, operation, faults)?;
        let late = rank.post(Message::new(SURVIVOR, 0, 8), VICTIM)?;
        check_failed(rank, late, faults)?;
    }
    exchange_with_bystander(rank)
}

/// Moves part of a long message: the two poll in turns, too few for all of it.
fn begin_message(rank: &mut Rank, from: usize, to: usize) -> Result<Option<u64>> {
    let message = Message::new(from, 0, 64 << 20);
    let mut operation = None;
    if rank.id == from {
        // One range could be copied in one step, on one host.
        let mut head = rank.source(message)?;
        let tail = head.split_off(1).expect("it is long enough");
        operation = Some(rank.post_send(vec![head, tail], message.msg(rank.peer(to)?))?);
    } else if rank.id == to {
        rank.arrival(message.wanted())?;
    }
    rank.barrier()?;
    rank.barrier_without_polling()?;
    if rank.id == to {
        operation = Some(rank.expect(message, message.wanted())?.0);
    }
    for turn in [to, from, to] {
        if let Some(operation) = operation.filter(|_| turn == rank.id) {
            rank.check_pending(operation)?;
        }
        rank.barrier_without_polling()?;
    }
    Ok(operation)
}

/// The survivor and the bystander swap messages of each class.
fn exchange_with_bystander(rank: &mut Rank) -> Result<()> {
    let other = if rank.id == SURVIVOR { BYSTANDER } else { SURVIVOR };
    let sends = rank.post_all(&Message::series(rank.id, rank.size_classes()), other)?;
    rank.recv(&Message::series(other, rank.size_classes()))?;
    rank.finish_sends(sends)
}

pub fn check_failed(rank: &mut Rank, operation: u64, faults: &[Fault]) -> Result<()> {
    let (result, victim) =
        (rank.finish(operation)?.result, rank.ep.av().lookup(rank.peer(VICTIM)?)?);
    let is_right = matches!(&result, Err(Error::Peer(error))
        if error.peer.id() == victim.id() && faults.contains(&error.fault));
    ensure!(is_right, "an operation with a dead peer gave {result:?}");
    Ok(())
}
