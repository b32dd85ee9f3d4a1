//! Each way to send, at each length.

use anyhow::{Result, ensure};
use efa_rdm::{Error, Msg};

use crate::message::Message;
use crate::rank::Rank;

pub fn ping_pong(rank: &mut Rank, tag: Option<u64>) -> Result<()> {
    for ping in Message::series(0, rank.size_boundaries()) {
        for from in [0, 1] {
            deliver(rank, &[Message { from, tag, ..ping }])?;
        }
    }
    Ok(())
}

/// All messages have the same tag, so only their order takes each to the right receive.
pub fn bandwidth(rank: &mut Rank, tag: Option<u64>) -> Result<()> {
    let even = rank.size_classes().map(|len| vec![len; ((2 << 20) / len.max(1)).clamp(1, 64)]);
    for window in even.into_iter().chain([rank.size_boundaries()]) {
        let series = Message::series(0, window).into_iter();
        deliver_expected(rank, &Vec::from_iter(series.map(|message| message.with_tag(tag))))?;
    }
    Ok(())
}

/// Very long messages cross, and short ones follow them.
pub fn many_grants(rank: &mut Rank) -> Result<()> {
    let (lens, other) = ([rank.size_of_many_grants(), 8], 1 - rank.id);
    let sends = rank.post_all(&Message::both_kinds(rank.id, lens), other)?;
    rank.recv(&Message::both_kinds(other, lens))?;
    rank.finish_sends(sends)
}

/// The send does not complete on arrival, but only once a receive has the message.
pub fn delivery_complete(rank: &mut Rank) -> Result<()> {
    for message in Message::both_kinds(0, rank.size_classes()) {
        if rank.id == 0 {
            let msg = message.msg(rank.peer(1)?).delivery_complete();
            let send = rank.post_send(rank.source(message)?, msg)?;
            rank.barrier()?;
            rank.check_pending(send)?;
            rank.barrier()?;
            rank.finish_sends([send])?;
        } else {
            rank.arrival(message.wanted())?;
            rank.barrier()?;
            rank.barrier()?;
            rank.recv(&[message])?;
        }
    }
    Ok(())
}

/// More injects than any queue of the device holds. None may leave a completion.
pub fn inject(rank: &mut Rank) -> Result<()> {
    let limit = rank.ep.inject_size();
    let messages = Message::both_kinds(0, [0, 1, 40, limit - 1, limit].repeat(60));
    if rank.id == 1 {
        return rank.recv(&messages);
    }
    let peer = rank.peer(1)?;
    let refusal = rank.ep.inject(&vec![0; limit + 1], Msg::to(peer));
    ensure!(matches!(refusal, Err(Error::TooLong { .. })), "an overlong inject gave {refusal:?}");
    for message in messages {
        let mut bytes = message.bytes();
        rank.until("room to inject", |rank| match rank.ep.inject(&bytes, message.msg(peer)) {
            Err(Error::Again) => Ok(None),
            posted => Ok(Some(posted?)),
        })?;
        bytes.fill(0xff);
    }
    Ok(())
}

pub fn cq_data(rank: &mut Rank) -> Result<()> {
    let mut messages = Message::both_kinds(0, rank.size_boundaries());
    let data = [Some(0), Some(u64::MAX), None, Some(0x0123_4567_89ab_cdef), Some(1)];
    messages.iter_mut().zip(data.into_iter().cycle()).for_each(|(it, data)| it.data = data);
    deliver_expected(rank, &messages)
}

/// First with the receives posted, then with the messages unexpected.
pub fn to_self(rank: &mut Rank) -> Result<()> {
    let messages = Message::both_kinds(0, rank.size_classes());
    let receives = rank.expect_all(&messages)?;
    rank.send(&messages, 0)?;
    rank.finish_receives(receives)?;

    let sends = rank.post_all(&messages, 0)?;
    rank.await_unexpected(messages.len())?;
    rank.recv(&messages)?;
    rank.finish_sends(sends)
}

/// Moves one rank's messages to the other.
fn deliver(rank: &mut Rank, messages: &[Message]) -> Result<()> {
    if rank.id == messages[0].from { rank.send(messages, 1 - rank.id) } else { rank.recv(messages) }
}

/// Moves messages from rank 0 into receives that were posted first.
fn deliver_expected(rank: &mut Rank, messages: &[Message]) -> Result<()> {
    let receives = if rank.id == 1 { rank.expect_all(messages)? } else { Vec::new() };
    rank.barrier()?;
    if rank.id == 0 { rank.send(messages, 1) } else { rank.finish_receives(receives) }
}
