//! Which receive gets which message.

use anyhow::{Context, Result, bail, ensure};
use efa_rdm::{Envelope, EpAttr, Error, Match, Payload};

use crate::letter::Letter;
use crate::rank::Rank;

/// All have arrived before any is asked for. The tagged ones are taken newest first.
pub fn unexpected(rank: &mut Rank) -> Result<()> {
    let letters = Letter::both_kinds(0, rank.size_boundaries());
    if rank.id == 0 {
        return rank.send(&letters, 1);
    }
    rank.await_unexpected(letters.len())?;
    let (mut tagged, untagged): (Vec<_>, Vec<_>) = letters.iter().partition(|it| it.tag.is_some());
    tagged.reverse();
    rank.recv(&tagged)?;
    rank.recv(&untagged)
}

/// Rank 1's messages pass by older receives for rank 2's. Then the receives for rank 1's pass by
/// older messages from rank 2.
pub fn directed(rank: &mut Rank) -> Result<()> {
    let [_, ones, twos] = [0, 1, 2].map(|from| Letter::both_kinds(from, rank.size_classes()));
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

/// Each receive and the letter that it must get, whether the receives or the letters come first.
pub fn wildcard_and_mask(rank: &mut Rank) -> Result<()> {
    let tags = [Some(0x1a), None, Some(0x2b), Some(0x1c), Some(u64::MAX), Some(0x1a), Some(0x2b)];
    let series = Letter::series(0, rank.size_classes()).into_iter();
    let letters = Vec::from_iter(series.zip(tags).map(|(letter, tag)| letter.with_tag(tag)));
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
        return (0..2).try_for_each(|_| rank.barrier().and_then(|()| rank.send(&letters, 1)));
    }
    let expect = |rank: &mut Rank| -> Result<Vec<_>> {
        plan.iter().map(|&(wanted, index)| rank.expect(letters[index], wanted)).collect()
    };
    let receives = expect(rank)?;
    rank.barrier()?;
    rank.finish_receives(receives)?;

    rank.barrier()?;
    rank.await_unexpected(letters.len())?;
    expect(rank).and_then(|receives| rank.finish_receives(receives))
}

/// Of three like messages the first is claimed, the second discarded, and the third received.
pub fn peek_claim_discard(rank: &mut Rank) -> Result<()> {
    for (tag, len) in (0..).zip(rank.size_classes()) {
        let letters = [0, 1, 2].map(|n| Letter { data: Some(n), ..Letter::new(0, n, len) });
        let letters = letters.map(|letter| letter.with_tag(tag));
        if rank.id == 0 { rank.send(&letters, 1)? } else { pick_over(rank, letters)? }
    }
    Ok(())
}

fn pick_over(rank: &mut Rank, [kept, dropped, last]: [Letter; 3]) -> Result<()> {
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

fn check_envelope(rank: &Rank, envelope: &Envelope, letter: Letter) -> Result<()> {
    let Envelope { len, tag, data, source, .. } = *envelope;
    let expected = (letter.len, letter.tag, letter.data, Some(rank.peer(letter.from)?));
    ensure!((len, tag, data, source) == expected, "{letter:?} looks like {envelope:?}");
    Ok(())
}

/// A cancelled receive gives its buffer back untouched, and the next one gets its message.
pub fn cancel(rank: &mut Rank) -> Result<()> {
    for letter in Letter::both_kinds(0, rank.size_classes()) {
        if rank.id == 0 {
            rank.barrier()?;
            rank.send(&[letter], 1)?;
            continue;
        }
        let (first, _) = rank.expect(letter, letter.wanted())?;
        let second = rank.expect(letter, letter.wanted())?;
        ensure!(rank.ep.cancel(first) && !rank.ep.cancel(first), "a receive cancels once");
        rank.barrier()?;
        rank.finish_receives([second])?;
        ensure!(!rank.ep.cancel(second.0), "a finished receive was cancelled");
        let cancelled = rank.finish(first)?;
        let (Err(Error::Canceled), Payload::Buf(buf)) = (&cancelled.result, &cancelled.payload)
        else {
            bail!("a cancelled receive ended as {cancelled:?}");
        };
        letter.check_bytes(buf, 0)?;
    }
    Ok(())
}

/// A stranger's messages have no source. Once it is inserted, even those that wait have one.
pub fn unknown_sender(rank: &mut Rank) -> Result<()> {
    rank.start_afresh(&EpAttr::default())?;
    let letters = Letter::series(0, rank.size_classes().repeat(2));
    let reply = [Letter::new(1, 0, 8)];
    if rank.id == 0 {
        rank.send(&letters, 1)?;
        return rank.recv(&reply);
    }
    let (before, after) = letters.split_at(letters.len() / 2);
    for &letter in before {
        let receive = rank.expect(letter, letter.wanted())?;
        rank.finish_receives([receive])?;
    }
    rank.await_unexpected(after.len())?;
    ensure!(rank.arrival(Match::any_tag())?.source.is_none(), "a stranger has a source");
    rank.recv(after)?;
    rank.send(&reply, 0)
}
