//! Which receive gets which message.

use anyhow::{Context, Result, bail, ensure};
use efa_rdm::{Envelope, EpAttr, Error, Match, Payload};

use crate::message::Message;
use crate::rank::Rank;

/// All have arrived before any is asked for. The tagged ones are taken newest first.
pub fn unexpected(rank: &mut Rank) -> Result<()> {
    let messages = Message::both_kinds(0, rank.size_boundaries());
    if rank.id == 0 {
        return rank.send(&messages, 1);
    }
    rank.await_unexpected(messages.len())?;
    let (mut tagged, untagged): (Vec<_>, Vec<_>) = messages.iter().partition(|it| it.tag.is_some());
    tagged.reverse();
    rank.recv(&tagged)?;
    rank.recv(&untagged)
}

/// Rank 1's messages pass by older receives for rank 2's. Then the receives for rank 1's pass by
/// older messages from rank 2.
pub fn directed(rank: &mut Rank) -> Result<()> {
    let [_, ones, twos] = [0, 1, 2].map(|from| Message::both_kinds(from, rank.size_classes()));
    let both = [twos.as_slice(), &ones].concat();
    let (mut receives, mut sends) = (Vec::new(), Vec::new());
    if rank.id == 0 {
        receives = rank.expect_all(&both)?;
    }
    for (turn, sender) in [1, 2, 2, 1].into_iter().enumerate() {
        rank.barrier()?;
        match (rank.id, turn) {
            (0, 0) => rank.finish_receives(receives.split_off(twos.len()))?,
            (0, 1) => rank.finish_receives(receives.drain(..))?,
            (0, 2) => rank.await_unexpected(twos.len())?,
            (0, _) => rank.recv(&ones).and_then(|()| rank.recv(&twos))?,
            (1, _) if sender == 1 => sends.extend(rank.post_all(&ones, 0)?),
            (2, _) if sender == 2 => sends.extend(rank.post_all(&twos, 0)?),
            _ => {}
        }
    }
    rank.finish_sends(sends)
}

/// Each receive and the message that it must get, whether the receives or the messages come first.
pub fn wildcard_and_mask(rank: &mut Rank) -> Result<()> {
    let tags = [Some(0x1a), None, Some(0x2b), Some(0x1c), Some(u64::MAX), Some(0x1a), Some(0x2b)];
    let series = Message::series(0, rank.size_classes()).into_iter();
    let messages = Vec::from_iter(series.zip(tags).map(|(message, tag)| message.with_tag(tag)));
    let plan = [
        (Match::tag(0x20).ignore(0xf), 2),
        (Match::tag(1 << 63).ignore(u64::MAX >> 1), 4),
        (Match::any_tag(), 0),
        (Match::tag(0x1a), 5),
        (Match::tag(0x1f).ignore(0xf).from(rank.peer(0)?), 3),
        (Match::any_tag().from(rank.peer(0)?), 6),
        (Match::untagged(), 1),
    ];
    if rank.id == 0 {
        return (0..2).try_for_each(|_| rank.barrier().and_then(|()| rank.send(&messages, 1)));
    }
    let expect = |rank: &mut Rank| -> Result<Vec<_>> {
        plan.iter().map(|&(wanted, index)| rank.expect(messages[index], wanted)).collect()
    };
    let receives = expect(rank)?;
    rank.barrier()?;
    rank.finish_receives(receives)?;

    rank.barrier()?;
    rank.await_unexpected(messages.len())?;
    expect(rank).and_then(|receives| rank.finish_receives(receives))
}

/// Of three like messages the first is claimed, the second discarded, and the third received.
pub fn peek_claim_discard(rank: &mut Rank) -> Result<()> {
    for (tag, len) in (0..).zip(rank.size_classes()) {
        let messages = [0, 1, 2].map(|n| Message { data: Some(n), ..Message::new(0, n, len) });
        let messages = messages.map(|message| message.with_tag(tag));
        if rank.id == 0 { rank.send(&messages, 1)? } else { claim_and_discard(rank, messages)? }
    }
    Ok(())
}

fn claim_and_discard(rank: &mut Rank, [kept, dropped, last]: [Message; 3]) -> Result<()> {
    let wanted = kept.wanted();
    let envelope = rank.arrival(wanted)?;
    check_envelope(rank, &envelope, kept)?;
    ensure!(rank.ep.peek(Match::untagged())?.is_none(), "a peek found what was never sent");
    let claim = rank.ep.claim(wanted)?.context("a peek has used up the message")?;
    check_envelope(rank, claim.envelope(), kept)?;

    let unwanted = rank.until("a second message", |rank| Ok(rank.ep.claim(wanted)?))?;
    check_envelope(rank, unwanted.envelope(), dropped)?;
    rank.ep.discard(&unwanted)?;
    rank.recv(&[last])?;

    let (buf, context) = (rank.destination(kept)?, rank.context());
    rank.ep.recv_claimed(buf, &claim, context)?;
    rank.finish_receives([(context, kept)])?;
    ensure!(rank.ep.discard(&claim).is_err(), "a claim worked twice");
    Ok(())
}

fn check_envelope(rank: &Rank, envelope: &Envelope, message: Message) -> Result<()> {
    let Envelope { len, tag, data, source, .. } = *envelope;
    let expected = (message.len, message.tag, message.data, Some(rank.peer(message.from)?));
    ensure!((len, tag, data, source) == expected, "{message:?} looks like {envelope:?}");
    Ok(())
}

/// A cancelled receive gives its buffer back untouched, and the next one gets its message.
pub fn cancel(rank: &mut Rank) -> Result<()> {
    for message in Message::both_kinds(0, rank.size_classes()) {
        if rank.id == 0 {
            rank.barrier()?;
            rank.send(&[message], 1)?;
            continue;
        }
        let (first, _) = rank.expect(message, message.wanted())?;
        let second = rank.expect(message, message.wanted())?;
        ensure!(rank.ep.cancel(first) && !rank.ep.cancel(first), "a receive cancels once");
        rank.barrier()?;
        rank.finish_receives([second])?;
        ensure!(!rank.ep.cancel(second.0), "a finished receive was cancelled");
        let cancelled = rank.finish(first)?;
        let (Err(Error::Canceled), Payload::Buf(buf)) = (&cancelled.result, &cancelled.payload)
        else {
            bail!("a cancelled receive ended as {cancelled:?}");
        };
        message.check_bytes(buf, 0)?;
    }
    Ok(())
}

/// An unknown peer's messages have no source. Once it is inserted, even unexpected ones do.
pub fn unknown_sender(rank: &mut Rank) -> Result<()> {
    rank.reopen(&EpAttr::default())?;
    let messages = Message::series(0, rank.size_classes().repeat(2));
    let reply = [Message::new(1, 0, 8)];
    if rank.id == 0 {
        rank.send(&messages, 1)?;
        return rank.recv(&reply);
    }
    let (before, after) = messages.split_at(messages.len() / 2);
    for &message in before {
        let receive = rank.expect(message, message.wanted())?;
        rank.finish_receives([receive])?;
    }
    rank.await_unexpected(after.len())?;
    ensure!(rank.arrival(Match::any_tag())?.source.is_none(), "an unknown peer has a source");
    rank.recv(after)?;
    rank.send(&reply, 0)
}
